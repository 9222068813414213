"""A user's list: the usual one, or during an experiment the control's, the treatment's or both."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from sqlrec_runtime.errors import Error
from sqlrec_runtime.experiments.assignment import CONTROL, TREATMENT, arm_of
from sqlrec_runtime.experiments.interleaving import Candidate, team_draft
from sqlrec_runtime.live.ids import id_text
from sqlrec_runtime.live.schema import INTERLEAVED
from sqlrec_runtime.serving.asking import Answer, Ask
from sqlrec_runtime.serving.experiments import RunningExperiment
from sqlrec_runtime.serving.loaded import LoadedModel
from sqlrec_runtime.serving.scheduling import Dropped


class Side(NamedTuple):
    """One way to make the list."""

    model: LoadedModel
    ranker: LoadedModel | None
    ask: Ask


@dataclass(frozen=True, slots=True)
class Served:
    side: Side
    answer: Answer
    experiment: str | None = None
    arm: str | None = None
    treatment_failed: bool = False


MakeList = Callable[[Side], Answer]


def served_list(usual: Side, running: RunningExperiment | None, make_list: MakeList) -> Served:
    user = "" if running is None or usual.ask.user is None else id_text(usual.ask.user)
    if running is None or not user:
        return Served(usual, make_list(usual))
    experiment = running.experiment
    if experiment.share is None:
        served = _interleaved(usual, running, make_list, user)
    elif arm_of(experiment.name, user, experiment.share) == CONTROL:
        served = Served(usual, make_list(usual), experiment.name, CONTROL)
    else:
        served = _treated(usual, running, make_list)
    assert served.arm is not None
    running.count(served.arm, served.treatment_failed)
    return served


def _treated(usual: Side, running: RunningExperiment, make_list: MakeList) -> Served:
    in_arm = partial(Served, experiment=running.experiment.name, arm=TREATMENT)
    # Were only the control to refuse a request, its arm would lose those users. And a context could
    # give a column of --where that the treatment's items lack, and so switch that rule off.
    usual.model.check(usual.ask, usual.ranker)
    try:
        return in_arm(*_treatments_list(usual, running, make_list))
    except Dropped:
        raise
    except Exception as error:  # Whatever is wrong with the treatment, the user must get a list.
        answer = make_list(usual)  # If this fails too, the request is at fault.
        running.complain(error)
        return in_arm(usual, answer, treatment_failed=True)


def _treatments_list(
    usual: Side, running: RunningExperiment, make_list: MakeList
) -> tuple[Side, Answer]:
    """What the experiment does not name stays as the request has it."""
    if (loaded := running.treatment()) is None:
        raise Error("It has not been loaded.")
    model, ranker = loaded
    ask = replace(usual.ask, options=running.options_over(usual.ask.options or {}))
    if ask.skip_shown != usual.ask.skip_shown:  # Otherwise one read of the live store serves both.
        ask.live_user = None
    side = Side(model, ranker or usual.ranker, ask)
    answer = make_list(side)
    if model is not usual.model:
        usual.model.items.adopt(answer.entries)
    return side, answer


def _interleaved(usual: Side, running: RunningExperiment, make_list: MakeList, user: str) -> Served:
    name = running.experiment.name
    k = usual.ask.k
    control = usual
    limit = None
    if (max_per := usual.ask.max_per) is not None:
        # Each list obeys the rule, and so must their union. That takes spare items.
        column, limit = max_per
        control = usual._replace(ask=replace(usual.ask, k=2 * k, counted_column=column))
    of_control = make_list(control)
    try:
        treatment, of_treatment = _treatments_list(control, running, make_list)
    except Dropped:
        raise
    except Exception as error:
        running.complain(error)
        answer = of_control if control is usual else make_list(usual)
        return Served(usual, answer, name, INTERLEAVED, treatment_failed=True)
    answers = {CONTROL: of_control, TREATMENT: of_treatment}
    lists = {arm: _candidates(answer) for arm, answer in answers.items()}
    is_explored = any(
        "propensity" in entry for each in answers.values() for entry in each.entries[:1]
    )
    entries = []
    chances: list[float | None] = []
    for pick in team_draft(lists, k, f"{name}:{user}", limit):
        entry = answers[pick.side].entries[pick.place]
        entry["arm"] = pick.side if pick.is_credited else None
        # The chances of random items in one list say nothing of their places in the merged one.
        if is_explored:
            entry["propensity"] = None
        entries.append(entry)
        chances.append(None if is_explored else pick.chance)
    answer = replace(of_control, entries=entries, propensities=chances)
    # If either side has skip_shown, the merged list must be logged before its reply.
    ask = usual.ask if treatment.ask.skip_shown is None else treatment.ask
    return Served(usual._replace(ask=ask), answer, name, INTERLEAVED)


def _candidates(answer: Answer) -> list[Candidate]:
    items = [id_text(entry["item"]) for entry in answer.entries]
    if answer.counted_values is None:
        return list(map(Candidate, items))
    return list(map(Candidate, items, answer.counted_values))
