"""Writes and reads the embedding rows of a stored model, keyed by field and id, never by row number.

A field is a categorical feature. A version is stored in layers: a complete base, layer 000, and deltas
on it. In each layer the removals come first. A layer's rows are cut into chunks of three files each:

    tables/000-00000.keys.arrow   field, id (of a vocabulary) or bucket (any other row), count, step
    tables/000-00000.weights.npy  row for row: the embedding, then the first-order weights
    tables/000-00000.slots.npy    the optimizer's state, which scoring does not read
    tables/001-removed.arrow      field, id

With dynamic_dim, an embedding is cut into blocks, and a rare id stores only the first few. All rows of
a chunk have the same number of blocks.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from sqlrec_runtime.families.network.embedding.table import CHUNK_BYTES, Table
from sqlrec_runtime.families.network.layout import Layout
from sqlrec_runtime.families.network.table_kinds import TableKind
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.saving import Chunks, FieldRows, arrow_file, field_column, key_batch
from sqlrec_runtime.store.arrays import add_array, map_array
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.store.upload import Upload


def changed_rows(
    layout: Layout[TableKind], tables: list[Table], since_step: int
) -> list[list[FieldRows]]:
    """Returns for each table, field by field, the indexes whose rows were used after that step."""
    changed = []
    for table, table_layout in zip(tables, layout.tables, strict=True):
        of_table = []
        for field, rows in table_layout.rows.items():
            is_changed = (table.last_steps[rows] > since_step) & (rows >= 0)
            of_table.append(FieldRows(field, np.flatnonzero(is_changed)))
        changed.append(of_table)
    return changed


def save_rows(
    upload: Upload,
    layer: int,
    layout: Layout[TableKind],
    tables: list[Table],
    rows: list[list[FieldRows]],
) -> None:
    """Writes the chunks of one layer. `rows` has each table's rows, as `changed_rows` gives them."""
    for number, (table, blocks, chunk) in enumerate(_all_chunks(layout, tables, rows)):
        name = f"tables/{layer:03}-{number:05}"
        table_rows = [layout.rows_of(part.field)[part.indexes] for part in chunk]
        values = table.read(np.concatenate(table_rows))
        # (rows, the weights and then each slot, stored width)
        values = values.reshape(len(values), -1, table.kind.width)[
            :, :, _stored_columns(table, blocks)
        ]
        keys = [
            key_batch(part, table.last_steps[part_rows])
            for part, part_rows in zip(chunk, table_rows, strict=True)
        ]
        upload.add(f"{name}.keys.arrow", arrow_file(keys))
        add_array(upload, f"{name}.weights.npy", values[:, 0])
        add_array(upload, f"{name}.slots.npy", values[:, 1:])


def save_removals(upload: Upload, layer: int, encoder: Encoder, since_run: int) -> None:
    """Writes the ids that were evicted after `since_run`, if there are any."""
    batches = [
        pa.record_batch({"field": field_column(field, len(removal.ids)), "id": removal.ids})
        for field, vocabulary in encoder.vocabularies()
        for removal in vocabulary.removals
        if removal.run > since_run and not removal.was_pending
    ]
    if batches:
        upload.add(f"tables/{layer:03}-removed.arrow", arrow_file(batches))


def load_rows(
    stored: StoredModel, chunks: Chunks, layout: Layout[TableKind], tables: list[Table]
) -> None:
    """Copies the stored weights and optimizer state into the tables, for a warm start."""
    for chunk, parts in chunks.items():
        table = tables[layout.table_of[parts[0].field]]
        kind = table.kind
        weights = map_array(stored, f"{chunk}.weights.npy")[:, None]
        values = np.concatenate([weights, map_array(stored, f"{chunk}.slots.npy")], axis=1)
        rows = np.concatenate([layout.rows_of(part.field)[part.indexes] for part in parts])
        steps = np.concatenate([part.steps for part in parts if part.steps is not None])
        is_live = rows >= 0  # A later layer may have removed an id.
        if not is_live.all():
            rows = rows[is_live]
            steps = steps[is_live]
            values = values[is_live]
        if table.blocks is not None:
            blocks = (values.shape[2] - kind.linear) * kind.blocks // kind.dim
            table.blocks.set_blocks(rows, blocks)
            padded = np.zeros((*values.shape[:2], kind.width), np.float32)
            padded[:, :, _stored_columns(table, blocks)] = values
            values = padded
        table.write(rows, values.reshape(len(rows), table.row_size))
        table.last_steps[rows] = steps


def _stored_columns(table: Table, blocks: int) -> slice | np.ndarray:
    """Returns the columns of a row's weights that an id with this number of blocks really has."""
    kind = table.kind
    if blocks == kind.blocks:
        return slice(None)
    return np.r_[: kind.dim // kind.blocks * blocks, kind.dim : kind.width]


def _all_chunks(
    layout: Layout[TableKind], tables: list[Table], rows: list[list[FieldRows]]
) -> Iterator[tuple[Table, int, list[FieldRows]]]:
    """Yields each chunk to write: its table, its rows' number of blocks, and its rows."""
    for table, parts in zip(tables, rows, strict=True):
        chunk_rows = max(1, CHUNK_BYTES // (4 * table.row_size))  # A float32 has 4 bytes.
        for blocks, equally_wide in _by_blocks(layout, table, parts):
            for chunk in _chunked(equally_wide, chunk_rows):
                yield table, blocks, chunk


def _by_blocks(
    layout: Layout[TableKind], table: Table, parts: list[FieldRows]
) -> Iterator[tuple[int, list[FieldRows]]]:
    """Yields each number of blocks, largest first, with the rows that have that number."""
    if table.blocks is None:
        yield 1, parts
        return
    counts = [table.blocks.blocks_of(layout.rows_of(part.field)[part.indexes]) for part in parts]
    for blocks in range(table.kind.blocks, 0, -1):
        equally_wide = [
            FieldRows(part.field, part.indexes[block_counts == blocks])
            for part, block_counts in zip(parts, counts, strict=True)
        ]
        yield blocks, equally_wide


def _chunked(parts: list[FieldRows], size: int) -> Iterator[list[FieldRows]]:
    """Regroups the rows into chunks of `size` rows. The last may have fewer."""
    chunk = []
    room = size
    for field, indexes, _ in parts:
        while len(indexes):
            chunk.append(FieldRows(field, indexes[:room]))
            indexes = indexes[room:]
            room -= len(chunk[-1].indexes)
            if not room:
                yield chunk
                chunk = []
                room = size
    if chunk:
        yield chunk
