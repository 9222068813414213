"""What a text cell becomes in a file where its whole column holds numbers or dates.

'14.03.2026' is text beside 'tbd', and a date beside other dates. It must find one id either way.
"""

import re
from contextlib import suppress
from datetime import UTC

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.data.ids import canonical_ids

_MOST = 20_000  # Of a vocabulary, whose commonest ids come first
_NUMBER = r"[+(\x{2212}]\d[\d.,' ]*\)?|-?\d*[.,' ]\d[\d.,' ]*-?|\d+-|-?\d(\.\d+)?[eE][+-]?\d{1,3}"
_DAY = r"\d{1,4}[-/.]\d\d?[-/.]\d{2,4}|\d\d?\.?[- ]\pL{3,9}[-, ]+\d{2,4}|\pL{3,9}\.? \d\d?,? \d{4}"
_MOMENT = rf"({_DAY})([T, ]+\d\d?:.{{2,24}})?"
_EITHER = r"(?s:.*\d[^0-9A-Za-z].*|.*[^0-9A-Za-z]\d.*|\d[eE]\d+)"
_PLAIN = r"-?\d+\.\d{1,2}|-?0\.\d+|\d{4}-\d\d-\d\d( [\d:]+)?"


def typed_readings(texts: pa.Array) -> dict[str, int]:
    """The place of each text, by the canonical forms of the values that it may stand for."""
    # A quick pass over the whole vocabulary leaves few texts, or none, for the slow patterns.
    places = np.flatnonzero(_matches(texts, _EITHER))
    if not len(places):
        return {}
    places = places[~_matches(texts.take(places), _PLAIN)]

    def chosen(pattern: str) -> dict[int, str]:
        own = places[_matches(texts.take(places), pattern)][:_MOST]
        return dict(zip(own.tolist(), texts.take(own).to_pylist(), strict=True))

    found: dict[str, int] = {}
    for pairs in (_dates(chosen(_MOMENT)), _numbers(chosen(_NUMBER))):
        forms = canonical_ids(pa.array([value for value, _ in pairs])).to_pylist() if pairs else []
        for form, (_, place) in zip(forms, pairs, strict=True):
            found.setdefault(form, place)
    return found


def _matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(texts, f"^({pattern})$").fill_null(False).to_numpy(False)


def _numbers(texts: dict[int, str]) -> list[tuple[object, int]]:
    found: list[tuple[object, int]] = []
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


def _dates(texts: dict[int, str]) -> list[tuple[object, int]]:
    """Where the day or the month may come first, the order that the other texts prove leads."""
    if not texts:
        return []
    from dateutil.parser import parse

    leads_with_day = any(
        re.match(r"(1[3-9]|[23]\d)[-/]\d|\d\d?\.", text) for text in texts.values()
    )
    found: list[tuple[object, int]] = []
    for day_first in (leads_with_day, not leads_with_day):
        for place, text in texts.items():
            with suppress(ValueError, OverflowError):
                moment = parse(text, dayfirst=day_first and not text[:4].isdigit())
                if moment.tzinfo:
                    moment = moment.astimezone(UTC).replace(tzinfo=None)
                found.append((moment, place))
    return found
