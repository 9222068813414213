"""Computes an experiment's result for the console, and the earlier results that its chart shows.

A look is the result that SHOW EXPERIMENT would give, had the experiment stopped at some time. The
rows come from the Parquet copy of the live store. Times are microseconds since 1970.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import duckdb
from msgspec import Struct

from sqlrec_runtime.errors import RequestError
from sqlrec_runtime.experiments.assignment import TREATMENT
from sqlrec_runtime.experiments.comparison import Comparison
from sqlrec_runtime.experiments.logged import belonging_to, is_whole, lacking_lists
from sqlrec_runtime.experiments.outcome import Outcome
from sqlrec_runtime.experiments.scratch_database import scratch_database
from sqlrec_runtime.live.schema import EVENTS, LISTS
from sqlrec_runtime.spec.options.experiments import ResultOptions
from sqlrec_runtime.spec.values.moments import SECOND, wall_clock
from sqlrec_runtime.store.experiments import Experiment
from sqlrec_runtime.summaries.live_copy import LiveCopy
from sqlrec_runtime.summaries.periods import HOUR, MINUTE
from sqlrec_runtime.summaries.questions import ExperimentQuestion

_MAX_LOOKS = 14  # The most points in one experiment's chart
_MAX_CACHED_LOOKS = 1000  # Of all experiments together
# The possible intervals between looks. Each is a multiple of the one before, so a longer experiment
# keeps some of its earlier looks.
_STEPS = (
    *(seconds * SECOND for seconds in (5, 15, 30)),
    *(minutes * MINUTE for minutes in (1, 2, 4, 12, 36)),
    *(3 * HOUR * 2**doublings for doublings in range(16)),
)

Rows = list[dict[str, Any]]  # As SHOW EXPERIMENT gives them


class Look(Struct):
    time: int
    rows: Rows  # Only the treatment's rows


class Note(Struct):
    text: str
    is_warning: bool


class Results(Struct):
    """What the console's page gets for an experiment."""

    rows: Rows
    notes: list[Note]
    looks: list[Look]  # The last one is the result itself.
    has_all_looks: bool  # False while earlier looks are still being computed


class Looks:
    """Summarizes experiments. It caches each earlier look until a late event or an erasure changes it."""

    def __init__(self, copy: LiveCopy) -> None:
        self._copy = copy
        self._cache: dict[tuple[object, ...], Look] = {}

    def summarize(self, question: ExperimentQuestion) -> Iterator[float | Results]:
        """Yields the progress of copying, then the result, and that again with each further look."""
        experiment = Experiment.model_validate_json(question.experiment_json)
        if not is_whole(self._copy.store, experiment):
            raise RequestError(f"The live store {lacking_lists(experiment)}")
        end = experiment.stopped or wall_clock()
        yield from self._copy.update(since=0)
        comparison = self._compare(experiment, question.version_now)
        if len(self._cache) > _MAX_CACHED_LOOKS:
            self._cache.clear()
        keys = self._keys_of_looks(experiment, _look_times(experiment.started, end))

        def results() -> Results:
            earlier = [self._cache[key] for key in keys.values() if key in self._cache]
            return Results(
                rows=[row._asdict() for row in comparison.rows],
                notes=[Note(note.text, note.warning) for note in comparison.notes],
                looks=[*earlier, _look_of(end, comparison)],
                has_all_looks=len(earlier) == len(keys),
            )

        yield results()
        for time, key in keys.items():
            if key not in self._cache:
                stopped_then = experiment.model_copy(update={"stopped": time})
                self._cache[key] = _look_of(time, self._compare(stopped_then, version_now=None))
                yield results()

    def _compare(self, experiment: Experiment, version_now: int | None) -> Comparison:
        with self._log_of(experiment) as database:
            return Outcome(experiment, ResultOptions(), database).compare(version_now)

    def _keys_of_looks(self, experiment: Experiment, times: range) -> dict[int, tuple[object, ...]]:
        """Returns a cache key for each time. It changes with the count of the rows before that time."""
        if not times:
            return {}
        counts = []
        with self._log_of(experiment) as database:
            for view, happened in (("lists", "time"), ("events", "least(time, arrived)")):
                columns = ", ".join(f"count(*) FILTER ({happened} < {time})" for time in times)
                counts += database.execute(f"SELECT {columns} FROM {view}").fetchall()
        return {
            time: (experiment.name, experiment.started, time, lists, events)
            for time, lists, events in zip(times, *counts, strict=True)
        }

    @contextmanager
    def _log_of(self, experiment: Experiment) -> Iterator[duckdb.DuckDBPyConnection]:
        """Opens a database whose views `lists` and `events` have the experiment's rows."""
        with scratch_database(self._copy.folder, threads=1) as database:
            for table, view, since in ((LISTS, "lists", experiment.started), (EVENTS, "events", 0)):
                rows = self._copy.rows(database, table, since)
                rows.filter(belonging_to(experiment, table)).create_view(view)
            yield database


def _look_times(started: int, end: int) -> range:
    """Returns the times of the earlier looks, at the shortest interval that gives few enough."""
    fitting_steps = (step for step in _STEPS if end - started <= step * _MAX_LOOKS)
    interval = next(fitting_steps, _STEPS[-1])
    return range(started + interval, end, interval)


def _look_of(time: int, comparison: Comparison) -> Look:
    return Look(time, [row._asdict() for row in comparison.rows if row.arm == TREATMENT])
