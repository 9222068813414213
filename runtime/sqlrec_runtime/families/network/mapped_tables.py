"""A stored model's embedding tables, mapped from their files. training/table_files.py writes them."""

from typing import NamedTuple

import numpy as np

from sqlrec_runtime.families.network.layout import Layout, TableLayout
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.saving import Chunks
from sqlrec_runtime.store.arrays import map_array
from sqlrec_runtime.store.store import StoredModel

# Below either, the compiled loop does not repay Numba's import.
_COMPILED_FROM_FIELDS = 100
_COMPILED_FROM_ROWS = 2**16


class StoredKind(NamedTuple):
    dim: int
    linear: int
    table: int

    @property
    def width(self) -> int:
        return self.dim + self.linear


class MappedTable:
    """A table in several mapped chunks, through which its rows are numbered."""

    def __init__(self, layout: TableLayout[StoredKind], chunks: list[np.ndarray]) -> None:
        self._layout = layout
        self._chunks = chunks
        self._starts = np.cumsum([0, *map(len, chunks)])[:-1]
        self._has_whole_rows = all(each.shape[1] == layout.kind.width for each in chunks)

    def take(self, rows: np.ndarray) -> np.ndarray:
        kind = self._layout.kind
        is_wide = len(self._layout.single) >= _COMPILED_FROM_FIELDS
        if is_wide and len(rows) >= _COMPILED_FROM_ROWS and self._has_whole_rows:
            return self._by_the_compiled_loop(rows)
        if len(self._chunks) == 1 and self._chunks[0].shape[1] == kind.width:
            return self._chunks[0].take(rows, axis=0)
        found = np.zeros((len(rows), kind.width), np.float32)
        numbers = self._starts.searchsorted(rows, "right") - 1
        order = numbers.astype(np.int16 if len(self._chunks) < 2**15 else np.int32).argsort(
            kind="stable"
        )
        ends = np.bincount(numbers).cumsum().tolist()
        for chunk, first, start, end in zip(
            self._chunks, self._starts, [0, *ends], ends, strict=False
        ):
            if start < end:
                places = order[start:end]
                values = chunk.take(rows[places] - first, axis=0)
                if chunk.shape[1] == kind.width:
                    found[places] = values
                else:  # Of dynamic_dim's blocks, these ids have only the first few.
                    held = chunk.shape[1] - kind.linear
                    found[places, :held], found[places, kind.dim :] = np.split(
                        values, [held], axis=1
                    )
        return found

    def _by_the_compiled_loop(self, rows: np.ndarray) -> np.ndarray:
        from sqlrec_runtime.kernels.columns import gather_rows  # It imports Numba.

        gathered = np.empty((len(rows), self._layout.kind.width), np.float32)
        for chunk, first_row in zip(self._chunks, self._starts.tolist(), strict=True):
            gather_rows(chunk, first_row, rows, gathered)
        return gathered


def map_tables(
    stored: StoredModel, encoder: Encoder, chunks: Chunks
) -> tuple[Layout[StoredKind], list[MappedTable]]:
    shapes = stored.json("tables.json")["fields"]

    def kind_of(name: str) -> StoredKind:
        return StoredKind(shapes[name]["dim"], shapes[name]["linear"], shapes[name].get("table", 0))

    layout = Layout(encoder, lambda each: kind_of(each.name))
    arrays: list[list[np.ndarray]] = [[] for _ in layout.tables]
    for table in layout.tables:
        table.rows = {each: np.full(each.indexer.size, -1, np.int32) for each in table.owners}
    for name, runs in chunks.items():  # A later layer's row takes the place of an earlier one's.
        number = layout.table_of[runs[0].field]
        table = layout.tables[number]
        arrays[number].append(map_array(stored, f"{name}.weights.npy"))
        for run in runs:
            start, table.capacity = table.capacity, table.capacity + len(run.indexes)
            table.rows[run.field][run.indexes] = np.arange(start, table.capacity)
    for each, vocabulary in encoder.vocabularies():
        if each in layout.table_of:  # A later layer may have removed an id.
            layout.rows_of(each)[vocabulary.fixed :][vocabulary.admitted.counts == 0] = -1
    for table in layout.tables:
        table.settle(encoder)
    return layout, list(map(MappedTable, layout.tables, arrays))
