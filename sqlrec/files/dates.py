"""Columns of dates and timestamps."""

from sqlrec.files.cells import Column
from sqlrec.files.kinds import DATES, TIME_OF_DATE, matches
from sqlrec_runtime.spec.sql import quote_text

_NUMERIC = {"dmy": "%d-%m-%y", "mdy": "%m-%d-%y", "ymd": "%y-%m-%d"}
_NAMED = ["%d-%b-%y", "%d-%B-%y", "%d-%b-%Y", "%d-%B-%Y", "%b-%d-%Y", "%B-%d-%Y"]
_AMBIGUOUS = {"year last", "short year"}  # The kinds of cell that do not show their order
_DOTTED = r"\d+\.\d+\.\d{4}.*"
_TIME = quote_text(TIME_OF_DATE + "$")
_CLOCK, _AM_PM, _ZONE = 1, 2, 3  # Its groups


def possible_orders(column: Column) -> set[str]:
    """The orders of day, month and year under which every value is a date."""
    kinds, chosen = column.counts.keys() & DATES, column.reading.options.date_order
    orders = [chosen] if chosen else list(_NUMERIC)
    if not kinds & _AMBIGUOUS:
        orders = orders[:1]
    elif not chosen and column.measure(f"bool_and({matches('v', _DOTTED)})")[0]:
        orders = ["dmy"]  # Nobody writes the month first with dots.
    failed = [f"{_moment('v', order)} IS NULL" for order in orders]
    found = column.measure(
        *(f"[count(*) FILTER ({test})::VARCHAR, min(t) FILTER ({test})]" for test in failed)
    )
    possible = {order for order, (_, bad) in zip(orders, found, strict=True) if bad is None}
    if not possible:
        _, bad = min(found, key=lambda failures: int(failures[0]))
        order = f"--date-order {chosen}" if chosen else "the order of the other dates"
        raise column.unclear(f"{column.cite(value=bad)} is no date, or does not follow {order}.")
    return possible if kinds & _AMBIGUOUS else set(_NUMERIC)


def date_sql(column: Column, orders: set[str], orders_of_file: set[str]) -> str:
    if len(orders) > 1 and (doubtful := column.counts.keys() & _AMBIGUOUS):
        orders = orders & orders_of_file
        if len(orders) != 1:
            raise column.unclear(
                f"{column.cite(doubtful)} may have the day or the month first.",
                "--date-order dmy, mdy or ymd",
            )
    has_time, zoned, local = column.measure(
        f"bool_or({_part('v', _CLOCK)} != '')",
        f"min(t) FILTER ({_part('v', _ZONE)} != '')",
        f"min(t) FILTER ({_part('v', _ZONE)} = '')",
    )
    if zoned and local:
        raise column.unclear(f"{column.cite(value=local)} has no time zone, but {zoned} has.")
    moment = _moment(column.value, min(orders))
    if zoned:
        offset = f"regexp_replace({_part(column.value, _ZONE)}, 'Z|UTC|GMT', '+00')"
        return f"CAST(CAST({moment} AS VARCHAR) || {offset} AS TIMESTAMPTZ)"
    return moment if has_time else f"CAST({moment} AS DATE)"


def _part(value: str, group: int) -> str:
    return f"regexp_extract({value}, {_TIME}, {group})"


def _moment(value: str, order: str) -> str:
    """The timestamp without its zone, or NULL if there is no such day or time."""
    day = f"regexp_replace(regexp_replace({value}, {_TIME}, ''), '[-/., ]+', '-', 'g')"
    # %Y would take 24 for the year 24, so it gets only the dates whose year has four digits.
    year_last = [] if order == "ymd" else [_NUMERIC[order].replace("%y", "%Y")]
    formats = (
        (r"\d{4}-.*", ["%Y-%m-%d"]),
        (r".*-\d{4}", year_last + _NAMED[2:]),
        (".*", [_NUMERIC[order], *_NAMED[:2]]),
    )
    cases = " ".join(
        f"WHEN {matches(day, shape)} THEN try_strptime({day}, {spellings})"
        for shape, spellings in formats
    )
    time, half = _part(value, _CLOCK), f"upper({_part(value, _AM_PM)})"
    clock = f"TRY_CAST(coalesce(nullif(replace({time}, ',', '.'), ''), '0:00') AS TIME)"
    shift = (
        f"CASE WHEN {half} = 'PM' AND hour({clock}) < 12 THEN 12 "
        f"WHEN {half} = 'AM' AND hour({clock}) = 12 THEN -12 ELSE 0 END"
    )
    return f"(CAST(CASE {cases} END AS DATE) + {clock} + to_hours({shift}))"
