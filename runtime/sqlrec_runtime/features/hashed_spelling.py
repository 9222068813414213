"""The text that a hashed or crossed id is hashed as."""

from collections.abc import Callable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.data.ids import LOOSE_REWRITES, REWRITES, distinct_ids, loose_forms, written_ids

Batches = Callable[[], Iterator[pa.Array]]  # Each call reads a column's ids from the start.


def hash_rewrites(id_rule: int) -> tuple[tuple[str, str], ...]:
    """What an export applies to an id before hashing it, under each rule for equal ids."""
    return {1: (), 2: REWRITES}.get(id_rule, LOOSE_REWRITES)


class HashedSpelling:
    """A hashed column keeps no ids for a second try to search, so it hashes their loose forms.

    Then true finds the bucket of 'yes', and the decimal 10.3 that of '10.30'. But where training met
    several ids with one form, such as 'Yes' and 'True', each id of that form is hashed as written.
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
        """Finds the forms that several ids share. It holds only ids that differ from their forms."""
        respelled = _unique([_unlike_their_forms(_ids_in(batch)) for batch in batches()])
        if not len(respelled):
            return
        forms = loose_forms(respelled)
        counts = pc.value_counts(forms)
        shared = [counts.field("values").filter(pc.greater(counts.field("counts"), 1))]
        for ids in map(_ids_in, batches()):
            shared.append(ids.filter(pc.is_in(ids, forms)))
        self.shared_forms = _unique([self.shared_forms, *shared]).sort()


def _ids_in(values: pa.Array) -> pa.Array:
    codes, ids = distinct_ids(values, written_ids)
    return ids.take(pc.unique(codes)).drop_null()


def _unlike_their_forms(ids: pa.Array) -> pa.Array:
    return ids.filter(pc.not_equal(ids, loose_forms(ids)))


def _unique(parts: list[pa.Array]) -> pa.Array:
    return pc.unique(pa.chunked_array(parts, pa.string()))
