"""Saves the embedding tables of a model version, either whole or as a delta on an earlier version.

Stored tables are a stack of layers. Layer 0, the base, has every row. A delta reuses the earlier
version's files, and adds a layer with only the ids that have changed or were removed since. Pending
ids, which are counted but have no row yet, are saved in the same layers. A layer's size is counted
in rows.

A run is one training or one online slice, and the "clock" counts the steps of all runs.
"""

from contextlib import suppress

from sqlrec_runtime.errors import Error
from sqlrec_runtime.families.network.embedding.table import Table
from sqlrec_runtime.families.network.layout import Layout
from sqlrec_runtime.families.network.table_kinds import TableKind
from sqlrec_runtime.families.network.training.table_files import (
    changed_rows,
    save_removals,
    save_rows,
)
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.pending import save_pending
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.store.upload import Upload

_MAX_LAYERS = 32  # A save that would make more layers writes a new base.
_MAX_OVERHEAD = 1.5  # All layers together may be this many times as large as a new base.
_PENDING_PER_ROW = 10  # This many pending ids take about the space of one row.


def save_layer(
    upload: Upload, layout: Layout[TableKind], tables: list[Table], previous: StoredModel | None
) -> list[int]:
    """Writes a delta if that is possible and worthwhile, or else a base. Returns each layer's size.

    `previous` must be a save of an earlier state of these very tables.
    """
    encoder = layout.encoder
    if previous is not None:
        saved = previous.json("tables.json") | previous.json("encoder.json")
        rows = changed_rows(layout, tables, saved["clock"])
        row_count = sum(len(part.indexes) for of_table in rows for part in of_table)
        sizes = [*saved["layers"], _size(encoder, saved["run"], row_count)]
        # A vocabulary forgets its oldest removals, and a delta must list all since the last save.
        knows_removals = all(
            vocabulary.logged_since <= saved["run"] for _, vocabulary in encoder.vocabularies()
        )
        is_small = sum(sizes) <= _MAX_OVERHEAD * _whole_size(layout)
        if knows_removals and is_small and len(sizes) <= _MAX_LAYERS and _reuse(upload, previous):
            layer = len(sizes) - 1
            save_removals(upload, layer, encoder, saved["run"])
            save_rows(upload, layer, layout, tables, rows)
            save_pending(upload, layer, encoder, saved["run"])
            return sizes
    all_rows = changed_rows(layout, tables, since_step=-1)
    save_rows(upload, layer=0, layout=layout, tables=tables, rows=all_rows)
    save_pending(upload, layer=0, encoder=encoder, since_run=-1)
    return [_whole_size(layout)]


def _whole_size(layout: Layout[TableKind]) -> int:
    """Returns the size that a new base would have."""
    used_rows = sum(table.capacity - len(table.free) for table in layout.tables)
    return _size(layout.encoder, since_run=-1, rows=used_rows)


def _size(encoder: Encoder, since_run: int, rows: int) -> int:
    """Returns the size of a layer with `rows` rows and the pending ids met after `since_run`."""
    pending_count = 0
    for _, vocabulary in encoder.vocabularies():
        pending = vocabulary.pending
        pending_count += int(((pending.runs > since_run) & (pending.counts > 0)).sum())
    return rows + pending_count // _PENDING_PER_ROW


def _reuse(upload: Upload, previous: StoredModel) -> bool:
    """Makes the earlier version's layers part of the new one, and returns whether that worked.

    It fails if that version belongs to a model of another name, or has been dropped meanwhile.
    """
    with suppress(Error):
        for file in previous.files("tables/") + previous.files("pending/"):
            upload.reuse(file, previous, file)
        return True
    return False
