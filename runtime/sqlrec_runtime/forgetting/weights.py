"""For FORGET: erases the weights that belong to one id alone, but are not stored beside that id.

These are the linear weights of score cards and Auto models, the statistics of an Auto model's
trees, and the embedding rows of CATEGORY_ID columns, which have no vocabulary. A field is one
categorical input of the encoder, and its indexer gives each id an index.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from sqlrec_runtime.families.linear import Linear
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.fields import Field
from sqlrec_runtime.features.kinds.indexed import IndexBuckets
from sqlrec_runtime.features.kinds.vocabulary import Vocabulary
from sqlrec_runtime.features.saving import load_encoder
from sqlrec_runtime.forgetting.matching import ErasedIds
from sqlrec_runtime.forgetting.vocabularies import ROW_FILES, batches_in, field_of
from sqlrec_runtime.metrics.saving import load_objective
from sqlrec_runtime.spec.models.types import REPORT_FILE
from sqlrec_runtime.store.arrays import add_array, map_array
from sqlrec_runtime.store.rewriting import Rewrite
from sqlrec_runtime.store.stored import StoredModel

# Lists the fields, or crosses of fields, that each statistic is of
_STATISTICS = "trees/statistics.json"


def erase_linear_weights(
    stored: StoredModel, rewrite: Rewrite, erased: Mapping[str, ErasedIds]
) -> None:
    """Resets the erased ids' weights in a score card or an Auto model.

    An Auto model's trees also keep each id's count and mean label, which are removed. `erased` is
    keyed by the names of fields.
    """
    is_card = bool(stored.files(REPORT_FILE))  # A OneClassSVM has weights too, but no report.
    linear_files = stored.files("weights.npy" if is_card else "linear.npy")
    if not erased or not (linear_files or stored.files(_STATISTICS)):
        return
    encoder, _ = load_encoder(stored)
    indexes = {
        field: _exclusive_indexes(field.source, erased[field.source.name])
        for field in encoder.fields
        if field.source.name in erased
    }
    for file in linear_files:
        linear = Linear(encoder, load_objective(stored), map_array(stored, file).copy())
        for field, erased_indexes in indexes.items():
            weights = linear.of_field(field)
            # A CATEGORY_ID gets the weights of an unknown id, and any other id gets zeros.
            is_numbered = isinstance(field.indexer, IndexBuckets)
            weights[erased_indexes] = weights[field.indexer.first_shared] if is_numbered else 0
        add_array(rewrite, file, linear.weights)
    if stored.files(_STATISTICS):
        _erase_statistics(stored, rewrite, encoder, indexes)


def reset_numbered_rows(
    stored: StoredModel, rewrite: Rewrite, field: Field, erased: ErasedIds
) -> None:
    """Gives the erased ids of a CATEGORY_ID field the embedding of an unknown id.

    In such a field an id is its own row number, so the row cannot be removed.
    """
    indexes = _exclusive_indexes(field, erased)
    chunks = list(_chunks_of(stored, field))
    shared = [(name, buckets == field.indexer.first_shared) for name, buckets in chunks]
    shared = [(name, is_shared) for name, is_shared in shared if is_shared.any()]
    if not shared:
        return
    latest_chunk, is_shared = shared[-1]
    for ending in ROW_FILES:
        unknown = map_array(stored, latest_chunk + ending)[is_shared][0]
        for name, buckets in chunks:
            rows = np.flatnonzero(np.isin(buckets, indexes))
            if not len(rows):
                continue
            # Another field may have changed this file already.
            values = map_array(rewrite.so_far(stored), name + ending).copy()
            differs = (values[rows] != unknown).reshape(len(rows), -1).any(axis=1)
            # An id counts as found only if its row differed. Bucket 0 is NULL's, so an id is its
            # bucket less 1.
            erased.note_found(pa.array(buckets[rows[differs]] - 1))
            values[rows] = unknown
            add_array(rewrite, name + ending, values)


def _chunks_of(stored: StoredModel, field: Field) -> Iterator[tuple[str, np.ndarray]]:
    """Yields each chunk (stored part) of the embedding tables, oldest first, with its buckets.

    A bucket is the index that a row of the table stands for. Other fields' rows have -1.
    """
    for file in sorted(stored.files("tables/")):
        if file.endswith(".keys.arrow"):
            buckets = [
                batch["bucket"].fill_null(-1).to_numpy()
                if field_of(batch) == field.name
                else np.full(len(batch), -1)
                for batch in batches_in(stored, file)
            ]
            yield file.removesuffix(".keys.arrow"), np.concatenate(buckets)


def _exclusive_indexes(field: Field, erased: ErasedIds) -> np.ndarray:
    """Returns the indexes that belong to the erased ids alone.

    A field that hashes its ids has none, since other ids share each of its buckets.
    """
    indexer = field.indexer
    if isinstance(indexer, Vocabulary):
        return indexer.fixed + np.flatnonzero(erased.among(indexer.admitted.texts))
    if isinstance(indexer, IndexBuckets):
        indexes = indexer.index(erased.texts.drop_null())
        return indexes[indexes < indexer.first_shared]
    return np.zeros(0, np.int64)


def _erase_statistics(
    stored: StoredModel, rewrite: Rewrite, encoder: Encoder, indexes: Mapping[Field, np.ndarray]
) -> None:
    """Removes the erased ids from the statistics of single fields, whose keys are ids' indexes.

    The keys of a cross of fields are hashes of several indexes, and are left.
    """
    fields = [*encoder.single, *encoder.pooled]
    for number, (position, *crossed_with) in enumerate(stored.json(_STATISTICS)):
        if crossed_with or fields[position] not in indexes:
            continue
        keys = map_array(stored, f"trees/{number}.keys.npy")
        values = map_array(stored, f"trees/{number}.values.npy")
        is_kept = ~np.isin(keys, indexes[fields[position]].astype(keys.dtype))
        add_array(rewrite, f"trees/{number}.keys.npy", keys[is_kept])
        add_array(rewrite, f"trees/{number}.values.npy", values[is_kept])
