"""Opens a stored network's embedding tables for scoring, by mapping their files into memory.

training/table_files.py writes the files. A table is stored in chunks, each a file of rows. The
chunks come in layers: a complete base, and then the rows that each later save changed. Nothing is
copied here. The rows are numbered through all chunks, and the layout points each id to its newest
row.

The layout (layout.py) says which table row each id of each field, or categorical feature, has.
"""

from typing import NamedTuple

import numpy as np

from sqlrec_runtime.families.network.layout import Layout, TableLayout
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.saving import Chunks
from sqlrec_runtime.store.arrays import map_array
from sqlrec_runtime.store.stored import StoredModel

# With fewer single fields, or fewer table rows to fetch in one call, the compiled loop saves less
# time than importing Numba takes.
_COMPILED_FROM_FIELDS = 100
_COMPILED_FROM_ROWS = 2**16


class StoredKind(NamedTuple):
    """What the fields of one stored table have in common: its widths, and its number."""

    dim: int
    linear: int
    table: int

    @property
    def width(self) -> int:
        return self.dim + self.linear


class MappedTable:
    """One table, as a list of mapped chunks."""

    def __init__(self, layout: TableLayout[StoredKind], chunks: list[np.ndarray]) -> None:
        self._layout = layout
        self._chunks = chunks
        self._starts = np.cumsum([0, *map(len, chunks)])[:-1]
        self._has_whole_rows = all(each.shape[1] == layout.kind.width for each in chunks)

    def take(self, rows: np.ndarray) -> np.ndarray:
        """Returns the weights of these rows, as (rows, width)."""
        kind = self._layout.kind
        is_wide = len(self._layout.single) >= _COMPILED_FROM_FIELDS
        if is_wide and len(rows) >= _COMPILED_FROM_ROWS and self._has_whole_rows:
            return self._by_the_compiled_loop(rows)
        if len(self._chunks) == 1 and self._chunks[0].shape[1] == kind.width:
            return self._chunks[0].take(rows, axis=0)
        return self._chunk_by_chunk(rows)

    def _chunk_by_chunk(self, rows: np.ndarray) -> np.ndarray:
        kind = self._layout.kind
        weights = np.zeros((len(rows), kind.width), np.float32)
        chunk_numbers = self._starts.searchsorted(rows, "right") - 1
        # NumPy sorts 16-bit integers by radix, which is much faster.
        sort_type = np.int16 if len(self._chunks) < 2**15 else np.int32
        order = chunk_numbers.astype(sort_type).argsort(kind="stable")
        ends = np.bincount(chunk_numbers).cumsum().tolist()
        for chunk, first_row, start, end in zip(
            self._chunks, self._starts, [0, *ends], ends, strict=False
        ):
            if start == end:
                continue
            places = order[start:end]
            values = chunk.take(rows[places] - first_row, axis=0)
            if chunk.shape[1] == kind.width:
                weights[places] = values
            else:  # With dynamic_dim, rare ids store only the start of their embedding.
                stored_dim = chunk.shape[1] - kind.linear
                weights[places, :stored_dim] = values[:, :stored_dim]
                weights[places, kind.dim :] = values[:, stored_dim:]
        return weights

    def _by_the_compiled_loop(self, rows: np.ndarray) -> np.ndarray:
        from sqlrec_runtime.kernels.columns import gather_rows  # It imports Numba.

        gathered = np.empty((len(rows), self._layout.kind.width), np.float32)
        for chunk, first_row in zip(self._chunks, self._starts.tolist(), strict=True):
            gather_rows(chunk, first_row, rows, gathered)
        return gathered


def map_tables(
    stored: StoredModel, encoder: Encoder, chunks: Chunks
) -> tuple[Layout[StoredKind], list[MappedTable]]:
    """Returns the stored model's layout, and a mapped table for each of the layout's tables."""
    shapes = stored.json("tables.json")["fields"]

    def kind_of(name: str) -> StoredKind:
        return StoredKind(shapes[name]["dim"], shapes[name]["linear"], shapes[name].get("table", 0))

    layout = Layout(encoder, lambda field: kind_of(field.name))
    arrays: list[list[np.ndarray]] = [[] for _ in layout.tables]
    for table in layout.tables:
        table.rows = {field: np.full(field.indexer.size, -1, np.int32) for field in table.owners}
    # A later layer's row takes the place of an earlier one's.
    for name, contents in chunks.items():
        number = layout.table_of[contents[0].field]
        table = layout.tables[number]
        arrays[number].append(map_array(stored, f"{name}.weights.npy"))
        for field_rows in contents:
            start = table.capacity
            table.capacity += len(field_rows.indexes)
            table.rows[field_rows.field][field_rows.indexes] = np.arange(start, table.capacity)
    for field, vocabulary in encoder.vocabularies():
        if field in layout.table_of:  # A later layer may have removed an id.
            layout.rows_of(field)[vocabulary.fixed :][vocabulary.admitted.counts == 0] = -1
    for table in layout.tables:
        table.rebuild_lookup(encoder)
    return layout, list(map(MappedTable, layout.tables, arrays))
