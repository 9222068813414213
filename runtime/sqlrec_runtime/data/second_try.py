"""The second try at looking up an id that is not known as it is written.

One source gives true, 3 or a date where another gave 'yes', '3.0' or '14.03.2026'. Such spellings
share a *loose form* (see ids.py). An unknown id finds the known id that has the same loose form, or
none if several have it. An *alias* is a loose form that leads to a known id.
"""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.data.ids import loose_forms, written_ids
from sqlrec_runtime.data.readings import date_readings, typed_readings, unusual_number_readings
from sqlrec_runtime.data.values import plain

AMBIGUOUS = -1  # In place of an index: several known ids have this loose form.
# Matches a number, date, time or one-letter boolean
BARE_VALUE = r"^(?:[-\d.: ]+(?:e[-+]\d+)?|[tfynTFYN])$"
# Only a loose form that matches this can be an alias. Testing it first spares other ids the search
# for aliases, which reads every known id.
ALIAS_SHAPE = rf"{BARE_VALUE}|^\d{{4}}-\d\d-\d\d "
_MAX_FLAG_VALUES = 3  # True, false and one more, such as 'unknown'


def aliases_of(known: pa.Array, is_live: np.ndarray | None = None) -> dict[str, int]:
    """Maps each alias to the index of its id among the distinct `known` ids, or to AMBIGUOUS.

    Only the ids that `is_live` marks count. A form is left out if the only id that has it is
    written exactly so.
    """
    if is_live is None:
        is_live = np.ones(len(known), bool)
    forms = loose_forms(known)
    changed = np.flatnonzero(pc.not_equal(known, forms).to_numpy(zero_copy_only=False))
    candidates = [
        *zip(forms.take(changed).to_pylist(), changed.tolist(), strict=True),
        *typed_readings(known, date_readings, unusual_number_readings),
        *flag_readings(forms, is_live),
    ]
    aliases: dict[str, int] = {}
    for form, index in candidates:
        if is_live[index] and aliases.setdefault(form, index) != index:
            aliases[form] = AMBIGUOUS
    if aliases:
        is_a_form = (
            pc.is_in(known, pa.array(aliases, known.type)).to_numpy(zero_copy_only=False) & is_live
        )
        indexes = np.flatnonzero(is_a_form)
        for text, index in zip(known.take(indexes).to_pylist(), indexes.tolist(), strict=True):
            if aliases[text] == index:
                del aliases[text]
            else:
                aliases[text] = AMBIGUOUS
    return aliases


def flag_readings(forms: pa.Array, is_live: np.ndarray) -> list[tuple[str, int]]:
    """The other spellings of a boolean column's two values, each with its value's index.

    1 and 0, t and f, or y and n mean true and false only in a column that holds little else.
    """
    if np.count_nonzero(is_live) > _MAX_FLAG_VALUES:
        return []
    letters = {int(index): forms[index].as_py().lower() for index in np.flatnonzero(is_live)}
    for true, false in (("1", "0"), ("t", "f"), ("y", "n")):
        if {true, false} <= set(letters.values()):
            meanings = {true: "1tTyY", false: "0fFnN"}
            return [
                (form, index)
                for index, letter in letters.items()
                for form in meanings.get(letter, "")
            ]
    return []


class SecondTry:
    """Respells ids as a column of known ids writes them. It reads that column only if it must."""

    def __init__(self, column: pa.Array) -> None:
        self._column = column

    def respelled(self, values: pa.Array) -> pa.Array:
        """The text to look each value up by. A value with an ambiguous form keeps its own text."""
        ids = written_ids(values)
        forms = loose_forms(ids)
        if not (pc.match_substring_regex(forms, ALIAS_SHAPE).true_count and self._aliases):
            return forms
        texts = forms.to_pylist()
        for row, form in enumerate(texts):
            index = self._aliases.get(form)
            if index == AMBIGUOUS:
                texts[row] = ids[row].as_py()
            elif index is not None:
                texts[row] = self._known[index].as_py()
        return pa.array(texts, ids.type)

    @cached_property
    def _known(self) -> pa.Array:
        return pc.unique(written_ids(plain(self._column))).drop_null()

    @cached_property
    def _aliases(self) -> dict[str, int]:
        # An integer has no other form, so a long column of them need not be read.
        return {} if pa.types.is_integer(self._column.type) else aliases_of(self._known)


def continuing(exact: np.ndarray, loose: np.ndarray, types_differ: bool) -> np.ndarray:
    """Marks the distinct ids of new training rows that are a known id in another spelling.

    `exact` has the known number that each id finds as written, and `loose` the one that it finds
    with the second try. Both are -1 for none. New text such as '10.10' is normally a new id beside
    a known '10.1'. It is the same id only if the source has changed its spelling, which shows in
    the column's type (`types_differ`) or in most of its ids.
    """
    numbers, claims = np.unique(loose, return_counts=True)
    is_alone = np.isin(loose, numbers[claims == 1])
    is_respelled = (exact < 0) & (loose >= 0) & is_alone
    most_are_respelled = np.count_nonzero(is_respelled) > max(int(np.count_nonzero(exact >= 0)), 1)
    return is_respelled & (types_differ or most_are_respelled)
