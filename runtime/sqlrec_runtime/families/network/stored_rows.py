"""Reads a stored network's embedding rows as a table that SQL can query, without TensorFlow.

training/table_files.py describes the files. They come in layers: layer 000 is complete, and each
later one first removes some ids and then adds or replaces some rows. All layers are copied into one
Parquet file, and a query picks the last entry of each id. A field is a categorical feature.
"""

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
        "position": pa.int32(),  # Twice the layer for a removal, and one more for a row
    }
)


class FieldShape(TypedDict):
    """A field's entry in tables.json."""

    table: int  # The number of its table
    dim: int  # The width of its embedding
    linear: int  # The number of its first-order weights
    column: str  # The column of the owner
    owner: str  # The field whose rows it uses, which is itself unless it has `share =`
    counted: bool  # Whether it has a vocabulary, and not fixed buckets
    first_shared: int  # The first of the indexes that rare and unseen values share


def embedded_fields(stored: StoredModel) -> dict[str, FieldShape]:
    return stored.json("tables.json").get("fields", {})


def rows_query(stored: StoredModel, path: Path, field: str | None = None) -> str:
    """Writes all layers to `path`, and returns DuckDB's SQL for the current rows.

    If `field` is given, the rows are only that field's.
    """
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


def _records(stored: StoredModel, only_field: str | None) -> Iterator[pa.RecordBatch]:
    """Yields the removals and the rows of all layers, as batches of `_SCHEMA`."""
    fields = embedded_fields(stored)
    for file in stored.files("tables/"):
        if not file.endswith(".arrow"):
            continue
        layer = int(file.removeprefix("tables/")[:3])
        weights = None
        end = 0
        for keys in pa.ipc.open_stream(stored.read(file)):
            name = keys["field"][0].as_py()
            size = len(keys)
            end += size
            if only_field not in (None, name):
                continue
            if "removed" in file:
                ids = keys["id"]
                roles = pa.repeat("", size)
                counts = pa.nulls(size, pa.int64())
                vectors = [pa.nulls(size, _VECTOR)] * 2
                position = 2 * layer
            else:
                if weights is None:
                    weights = map_array(stored, file.replace("keys.arrow", "weights.npy"))
                ids, roles = _ids_and_roles(keys, fields[name])
                counts = keys["count"]
                vectors = _vectors(weights[end - size : end], fields[name])
                position = 2 * layer + 1
            positions = np.full(size, position, np.int32)
            columns = [pa.repeat(name, size), ids, roles, counts, *vectors, positions]
            yield pa.record_batch(columns, schema=_SCHEMA)


def _ids_and_roles(keys: pa.RecordBatch, field: FieldShape) -> tuple[pa.Array, pa.Array]:
    """Returns the `id` and `role` columns. A row without an id is named by its bucket's number."""
    # The stored "bucket" is the encoder's index: 0 for NULL, and b + 1 for bucket b.
    buckets = keys["bucket"].fill_null(-1).to_numpy()
    shared = (buckets > 0) & (buckets >= field["first_shared"])
    numbers = np.where(shared, buckets - field["first_shared"], np.maximum(buckets - 1, 0))
    roles = pa.array(["", "null", "shared"]).take((buckets == 0) + 2 * shared)
    return pc.coalesce(keys["id"], pa.array(numbers).cast(pa.large_string())), roles


def _vectors(weights: np.ndarray, field: FieldShape) -> list[pa.Array]:
    """Splits stored rows into the `embedding` and `linear` columns.

    A field without a deep part has its first-order weights for an embedding.
    """
    stored_dim = weights.shape[1] - field["linear"]
    # With dynamic_dim, rare ids store only the start of their embedding. The rest is zero.
    embedding = np.pad(weights[:, :stored_dim], [(0, 0), (0, field["dim"] - stored_dim)])
    parts = [embedding, weights[:, stored_dim:]] if field["dim"] else [weights, embedding]
    return [
        pa.ListArray.from_arrays(
            np.arange(len(part) + 1, dtype=np.int32) * part.shape[1], part.ravel()
        )
        for part in parts
    ]
