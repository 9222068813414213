"""Splits the training rows by time, to measure how fast new ids appear.

distributions.py counts the ids of the latest rows that no earlier row had. Monitoring can then tell
an ordinary share of unseen ids from drift.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.split import Rows
from sqlrec_runtime.data.time_order import read_times
from sqlrec_runtime.errors import Error
from sqlrec_runtime.reporting import filtering

_LATE_SHARE = 1 / 3  # The share of the rows that count as late


@dataclass(frozen=True)
class Timeline:
    """Cuts the training rows into the early ones and the latest third."""

    times: np.ndarray  # The time of each sampled row
    cut: float  # The time of the last early row
    # Gives these columns of all early rows. In a sample alone, many an old id would look new.
    early_rows: Callable[[list[str]], Iterable[Mapping[str, pa.Array]]]

    @classmethod
    def of_rows(cls, part: Rows, sampled: np.ndarray, column: str | None) -> "Timeline | None":
        """Builds the timeline by a time column, or returns None if there is no usable one.

        `sampled` are the positions in the data set of the rows from which the histograms are built.
        """
        if column is None or not part.dataset.columns.find(column):
            return None
        try:
            with filtering(lambda _: None):  # The split has already said how it reads the column.
                times, _ = read_times(column, part.dataset.table([column])[0])
        except Error:
            return None
        cut = late_cut(times[sampled])
        if cut is None:
            return None
        labelled = part.targets.labelled()
        is_early = np.zeros(len(times), bool)
        is_early[labelled] = ~(times[labelled] > cut)  # A row without a time counts as early.
        return cls(times[sampled], cut, partial(_chosen_rows, part.dataset, is_early))


def only_time_column(dataset: Dataset, attributes: Iterable[str]) -> str | None:
    """Returns the only timestamp column, or else the only date column, or else None.

    `attributes`, such as a birthday, do not count.
    """
    excluded = {dataset.columns.find(name) for name in attributes}
    fields = [each for each in dataset.schema if each.name not in excluded]
    timestamps = [each.name for each in fields if pa.types.is_timestamp(each.type)]
    names = timestamps or [each.name for each in fields if pa.types.is_date(each.type)]
    return names[0] if len(names) == 1 else None


def late_cut(times: np.ndarray) -> float | None:
    """Returns the time after which about a third of the rows lie. None if all times are equal."""
    distinct, counts = np.unique(times[np.isfinite(times)], return_counts=True)
    if len(distinct) < 2:
        return None
    early_shares = np.cumsum(counts)[:-1] / counts.sum()
    return float(distinct[np.abs(early_shares - (1 - _LATE_SHARE)).argmin()])


def _chosen_rows(
    dataset: Dataset, is_chosen: np.ndarray, columns: list[str]
) -> Iterator[dict[str, pa.Array]]:
    """Yields these columns of the chosen rows, batch by batch."""
    start = 0
    for batch in dataset.batches(columns):
        end = start + len(batch[columns[0]])
        yield {name: values.filter(is_chosen[start:end]) for name, values in batch.items()}
        start = end
