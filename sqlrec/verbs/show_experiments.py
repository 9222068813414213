"""SHOW EXPERIMENTS lists the experiments, and SHOW EXPERIMENT compares the arms of one.

An experiment tries a treatment against the control, the model that an alias names. Its record is in
the model store. The served lists and the users' events, from which its result is computed, are in
the live store.
"""

import json
from dataclasses import dataclass
from typing import Self

from sqlrec.compiler.options import at, experiment_name
from sqlrec.language import syntax
from sqlrec.language.cursor import Cursor
from sqlrec.language.grammar import INTO, WITH, Want
from sqlrec.result import Result, Row
from sqlrec.statements.comparisons import deliver
from sqlrec.statements.context import Context
from sqlrec.statements.model_verb import OptionsVerb
from sqlrec.verbs.show import Show
from sqlrec_runtime.scratch import scratch_folder
from sqlrec_runtime.spec.options.declaration import Groups
from sqlrec_runtime.spec.options.experiments import ResultOptions
from sqlrec_runtime.spec.values.moments import SECOND
from sqlrec_runtime.store.experiments import Experiment
from sqlrec_runtime.store.references import ModelRef


class ShowExperiments(Show):
    keywords = "SHOW EXPERIMENTS"
    usage = "[INTO table]"
    clauses = (INTO,)

    @classmethod
    def parse(cls, cursor: Cursor) -> Self:
        if cursor.peek().text.upper() == "WITH":
            message = "SHOW EXPERIMENTS takes no options. For a result, write SHOW EXPERIMENT name."
            raise cursor.source.error(message, cursor.peek().span)
        return cls(into=cursor.into())

    def check(self) -> list[str]:
        return []

    def run(self, context: Context) -> Result:
        import pyarrow as pa

        types: dict[str, str | pa.DataType] = {
            **dict.fromkeys(("experiment", "state", "control", "treatment", "method"), "string"),
            "share": "double",
            **dict.fromkeys(("ranker", "options"), "string"),
            **dict.fromkeys(("started", "stopped"), pa.timestamp("s", "UTC")),
        }
        rows = [_row_of(experiment) for experiment in context.store().experiments().all()]
        return self.deliver(context, Result.of(rows, types), stored=None)


@dataclass(frozen=True, kw_only=True)
class ShowExperiment(OptionsVerb):
    keywords = "SHOW EXPERIMENT"
    usage = "name [WITH options] [INTO table]"
    takes = Want.EXPERIMENT
    clauses = (WITH, INTO)
    option_groups = [("compare.", ResultOptions)]  # noqa: RUF012

    name: syntax.Name
    into: syntax.Path | None = None

    @classmethod
    def help_topics(cls) -> dict[str, Groups]:
        return {"show experiment": cls.option_groups}

    @classmethod
    def parse(cls, cursor: Cursor) -> Self:
        name = cursor.name("the name of an experiment")
        return cls(name=name, options=cursor.options(), into=cursor.into())

    def check(self) -> list[str]:
        experiment_name(self.source, self.name)
        return super().check()

    def run(self, context: Context) -> Result:
        from sqlrec_runtime.experiments.outcome import Outcome
        from sqlrec_runtime.experiments.scratch_database import scratch_database

        models = context.store()
        with at(self.source, self.name):
            experiment = models.experiments().find(experiment_name(self.source, self.name))
        version_now = None
        if experiment.is_running:
            control = ModelRef.parse(experiment.control)
            version_now = models.aliases(control.name).current().get(str(control.alias))
        options = self.settings(ResultOptions)
        with (
            context.existing_live_store(self.source, self.into) as live_store,
            at(self.source, self.name, self.options),
            scratch_folder(context.jobs) as folder,
            scratch_database(folder) as database,
        ):
            comparison = Outcome(experiment, options, database).read(live_store, version_now)
        return deliver(context, comparison, self.into, self.word)


def _row_of(experiment: Experiment) -> Row:
    options = (
        f"recommend.{name} = {json.dumps(value, ensure_ascii=False)}"
        for name, value in experiment.options.items()
    )
    return {
        "experiment": experiment.name,
        "state": "running" if experiment.is_running else "stopped",
        "control": experiment.control,
        "treatment": experiment.treatment,
        "method": experiment.method,
        "share": experiment.share,
        "ranker": experiment.ranker,
        "options": ", ".join(options) or None,
        "started": experiment.started // SECOND,
        "stopped": None if experiment.stopped is None else experiment.stopped // SECOND,
    }
