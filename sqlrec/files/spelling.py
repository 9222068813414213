"""Decides which columns stay text although their cells look like numbers, dates or booleans.

A type forgets how a value was written: 10.10 becomes 10.1, and Yes becomes true. That is right for
a price, and wrong for an id. A column gets its type unless there is evidence that it holds ids: in
the statement, in its name, or in how many of its cells the type would merge.
"""

from typing import NamedTuple

from sqlrec.files.cells import Column
from sqlrec.files.kinds import DATES, MINUS, NUMBERS, matches
from sqlrec.files.names import names_days, names_ids
from sqlrec.files.numbers import ROUNDED_ID
from sqlrec.files.uses import Use

_PLAIN_INTEGER = r"0|-?[1-9]\d*"
# pandas writes 17.0 if a column of integers has a gap, and R writes 100000 as 1e+05.
_EXPORTED_INTEGER = rf"{_PLAIN_INTEGER}|-?(0|[1-9]\d{{0,14}})\.0|[1-9](\.\d+)?e\+(0[5-9]|1[0-4])"
# A negative fraction, one below 1, a computed one with many digits, or one with grouped thousands
_MEASUREMENT = (
    rf"[-{MINUS}]\d*[.,]\d+|0[.,]\d+|\d{{1,6}}[.,]\d{{7,}}|.*,\d{{3}}\.\d+|.*\.\d{{3}},\d+"
)
# One stray spelling among three, as in 3.5, 3.50 and 4, is not yet a real share.
_REAL_SHARE = 1 / 3

# Long integers are read exactly, so their digits count and not the nearest double.
_DIGITS = r"regexp_replace(ltrim(v, '+'), '\.0+$', '')"
_IS_LONG = matches(_DIGITS, r"\d{16,}")
_NUMBER = (
    f"CASE WHEN {_IS_LONG} THEN {_DIGITS} ELSE coalesce(TRY_CAST(v AS DOUBLE)::VARCHAR, v) END"
)
# Programs differ on 27.0 and +27, so these are no sign of ids.
_USUAL_SPELLING = r"regexp_replace(ltrim(t, '+'), '\.0$', '')"


class _Merge(NamedTuple):
    """What a type would do to a column's distinct cells."""

    cells: int
    values: int
    twins: list[str]  # Some cells that would become one value

    @property
    def is_real_share(self) -> bool:
        return self.cells - self.values > self.cells * _REAL_SHARE


def must_stay_as_written(column: Column, proven_type: str | None) -> bool:
    """`proven_type` is the type of which every cell is known to be a plain spelling."""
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
    (rounded,) = column.measure(f"min(t) FILTER ({matches('t', ROUNDED_ID)})")
    if rounded:
        raise column.unclear(
            f"{column.cite(value=rounded)} is an id that a spreadsheet has rounded, so several "
            "ids may have become one."
        )


def _ids_need_text(column: Column, use: Use, proven_type: str | None) -> bool:
    """False if a type would lose nothing, or if the cells are plainly no ids."""
    kinds = column.counts.keys() - {"missing"}
    if _has_words_for_missing(column):
        return True
    if not kinds or _all_match(column, _PLAIN_INTEGER):
        return False
    if use is Use.ID:
        return True
    if kinds == {"boolean"}:
        return _merge(column, "v::BOOLEAN", "t").is_real_share
    if kinds <= DATES:
        return not (proven_type == "TIMESTAMP" or names_days(column.name))
    if not kinds <= NUMBERS:
        return True
    if _all_match(column, _EXPORTED_INTEGER):
        return bool(_merge(column, _NUMBER, "t").twins)
    if use is Use.LIKELY_ID and column.measure(f"bool_or({matches('v', _MEASUREMENT)})")[0]:
        return _merge(column, _NUMBER, _USUAL_SPELLING).is_real_share
    return True


def _all_match(column: Column, pattern: str) -> bool:
    return bool(column.measure(f"bool_and({matches('t', pattern)})")[0])


def _has_words_for_missing(column: Column) -> bool:
    """A program has one word for a missing value, so NA, null and None together may be ids."""
    if "missing" not in column.counts:
        return False
    cells = f"SELECT DISTINCT {column.cell} FROM {column.source}"
    ((words, distinct),) = column.reading.ask(
        f"SELECT count(DISTINCT {column.trimmed}) FILTER (({column.value}) ISNULL), "
        f"count(DISTINCT {column.trimmed}) FROM ({cells})"
    )
    return _Merge(distinct, distinct - words + 1, []).is_real_share


def _cells_show_ids(column: Column, proven_type: str | None) -> bool:
    """For a column of which neither the statement nor the name says anything."""
    if proven_type is None:
        kinds = column.counts.keys() - {"missing"}
    elif proven_type == "DOUBLE" and _has_uneven_zeros(column):
        kinds = {"point"}
    else:
        return False
    if kinds == {"boolean"}:
        merge = _merge(column, "v::BOOLEAN", "lower(t)")
        # A column with both a yes and a no is a flag, in however many words.
        are_ids = merge.values == 1 and merge.is_real_share
    elif kinds and kinds <= NUMBERS:
        merge = _merge(column, _NUMBER, _USUAL_SPELLING)
        are_ids = merge.is_real_share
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
    """A cheap scan that spares most columns of fractions the search for 10.1 beside 10.10."""
    decimals = f"strlen(split_part({column.cell}, '.', 2))"
    is_padded = f"ends_with({column.cell}, '0') AND {decimals} > 1"
    ((is_uneven,),) = column.reading.ask(
        f"SELECT bool_or({is_padded}) AND min({decimals}) != max({decimals}) FROM {column.source}"
    )
    return bool(is_uneven)


def _merge(column: Column, value: str, spelling: str) -> _Merge:
    """Cells with one `value` are merged, and they count as distinct if their `spelling` differs."""
    groups = (
        f"SELECT count(DISTINCT {spelling}) AS cells, "
        f"[arg_min(t, {spelling}), arg_max(t, {spelling})] AS twins "
        f"FROM ({column.distinct_values}) GROUP BY {value}"
    )
    ((cells, values, twins),) = column.reading.ask(
        f"SELECT sum(cells), count(*), min(twins) FILTER (cells > 1) FROM ({groups})"
    )
    return _Merge(cells, values, twins or [])
