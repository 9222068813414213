"""Tells whether a model was trained on the very rows that it is about to be judged on.

Such a leak makes it look better than it is. A model of rows stores hashes of a sample of its
training rows, and a model of events stores its log. New rows are looked up in those.
"""

import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, ConfigDict

from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.id_table import mixed
from sqlrec_runtime.data.row_keys import row_keys, row_keys_of_each
from sqlrec_runtime.recommending.events import EventLog, Events
from sqlrec_runtime.recommending.kinds import GOAL, pair_keys
from sqlrec_runtime.recommending.times import on_one_clock
from sqlrec_runtime.spec.columns import Label
from sqlrec_runtime.spec.lists.event_columns import EventColumns

_SAMPLED_ROWS = 10_000  # The most training rows whose hashes a model stores
# The least share of the judged rows that counts as an overlap. A smaller one may just be the day on
# which the training rows ended.
_LEAST_SHARE = 0.05
_LEAST_MATCHES = 3  # The matches that are needed beyond what chance could explain
_NEARLY_ALL = 0.95  # An overlap of this size is reported even if no time confirms it.


class Overlap(NamedTuple):
    """Evidence that a model was trained on the rows that it is judged on."""

    share: float  # The share of the rows that the model seems to have learned
    time_column: str | None  # The column that proves it. Without one, rows may only look the same.
    # For the message: what the training rows had in common with these
    sign: str = "the same values"


class RowSample(BaseModel):
    """Hashes of a random sample of the rows that a model has learned."""

    model_config = ConfigDict(
        frozen=True, defer_build=True, ser_json_bytes="base64", val_json_bytes="base64"
    )

    row_count: int  # The number of all training rows, not only the sampled ones
    columns: list[str]
    hashes: bytes  # Sorted uint64 hashes of `columns`
    time_column: str | None = None
    hashes_with_time: bytes = b""  # The same, of `columns` and the time column

    @classmethod
    def of(
        cls, sample: pa.Table, row_count: int, columns: list[str], time_column: str | None
    ) -> "RowSample":
        sample = sample.take(np.random.default_rng(0).permutation(len(sample))[:_SAMPLED_ROWS])
        groups = [columns, [*columns, time_column]] if time_column else [columns]
        hashes, *with_time = (np.sort(keys).tobytes() for keys in row_keys_of_each(sample, groups))
        return cls(
            row_count=row_count,
            columns=columns,
            hashes=hashes,
            time_column=time_column,
            hashes_with_time=b"".join(with_time),
        )

    def overlap(self, dataset: Dataset) -> Overlap | None:
        """Returns the overlap with the data set's rows, or None if chance could explain it."""
        if not all(map(dataset.columns.find, self.columns)):
            return None
        time_column = self.time_column and dataset.columns.find(self.time_column)
        learned = np.frombuffer(self.hashes_with_time if time_column else self.hashes, np.uint64)
        judged = np.unique(row_keys(dataset, [*self.columns, *filter(None, [time_column])]))
        distinct, counts = np.unique(learned, return_counts=True)
        matches = int(np.isin(distinct, judged).sum())
        rows_per_sampled = self.row_count / len(learned)
        share = min(matches * rows_per_sampled / len(judged), 1)
        # Rows with few different values recur by chance, about as often as they did in training.
        chance = min(counts[counts > 1].sum() / len(learned) * rows_per_sampled, 1)
        by_chance = chance * len(judged) / rows_per_sampled
        # Three standard deviations above the count that chance would give
        is_beyond_chance = matches >= by_chance + 3 * math.sqrt(by_chance) + _LEAST_MATCHES
        if is_beyond_chance and share - chance >= _LEAST_SHARE:
            return Overlap(share, time_column)
        # Later rows would have other times, however few their values are.
        return Overlap(share, time_column=None) if time_column and share >= _NEARLY_ALL else None


def overlap_of_events(log: EventLog, rows: pa.Table) -> Overlap | None:
    """Returns the overlap of a model's log with `rows`, the goal events that its lists are judged
    by.
    """
    columns = log.columns.model_copy(update={"kind": None, "weight": None})
    events = Events.read(rows, columns, Label("", "retrieval"))
    if not log.keeps_events:
        return _overlap_of_periods(columns, events)
    judged = pair_keys(log.users.numbers(events.rows), log.items.numbers(events.rows))
    is_goal = log.arrays.roles == GOAL
    learned = log.histories.pairs[is_goal]
    times = None
    if events.times is not None and log.times is not None:
        # `has_baskets` is false only in a log from an earlier release, which did not note the
        # length of a day in its times' units.
        day = columns.day if columns.has_baskets else events.day
        times = on_one_clock(events.times, events.day, log.times[is_goal], day)
    if times is None:
        share = float(np.isin(judged, learned).mean())
        return Overlap(share, time_column=None) if share >= _NEARLY_ALL else None
    is_learned = np.isin(_with_times(judged, times[0]), _with_times(learned, times[1]))
    share = float((is_learned & np.isfinite(times[0])).mean())
    return Overlap(share, columns.time) if share >= _LEAST_SHARE else None


def _overlap_of_periods(columns: EventColumns, events: Events) -> Overlap | None:
    """Returns the overlap for a model that keeps no events.

    Such a model can only tell whether the rows lie before its last event.
    """
    if events.times is None or events.day is None or columns.now is None or columns.day is None:
        return None
    share = float((events.times / events.day <= columns.now / columns.day).mean())
    return Overlap(share, time_column=None, sign="events of their time") if share > 0.5 else None


def _with_times(pairs: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Hashes each (user, item) pair together with its time."""
    return mixed(mixed(pairs.view(np.uint64), np.uint64(0)), times.view(np.uint64))
