"""A version's embedding rows as a table, read without TensorFlow."""

from collections.abc import Iterator
from pathlib import Path
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sqlrec_runtime.spec.values.sql import parquet_source
from sqlrec_runtime.store.arrays import map_array
from sqlrec_runtime.store.stored import StoredModel

_VECTOR = pa.list_(pa.float32())
_SCHEMA = pa.schema(
    {
        "field": pa.string(),
        "id": pa.large_string(),  # A vocabulary's id, or a bucket's number
        "role": pa.string(),  # "", or "null" or "shared" for the rows that are no id's own
        "count": pa.int64(),
        "embedding": _VECTOR,  # NULL removes the id.
        "linear": _VECTOR,
        "position": pa.int32(),
    }
)


class FieldShape(TypedDict):
    """A field's entry in tables.json."""

    table: int
    dim: int
    linear: int
    column: str
    owner: str
    counted: bool
    first_shared: int


def embedded_fields(stored: StoredModel) -> dict[str, FieldShape]:
    return stored.json("tables.json").get("fields", {})


def rows_query(stored: StoredModel, path: Path, field: str | None = None) -> str:
    """Writes the layers to `path`, and returns DuckDB's SQL for the rows that count."""
    with pq.ParquetWriter(path, _SCHEMA, compression="none") as writer:
        for batch in _records(stored, field):
            writer.write_batch(batch)
    source = parquet_source(path)
    if stored.files("tables/001"):
        last = (
            f"SELECT field AS f, role AS r, id AS i, max(position) AS p FROM {source} GROUP BY ALL"
        )
        source += f" JOIN ({last}) ON (field, role, id, position) = (f, r, i, p)"
    # FORGET leaves rows with a count of 0.
    is_live = "embedding NOTNULL AND count IS DISTINCT FROM 0"
    return f"SELECT field, role, id, count, embedding, linear FROM {source} WHERE {is_live}"


def _records(stored: StoredModel, only: str | None) -> Iterator[pa.RecordBatch]:
    fields = embedded_fields(stored)
    for file in (each for each in stored.files("tables/") if each.endswith(".arrow")):
        layer = int(file[7:10])
        weights = None
        start = 0
        for keys in pa.ipc.open_stream(stored.read(file)):
            name = keys["field"][0].as_py()
            size = len(keys)
            start += size
            if only not in (None, name):
                continue
            if "removed" in file:
                rest = [
                    pa.repeat("", size),
                    pa.nulls(size, pa.int64()),
                    *[pa.nulls(size, _VECTOR)] * 2,
                ]
                columns = [keys["id"], *rest, np.full(size, 2 * layer, np.int32)]
            else:
                if weights is None:
                    weights = map_array(stored, file.replace("keys.arrow", "weights.npy"))
                vectors = _vectors(weights[start - size : start], fields[name])
                columns = [
                    *_names(keys, fields[name]),
                    keys["count"],
                    *vectors,
                    np.full(size, 2 * layer + 1, np.int32),
                ]
            yield pa.record_batch([pa.repeat(name, size), *columns], schema=_SCHEMA)


def _names(keys: pa.RecordBatch, field: FieldShape) -> tuple[pa.Array, pa.Array]:
    buckets = keys["bucket"].fill_null(-1).to_numpy()
    shared = (buckets > 0) & (buckets >= field["first_shared"])
    numbers = np.where(shared, buckets - field["first_shared"], np.maximum(buckets - 1, 0))
    roles = pa.array(["", "null", "shared"]).take((buckets == 0) + 2 * shared)
    return pc.coalesce(keys["id"], pa.array(numbers).cast(pa.large_string())), roles


def _vectors(weights: np.ndarray, field: FieldShape) -> list[pa.Array]:
    """A field without a deep part has its first-order weights for an embedding."""
    held = weights.shape[1] - field["linear"]
    embedding = np.pad(weights[:, :held], [(0, 0), (0, field["dim"] - held)])
    parts = [embedding, weights[:, held:]] if field["dim"] else [weights, embedding]
    return [
        pa.ListArray.from_arrays(np.arange(len(p) + 1, dtype=np.int32) * p.shape[1], p.ravel())
        for p in parts
    ]
