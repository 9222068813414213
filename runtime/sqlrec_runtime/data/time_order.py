"""Puts a column's values in order of time, whether they are dates, numbers or text.

Text may hold dates, numbers or labels such as 'week9'. A date's *order* says whether its day, month
or year comes first (see dates.py).
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.data.dates import AmbiguousDate, DateError, TextDates, read_dates
from sqlrec_runtime.data.ids import spelled_ids
from sqlrec_runtime.data.values import floats, is_text, plain, reading
from sqlrec_runtime.errors import Error, listing
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.values.date_shapes import MONTH_NAME, WEEKDAY_NAME, DateOrder
from sqlrec_runtime.spec.values.durations import DAY_SECONDS

# Matches calendar terms, which do not sort alphabetically: 'Mon', 'Q1 2026', '5/2', '1 PM'
_CALENDAR_TEXT = (
    rf"(^|\PL)({MONTH_NAME}|{WEEKDAY_NAME})($|\PL)|\b(19|20)\d\d\b|^\d\d?[-/.]\d|\d ?(?i:[ap]m)\b"
)


def date_order_of(
    column: str, values: pa.Array, earlier: DateOrder | None = None
) -> DateOrder | None:
    """The order of day and month that a whole column of text dates proves, or None if it needs none.

    `earlier` is the order of the model that a warm start begins from. It is kept if it fits.

    Raises an Error if the column's texts cannot be read as dates.
    """
    dates = TextDates(spelled_ids(pc.unique(values)))
    if not dates.has_date_shape.any():
        return earlier
    with _explaining_date_errors(column):
        return earlier if earlier in dates.possible_orders() else dates.proven_order()


def read_times(
    column: str, values: pa.Array, order: DateOrder | None = None
) -> tuple[np.ndarray, bool]:
    """Returns a sortable float for each value, and whether the values are dates.

    Dates become days since 1970, numbers stay as they are, and other values become ranks. NULL is
    NaN. Without an `order`, text dates must prove their own.
    """
    values = plain(values)
    with reading(column, values, "values that have an order"):
        if is_text_or_bytes(values.type):
            encoded = pc.dictionary_encode(values, null_encoding="encode")
            with _explaining_date_errors(column):
                times, are_dates = _text_values(column, spelled_ids(encoded.dictionary), order)
            return times[encoded.indices.to_numpy()], are_dates
        if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
            return floats(values) / DAY_SECONDS, True
        if pa.types.is_temporal(values.type):  # Times of day, and durations
            return _ranks(values), False
        return floats(values), False


def time_ranks(column: str, values: pa.Array, order: DateOrder | None = None) -> np.ndarray:
    """Each value's rank from earliest to latest. Equal times share a rank, and NULL's is -1."""
    values = plain(values)
    if not is_text_or_bytes(values.type):
        with reading(column, values, "values that have an order"):
            ranks = _ranks(values)
    else:
        order = order or _order_if_ranks_agree(spelled_ids(pc.unique(values)))
        ranks = _ranks(pa.array(read_times(column, values, order)[0]))
    return np.nan_to_num(ranks, nan=-1).astype(np.int64)


def is_text_or_bytes(kind: pa.DataType) -> bool:
    """Whether the type is text or bytes. Some databases return text as bytes."""
    return is_text(kind) or pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


@contextmanager
def _explaining_date_errors(column: str) -> Iterator[None]:
    """Turns a DateError in the block into an Error that names the column and the fix."""
    try:
        yield
    except DateError as error:
        fix = (
            "Write dates like 2026-01-31, and an unknown one as NULL, or turn them into dates in "
            f"the query, as with DuckDB's strptime({column}, format)."
        )
        if isinstance(error, AmbiguousDate):
            fix = (
                "Write dates like 2026-01-31, or turn them into dates in the query: in DuckDB, "
                f"strptime({column}, '%d/%m/%Y') reads the day first."
            )
        raise Error(f"In the column {column}, {error}. {fix}") from None


def _text_values(column: str, texts: pa.Array, order: DateOrder | None) -> tuple[np.ndarray, bool]:
    """Does what `read_times` does, for a column's distinct texts."""
    with suppress(pa.ArrowInvalid):
        return floats(texts), False
    dates = TextDates(texts)
    if dates.has_date_shape.any():
        times = dates.times(order or dates.proven_order())
        return floats(pa.array(times, from_pandas=True)) / DAY_SECONDS, True
    with suppress(DateError):  # Rarer forms of ISO 8601, such as 20260131T1030
        return floats(read_dates(texts)) / DAY_SECONDS, True
    return _label_ranks(column, pc.if_else(dates.is_blank, None, dates.texts)), False


def _order_if_ranks_agree(texts: pa.Array) -> DateOrder | None:
    """One of the orders that fit the texts, if they all rank the texts alike. Otherwise None.

    01/02/2026 comes before 01/03/2026 whichever number is the month, so ranking them needs no
    guess.
    """
    dates = TextDates(texts)
    with suppress(DateError):
        orders = dates.possible_orders()
        first, *other_ranks = (
            _ranks(pa.array(dates.under(each), from_pandas=True)) for each in orders
        )
        if all(np.array_equal(first, other, equal_nan=True) for other in other_ranks):
            return orders[0]
    return None


def _label_ranks(column: str, labels: pa.Array) -> np.ndarray:
    """Ranks text that is no date. Digits count as numbers, so that week9 comes before week10."""
    # The two replacements pad every number with zeros to 20 digits.
    padded = pc.replace_substring_regex(labels, r"(\d+)", r"00000000000000000000\1")
    ranks = _ranks(pc.replace_substring_regex(padded, r"0*(\d{20})", r"\1"))
    known = labels.drop_null()
    if len(known) < 2 or _numbers_give_order(known):
        return ranks
    calendar = known.filter(pc.match_substring_regex(known, _CALENDAR_TEXT))
    if len(calendar):
        raise DateError(calendar[0].as_py(), "is no whole date in a known format")
    first_few = listing(labels.take(np.argsort(ranks)[: min(4, len(known))]).to_pylist())
    emit(Notice(f"The values of {column} are in alphabetical order: {first_few} and so on."))
    return ranks


def _numbers_give_order(labels: pa.Array) -> bool:
    """Whether the labels' numbers surely give their order in time.

    They do if the labels differ only in one number, as week9 and week10 do, or in numbers that run
    from large units down.
    """
    if len(pc.unique(pc.replace_substring_regex(labels, r"\d+", "0"))) > 1:
        return False
    if re.match(r"\D*\d{4}|\d\d?:[\d:.]+$", labels[0].as_py()):  # 2026-Q1, or 9:30
        return True
    numbers = pc.split_pattern_regex(labels, r"\D+")
    positions = range(len(numbers[0]))
    return (
        sum(len(pc.unique(pc.list_element(numbers, position))) > 1 for position in positions) <= 1
    )


def _ranks(keys: pa.Array) -> np.ndarray:
    """Dense ranks from 0, with NaN for NULL."""
    ranks = pc.rank(keys, tiebreaker="dense").to_numpy() - 1.0
    return np.where(keys.is_null(nan_is_null=True).to_numpy(zero_copy_only=False), np.nan, ranks)
