"""Decides whose list a user gets while an experiment runs on the model that they asked.

In a split, a hash of the user's id puts them in one arm: the control, which is the list as it was
requested, or the treatment, which has another model, ranker or options. In interleaving, each user
gets both lists merged. A request with no user takes no part. If the treatment fails, the user gets
the control's list.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from sqlrec_runtime.errors import Error
from sqlrec_runtime.experiments.assignment import CONTROL, TREATMENT, arm_of
from sqlrec_runtime.experiments.interleaving import Candidate, team_draft
from sqlrec_runtime.live.ids import id_text
from sqlrec_runtime.live.schema import INTERLEAVED
from sqlrec_runtime.serving.experiments import RunningExperiment
from sqlrec_runtime.serving.list_args import ListArgs, ListResult
from sqlrec_runtime.serving.loaded import LoadedModel
from sqlrec_runtime.serving.scheduling import Dropped


class ListSetup(NamedTuple):
    """One way to make the list: a model, maybe a ranker that reorders it, and the arguments."""

    model: LoadedModel
    ranker: LoadedModel | None
    args: ListArgs


@dataclass(frozen=True, slots=True)
class Served:
    """A finished list, with the setup that made it and the user's part in an experiment."""

    setup: ListSetup
    result: ListResult
    experiment: str | None = None
    arm: str | None = None
    treatment_failed: bool = False


MakeList = Callable[[ListSetup], ListResult]


def served_list(usual: ListSetup, running: RunningExperiment | None, make_list: MakeList) -> Served:
    """Makes the user's list. `usual` is the setup that the request names, and is the control."""
    takes_part = running is not None and usual.args.user is not None
    user = id_text(usual.args.user) if takes_part else ""
    if running is None or not user:
        return Served(usual, make_list(usual))
    experiment = running.experiment
    if experiment.share is None:  # Only a split has a share.
        served = _interleaved(usual, running, make_list, user)
    elif arm_of(experiment.name, user, experiment.share) == CONTROL:
        served = Served(usual, make_list(usual), experiment.name, CONTROL)
    else:
        served = _treated(usual, running, make_list)
    assert served.arm is not None
    running.count(served.arm, served.treatment_failed)
    return served


def _treated(usual: ListSetup, running: RunningExperiment, make_list: MakeList) -> Served:
    """Makes the list of a user in the treatment's arm, and falls back on the control's."""
    in_arm = partial(Served, experiment=running.experiment.name, arm=TREATMENT)
    # A request that the control would refuse is refused here too. Otherwise only the control's arm
    # would lose those users. Also, a context could give a column of --where that the treatment's
    # items lack, and so switch that rule off.
    usual.model.check(usual.args, usual.ranker)
    try:
        return in_arm(*_treatments_list(usual, running, make_list))
    except Dropped:  # The request itself has ended, which is no fault of the treatment.
        raise
    except Exception as error:  # Whatever is wrong with the treatment, the user must get a list.
        result = make_list(usual)  # If this fails too, the request is at fault.
        running.warn_of_failure(error)
        return in_arm(usual, result, treatment_failed=True)


def _treatments_list(
    usual: ListSetup, running: RunningExperiment, make_list: MakeList
) -> tuple[ListSetup, ListResult]:
    """Makes the treatment's list. What the experiment does not change stays as the request has it."""
    loaded = running.treatment()
    if loaded is None:
        raise Error("Its model has not been loaded.")
    model, ranker = loaded
    args = replace(usual.args, options=running.options_over(usual.args.options or {}))
    # Another skip_shown leaves other items out, so the live store must be read again.
    if args.skip_shown != usual.args.skip_shown:
        args.live_user = None
    setup = ListSetup(model, ranker or usual.ranker, args)
    result = make_list(setup)
    if model is not usual.model:
        usual.model.items.conform_entries(result.entries)
    return setup, result


def _interleaved(
    usual: ListSetup, running: RunningExperiment, make_list: MakeList, user: str
) -> Served:
    """Makes both arms' lists, and merges them by team draft."""
    name = running.experiment.name
    k = usual.args.k
    control = usual
    per_value_limit = None
    max_per = usual.args.max_per
    if max_per is not None:
        # Each list obeys max_per, and so must the merged one. That takes spare items.
        column, per_value_limit = max_per
        control = usual._replace(args=replace(usual.args, k=2 * k, counted_column=column))
    control_result = make_list(control)
    try:
        treatment, treatment_result = _treatments_list(control, running, make_list)
    except Dropped:
        raise
    except Exception as error:
        running.warn_of_failure(error)
        result = control_result if control is usual else make_list(usual)
        return Served(usual, result, name, INTERLEAVED, treatment_failed=True)
    results = {CONTROL: control_result, TREATMENT: treatment_result}
    lists = {arm: _candidates(result) for arm, result in results.items()}
    first_entries = [result.entries[0] for result in results.values() if result.entries]
    is_explored = any("propensity" in entry for entry in first_entries)
    entries = []
    chances: list[float | None] = []
    for pick in team_draft(lists, k, f"{name}:{user}", per_value_limit):
        entry = results[pick.side].entries[pick.place]
        entry["arm"] = pick.side if pick.is_credited else None
        # With the option explore, an item's chance in its own list does not hold in the merged one.
        if is_explored:
            entry["propensity"] = None
        entries.append(entry)
        chances.append(None if is_explored else pick.chance)
    result = replace(control_result, entries=entries, propensities=chances)
    # If either arm has skip_shown, the merged list must be logged before its reply.
    args = usual.args if treatment.args.skip_shown is None else treatment.args
    return Served(usual._replace(args=args), result, name, INTERLEAVED)


def _candidates(result: ListResult) -> list[Candidate]:
    items = [id_text(entry["item"]) for entry in result.entries]
    if result.counted_values is None:
        return list(map(Candidate, items))
    return list(map(Candidate, items, result.counted_values))
