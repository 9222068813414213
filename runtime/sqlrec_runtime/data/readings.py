"""What a text cell becomes in a file where its whole column holds numbers or dates.

'14.03.2026' is text beside 'tbd', and a date beside other dates. It must find one id either way.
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

Reading = tuple[float | datetime, int]  # A value, and the place of a text that may stand for it
Reader = Callable[[dict[int, str]], list[Reading]]  # It takes texts by their places.

_MOST = 20_000  # Of a vocabulary, whose commonest ids come first
_NUMBER = r"[+(\x{2212}]\d[\d.,' ]*\)?|-?\d*[.,' ]\d[\d.,' ]*-?|\d+-|-?\d(\.\d+)?[eE][+-]?\d{1,3}"
_DAY = r"\d{1,4}[-/.]\d\d?[-/.]\d{2,4}|\d\d?\.?[- ]\pL{3,9}[-, ]+\d{2,4}|\pL{3,9}\.? \d\d?,? \d{4}"
_MOMENT = rf"({_DAY})([T, ]+\d\d?:.{{2,24}})?"
_EITHER = r"(?s:.*\d[^0-9A-Za-z].*|.*[^0-9A-Za-z]\d.*|\d[eE]\d+)"
_PLAIN = r"-?\d+\.\d{1,2}|-?0\.\d+|\d{4}-\d\d-\d\d( [\d:]+)?"


def typed_readings(
    texts: pa.Array, read_dates: Reader, read_numbers: Reader
) -> list[tuple[str, int]]:
    """The canonical form of each value that a text may stand for, with the place of that text."""
    # A quick pass over the whole vocabulary leaves few texts, or none, for the slow patterns.
    places = np.flatnonzero(_matches(texts, _EITHER))
    if not len(places):
        return []
    places = places[~_matches(texts.take(places), _PLAIN)]
    forms: list[tuple[str, int]] = []
    for pattern, read in ((_MOMENT, read_dates), (_NUMBER, read_numbers)):
        chosen = places[_matches(texts.take(places), pattern)][:_MOST]
        by_place = dict(zip(chosen.tolist(), texts.take(chosen).to_pylist(), strict=True))
        if by_place and (readings := read(by_place)):
            values, owners = zip(*readings, strict=True)
            forms += zip(canonical_ids(pa.array(values)).to_pylist(), owners, strict=True)
    return forms


def _matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(texts, f"^({pattern})$").fill_null(False).to_numpy(False)


def number_readings(texts: dict[int, str]) -> list[Reading]:
    """With a point as the decimal mark and with a comma, wherever the text allows that."""
    found: list[Reading] = []
    for place, text in texts.items():
        sign = -1 if text[0] in "-(\u2212" or text[-1] == "-" else 1
        digits = re.sub("[' ]", "", text.strip("+-()\u2212"))
        for mark, group in (".,", ",."):
            if not re.search(rf"[{group}](?!\d{{3}}\b)|[{mark}].*[{group}]", digits):
                with suppress(ValueError):
                    found.append(
                        (sign * float(digits.replace(group, "").replace(mark, ".")), place)
                    )
    return found


def unusual_number_readings(texts: dict[int, str]) -> list[Reading]:
    """Leaves out plain decimals, so that the id 10100 does not find '10.100'."""
    return number_readings(
        {place: text for place, text in texts.items() if not re.fullmatch(r"-?\d+\.\d+", text)}
    )


def date_readings(texts: dict[int, str]) -> list[Reading]:
    """In the order of day and month that fits the most texts, or in each of several that do."""
    dates = TextDates(pa.array(texts.values(), pa.string()))
    misfits = {order: len(dates.misfits(order)) for order in DATE_ORDERS}
    readings: list[Reading] = []
    for order in DATE_ORDERS:
        if misfits[order] == min(misfits.values()):
            times = zip(dates.under(order).tolist(), texts, strict=True)
            readings += [(time, place) for time, place in times if isinstance(time, datetime)]
    return readings
