"""Puts a column's values in order of time, also where they are dates or numbers as text."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.data.ids import spelled_ids
from sqlrec_runtime.data.values import is_text
from sqlrec_runtime.errors import listing
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.sql import quiet_duckdb

_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_READINGS = {
    "year first": ("%Y-%m-%d", "%Y-%m"),
    "month first": ("%m-%d-%y", "%m-%d-%Y", "%m-%Y", "%b %d %Y", "%B %d %Y", "%b %Y", "%B %Y"),
    "day first": ("%d-%m-%y", "%d-%m-%Y", "%d %b %Y", "%d %B %Y", "%d-%b-%y", "%d-%b-%Y"),
}


def time_ranks(column: str, distinct: pa.Array) -> np.ndarray:
    """For each of the distinct values, none of which is NULL, its place from earliest to latest."""
    if not (is_text(distinct.type) or pa.types.is_binary(distinct.type)):
        return _ranks(distinct)
    texts = spelled_ids(distinct)
    tidy = r"regexp_replace(replace(trim(v), ',', ''), '^(\d+)[/.](\d+)(?:[/.](\d+))?', '\1-\2-\3')"
    tidy = rf"regexp_replace({tidy}, '-$', '')"
    keys = {"numbers": "TRY_CAST(v AS DOUBLE)"}
    keys["ISO"] = r"if(regexp_matches(v, '^\d{4}-'), TRY_CAST(v AS TIMESTAMPTZ), NULL)"
    for name, days in _READINGS.items():
        parsed = f"try_strptime({tidy}, {[day + clock for day in days for clock in _CLOCKS]})"
        keys[name] = f"if(year({parsed}) > 999, {parsed}, NULL)"
    with quiet_duckdb() as database:
        database.execute("SET TimeZone = 'UTC'")
        values = database.from_arrow(pa.table({"v": texts}))
        found = {}
        for name, key in keys.items():
            if not values.filter(f"({key}) ISNULL").limit(1).fetchall():
                found[name] = _ranks(values.project(key).to_arrow_table()[0])
                if name != "month first":
                    break
    if not found:
        # Digits count as numbers, so that week9 comes before week10.
        padded = pc.replace_substring_regex(texts, r"(\d+)", r"00000000000000000000\1")
        found = {"": _ranks(pc.replace_substring_regex(padded, r"0*(\d{20})", r"\1"))}
    how, ranks = next(iter(found.items()))
    if how == "month first" and "day first" in found and "." in texts[0].as_py():
        return found["day first"]  # Nobody writes the month first with dots.
    if len(texts) > 1 and (not how or any((each != ranks).any() for each in found.values())):
        order = listing(texts.take(np.argsort(ranks)[:4]).to_pylist())
        reading = f"dates with the {how}" if how else "text, not as dates"
        text = f"The values of {column} were ordered as {reading}: {order} and so on."
        emit(
            Notice(f"{text} If that is wrong, cast {column} to a date in the query.", warning=True)
        )
    return ranks


def _ranks(keys: pa.Array) -> np.ndarray:
    return pc.rank(keys, tiebreaker="first").to_numpy().astype(np.int64) - 1
