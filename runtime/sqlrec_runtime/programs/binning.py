"""The programs that are built into TO RUN: binning.py, two_dim_binning.py and psi.py.

Each takes the query's rows (`data`), perhaps a table that an earlier binning wrote (`earlier`), and
the parsed arguments. It returns the tables for INTO. A binning's result has a row for each binned
column, and holds lists as text with commas.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.values import floats, reading
from sqlrec_runtime.errors import Error, count_of, listing
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.programs import Arguments
from sqlrec_runtime.spec.values.names import ColumnNames

Floats = NDArray[np.float64]
_EMPTY_SHARE = 0.001  # Stands in for the share of an empty bin, whose logarithm is infinite


@dataclass(frozen=True)
class _Binned:
    """One column, cut into bins."""

    name: str
    values: Floats  # NaN for NULL
    bins: Floats  # Each row's bin number, or NaN for NULL
    boundaries: Floats  # One more than there are bins


def binning(data: Dataset, earlier: Dataset | None, arguments: Arguments) -> list[pa.Table]:
    """Returns one table: each column's statistics, its bins, and the share of rows in each bin."""
    columns = (_binned(data, earlier, arguments, n) for n in range(len(arguments.columns)))
    rows = [_statistics(column, arguments.reverse) for column in columns]
    return [pa.Table.from_pylist(rows)]


def two_dim_binning(data: Dataset, earlier: Dataset | None, arguments: Arguments) -> list[pa.Table]:
    """Returns two columns' statistics, the matrix of their joint shares, and its running sums."""
    columns = [_binned(data, earlier, arguments, n) for n in range(2)]
    shares = _shares(columns)
    return [
        pa.Table.from_pylist([_statistics(binned, arguments.reverse) for binned in columns]),
        *(
            pa.table({str(n): column for n, column in enumerate(matrix.T)})
            for matrix in (shares, _running_sums(shares, arguments.reverse))
        ),
    ]


def psi(data: Dataset, earlier: Dataset | None, arguments: Arguments) -> list[pa.Table]:
    """Returns each column's population stability index between two results of `binning`.

    Raises an Error if the two share no name, if their bins differ, or if a share is negative.
    """
    assert earlier is not None
    actual = _lists(data, arguments.shares_column)
    expected = _lists(earlier, arguments.shares_column)
    names = ColumnNames(expected)
    actual_boundaries = _boundaries(data)
    expected_boundaries = _boundaries(earlier)
    psi_by_name = {}
    for name, shares in actual.items():
        if (match := names.find(name)) is None:
            continue
        if len(shares) != len(expected[match]):
            raise Error(
                f"{name} has {len(shares)} bins, and {len(expected[match])} in {arguments.table}. "
                f"Bin it with --bin_input_table={arguments.table}."
            )
        if not _are_same_bins(actual_boundaries.get(name), expected_boundaries.get(match)):
            raise Error(
                f"{name} has other bin_boundaries than in {arguments.table}, so their shares "
                f"cannot be compared. Bin it with --bin_input_table={arguments.table}."
            )
        now = np.where(shares == 0, _EMPTY_SHARE, shares)
        before = np.where(expected[match] == 0, _EMPTY_SHARE, expected[match])
        if min(now.min(), before.min()) < 0:
            raise Error(f"The {arguments.shares_column} of {name} holds a negative share.")
        psi_by_name[name] = float(np.sum((before - now) * np.log(before / now)))
    if not psi_by_name:
        raise Error(f"The query and {arguments.table} have no name in common.")
    if unmatched := actual.keys() - psi_by_name.keys():
        emit(
            Notice(f"{arguments.table} has no row for {listing(sorted(unmatched))}.", warning=True)
        )
    return [pa.table({"name": list(psi_by_name), "psi": list(psi_by_name.values())})]


PROGRAMS: dict[str, Callable[[Dataset, Dataset | None, Arguments], list[pa.Table]]] = {
    "binning.py": binning,
    "two_dim_binning.py": two_dim_binning,
    "psi.py": psi,
}


def _boundaries(result: Dataset) -> dict[str, Floats]:
    """Returns each column's bin boundaries.

    A table of shares that was made by hand may have none.
    """
    return _lists(result, "bin_boundaries") if result.columns.find("bin_boundaries") else {}


def _are_same_bins(first: Floats | None, second: Floats | None) -> bool:
    if first is None or second is None:
        return True
    if len(first) != len(second):
        return False
    # Boundaries may have been rounded on their way, by a small part of a bin.
    narrowest = np.diff(first).min(initial=np.inf)
    return bool(np.abs(first - second).max() <= narrowest / 1000)


def _binned(data: Dataset, earlier: Dataset | None, arguments: Arguments, index: int) -> _Binned:
    """Bins the column at `index` of the arguments, by `earlier`'s boundaries if that is given."""
    name = data.columns.bind(arguments.columns[index])
    column = data.table([name])[0]
    with reading(name, column, "numbers"):
        values = floats(column)
    is_known = ~np.isnan(values)
    if not is_known.any():
        raise Error(f"The column {name} has no values to bin.")
    if np.isinf(values).any():
        raise Error(f"The column {name} holds an infinity. Leave those rows out.")
    if earlier is not None:
        boundaries = _earlier_boundaries(earlier, name)
        # The first and last bins are open, or rows that have moved far would not count at all.
        bins = np.where(is_known, np.searchsorted(boundaries[1:-1], values), np.nan)
        outside = int(np.sum((values < boundaries[0]) | (values > boundaries[-1])))
        if outside:
            text = f"{name} lies beyond its bins in {count_of(outside, 'row')}"
            emit(Notice(f"{text}, counted in the first or the last bin."))
    elif arguments.methods[index] == "bucket":
        bins, boundaries = _cut(values, arguments.bin_counts[index], name)
    else:
        if np.nanmin(values) <= 0:
            raise Error(f"log_bucket needs values above 0, and {name} has {np.nanmin(values):g}.")
        bins, logarithms = _cut(np.log(values), arguments.bin_counts[index], name)
        # exp(ln x) may miss x by a hair, and these boundaries must give the same bins again.
        boundaries = np.exp(logarithms)
        bin_numbers = bins[is_known].astype(np.intp)
        np.maximum.at(boundaries, bin_numbers + 1, values[is_known])
        np.minimum.at(boundaries, bin_numbers, np.nextafter(values[is_known], 0))
    return _Binned(name, values, bins, boundaries)


def _cut(values: Floats, count: int, name: str) -> tuple[Floats, Floats]:
    """Cuts values into bins of equal width, and returns each value's bin and the boundaries."""
    try:
        return pd.cut(values, count, labels=False, retbins=True)
    except ValueError:
        raise Error(f"The values of {name} are too close together for {count} bins.") from None


def _earlier_boundaries(earlier: Dataset, name: str) -> Floats:
    lists = _lists(earlier, "bin_boundaries")
    if (match := ColumnNames(lists).find(name)) is None:
        raise Error(f"{earlier.title} has no bins for {name}, only for {listing(lists)}.")
    if len(lists[match]) < 2 or not np.all(np.diff(lists[match]) > 0):
        raise Error(f"The bin_boundaries of {name} must be two or more rising numbers.")
    return lists[match]


def _lists(result: Dataset, column: str) -> dict[str, Floats]:
    """Reads one column of lists from a binning's result, keyed by the binned column's name."""
    for needed in ("name", column):
        if result.columns.find(needed) is None:
            raise Error(f"{result.title} has no column {needed}. Is it a result of binning.py?")
    lists: dict[str, Floats] = {}
    names = result.table(["name"])[0].to_pylist()
    texts = result.table([column])[0].to_pylist()
    for name, text in zip(names, texts, strict=True):
        if str(name) in lists:
            raise Error(f"{result.title} has more than one row for {name}.")
        try:
            lists[str(name)] = np.array(str(text).split(","), np.float64)
        except ValueError:
            raise Error(f"The {column} of {name} is not a list of numbers.") from None
    return lists


def _statistics(column: _Binned, reverse: bool) -> dict[str, object]:
    values = column.values[~np.isnan(column.values)]
    shares = _shares([column])
    lists = {
        "bin_boundaries": column.boundaries,
        "bin_prob": shares,
        "bin_cumsum_prob": _running_sums(shares, reverse),
    }
    return {
        "name": column.name,
        **{
            name: float(getattr(np, name)(values))
            for name in ("min", "max", "mean", "median", "std")
        },
        **{name: ",".join(map(str, numbers.tolist())) for name, numbers in lists.items()},
    }


def _shares(columns: list[_Binned]) -> Floats:
    """Returns the share of rows in each bin, with an axis for each column.

    Only rows that have a value in all the columns count.
    """
    bins = np.stack([column.bins for column in columns])
    bin_numbers = bins[:, ~np.isnan(bins).any(axis=0)].astype(np.intp)
    if not bin_numbers.size:
        raise Error(
            f"No row has a value in both {' and '.join(column.name for column in columns)}."
        )
    counts = np.zeros([len(column.boundaries) - 1 for column in columns])
    np.add.at(counts, tuple(bin_numbers), 1)
    return counts / bin_numbers.shape[1]


def _running_sums(shares: Floats, reverse: bool) -> Floats:
    sums = np.flip(shares) if reverse else shares
    for axis in range(sums.ndim):
        sums = sums.cumsum(axis)
    return np.flip(sums) if reverse else sums
