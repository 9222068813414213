"""Works out which rows the live store must keep for the experiments, whatever their age.

The live store removes events and logged lists after --live-days. A hold is a named entry there that
keeps all rows from some time on. Times are microseconds since 1970.
"""

from collections.abc import Iterable

from sqlrec_runtime.spec.values.moments import DAY, wall_clock
from sqlrec_runtime.store.experiments import Experiment


def hold_name(experiment: Experiment) -> str:
    """Returns the name of the experiment's hold.

    It includes the start, since two model stores may share a live store and an experiment's name.
    """
    return f"{experiment.name}@{experiment.started}"


def wanted_holds(experiments: Iterable[Experiment], kept_days: float) -> dict[str, int | None]:
    """Returns, by each hold's name, the time from which it keeps the rows, or None to release it.

    `kept_days` is --live-days. A hold reaches back that many days before the experiment's start,
    and is released that many days after its end.
    """
    retention = round(kept_days * DAY)
    holds: dict[str, int | None] = {}
    for experiment in experiments:
        has_expired = (
            experiment.stopped is not None and experiment.stopped + retention < wall_clock()
        )
        holds[hold_name(experiment)] = None if has_expired else experiment.started - retention
    return holds
