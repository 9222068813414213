"""Changes the tables around a run: new ids' rows are initialized before it, and ids are evicted
after it.

A run is one training or one online slice. An id is admitted when it has become common enough for a
row of its own. The `clock` counts the training steps of all runs so far. An index is the number
that the encoder gives to an id, and the layout maps indexes to table rows.

A vocabulary's first `fixed` indexes are those of NULL and of rare ids. With embedding.dynamic_dim,
an embedding is cut into blocks, and a rare id has only the first few.
"""

import numpy as np

from sqlrec_runtime.families.network.embedding.table import Table
from sqlrec_runtime.families.network.layout import Layout
from sqlrec_runtime.families.network.table_kinds import TableKind, TrainedLayout
from sqlrec_runtime.features.kinds.vocabulary import RARE, Vocabulary
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.options.shared import EmbeddingOptions


def initialize_new_rows(
    network_layout: Layout[TableKind], tables: list[Table], settings: TrainSettings, clock: int
) -> int:
    """Initializes the rows of all new indexes, and returns how many ids were newly admitted."""
    run = network_layout.encoder.run
    random = np.random.default_rng([settings.train.seed, run])
    admitted = 0
    for layout, table in zip(network_layout.tables, tables, strict=True):
        table.make_room(layout.capacity)
        for field in layout.owners:
            indexer = field.indexer
            rows = layout.rows[field]
            first_new = layout.initialized.get(field, 0)
            layout.initialized[field] = len(rows)
            if isinstance(indexer, Vocabulary):
                # An id in this run's data counts as used, even if no step reaches its rows.
                met = indexer.fixed + np.flatnonzero(indexer.admitted.runs == run)
                table.last_steps[rows[met]] = clock + 1
                admitted += len(rows) - max(first_new, indexer.fixed)
                if table.blocks is not None:
                    _widen(rows, indexer, met, settings.for_column(field.feature), table)
            table.reset(rows[first_new:], random, getattr(field.feature, "initializer", None))
            if isinstance(indexer, Vocabulary) and first_new and indexer.fixed > RARE + 1:
                # If rare ids share several rows, a new id starts from the row that it used while rare.
                ids = indexer.admitted.texts.slice(first_new - indexer.fixed)
                table.copy_weights(rows[indexer.shared_index(ids)], rows[first_new:])
    return admitted


def _widen(
    rows: np.ndarray,
    vocabulary: Vocabulary,
    met: np.ndarray,
    options: EmbeddingOptions,
    table: Table,
) -> None:
    """For dynamic_dim, gives the indexes in `met` as many blocks as their counts call for.

    The rows of NULL and of rare ids always have all blocks.
    """
    assert table.blocks is not None
    counts = vocabulary.admitted.counts[met - vocabulary.fixed]
    table.blocks.set_blocks(rows[: vocabulary.fixed], table.kind.blocks)
    table.blocks.set_blocks(rows[met], 1 + np.searchsorted(options.dynamic_dim, counts, "right"))


def evict(
    network_layout: Layout[TableKind],
    tables: list[Table],
    settings: TrainSettings,
    clock: int,
    norms_checked_at: int,
) -> int:
    """Evicts the ids that the options call for, frees their rows, and returns how many went.

    evict_below_l2 is tested only on rows used after the step `norms_checked_at`. The others passed
    that test at an earlier eviction.
    """
    evicted = 0
    for layout, table in zip(network_layout.tables, tables, strict=True):
        for field in layout.owners:
            options = settings.for_column(field.feature)
            vocabulary = field.indexer
            if isinstance(vocabulary, Vocabulary) and options.evicts:
                rows = layout.rows[field]
                indexes = _to_evict(rows, vocabulary, options, table, clock, norms_checked_at)
                vocabulary.evict(indexes, network_layout.encoder.run)
                if table.blocks is not None:
                    table.blocks.set_blocks(rows[indexes], blocks=1)
                layout.release(field, indexes)
                evicted += len(indexes)
        if len(layout.free) > layout.capacity / 2:
            _shrink(layout, table)
        if evicted:
            layout.rebuild_lookup(network_layout.encoder)
    return evicted


def _to_evict(
    rows: np.ndarray,
    vocabulary: Vocabulary,
    options: EmbeddingOptions,
    table: Table,
    clock: int,
    norms_checked_at: int,
) -> np.ndarray:
    """Returns the indexes of the ids that are too old, too small in norm, or beyond max_ids."""
    counts = vocabulary.admitted.counts
    rows = rows[vocabulary.fixed :]
    stays = counts > 0
    steps = table.last_steps[rows]
    if options.evict_after_steps is not None:
        stays &= clock - steps <= options.evict_after_steps
    if options.evict_below_l2 is not None:
        for places in table.chunks(np.flatnonzero(stays & (steps > norms_checked_at))):
            weights = table.read(rows[places])[:, : table.kind.dim or table.kind.linear]
            # The option is a bound on half the squared norm.
            stays[places] = 0.5 * np.square(weights).sum(axis=1) >= options.evict_below_l2
    extra = 0 if options.max_ids is None else int(np.count_nonzero(stays)) - options.max_ids
    if extra > 0:
        places = np.flatnonzero(stays)
        # Only the least used need sorting. Of those used equally often, the oldest go first.
        places = places[counts[places] <= np.partition(counts[places], extra - 1)[extra - 1]]
        stays[places[np.lexsort((steps[places], counts[places]))[:extra]]] = False
    return vocabulary.fixed + np.flatnonzero(~stays & (counts > 0))


def _shrink(layout: TrainedLayout, table: Table) -> None:
    """Drops the table's free rows, and renumbers the others."""
    used_rows = np.setdiff1d(np.arange(layout.capacity, dtype=np.int32), layout.free)
    table.keep(used_rows)
    for field, rows in layout.rows.items():
        layout.rows[field] = np.where(rows < 0, rows, np.searchsorted(used_rows, rows)).astype(
            np.int32
        )
    layout.capacity = len(used_rows)
    layout.free = layout.free[:0]
