"""Decides which text is hashed for an id of a CATEGORY_HASH or CROSS column.

An id's loose form, defined in data/ids.py, is the text that its different spellings have in common:
true and 'yes' have the same one, and so have 10.3 and '10.30'. Hashing that form puts an id in the
same bucket, whichever type a data source gives it.
"""

from collections.abc import Callable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.data.ids import LOOSE_REWRITES, REWRITES, distinct_ids, loose_forms, written_ids

Batches = Callable[[], Iterator[pa.Array]]  # Each call reads a column's ids from the start.


def hash_rewrites(id_rule: int) -> tuple[tuple[str, str], ...]:
    """Returns the regex rewrites that an export applies to an id before hashing it.

    `id_rule` is the version of the rule for equal ids with which the model was trained.
    """
    if id_rule == 1:  # Each id was hashed as it was spelled.
        return ()
    if id_rule == 2:  # The canonical form was hashed, which keeps a decimal's trailing zeros.
        return REWRITES
    return LOOSE_REWRITES  # The current rule hashes the loose form.


class HashedSpelling:
    """A function from ids to the texts to hash: usually their loose forms.

    A vocabulary can compare an unknown id with its known ones, but a hashed column keeps no ids.
    Where training met several ids with one form, such as 'Yes' and 'True', they must stay apart. So
    each id of such a form, listed in `shared_forms`, is hashed as it is written.
    """

    def __init__(self) -> None:
        self.shared_forms = pa.array([], pa.string())

    def __call__(self, values: pa.Array) -> pa.Array:
        written = written_ids(values)
        if pa.types.is_integer(values.type):
            return written
        forms = loose_forms(written)
        if forms is written or not len(self.shared_forms):
            return forms
        return pc.if_else(pc.is_in(forms, self.shared_forms), written, forms)

    def learn(self, batches: Batches) -> None:
        """Adds the loose forms that several of these ids have to `shared_forms`.

        To save memory, it holds only the ids that differ from their forms.
        """
        respelled = _unique([_unlike_their_forms(_ids_in(batch)) for batch in batches()])
        if not len(respelled):
            return
        forms = loose_forms(respelled)
        counts = pc.value_counts(forms)
        shared = [counts.field("values").filter(pc.greater(counts.field("counts"), 1))]
        # A form is also shared if another id is written exactly as that form.
        for ids in map(_ids_in, batches()):
            shared.append(ids.filter(pc.is_in(ids, forms)))
        self.shared_forms = _unique([self.shared_forms, *shared]).sort()


def _ids_in(values: pa.Array) -> pa.Array:
    """Returns the distinct ids as they are written, without NULL."""
    codes, ids = distinct_ids(values, written_ids)
    return ids.take(pc.unique(codes)).drop_null()


def _unlike_their_forms(ids: pa.Array) -> pa.Array:
    return ids.filter(pc.not_equal(ids, loose_forms(ids)))


def _unique(parts: list[pa.Array]) -> pa.Array:
    return pc.unique(pa.chunked_array(parts, pa.string()))
