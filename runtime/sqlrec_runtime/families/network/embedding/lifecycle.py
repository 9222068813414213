"""What happens to the tables between runs: admitted ids get rows, and evicted ids give them back."""

import numpy as np

from sqlrec_runtime.families.network.embedding.table import Table
from sqlrec_runtime.families.network.layout import Layout
from sqlrec_runtime.families.network.table_kinds import TableKind, TrainedLayout
from sqlrec_runtime.features.kinds.vocabulary import Vocabulary
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.options.shared import EmbeddingOptions


def open_rows(
    whole: Layout[TableKind], tables: list[Table], settings: TrainSettings, clock: int
) -> int:
    """Gives the rows of new ids their first values, and returns how many ids that is."""
    run = whole.encoder.run
    random = np.random.default_rng([settings.train.seed, run])
    admitted = 0
    for layout, table in zip(whole.tables, tables, strict=True):
        table.make_room(layout.capacity)
        for each in layout.owners:
            vocabulary = each.indexer
            rows = layout.rows[each]
            first = layout.opened.get(each, 0)
            layout.opened[each] = len(rows)
            if isinstance(vocabulary, Vocabulary):
                met = vocabulary.fixed + np.flatnonzero(vocabulary.admitted.runs == run)
                table.last_steps[rows[met]] = clock + 1
                admitted += len(rows) - max(first, vocabulary.fixed)
                if table.blocks is not None:
                    _widen(rows, vocabulary, met, settings.for_column(each.feature), table)
            table.reset(rows[first:], random, getattr(each.feature, "initializer", None))
            if isinstance(vocabulary, Vocabulary) and first and vocabulary.fixed > 2:
                ids = vocabulary.admitted.texts.slice(first - vocabulary.fixed)
                table.copy_weights(rows[vocabulary.shared_index(ids)], rows[first:])
    return admitted


def _widen(
    rows: np.ndarray,
    vocabulary: Vocabulary,
    met: np.ndarray,
    options: EmbeddingOptions,
    table: Table,
) -> None:
    assert table.blocks is not None
    counts = vocabulary.admitted.counts[met - vocabulary.fixed]
    table.blocks.set_blocks(rows[: vocabulary.fixed], table.kind.blocks)
    table.blocks.set_blocks(rows[met], 1 + np.searchsorted(options.dynamic_dim, counts, "right"))


def evict(
    whole: Layout[TableKind],
    tables: list[Table],
    settings: TrainSettings,
    clock: int,
    weighed_since: int,
) -> int:
    """Returns how many ids went. Rows unchanged since that step have been weighed before."""
    evicted = 0
    for layout, table in zip(whole.tables, tables, strict=True):
        for each in layout.owners:
            options = settings.for_column(each.feature)
            vocabulary = each.indexer
            if isinstance(vocabulary, Vocabulary) and options.evicts:
                rows = layout.rows[each]
                indexes = _to_evict(rows, vocabulary, options, table, clock, weighed_since)
                vocabulary.evict(indexes, whole.encoder.run)
                if table.blocks is not None:
                    table.blocks.set_blocks(rows[indexes], 1)
                layout.release(each, indexes)
                evicted += len(indexes)
        if len(layout.free) > layout.capacity / 2:
            _shrink(layout, table)
        if evicted:
            layout.settle(whole.encoder)
    return evicted


def _to_evict(
    rows: np.ndarray,
    vocabulary: Vocabulary,
    options: EmbeddingOptions,
    table: Table,
    clock: int,
    weighed_since: int,
) -> np.ndarray:
    counts = vocabulary.admitted.counts
    rows = rows[vocabulary.fixed :]
    stays = counts > 0
    steps = table.last_steps[rows]
    if options.evict_after_steps is not None:
        stays &= clock - steps <= options.evict_after_steps
    if options.evict_below_l2 is not None:
        for places in table.chunks(np.flatnonzero(stays & (steps > weighed_since))):
            weights = table.read(rows[places])[:, : table.kind.dim or table.kind.linear]
            stays[places] = 0.5 * np.square(weights).sum(axis=1) >= options.evict_below_l2
    if (
        options.max_ids is not None
        and (extra := int(np.count_nonzero(stays)) - options.max_ids) > 0
    ):
        places = np.flatnonzero(stays)
        # Only the least used need sorting. Of those used equally often, the oldest go first.
        places = places[counts[places] <= np.partition(counts[places], extra - 1)[extra - 1]]
        stays[places[np.lexsort((steps[places], counts[places]))[:extra]]] = False
    return vocabulary.fixed + np.flatnonzero(~stays & (counts > 0))


def _shrink(layout: TrainedLayout, table: Table) -> None:
    kept = np.setdiff1d(np.arange(layout.capacity, dtype=np.int32), layout.free)
    table.keep(kept)
    for each, rows in layout.rows.items():
        layout.rows[each] = np.where(rows < 0, rows, np.searchsorted(kept, rows)).astype(np.int32)
    layout.capacity, layout.free = len(kept), layout.free[:0]
