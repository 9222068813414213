"""Embedding rows in a stored model, keyed by field and id, never by row number.

A version is a base, layer 000, and deltas on it. In each layer the removals come first.

    tables/000-00000.keys.arrow   field, id (of a vocabulary) or bucket (any other row), count, step
    tables/000-00000.weights.npy  row for row: the embedding, then the first-order weights
    tables/000-00000.slots.npy    the optimizer's state, which scoring does not read
    tables/001-removed.arrow      field, id
"""

import io
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sqlrec_runtime.families.network.embedding.table import CHUNK_BYTES, Table
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.fields import Field
from sqlrec_runtime.features.id_set import ABSENT
from sqlrec_runtime.features.vocabulary import Vocabulary
from sqlrec_runtime.store.store import StoredModel, Upload

_VOCABULARIES = "vocabularies.arrow"


class Run(NamedTuple):
    """Some of one field's rows, which lie together in a chunk."""

    field: Field
    indexes: np.ndarray
    steps: np.ndarray | None = None


Chunks = dict[str, list[Run]]


def changed_rows(encoder: Encoder, tables: list[Table], since_step: int) -> list[list[Run]]:
    """For each table, what has been used after that step."""
    return [
        [
            Run(each, np.flatnonzero((table.last_steps[each.rows] > since_step) & (each.rows >= 0)))
            for each in layout.owners
        ]
        for table, layout in zip(tables, encoder.layouts, strict=True)
    ]


def save_rows(upload: Upload, layer: int, tables: list[Table], rows: list[list[Run]]) -> None:
    chunks = (
        (table, blocks, chunk)
        for table, runs in zip(tables, rows, strict=True)
        for blocks, alike in _by_blocks(table, runs)
        for chunk in _chunked(alike, max(1, CHUNK_BYTES // (4 * table.row_size)))
    )
    for number, (table, blocks, runs) in enumerate(chunks):
        name = f"tables/{layer:03}-{number:05}"
        values = table.read(np.concatenate([run.field.rows[run.indexes] for run in runs]))
        values = values.reshape(len(values), -1, table.kind.width)[:, :, _held(table, blocks)]
        keys = [_keys(run, table.last_steps[run.field.rows[run.indexes]]) for run in runs]
        upload.add(f"{name}.keys.arrow", arrow_file(keys))
        upload.add(f"{name}.weights.npy", _array_file(values[:, 0]))
        upload.add(f"{name}.slots.npy", _array_file(values[:, 1:]))


def save_removals(upload: Upload, layer: int, encoder: Encoder, since_run: int) -> None:
    batches = [
        pa.record_batch({"field": field_column(each, len(removal.ids)), "id": removal.ids})
        for each, vocabulary in encoder.vocabularies()
        for removal in vocabulary.removals
        if removal.run > since_run and not removal.was_pending
    ]
    if batches:
        upload.add(f"tables/{layer:03}-removed.arrow", arrow_file(batches))


def save_vocabularies(upload: Upload, encoder: Encoder) -> None:
    """The keys of the fields that have no table."""
    runs = [
        Run(each, np.arange(ids.size)) for each, ids in encoder.vocabularies() if each.table is None
    ]
    if runs:
        keys = [_keys(run, np.zeros(len(run.indexes), np.int64)) for run in runs]
        upload.add(_VOCABULARIES, arrow_file(keys))


def load_keys(stored: StoredModel, encoder: Encoder) -> Chunks:
    """Fills the vocabularies, and says which rows each chunk holds."""
    fields = {each.name: each for each in encoder.fields}
    chunks: Chunks = {}
    files = [file for file in stored.files("tables/") if file.endswith(".arrow")]
    for file in sorted(files, key=lambda file: (file[:10], "removed" not in file)) + stored.files(
        _VOCABULARIES
    ):
        for keys in pa.ipc.open_stream(stored.read(file)):
            each = fields[keys["field"][0].as_py()]
            if "removed" in file:
                assert isinstance(each.indexer, Vocabulary)
                numbers = each.indexer.admitted.find(keys["id"])
                each.indexer.admitted.remove(numbers[numbers != ABSENT])
                continue
            indexes = keys["bucket"].fill_null(0).to_numpy().copy()
            if isinstance(each.indexer, Vocabulary):
                is_id, ids = (
                    keys["id"].is_valid().to_numpy(zero_copy_only=False),
                    each.indexer.admitted,
                )
                add = ids.append if file.startswith(("tables/000", _VOCABULARIES)) else ids.put
                numbers = add(keys["id"].filter(is_id), keys["count"].filter(is_id).to_numpy(), 0)
                indexes[is_id] = each.indexer.fixed + numbers
            if each.table is not None:
                chunks.setdefault(file.removesuffix(".keys.arrow"), []).append(
                    Run(each, indexes, keys["step"].to_numpy())
                )
    for each in encoder.fields:
        each.opened = each.indexer.size
    return chunks


def load_rows(stored: StoredModel, chunks: Chunks, tables: list[Table], with_slots: bool) -> None:
    for chunk, runs in chunks.items():
        assert runs[0].field.table is not None
        table, kind = tables[runs[0].field.table], tables[runs[0].field.table].kind
        values = _read_array(stored, f"{chunk}.weights.npy")[:, None]
        if with_slots:
            values = np.concatenate([values, _read_array(stored, f"{chunk}.slots.npy")], axis=1)
        rows = np.concatenate([run.field.rows[run.indexes] for run in runs])
        steps = np.concatenate([run.steps for run in runs if run.steps is not None])
        if not (kept := rows >= 0).all():  # A later layer removed them.
            rows, steps, values = rows[kept], steps[kept], values[kept]
        if table.blocks is not None:
            blocks = (values.shape[2] - kind.linear) * kind.blocks // kind.dim
            table.blocks.set_blocks(rows, blocks)
            values, held = np.zeros((*values.shape[:2], kind.width), np.float32), values
            values[:, :, _held(table, blocks)] = held
        table.write(rows, values.reshape(len(rows), table.row_size))
        table.last_steps[rows] = steps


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


def _held(table: Table, blocks: int) -> slice | np.ndarray:
    """The places in a row that an id with so many blocks really has."""
    kind = table.kind
    if blocks == kind.blocks:
        return slice(None)
    return np.r_[: kind.dim // kind.blocks * blocks, kind.dim : kind.width]


def _by_blocks(table: Table, runs: list[Run]) -> Iterator[tuple[int, list[Run]]]:
    if table.blocks is None:
        yield 1, runs
        return
    found = [table.blocks.blocks_of(run.field.rows[run.indexes]) for run in runs]
    for blocks in range(table.kind.blocks, 0, -1):
        yield (
            blocks,
            [
                Run(run.field, run.indexes[has == blocks])
                for run, has in zip(runs, found, strict=True)
            ],
        )


def _chunked(runs: list[Run], size: int) -> Iterator[list[Run]]:
    chunk, room = [], size
    for each, indexes, _ in runs:
        while len(indexes):
            chunk.append(Run(each, indexes[:room]))
            room, indexes = room - len(chunk[-1].indexes), indexes[room:]
            if not room:
                yield chunk
                chunk, room = [], size
    if chunk:
        yield chunk


def _keys(run: Run, steps: np.ndarray) -> pa.RecordBatch:
    indexer, size = run.field.indexer, len(run.indexes)
    is_id = run.indexes >= indexer.fixed
    ids, counts = pa.nulls(size, pa.large_string()), pa.nulls(size, pa.int64())
    if isinstance(indexer, Vocabulary):
        places = pa.array(run.indexes - indexer.fixed, mask=~is_id)
        ids, counts = (
            indexer.admitted.texts.take(places),
            pa.array(indexer.admitted.counts).take(places),
        )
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


def _array_file(array: np.ndarray) -> memoryview:
    sink = io.BytesIO()
    np.save(sink, np.ascontiguousarray(array), allow_pickle=False)
    return sink.getbuffer()


def _read_array(stored: StoredModel, file: str) -> np.ndarray:
    return np.load(io.BytesIO(stored.read(file)), allow_pickle=False)
