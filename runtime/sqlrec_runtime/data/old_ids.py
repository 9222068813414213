"""The rules for equal ids that models of formats 1 and 2 were trained with, and still score by.

Format 2 took all spellings with one *canonical form* (see ids.py), such as 'yes' and 1, for one id.
Format 1 hashed each value's own spelling. A warm start from such a model keeps its rule, since the
stored rows and buckets depend on it.
"""

import re
from contextlib import suppress
from datetime import UTC

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.data.ids import (
    REWRITES,
    Spelling,
    canonical_ids,
    is_bytes,
    loose_forms,
    rewritten,
    spelled_ids,
    spelled_with,
    written_ids,
)
from sqlrec_runtime.data.readings import Reading, number_readings, typed_readings
from sqlrec_runtime.data.second_try import flag_readings
from sqlrec_runtime.data.values import is_text
from sqlrec_runtime.spec.values.id_rule import ID_RULE


def identity_of(id_rule: int) -> Spelling:
    """The function that gives two values the same text exactly when this rule makes them one id."""
    return written_ids if id_rule == ID_RULE else canonical_ids


def old_second_try(array: pa.Array) -> pa.Array:
    """The text by which an unknown user or item is looked up a second time: its loose form.

    That is the canonical form, without outer spaces or a decimal's trailing zeros.
    """
    return loose_forms(spelled_ids(array))


def old_aliases(texts: pa.Array, is_live: np.ndarray) -> dict[str, int]:
    """Maps loose forms to indexes in a vocabulary. If several ids share a form, the commonest gets it.

    `texts` are the vocabulary's ids, commonest first. `is_live` marks those that are in use.
    """
    forms = loose_forms(texts)
    readings = typed_readings(texts, _date_readings, number_readings)
    aliases = dict(flag_readings(forms, is_live))
    # The commonest id comes first, and so is written last.
    aliases |= {
        form: position for form, position in dict(readings[::-1]).items() if is_live[position]
    }
    positions = np.flatnonzero(pc.not_equal(texts, forms).to_numpy(zero_copy_only=False) & is_live)[
        ::-1
    ]
    aliases |= zip(forms.take(positions).to_pylist(), positions.tolist(), strict=True)
    return aliases


def old_merged(totals: pa.Table, known: pa.Array) -> pa.Table:
    """Merges a table of ids and counts into one row for each canonical form.

    The row has the spelling that is among the `known` ids, or else the commonest one.
    """
    ids = totals["id"].combine_chunks()
    forms = rewritten(ids, REWRITES)
    by_form = known.take(pc.index_in(forms, rewritten(known, REWRITES)))
    known_spellings = pc.if_else(pc.is_in(ids, known), ids, by_form)
    table = totals.set_column(0, "id", pc.coalesce(known_spellings, ids))
    table = table.append_column("key", pc.coalesce(known_spellings, forms))
    table = table.sort_by([("count", "descending"), ("id", "ascending")])
    merged = table.group_by("key", use_threads=False).aggregate([("id", "first"), ("count", "sum")])
    return pa.table({"id": merged["id_first"], "count": merged["count_sum"]})


def first_format_spelling(typical: pa.Array) -> Spelling:
    """How a model of format 1 spells a column, so that its hashed ids keep their buckets.

    It hashed each value's own spelling, and all bytes as hexadecimal. `typical` holds some of the
    values that it was trained on: they show how it would have seen a value of another type.
    """
    kind = typical.type
    trained_texts = _with_hex(typical)
    known = dict(zip(canonical_ids(typical).to_pylist(), trained_texts.to_pylist(), strict=True))

    def spell(array: pa.Array) -> pa.Array:
        if array.type == kind or (is_text(array.type) and is_text(kind)):
            return _with_hex(array)
        if is_bytes(kind) and is_text(array.type):
            return _with_hex(array.cast(pa.binary()))
        texts = _with_hex(array) if is_bytes(kind) else spelled_ids(array)
        pairs = zip(canonical_ids(array).to_pylist(), texts.to_pylist(), strict=True)
        was_not_text = is_text(array.type)  # Text in both was handled above.
        return pa.array(
            [known.get(key, key if was_not_text else text) for key, text in pairs], pa.string()
        )

    return spell


def _with_hex(array: pa.Array) -> pa.Array:
    return spelled_with(array, bytes.hex)


def _date_readings(texts: dict[int, str]) -> list[Reading]:
    """Reads each text with the day first and the month first, starting with the likelier order."""
    from dateutil.parser import parse

    # The day comes first if any text starts with a number above 12, or with a number and a dot.
    leads_with_day = any(
        re.match(r"(1[3-9]|[23]\d)[-/]\d|\d\d?\.", text) for text in texts.values()
    )
    readings: list[Reading] = []
    for day_first in (leads_with_day, not leads_with_day):
        for position, text in texts.items():
            with suppress(ValueError, OverflowError):
                moment = parse(text, dayfirst=day_first and not text[:4].isdigit())
                if moment.tzinfo:
                    moment = moment.astimezone(UTC).replace(tzinfo=None)
                readings.append((moment, position))
    return readings
