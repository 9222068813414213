"""Embedding rows in a stored model, keyed by field and id, never by row number.

Each chunk is three files, row for row:

    tables/00000.keys.arrow   field, id (of a vocabulary) or bucket (any other row), count
    tables/00000.weights.npy  the embedding, then the first-order weights
    tables/00000.slots.npy    the optimizer's state, which scoring does not read
"""

import io
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sqlrec_runtime.embedding.table import CHUNK_BYTES, Table
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.fields import Field
from sqlrec_runtime.features.vocabulary import Vocabulary
from sqlrec_runtime.store.store import StoredModel, Upload

_VOCABULARIES = "vocabularies.arrow"


class Run(NamedTuple):
    """Some of one field's rows, which lie together in a chunk."""

    field: Field
    indexes: np.ndarray


Chunks = dict[str, list[Run]]


def save_tables(upload: Upload, encoder: Encoder, tables: list[Table]) -> None:
    chunks = (
        (table, runs)
        for table, layout in zip(tables, encoder.layouts, strict=True)
        for runs in _chunked(layout.owners, max(1, CHUNK_BYTES // (4 * table.row_size)))
    )
    for number, (table, runs) in enumerate(chunks):
        values = table.read(np.concatenate([run.field.rows[run.indexes] for run in runs]))
        upload.add(f"tables/{number:05}.keys.arrow", _keys_file(runs))
        upload.add(f"tables/{number:05}.weights.npy", _array_file(values[:, : table.kind.width]))
        upload.add(f"tables/{number:05}.slots.npy", _array_file(values[:, table.kind.width :]))


def save_vocabularies(upload: Upload, encoder: Encoder) -> None:
    """The keys of the fields that have no table."""
    fields = [each for each in encoder.plain.fields if isinstance(each.indexer, Vocabulary)]
    if fields:
        runs = [Run(each, np.arange(each.indexer.size, dtype=np.int32)) for each in fields]
        upload.add(_VOCABULARIES, _keys_file(runs))


def load_keys(stored: StoredModel, encoder: Encoder) -> Chunks:
    """Fills the vocabularies, and says which rows each chunk holds."""
    fields = {each.name: each for each in encoder.fields}
    chunks: Chunks = defaultdict(list)
    for file in stored.files("tables/") + stored.files(_VOCABULARIES):
        if not file.endswith(".arrow"):
            continue
        for keys in pa.ipc.open_stream(stored.read(file)):
            each = fields[keys["field"][0].as_py()]
            indexes = keys["bucket"].fill_null(0).to_numpy().copy()
            if isinstance(each.indexer, Vocabulary):
                is_id = keys["id"].is_valid().to_numpy(zero_copy_only=False)
                indexes[is_id] = each.indexer.size + np.arange(np.count_nonzero(is_id))
                each.indexer.extend(
                    keys["id"].filter(is_id), keys["count"].filter(is_id).to_numpy()
                )
            if each.table is not None:
                chunks[file.removesuffix(".keys.arrow")].append(Run(each, indexes))
    return chunks


def load_rows(stored: StoredModel, chunks: Chunks, tables: list[Table], with_slots: bool) -> None:
    for chunk, runs in chunks.items():
        files = [f"{chunk}.{part}.npy" for part in ("weights", "slots")[: 1 + with_slots]]
        rows = np.hstack([np.load(io.BytesIO(stored.read(f)), allow_pickle=False) for f in files])
        ends = np.cumsum([len(run.indexes) for run in runs])
        for run, values in zip(runs, np.split(rows, ends[:-1]), strict=True):
            assert run.field.table is not None
            tables[run.field.table].write(run.field.rows[run.indexes], values)


def _chunked(fields: list[Field], size: int) -> Iterator[list[Run]]:
    runs, room = [], size
    for each in fields:
        start = 0
        while start < len(each.rows):
            end = min(start + room, len(each.rows))
            runs.append(Run(each, np.arange(start, end, dtype=np.int32)))
            room, start = room - (end - start), end
            if not room:
                yield runs
                runs, room = [], size
    if runs:
        yield runs


def _keys_file(runs: list[Run]) -> bytes:
    """An Arrow stream with one record batch for each run."""
    batches = [_keys(run) for run in runs]
    sink = io.BytesIO()
    options = pa.ipc.IpcWriteOptions(compression="lz4")
    with pa.ipc.new_stream(sink, batches[0].schema, options=options) as writer:
        for batch in batches:
            writer.write_batch(batch)
    return sink.getvalue()


def _keys(run: Run) -> pa.RecordBatch:
    indexer, size = run.field.indexer, len(run.indexes)
    is_id = run.indexes >= indexer.fixed
    ids, counts = pa.nulls(size, pa.large_string()), pa.nulls(size, pa.int64())
    if isinstance(indexer, Vocabulary):
        places = pa.array(run.indexes - indexer.fixed, mask=~is_id)
        ids, counts = indexer.ids.take(places), pa.array(indexer.counts).take(places)
    return pa.record_batch(
        {
            "field": pa.DictionaryArray.from_arrays(np.zeros(size, np.int8), [run.field.name]),
            "id": ids,
            "bucket": pa.array(run.indexes, mask=is_id),
            "count": counts,
        }
    )


def _array_file(array: np.ndarray) -> memoryview:
    sink = io.BytesIO()
    np.save(sink, np.ascontiguousarray(array), allow_pickle=False)
    return sink.getbuffer()
