"""Saves a fitted encoder into a stored model, and loads it again. These are its files:

encoder.json        bin boundaries, scales, each field's shared indexes, the rule for equal ids
                    with the ids that it must keep apart, and the runs so far
vocabularies.arrow  the ids of each vocabulary, with their counts; 0 for a forgotten id's placeholder
tables/….arrow      instead, ids that a network stores beside their embeddings: see `load_keys`
background.arrow    typical values of each column, for explanations

A field is a categorical feature, and an index is the number that it gives to a value. A run is one
training or one online slice. A chunk is a set of files with some rows of an embedding table.
"""

import io
import json
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.ids import canonical_ids
from sqlrec_runtime.data.lists import weighted_items
from sqlrec_runtime.data.old_ids import first_format_spelling
from sqlrec_runtime.data.values import plain
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.fields import Field
from sqlrec_runtime.features.id_set import ABSENT
from sqlrec_runtime.features.kinds.bins import NumberBuckets
from sqlrec_runtime.features.kinds.crossed import learned_bins
from sqlrec_runtime.features.kinds.numbers import Scaler
from sqlrec_runtime.features.kinds.vocabulary import Vocabulary
from sqlrec_runtime.spec.columns import AnyCategory, Categorical, Ids
from sqlrec_runtime.spec.options.shared import EmbeddingOptions
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.store.upload import Upload

_VOCABULARIES = "vocabularies.arrow"
_FIRST_ID_RULE = 1  # Format 1 stored no number for its rule for equal ids.
# FORGET replaces a vocabulary's id by a placeholder, whose text starts with this.
PLACEHOLDER_START = "(forgotten "


class FieldRows(NamedTuple):
    """Some of one field's indexes, whose rows lie together in a file."""

    field: Field
    indexes: np.ndarray
    steps: np.ndarray | None = None  # The step at which each row was last trained


Chunks = dict[str, list[FieldRows]]  # What each chunk holds, by the stem of its files' names


def save_encoder(
    upload: Upload, encoder: Encoder, background: pa.Table, elsewhere: Collection[Field] = ()
) -> None:
    """Writes the encoder's files. The model itself stores the ids of the fields in `elsewhere`."""
    state = {
        "run": encoder.run,
        "id_rule": encoder.id_rule,
        "scalers": [scaler.to_json() for scaler in encoder.scalers],
        "boundaries": {name: bins.boundaries.tolist() for name, bins in _named_bins(encoder)},
        "fixed": {field.name: vocabulary.fixed for field, vocabulary in encoder.vocabularies()},
        "lookalikes": {
            field.name: sorted(vocabulary.lookalikes)
            for field, vocabulary in encoder.vocabularies()
            if vocabulary.lookalikes
        },
        "shared_forms": {
            name: spelling.shared_forms.to_pylist()
            for name, _, _, spelling in encoder.hashed_columns()
        },
    }
    upload.add("encoder.json", json.dumps(state).encode())
    keys = [
        key_batch(FieldRows(field, np.arange(vocabulary.size)), np.zeros(vocabulary.size, np.int64))
        for field, vocabulary in encoder.vocabularies()
        if field not in elsewhere
    ]
    if keys:
        upload.add(_VOCABULARIES, arrow_file(keys))
    add_background(upload, background)


def add_background(upload: Upload, background: pa.Table) -> None:
    sink = io.BytesIO()
    with pa.ipc.new_stream(sink, background.schema) as writer:
        writer.write_table(background)
    upload.add("background.arrow", sink.getbuffer())


def load_encoder(stored: StoredModel) -> tuple[Encoder, Chunks]:
    """Loads a stored encoder for scoring, without checking any option of the training."""
    encoder = Encoder(stored.metadata.features, lambda feature: shared_rows(stored, feature))
    schema = load_background(stored).schema
    trained_types = dict(zip(schema.names, schema.types, strict=True))
    for field in encoder.fields:
        field.indexer.use_trained_types(trained_types)
    return encoder, restore_encoder(stored, encoder)


def restore_encoder(stored: StoredModel, encoder: Encoder) -> Chunks:
    """Fills a new encoder of the same features with the stored state."""
    state = stored.json("encoder.json")
    encoder.run = state["run"]
    encoder.scalers = [Scaler.from_json(scaler) for scaler in state["scalers"]]
    for name, buckets in _named_bins(encoder):
        buckets.cut_at(np.array(state["boundaries"][name]))
    if "fixed" in state:  # The oldest models lack it: see `shared_rows`.
        for field, vocabulary in encoder.vocabularies():
            vocabulary.fixed = state["fixed"][field.name]
    encoder.id_rule = state.get("id_rule", _FIRST_ID_RULE)
    # Rules 1 and 2 are those of older models: see data/old_ids.py.
    if encoder.id_rule == 1:
        _keep_first_spellings(encoder, load_background(stored))
    elif encoder.id_rule == 2:
        for field in encoder.fields:
            field.indexer.use_old_rule(field.feature.category, lambda _: canonical_ids)
    else:
        for field, vocabulary in encoder.vocabularies():
            vocabulary.lookalikes = set(state["lookalikes"].get(field.name, ()))
        for name, _, _, spelling in encoder.hashed_columns():
            spelling.shared_forms = pa.array(state["shared_forms"][name], pa.string())
    encoder.rebuild_scalars()
    return load_keys(stored, encoder)


def stored_id_rule(stored: StoredModel) -> int:
    """Returns the version of the rule for equal ids with which the model was trained."""
    return int(stored.json("encoder.json").get("id_rule", _FIRST_ID_RULE))


def load_background(stored: StoredModel) -> pa.Table:
    return pa.ipc.open_stream(stored.read("background.arrow")).read_all()


def load_keys(stored: StoredModel, encoder: Encoder) -> Chunks:
    """Fills the vocabularies, and returns which indexes each of the model's chunks holds.

    Tables are stored in layers. Layer 000 is complete. Each later one first removes ids, and then
    adds or updates some.
    """
    fields = {field.name: field for field in encoder.fields}
    chunks: Chunks = {}
    layered = [file for file in stored.files("tables/") if file.endswith(".arrow")]
    # By layer, and within a layer the file of removed ids first, since False sorts before True
    layered.sort(key=lambda file: (file[: len("tables/000")], "removed" not in file))
    for file in layered + stored.files(_VOCABULARIES):
        for keys in pa.ipc.open_stream(stored.read(file)):
            field = fields[keys["field"][0].as_py()]
            if "removed" in file:
                assert isinstance(field.indexer, Vocabulary)
                numbers = field.indexer.admitted.find(keys["id"])
                field.indexer.admitted.remove(numbers[numbers != ABSENT])
                continue
            indexes = keys["bucket"].fill_null(0).to_numpy().copy()
            if isinstance(field.indexer, Vocabulary):
                is_id = keys["id"].is_valid().to_numpy(zero_copy_only=False)
                ids = field.indexer.admitted
                # The first layer's ids are all new, so they need no lookup.
                add = ids.append if file.startswith(("tables/000", _VOCABULARIES)) else ids.put
                numbers = add(
                    keys["id"].filter(is_id), keys["count"].filter(is_id).to_numpy(), runs=0
                )
                indexes[is_id] = field.indexer.fixed + numbers
            if file != _VOCABULARIES:
                rows = FieldRows(field, indexes, keys["step"].to_numpy())
                chunks.setdefault(file.removesuffix(".keys.arrow"), []).append(rows)
    return chunks


def key_batch(rows: FieldRows, steps: np.ndarray) -> pa.RecordBatch:
    """Returns the keys under which these rows are stored: a vocabulary's id, or else a bucket."""
    indexer = rows.field.indexer
    size = len(rows.indexes)
    is_id = rows.indexes >= indexer.fixed
    ids = pa.nulls(size, pa.large_string())
    counts = pa.nulls(size, pa.int64())
    if isinstance(indexer, Vocabulary):
        places = pa.array(rows.indexes - indexer.fixed, mask=~is_id)
        ids = indexer.admitted.texts.take(places)
        counts = pa.array(indexer.admitted.counts).take(places)
    buckets = pa.array(rows.indexes.astype(np.int32), mask=is_id)
    return pa.record_batch(
        {
            "field": field_column(rows.field, size),
            "id": ids,
            "bucket": buckets,
            "count": counts,
            "step": steps,
        }
    )


def field_column(field: Field, size: int) -> pa.Array:
    """Returns the field's name, repeated `size` times as a dictionary array."""
    return pa.DictionaryArray.from_arrays(np.zeros(size, np.int8), [field.name])


def arrow_file(batches: list[pa.RecordBatch]) -> memoryview:
    """Returns the bytes of a compressed Arrow stream of these batches."""
    sink = io.BytesIO()
    with pa.ipc.new_stream(
        sink, batches[0].schema, options=pa.ipc.IpcWriteOptions(compression="lz4")
    ) as writer:
        for batch in batches:
            writer.write_batch(batch)
    return sink.getbuffer()


def _keep_first_spellings(encoder: Encoder, typical: pa.Table) -> None:
    """Makes the encoder spell ids as format 1 did, which depended on each column's type."""

    def values_of(category: AnyCategory) -> pa.Array:
        array = typical[category.column]
        if not isinstance(category, Ids):
            return pa.nulls(0, pa.string())
        return weighted_items(array, category).items if category.pooled else plain(array)

    for field in encoder.fields:
        category = field.feature.category
        field.indexer.use_old_rule(category, lambda part: first_format_spelling(values_of(part)))
        field.holds_hex = isinstance(category, Ids) and pa.types.is_binary(values_of(category).type)


def shared_rows(stored: StoredModel, feature: Categorical) -> EmbeddingOptions:
    """Returns options that say only how many rows the feature's rare ids share.

    Format 1 stored that number only among the training's options.
    """
    shared = stored.metadata.options.get("embedding.fallback_buckets", 1)
    return EmbeddingOptions.model_construct(
        fallback_buckets=feature.options.get("fallback_buckets", shared)
    )


def _named_bins(encoder: Encoder) -> Iterator[tuple[str, NumberBuckets]]:
    """Yields each set of learned bins with its key in encoder.json."""
    for field in encoder.fields:
        for number, buckets in enumerate(learned_bins(field.indexer)):
            suffix = f"#{number + 1}" if number else ""
            yield field.name + suffix, buckets
