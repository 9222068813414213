"""Writes a network for export.format = onnx.

The graph, model.onnx, is only the dense part: it takes embeddings, not raw columns. So the export
also has a Parquet file of ids and vectors for each field (categorical feature), and a signature
that tells a client how to turn its columns into the graph's inputs.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import TypeAdapter

from sqlrec_runtime.families.network.graphs import OUTPUTS_FILE
from sqlrec_runtime.families.network.scorer import NetworkScorer
from sqlrec_runtime.families.signatures import id_spelling, write_signature
from sqlrec_runtime.features.fields import Field
from sqlrec_runtime.features.kinds.crossed import learned_bins
from sqlrec_runtime.features.kinds.vocabulary import Vocabulary
from sqlrec_runtime.spec.columns import AnyCategory

_ROWS_AT_A_TIME = 1 << 18  # Embedding rows in one write to a Parquet file
# Instructions for a client, which are written into the signature
_NOTES = [
    "A table input is (batch, cells, width): the vectors of its fields, in order. A list's cell is "
    "their sum, mean or sqrtn. A sequence has `cells` places, oldest first, then zeros.",
    "A field's file has a row for each index. 0 is NULL, and bucket b is b + 1. In a vocabulary, "
    "an id without a row takes the index 1 + fingerprint64(id) % shared.",
    "`numbers` has, for each number, 3 asinh((x - center) / spread / 3) within ±12, with 0 for NULL "
    "and then 1 for NULL if `flags_nulls`; the indicators' counts; and each sequence's length.",
    "A label's raw score is (output + shift) * spread + center, or with a log link "
    "log(spread) + output. Of classes it is a logit.",
]


def write_onnx(scorer: NetworkScorer, folder: Path) -> None:
    stored = scorer.stored
    encoder = scorer.encoder
    layout = scorer.layout
    if OUTPUTS_FILE in stored.manifest.files:
        graph = stored.read(OUTPUTS_FILE)
    else:
        graph = scorer.keras_network.as_onnx(encoder, scorer.inputs)
    (folder / "model.onnx").write_bytes(graph)
    (folder / "tables").mkdir()
    files = {
        field: f"tables/{number}.parquet"
        for number, field in enumerate(encoder.fields)
        if field.owner is None
    }
    for field, file in files.items():
        _write_table(scorer, field, folder / file)

    def described(field: Field) -> dict[str, object]:
        indexer = field.source.indexer
        return {
            "name": field.name,
            "file": files[field.source],
            "cells": field.cells,
            "category": TypeAdapter(AnyCategory).dump_python(field.feature.category, mode="json"),
            "boundaries": [bins.boundaries.tolist() for bins in learned_bins(indexer)],
            "combiner": field.combiner,
            "shared": indexer.fixed - indexer.first_shared,
        }

    inputs: dict[str, object] = {
        f"table_{n}": list(map(described, table.fields)) for n, table in enumerate(layout.tables)
    }
    scales = zip(encoder.numbers, encoder.scalers, strict=True)
    inputs["numbers"] = {
        "numbers": [{"column": number.column, **scaler.to_json()} for number, scaler in scales],
        "indicators": list(map(described, encoder.indicators)),
        "sequences": [field.name for field in layout.sequences],
    }
    labels = [
        {"column": part.label.column, "task": part.label.task, "classes": part.label.classes}
        | {name: getattr(part, name) for name in ("center", "spread", "link", "shift")}
        for part, _ in scorer.objective.parts
    ]
    signature = {
        "model": str(stored),
        "inputs": inputs,
        "labels": labels,
        "id_spelling": id_spelling(encoder),
        "notes": _NOTES,
    }
    write_signature(folder, signature)


def _write_table(scorer: NetworkScorer, field: Field, path: Path) -> None:
    """Writes a field's indexes with their ids and vectors. An indicator field has no vectors."""
    table = scorer.layout.table_of.get(field)
    indexer = field.indexer
    rows = np.arange(indexer.size) if table is None else scorer.layout.rows_of(field)
    schema = pa.schema(
        {"index": pa.int64(), "id": pa.large_string(), "vector": pa.list_(pa.float32())}
    )
    live = np.flatnonzero(rows >= 0)
    with pq.ParquetWriter(path, schema) as writer:
        for indexes in np.split(live, range(_ROWS_AT_A_TIME, len(live), _ROWS_AT_A_TIME)):
            ids = vectors = pa.nulls(len(indexes))
            if isinstance(indexer, Vocabulary):
                numbers = pa.array(indexes - indexer.fixed, mask=indexes < indexer.fixed)
                ids = indexer.admitted.texts.take(numbers)
            if table is not None:
                values = scorer.tables[table].take(rows[indexes])
                vectors = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
            writer.write_table(pa.table([indexes, ids, vectors], schema.names).cast(schema))
