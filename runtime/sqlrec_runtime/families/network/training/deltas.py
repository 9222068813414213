"""Chooses between a delta on an earlier version and a new base, and writes that layer."""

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
from sqlrec_runtime.store.store import StoredModel, Upload

_MAX_LAYERS = 32
_MAX_OVERHEAD = 1.5  # Of what the layers hold, over what a base would
_PENDING_PER_ROW = 10  # As many take about the space of one row


def save_layer(
    upload: Upload, layout: Layout[TableKind], tables: list[Table], previous: StoredModel | None
) -> list[int]:
    """`previous` is a save of an earlier state of these very tables. Returns each layer's size."""
    encoder = layout.encoder
    if previous is not None:
        saved = previous.json("tables.json") | previous.json("encoder.json")
        rows = changed_rows(layout, tables, saved["clock"])
        sizes = [
            *saved["layers"],
            _size(encoder, saved["run"], sum(len(r.indexes) for runs in rows for r in runs)),
        ]
        is_logged = all(each.logged_since <= saved["run"] for _, each in encoder.vocabularies())
        is_worth_it = len(sizes) <= _MAX_LAYERS and sum(sizes) <= _MAX_OVERHEAD * _whole_size(
            layout
        )
        if is_logged and is_worth_it and _reuse(upload, previous):
            save_removals(upload, len(sizes) - 1, encoder, saved["run"])
            save_rows(upload, len(sizes) - 1, layout, tables, rows)
            save_pending(upload, len(sizes) - 1, encoder, saved["run"])
            return sizes
    save_rows(upload, 0, layout, tables, changed_rows(layout, tables, -1))
    save_pending(upload, 0, encoder, -1)
    return [_whole_size(layout)]


def _whole_size(layout: Layout[TableKind]) -> int:
    return _size(layout.encoder, -1, sum(each.capacity - len(each.free) for each in layout.tables))


def _size(encoder: Encoder, since_run: int, rows: int) -> int:
    sets = (vocabulary.pending for _, vocabulary in encoder.vocabularies())
    return (
        rows
        + sum(int(((each.runs > since_run) & (each.counts > 0)).sum()) for each in sets)
        // _PENDING_PER_ROW
    )


def _reuse(upload: Upload, previous: StoredModel) -> bool:
    """False if it lies under another name, or has been dropped meanwhile."""
    with suppress(Error):
        for file in previous.files("tables/") + previous.files("pending/"):
            upload.reuse(file, previous, file)
        return True
    return False
