"""Decides which columns stay text although their cells look like numbers, dates or booleans.

A type forgets how a value was written: 10.10 becomes 10.1, and Yes becomes true. That is right for
a price, and wrong for an id. A column gets its type unless there is evidence that it holds ids: in
the statement, in its name, or in how many of its cells the type would merge.

In the SQL here, t is a cell as written, and v is that cell with ASCII digits: see
`Column.distinct_values`.

A cell's *kind* is what it looks like (`kinds.py`), and a column's *use* is what the statement does
with it (`uses.py`).
"""

from typing import NamedTuple

from sqlrec.files.cells import Column
from sqlrec.files.kinds import DATES, MINUS, NUMBERS, matches
from sqlrec.files.names import names_dates, names_ids
from sqlrec.files.numbers import ROUNDED_ID
from sqlrec.files.uses import Use

_PLAIN_INTEGER = r"0|-?[1-9]\d*"
# pandas writes 17.0 if a column of integers has a gap, and R writes 100000 as 1e+05.
_EXPORTED_INTEGER = rf"{_PLAIN_INTEGER}|-?(0|[1-9]\d{{0,14}})\.0|[1-9](\.\d+)?e\+(0[5-9]|1[0-4])"
# A negative fraction, one below 1, a computed one with many digits, or one with grouped thousands
_MEASUREMENT = (
    rf"[-{MINUS}]\d*[.,]\d+|0[.,]\d+|\d{{1,6}}[.,]\d{{7,}}|.*,\d{{3}}\.\d+|.*\.\d{{3}},\d+"
)
# A type must merge more than this share of the distinct cells to show that they are ids. One stray
# spelling among three, as in 3.5, 3.50 and 4, is not enough.
_MIN_MERGED_SHARE = 1 / 3

# Long integers are read exactly, so their digits count and not the nearest double.
_DIGITS = r"regexp_replace(ltrim(v, '+'), '\.0+$', '')"
_IS_LONG = matches(_DIGITS, r"\d{16,}")
# SQL for the value that a cell would have as a number
_NUMBER = (
    f"CASE WHEN {_IS_LONG} THEN {_DIGITS} ELSE coalesce(TRY_CAST(v AS DOUBLE)::VARCHAR, v) END"
)
# SQL for a cell's spelling, with 27.0 and +27 taken for 27. Programs differ on those, so they are no
# sign of ids.
_USUAL_SPELLING = r"regexp_replace(ltrim(t, '+'), '\.0$', '')"


class _MergeCount(NamedTuple):
    """What a type would do to a column's distinct cells."""

    cells: int  # The number of distinct spellings
    values: int  # The number of distinct values that they would become
    twins: list[str]  # Two cells that would become one value, if there are any

    @property
    def suggests_ids(self) -> bool:
        """Whether so many cells would merge that they are probably different ids."""
        return self.cells - self.values > self.cells * _MIN_MERGED_SHARE


def must_stay_as_written(column: Column, proven_type: str | None) -> bool:
    """Whether a column must stay text, because a type would change what are probably ids.

    `proven_type` is a type of which every cell is known to be a plain spelling, if there is one.

    Raises an Error if a column of ids holds one that a spreadsheet has rounded.
    """
    if column.is_declared_numeric:
        return False
    use = column.reading.use_of(column.name)
    is_named = names_ids(column.name)
    if use is None and is_named:
        use = Use.LIKELY_ID
    if use is None:
        return _cells_show_ids(column, proven_type)
    if proven_type is None and (is_named or use is not Use.VALUE):
        _refuse_rounded_ids(column)
    if use is Use.VALUE:
        return False
    if use is Use.TEXT:
        return True
    return _ids_need_text(column, use, proven_type)


def _refuse_rounded_ids(column: Column) -> None:
    (rounded,) = column.aggregate(f"min(t) FILTER ({matches('t', ROUNDED_ID)})")
    if rounded:
        raise column.unclear(
            f"{column.cite(value=rounded)} is an id that a spreadsheet has rounded, so several "
            "ids may have become one."
        )


def _ids_need_text(column: Column, use: Use, proven_type: str | None) -> bool:
    """Whether a column that is used or named as ids must be text.

    It need not be if a type would lose nothing, or if the cells are plainly not ids.

    `use` is ID, CATEGORY or LIKELY_ID. CATEGORY has no branch of its own: it falls through the
    test for ID, and is then treated like LIKELY_ID, but with no exception for measurements.
    """
    kinds = column.counts.keys() - {"missing"}
    if _has_words_for_missing(column):
        return True
    if not kinds or _all_match(column, _PLAIN_INTEGER):
        return False
    if use is Use.ID:
        return True
    if kinds == {"boolean"}:
        return _count_merges(column, "v::BOOLEAN", "t").suggests_ids
    if kinds <= DATES:
        return not (proven_type == "TIMESTAMP" or names_dates(column.name))
    if not kinds <= NUMBERS:
        return True
    if _all_match(column, _EXPORTED_INTEGER):
        return bool(_count_merges(column, _NUMBER, "t").twins)
    if use is Use.LIKELY_ID and column.aggregate(f"bool_or({matches('v', _MEASUREMENT)})")[0]:
        return _count_merges(column, _NUMBER, _USUAL_SPELLING).suggests_ids
    return True


def _all_match(column: Column, pattern: str) -> bool:
    return bool(column.aggregate(f"bool_and({matches('t', pattern)})")[0])


def _has_words_for_missing(column: Column) -> bool:
    """Whether words such as NA, null and None are ids here, and not marks of missing values.

    The program that wrote the file would mark every missing value with the same word. So several such
    words are taken for ids, if making them all NULL would merge a large share of the distinct cells.
    """
    if "missing" not in column.counts:
        return False
    cells = f"SELECT DISTINCT {column.cell} FROM {column.source}"
    ((words, distinct),) = column.reading.run(
        f"SELECT count(DISTINCT {column.trimmed}) FILTER (({column.value}) ISNULL), "
        f"count(DISTINCT {column.trimmed}) FROM ({cells})"
    )
    return _MergeCount(distinct, distinct - words + 1, []).suggests_ids


def _cells_show_ids(column: Column, proven_type: str | None) -> bool:
    """Whether the cells alone show ids, when neither the statement nor the name does. It warns if so."""
    if proven_type is None:
        kinds = column.counts.keys() - {"missing"}
    elif proven_type == "DOUBLE" and _has_uneven_zeros(column):
        kinds = {"point"}
    else:
        return False
    if kinds == {"boolean"}:
        merge = _count_merges(column, "v::BOOLEAN", "lower(t)")
        # A column with both a yes and a no is a flag, in however many words.
        are_ids = merge.values == 1 and merge.suggests_ids
    elif kinds and kinds <= NUMBERS:
        merge = _count_merges(column, _NUMBER, _USUAL_SPELLING)
        are_ids = merge.suggests_ids
    else:
        return False
    if are_ids:
        first, second = merge.twins
        flag = "" if kinds == {"boolean"} else " --number reads it as numbers."
        column.reading.warn(
            f"{column.cite(value=second)} is the same value as {first!r}, but they may be "
            f"different ids, so the column is text. If they are not, cast it in the query.{flag}"
        )
    return are_ids


def _has_uneven_zeros(column: Column) -> bool:
    """Whether some fractions end in a padding 0 while their lengths differ.

    This cheap scan spares most columns of fractions the search for 10.1 beside 10.10.
    """
    decimals = f"strlen(split_part({column.cell}, '.', 2))"
    is_padded = f"ends_with({column.cell}, '0') AND {decimals} > 1"
    ((is_uneven,),) = column.reading.run(
        f"SELECT bool_or({is_padded}) AND min({decimals}) != max({decimals}) FROM {column.source}"
    )
    return bool(is_uneven)


def _count_merges(column: Column, value: str, spelling: str) -> _MergeCount:
    """Counts what a type would merge. `value` is SQL for a cell's value, and `spelling` for its text."""
    groups = (
        f"SELECT count(DISTINCT {spelling}) AS cells, "
        f"[arg_min(t, {spelling}), arg_max(t, {spelling})] AS twins "
        f"FROM ({column.distinct_values}) GROUP BY {value}"
    )
    ((cells, values, twins),) = column.reading.run(
        f"SELECT sum(cells), count(*), min(twins) FILTER (cells > 1) FROM ({groups})"
    )
    return _MergeCount(cells, values, twins or [])
