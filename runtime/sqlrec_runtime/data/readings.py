"""Finds the numbers and dates that text ids may stand for: their *readings*.

A file's reader infers each column's type. So '14.03.2026' stays text beside 'tbd', but becomes a
date beside other dates. It must find the same id either way, so second_try.py also looks ids up by
their readings.

A value's *canonical form* is the one text that all its spellings share (see ids.py).
"""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.data.dates import TextDates
from sqlrec_runtime.data.ids import canonical_ids
from sqlrec_runtime.spec.values.date_shapes import DATE_ORDERS

Reading = tuple[float | datetime, int]  # A value, and the index of a text that may mean it
Reader = Callable[[dict[int, str]], list[Reading]]  # Takes texts by their indexes

_MAX_TEXTS = 20_000  # How many texts of a vocabulary are read. Its commonest ids come first.
# Numbers in a local or unusual style: +5, (5), 1.234,50, 1 234, 5- or 1e3
_NUMBER = r"[+(\x{2212}]\d[\d.,' ]*\)?|-?\d*[.,' ]\d[\d.,' ]*-?|\d+-|-?\d(\.\d+)?[eE][+-]?\d{1,3}"
# Days such as 14.03.2026, 14 March 2026 or March 14, 2026
_DAY = r"\d{1,4}[-/.]\d\d?[-/.]\d{2,4}|\d\d?\.?[- ]\pL{3,9}[-, ]+\d{2,4}|\pL{3,9}\.? \d\d?,? \d{4}"
_MOMENT = rf"({_DAY})([T, ]+\d\d?:.{{2,24}})?"  # A day, and perhaps a time
# A quick test: a digit next to a character that is no ASCII letter or digit, or an exponent
_MAY_BE_NUMBER_OR_DATE = r"(?s:.*\d[^0-9A-Za-z].*|.*[^0-9A-Za-z]\d.*|\d[eE]\d+)"
# Texts that need no reading, since the rewrites of ids.py cover them
_USUAL_SPELLING = r"-?\d+\.\d{1,2}|-?0\.\d+|\d{4}-\d\d-\d\d( [\d:]+)?"


def typed_readings(
    texts: pa.Array, read_dates: Reader, read_numbers: Reader
) -> list[tuple[str, int]]:
    """The canonical form of each value that a text may stand for, with the index of that text."""
    # A quick pass over the whole vocabulary leaves few texts, or none, for the slow patterns.
    indexes = np.flatnonzero(_matches(texts, _MAY_BE_NUMBER_OR_DATE))
    if not len(indexes):
        return []
    indexes = indexes[~_matches(texts.take(indexes), _USUAL_SPELLING)]
    forms: list[tuple[str, int]] = []
    for pattern, read in ((_MOMENT, read_dates), (_NUMBER, read_numbers)):
        chosen = indexes[_matches(texts.take(indexes), pattern)][:_MAX_TEXTS]
        by_index = dict(zip(chosen.tolist(), texts.take(chosen).to_pylist(), strict=True))
        readings = read(by_index) if by_index else []
        if readings:
            values, owners = zip(*readings, strict=True)
            forms += zip(canonical_ids(pa.array(values)).to_pylist(), owners, strict=True)
    return forms


def _matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return (
        pc.match_substring_regex(texts, f"^({pattern})$")
        .fill_null(False)
        .to_numpy(zero_copy_only=False)
    )


def number_readings(texts: dict[int, str]) -> list[Reading]:
    """Reads each text as a number with a decimal point and with a decimal comma, where it fits."""
    readings: list[Reading] = []
    for index, text in texts.items():
        sign = -1 if text[0] in "-(\u2212" or text[-1] == "-" else 1
        digits = re.sub("[' ]", "", text.strip("+-()\u2212"))
        for mark, group in (".,", ",."):
            # A group separator must have three digits after it, and no decimal mark before it.
            if re.search(rf"[{group}](?!\d{{3}}\b)|[{mark}].*[{group}]", digits):
                continue
            with suppress(ValueError):
                number = float(digits.replace(group, "").replace(mark, "."))
                readings.append((sign * number, index))
    return readings


def unusual_number_readings(texts: dict[int, str]) -> list[Reading]:
    """Like `number_readings`, but skips plain decimals, so that 10100 does not find '10.100'."""
    return number_readings(
        {index: text for index, text in texts.items() if not re.fullmatch(r"-?\d+\.\d+", text)}
    )


def date_readings(texts: dict[int, str]) -> list[Reading]:
    """Reads the texts as dates in the order of day and month that fits the most. Ties give several."""
    dates = TextDates(pa.array(texts.values(), pa.string()))
    misfits = {order: len(dates.misfits(order)) for order in DATE_ORDERS}
    readings: list[Reading] = []
    for order in DATE_ORDERS:
        if misfits[order] == min(misfits.values()):
            times = zip(dates.under(order).tolist(), texts, strict=True)
            readings += [(time, index) for time, index in times if isinstance(time, datetime)]
    return readings
