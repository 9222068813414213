"""Embedding rows in a stored model, keyed by field and id, never by row number.

A version is a base, layer 000, and deltas on it. In each layer the removals come first.

    tables/000-00000.keys.arrow   field, id (of a vocabulary) or bucket (any other row), count, step
    tables/000-00000.weights.npy  row for row: the embedding, then the first-order weights
    tables/000-00000.slots.npy    the optimizer's state, which scoring does not read
    tables/001-removed.arrow      field, id
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from sqlrec_runtime.families.network.embedding.table import CHUNK_BYTES, Table
from sqlrec_runtime.families.network.layout import Layout
from sqlrec_runtime.families.network.table_kinds import TableKind
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.saving import Chunks, Run, arrow_file, field_column, key_batch
from sqlrec_runtime.store.arrays import add_array, map_array
from sqlrec_runtime.store.store import StoredModel, Upload


def changed_rows(
    layout: Layout[TableKind], tables: list[Table], since_step: int
) -> list[list[Run]]:
    """For each table, what has been used after that step."""
    return [
        [
            Run(each, np.flatnonzero((table.last_steps[rows] > since_step) & (rows >= 0)))
            for each, rows in own.rows.items()
        ]
        for table, own in zip(tables, layout.tables, strict=True)
    ]


def save_rows(
    upload: Upload,
    layer: int,
    layout: Layout[TableKind],
    tables: list[Table],
    rows: list[list[Run]],
) -> None:
    chunks = (
        (table, blocks, chunk)
        for table, runs in zip(tables, rows, strict=True)
        for blocks, alike in _by_blocks(layout, table, runs)
        for chunk in _chunked(alike, max(1, CHUNK_BYTES // (4 * table.row_size)))
    )
    for number, (table, blocks, runs) in enumerate(chunks):
        name = f"tables/{layer:03}-{number:05}"
        values = table.read(
            np.concatenate([layout.rows_of(run.field)[run.indexes] for run in runs])
        )
        values = values.reshape(len(values), -1, table.kind.width)[:, :, _held(table, blocks)]
        keys = [
            key_batch(run, table.last_steps[layout.rows_of(run.field)[run.indexes]]) for run in runs
        ]
        upload.add(f"{name}.keys.arrow", arrow_file(keys))
        add_array(upload, f"{name}.weights.npy", values[:, 0])
        add_array(upload, f"{name}.slots.npy", values[:, 1:])


def save_removals(upload: Upload, layer: int, encoder: Encoder, since_run: int) -> None:
    batches = [
        pa.record_batch({"field": field_column(each, len(removal.ids)), "id": removal.ids})
        for each, vocabulary in encoder.vocabularies()
        for removal in vocabulary.removals
        if removal.run > since_run and not removal.was_pending
    ]
    if batches:
        upload.add(f"tables/{layer:03}-removed.arrow", arrow_file(batches))


def load_rows(
    stored: StoredModel, chunks: Chunks, layout: Layout[TableKind], tables: list[Table]
) -> None:
    for chunk, runs in chunks.items():
        table = tables[layout.table_of[runs[0].field]]
        kind = table.kind
        weights = map_array(stored, f"{chunk}.weights.npy")[:, None]
        values = np.concatenate([weights, map_array(stored, f"{chunk}.slots.npy")], axis=1)
        rows = np.concatenate([layout.rows_of(run.field)[run.indexes] for run in runs])
        steps = np.concatenate([run.steps for run in runs if run.steps is not None])
        if not (kept := rows >= 0).all():  # A later layer removed them.
            rows = rows[kept]
            steps = steps[kept]
            values = values[kept]
        if table.blocks is not None:
            blocks = (values.shape[2] - kind.linear) * kind.blocks // kind.dim
            table.blocks.set_blocks(rows, blocks)
            values, held = np.zeros((*values.shape[:2], kind.width), np.float32), values
            values[:, :, _held(table, blocks)] = held
        table.write(rows, values.reshape(len(rows), table.row_size))
        table.last_steps[rows] = steps


def _held(table: Table, blocks: int) -> slice | np.ndarray:
    """The places in a row that an id with so many blocks really has."""
    kind = table.kind
    if blocks == kind.blocks:
        return slice(None)
    return np.r_[: kind.dim // kind.blocks * blocks, kind.dim : kind.width]


def _by_blocks(
    layout: Layout[TableKind], table: Table, runs: list[Run]
) -> Iterator[tuple[int, list[Run]]]:
    if table.blocks is None:
        yield 1, runs
        return
    found = [table.blocks.blocks_of(layout.rows_of(run.field)[run.indexes]) for run in runs]
    for blocks in range(table.kind.blocks, 0, -1):
        yield (
            blocks,
            [
                Run(run.field, run.indexes[has == blocks])
                for run, has in zip(runs, found, strict=True)
            ],
        )


def _chunked(runs: list[Run], size: int) -> Iterator[list[Run]]:
    chunk = []
    room = size
    for each, indexes, _ in runs:
        while len(indexes):
            chunk.append(Run(each, indexes[:room]))
            room, indexes = room - len(chunk[-1].indexes), indexes[room:]
            if not room:
                yield chunk
                chunk = []
                room = size
    if chunk:
        yield chunk
