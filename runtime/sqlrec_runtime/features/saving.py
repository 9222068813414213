"""A fitted encoder in a stored model.

encoder.json        bin boundaries, scales, each field's shared indexes, the rule for equal ids
                    with the ids that it must keep apart, and the runs so far
vocabularies.arrow  the ids of each vocabulary, with their counts; 0 for a forgotten id's placeholder
tables/….arrow      instead, ids that a model stores beside their rows, in layers: see `load_keys`
background.arrow    typical values of each column, for explanations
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
from sqlrec_runtime.store.store import StoredModel, Upload

_VOCABULARIES = "vocabularies.arrow"
_FIRST_ID_RULE = 1  # Format 1 stored no number for its rule for equal ids.


class Run(NamedTuple):
    """Some of one field's indexes, which lie together in a file."""

    field: Field
    indexes: np.ndarray
    steps: np.ndarray | None = None  # When each was last trained


Chunks = dict[str, list[Run]]  # By the start of their files' names


def save_encoder(
    upload: Upload, encoder: Encoder, background: pa.Table, elsewhere: Collection[Field] = ()
) -> None:
    """The model itself stores the ids of the fields in `elsewhere`."""
    state = {
        "run": encoder.run,
        "id_rule": encoder.id_rule,
        "scalers": [scaler.to_json() for scaler in encoder.scalers],
        "boundaries": {name: each.boundaries.tolist() for name, each in _named_bins(encoder)},
        "fixed": {each.name: vocabulary.fixed for each, vocabulary in encoder.vocabularies()},
        "lookalikes": {
            each.name: sorted(vocabulary.lookalikes)
            for each, vocabulary in encoder.vocabularies()
            if vocabulary.lookalikes
        },
        "shared_forms": {
            name: spelling.shared_forms.to_pylist()
            for name, _, _, spelling in encoder.hashed_columns()
        },
    }
    upload.add("encoder.json", json.dumps(state).encode())
    runs = [Run(f, np.arange(ids.size)) for f, ids in encoder.vocabularies() if f not in elsewhere]
    if runs:
        keys = [key_batch(run, np.zeros(len(run.indexes), np.int64)) for run in runs]
        upload.add(_VOCABULARIES, arrow_file(keys))
    add_background(upload, background)


def add_background(upload: Upload, background: pa.Table) -> None:
    sink = io.BytesIO()
    with pa.ipc.new_stream(sink, background.schema) as writer:
        writer.write_table(background)
    upload.add("background.arrow", sink.getbuffer())


def load_encoder(stored: StoredModel) -> tuple[Encoder, Chunks]:
    """A stored encoder, for scoring. No option of the training is checked."""
    encoder = Encoder(stored.metadata.features, lambda feature: shared_rows(stored, feature))
    schema = load_background(stored).schema
    trained_types = dict(zip(schema.names, schema.types, strict=True))
    for each in encoder.fields:
        each.indexer.use_trained_types(trained_types)
    return encoder, restore_encoder(stored, encoder)


def restore_encoder(stored: StoredModel, encoder: Encoder) -> Chunks:
    """Fills a new encoder of the same features."""
    state = stored.json("encoder.json")
    encoder.run = state["run"]
    encoder.scalers = [Scaler.from_json(each) for each in state["scalers"]]
    for name, buckets in _named_bins(encoder):
        buckets.cut_at(np.array(state["boundaries"][name]))
    for each, vocabulary in encoder.vocabularies() if "fixed" in state else ():
        vocabulary.fixed = state["fixed"][each.name]
    encoder.id_rule = state.get("id_rule", _FIRST_ID_RULE)
    if encoder.id_rule == 1:
        _keep_first_spellings(encoder, load_background(stored))
    elif encoder.id_rule == 2:
        for each in encoder.fields:
            each.indexer.use_old_rule(each.feature.category, lambda _: canonical_ids)
    else:
        for each, vocabulary in encoder.vocabularies():
            vocabulary.lookalikes = set(state["lookalikes"].get(each.name, ()))
        for name, _, _, spelling in encoder.hashed_columns():
            spelling.shared_forms = pa.array(state["shared_forms"][name], pa.string())
    encoder.settle()
    return load_keys(stored, encoder)


def stored_id_rule(stored: StoredModel) -> int:
    return int(stored.json("encoder.json").get("id_rule", _FIRST_ID_RULE))


def load_background(stored: StoredModel) -> pa.Table:
    return pa.ipc.open_stream(stored.read("background.arrow")).read_all()


def load_keys(stored: StoredModel, encoder: Encoder) -> Chunks:
    """Fills the vocabularies, and says which indexes each of the model's chunks holds.

    Layer 000 is the base. Each later one first removes ids, and then adds or updates some.
    """
    fields = {each.name: each for each in encoder.fields}
    chunks: Chunks = {}
    layered = [file for file in stored.files("tables/") if file.endswith(".arrow")]
    layered.sort(key=lambda file: (file[:10], "removed" not in file))
    for file in layered + stored.files(_VOCABULARIES):
        for keys in pa.ipc.open_stream(stored.read(file)):
            each = fields[keys["field"][0].as_py()]
            if "removed" in file:
                assert isinstance(each.indexer, Vocabulary)
                numbers = each.indexer.admitted.find(keys["id"])
                each.indexer.admitted.remove(numbers[numbers != ABSENT])
                continue
            indexes = keys["bucket"].fill_null(0).to_numpy().copy()
            if isinstance(each.indexer, Vocabulary):
                is_id = keys["id"].is_valid().to_numpy(False)
                ids = each.indexer.admitted
                add = ids.append if file.startswith(("tables/000", _VOCABULARIES)) else ids.put
                numbers = add(keys["id"].filter(is_id), keys["count"].filter(is_id).to_numpy(), 0)
                indexes[is_id] = each.indexer.fixed + numbers
            if file != _VOCABULARIES:
                run = Run(each, indexes, keys["step"].to_numpy())
                chunks.setdefault(file.removesuffix(".keys.arrow"), []).append(run)
    return chunks


def key_batch(run: Run, steps: np.ndarray) -> pa.RecordBatch:
    indexer = run.field.indexer
    size = len(run.indexes)
    is_id = run.indexes >= indexer.fixed
    ids = pa.nulls(size, pa.large_string())
    counts = pa.nulls(size, pa.int64())
    if isinstance(indexer, Vocabulary):
        places = pa.array(run.indexes - indexer.fixed, mask=~is_id)
        ids = indexer.admitted.texts.take(places)
        counts = pa.array(indexer.admitted.counts).take(places)
    buckets = pa.array(run.indexes.astype(np.int32), mask=is_id)
    return pa.record_batch(
        {
            "field": field_column(run.field, size),
            "id": ids,
            "bucket": buckets,
            "count": counts,
            "step": steps,
        }
    )


def field_column(each: Field, size: int) -> pa.Array:
    return pa.DictionaryArray.from_arrays(np.zeros(size, np.int8), [each.name])


def arrow_file(batches: list[pa.RecordBatch]) -> memoryview:
    sink = io.BytesIO()
    with pa.ipc.new_stream(
        sink, batches[0].schema, options=pa.ipc.IpcWriteOptions(compression="lz4")
    ) as writer:
        for batch in batches:
            writer.write_batch(batch)
    return sink.getbuffer()


def _keep_first_spellings(encoder: Encoder, typical: pa.Table) -> None:
    def values_of(category: AnyCategory) -> pa.Array:
        array = typical[category.column]
        if not isinstance(category, Ids):
            return pa.nulls(0, pa.string())
        return weighted_items(array, category).items if category.pooled else plain(array)

    for each in encoder.fields:
        category = each.feature.category
        each.indexer.use_old_rule(category, lambda part: first_format_spelling(values_of(part)))
        each.holds_hex = (
            pa.types.is_binary(values_of(category).type) if isinstance(category, Ids) else False
        )


def shared_rows(stored: StoredModel, feature: Categorical) -> EmbeddingOptions:
    """Format 1 has their number only among its options."""
    shared = stored.metadata.options.get("embedding.fallback_buckets", 1)
    return EmbeddingOptions.model_construct(
        fallback_buckets=feature.options.get("fallback_buckets", shared)
    )


def _named_bins(encoder: Encoder) -> Iterator[tuple[str, NumberBuckets]]:
    for each in encoder.fields:
        for number, buckets in enumerate(learned_bins(each.indexer)):
            yield each.name + (f"#{number + 1}" if number else ""), buckets
