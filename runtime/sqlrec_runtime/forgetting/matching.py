"""For FORGET: tells which stored values are the ids to erase.

Ids are compared as text, spelled by the rule for equal ids that the version was trained with (its
`id_rule`). A *second try* matches an id that is not known as written to a known id of another
spelling, such as 3 to '3.0'.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.data.id_table import holds_text
from sqlrec_runtime.data.ids import distinct_ids, is_bytes
from sqlrec_runtime.data.old_ids import first_format_spelling, identity_of
from sqlrec_runtime.data.second_try import SecondTry
from sqlrec_runtime.data.trained_types import respell_as_trained
from sqlrec_runtime.data.values import plain


class ErasedIds:
    """The ids to erase from one column of one version. `is_found` marks those met in its files."""

    def __init__(
        self, ids: pa.Array, typical: pa.Array, id_rule: int, known: Callable[[], pa.Array]
    ) -> None:
        """Spells `ids` as the model does.

        `typical` holds sample values with the column's type in training. `known` returns all the
        column's stored ids as text.

        An id gets a second try only if its type differs from the column's. Otherwise forgetting
        '10.10' would erase '10.1', who is someone else.
        """
        self._spell = identity_of(id_rule)
        self.is_found = np.zeros(len(ids), bool)
        ids = plain(ids)
        texts = self._spell(plain(respell_as_trained(ids, typical.type)))
        if holds_text(ids) != holds_text(typical):
            texts = self._with_second_try(texts, self._spell(known().cast(pa.string())))
        self._spellings = [texts]
        # The first id rule stored all bytes as hexadecimal.
        if id_rule == 1 and is_bytes(typical.type):
            self._spellings.append(first_format_spelling(typical)(ids))

    @property
    def texts(self) -> pa.Array:
        """The ids as the model spells them."""
        return pa.concat_arrays(self._spellings)

    def include(self, other: "ErasedIds") -> None:
        """Adds the same users' ids from a column that shares this one's vocabulary."""
        self._spellings += other._spellings

    def note_found(self, values: pa.Array) -> None:
        """Marks the ids that are among `values` as found."""
        self.among(values)

    def among(self, values: pa.Array | pa.ChunkedArray) -> np.ndarray:
        """Returns a mask of the values that are to be erased, and marks their ids as found."""
        codes, stored = distinct_ids(plain(values), self._spell)
        stored = stored.cast(pa.string())
        is_erased = np.zeros(len(stored), bool)
        for texts in self._spellings:
            is_erased |= _is_in(stored, texts)
            self.is_found |= _is_in(texts, stored)
        return is_erased[codes]

    def among_texts(self, texts: list[str]) -> np.ndarray:
        return self.among(pa.array(texts, pa.string()))

    def _with_second_try(self, texts: pa.Array, known: pa.Array) -> pa.Array:
        respelled = self._spell(SecondTry(known).respelled(texts))
        return pc.if_else(_is_in(respelled, known) & ~_is_in(texts, known), respelled, texts)


def _is_in(texts: pa.Array, candidates: pa.Array) -> np.ndarray:
    """Returns a mask of the texts that are among the candidates. NULL matches nothing."""
    return pc.is_in(texts, candidates, skip_nulls=True).to_numpy(zero_copy_only=False)
