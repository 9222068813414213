"""The second try for an id that is not known as it is written.

One source gives true, 3 or a date where another gave 'yes', '3.0' or '14.03.2026'. So an unknown id
finds the known id that has the same loose form. If several have it, it finds none of them.
"""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.data.ids import loose_forms, written_ids
from sqlrec_runtime.data.readings import date_readings, typed_readings, unusual_number_readings
from sqlrec_runtime.data.values import plain

AMBIGUOUS = -1
# Finding the aliases reads all known ids, which ids of any other shape need not wait for.
BARE_VALUE = r"^(?:[-\d.: ]+(?:e[-+]\d+)?|[tfynTFYN])$"
ALIAS_SHAPE = rf"{BARE_VALUE}|^\d{{4}}-\d\d-\d\d "
_LARGEST_FLAG = 3  # True, false and one more, such as 'unknown'


def aliases_of(known: pa.Array, is_live: np.ndarray | None = None) -> dict[str, int]:
    """The place of each of the distinct `known` ids by its loose forms, or AMBIGUOUS.

    A form is left out if the only id that has it is written just so.
    """
    if is_live is None:
        is_live = np.ones(len(known), bool)
    forms = loose_forms(known)
    changed = np.flatnonzero(pc.not_equal(known, forms).to_numpy(False))
    candidates = [
        *zip(forms.take(changed).to_pylist(), changed.tolist(), strict=True),
        *typed_readings(known, date_readings, unusual_number_readings),
        *flag_readings(forms, is_live),
    ]
    aliases: dict[str, int] = {}
    for form, place in candidates:
        if is_live[place] and aliases.setdefault(form, place) != place:
            aliases[form] = AMBIGUOUS
    if aliases:
        is_a_form = pc.is_in(known, pa.array(aliases, known.type)).to_numpy(False) & is_live
        places = np.flatnonzero(is_a_form)
        for text, place in zip(known.take(places).to_pylist(), places.tolist(), strict=True):
            if aliases[text] == place:
                del aliases[text]
            else:
                aliases[text] = AMBIGUOUS
    return aliases


def flag_readings(forms: pa.Array, is_live: np.ndarray) -> list[tuple[str, int]]:
    """t and f, or y and n, mean true and false only in a column of little else."""
    if np.count_nonzero(is_live) > _LARGEST_FLAG:
        return []
    letters = {int(place): forms[place].as_py().lower() for place in np.flatnonzero(is_live)}
    for true, false in ("10", "tf", "yn"):
        if {true, false} <= set(letters.values()):
            meanings = {true: "1tTyY", false: "0fFnN"}
            return [
                (form, place)
                for place, letter in letters.items()
                for form in meanings.get(letter, "")
            ]
    return []


class SecondTry:
    """Respells ids as a column of known ones writes them. It reads that column only if it must."""

    def __init__(self, column: pa.Array) -> None:
        self._column = column

    def respelled(self, values: pa.Array) -> pa.Array:
        """The text to look each value up by. It is its own if several known ids have its form."""
        ids = written_ids(values)
        forms = loose_forms(ids)
        if not (pc.match_substring_regex(forms, ALIAS_SHAPE).true_count and self._aliases):
            return forms
        texts = forms.to_pylist()
        for row, form in enumerate(texts):
            place = self._aliases.get(form)
            if place == AMBIGUOUS:
                texts[row] = ids[row].as_py()
            elif place is not None:
                texts[row] = self._known[place].as_py()
        return pa.array(texts, ids.type)

    @cached_property
    def _known(self) -> pa.Array:
        return pc.unique(written_ids(plain(self._column))).drop_null()

    @cached_property
    def _aliases(self) -> dict[str, int]:
        # An integer has no other form, so a long column of them need not be read.
        return {} if pa.types.is_integer(self._column.type) else aliases_of(self._known)


def continuing(exact: np.ndarray, loose: np.ndarray, types_differ: bool) -> np.ndarray:
    """Which distinct ids of new training rows go on as a known id that is written otherwise.

    `exact` and `loose` are the numbers that they find as written, and with the second try, or -1.
    New text such as '10.10' is a new id beside a known '10.1'. It is the same id only if the source
    has changed its spelling, which shows in the column's type, or in most of its ids.
    """
    numbers, claims = np.unique(loose, return_counts=True)
    is_alone = np.isin(loose, numbers[claims == 1])
    is_respelled = (exact < 0) & (loose >= 0) & is_alone
    most_are = np.count_nonzero(is_respelled) > max(int(np.count_nonzero(exact >= 0)), 1)
    return is_respelled & (types_differ or most_are)
