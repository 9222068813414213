"""Each release's commit, and what a user did with it."""

from dataclasses import dataclass, field

import other_models
import recommenders
import scenario


@dataclass(frozen=True)
class Plan:
    tables: list[str]  # Scripts
    row_models: list[str]  # Those of scenario.MODELS that it trains
    warm_starts: list[str]  # Those of its row models that today's code trains further
    questions: list[str]
    programs: dict[str, str]  # The name of each program's folder, and its statement
    training_programs: list[str]  # The models whose training is also written as a program
    outputs: list[str]  # The files of those programs whose rows must stay the same
    more_models: dict[str, str] = field(default_factory=dict)  # Statements without their INTO
    serves_lists: bool = False  # It has `sqlrec serve`, and lists in Python.

    @property
    def trainings(self):
        return {name: scenario.training(name) for name in self.row_models} | self.more_models

    @property
    def versions(self):
        return [*self.row_models, *scenario.OTHER_VERSIONS]


RELEASES = {
    "6539cb1": Plan(
        tables=[scenario.TABLES],
        row_models=list(scenario.MODELS),
        warm_starts=list(scenario.MODELS),
        questions=scenario.QUESTIONS,
        programs=scenario.PROGRAMS,
        training_programs=["network", "tables", "mmoe", "din", "towers", "trees", "estimator"],
        outputs=scenario.OUTPUTS,
    ),
    # To save time, it repeats only so much of the first as shows its own format of each file.
    "92cc0dc": Plan(
        tables=[scenario.TABLES, recommenders.TABLES, other_models.TABLES],
        row_models=[name for name in scenario.MODELS if name not in ("subclass", "function")],
        warm_starts=["tables", "towers", "trees", "online"],
        questions=[*scenario.QUESTIONS, *recommenders.QUESTIONS, *other_models.QUESTIONS],
        programs={name: each for name, each in scenario.PROGRAMS.items() if name != "export"}
        | recommenders.PROGRAMS
        | other_models.PROGRAMS,
        training_programs=["tables", "next_item", "second_stage", "searched", "segments"],
        outputs=[*scenario.OUTPUTS, *recommenders.OUTPUTS, *other_models.OUTPUTS],
        more_models=recommenders.MODELS | other_models.MODELS,
        serves_lists=True,
    ),
}
