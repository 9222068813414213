"""Which rows the live store must keep for the experiments, whatever their age."""

from collections.abc import Iterable

from sqlrec_runtime.spec.values.moments import DAY, wall_clock
from sqlrec_runtime.store.experiments import Experiment


def hold_name(experiment: Experiment) -> str:
    """Two model stores may share a live store, and each may have an experiment of this name."""
    return f"{experiment.name}@{experiment.started}"


def wanted_holds(experiments: Iterable[Experiment], kept_days: float) -> dict[str, int | None]:
    """For each hold, the time from which it keeps the rows, or None if it is to be released.

    An experiment keeps all that the store had at its start. Its result then stays whole for
    `kept_days` after its end.
    """
    kept = round(kept_days * DAY)
    holds: dict[str, int | None] = {}
    for experiment in experiments:
        has_expired = experiment.stopped is not None and experiment.stopped + kept < wall_clock()
        holds[hold_name(experiment)] = None if has_expired else experiment.started - kept
    return holds
