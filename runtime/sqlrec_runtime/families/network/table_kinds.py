"""Decides which embeddings share a table in training, and checks that the tables fit in memory.

Columns with the same `TableKind` are fused into one table. Beside its weights, each row holds the
optimizer's state for them, called slots. A field is a categorical feature of the encoder.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import cast

import numpy as np

from sqlrec_runtime.errors import Error
from sqlrec_runtime.families.network.layout import Layout, TableLayout
from sqlrec_runtime.families.network.settings import NetworkSettings
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.kinds.vocabulary import Vocabulary
from sqlrec_runtime.memory import memory_limit
from sqlrec_runtime.spec.columns import (
    DEEP_GROUP,
    LINEAR_GROUP,
    MAX_BUCKETS,
    Category,
    Embedding,
    Feature,
)
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.options.optimizers import Optimizer

MAX_INDICATORS = 50_000  # The most multi-hot inputs that all INDICATOR columns may have together
_FLOAT_BYTES = 4
_USABLE_SHARE = 0.9  # The tables may take this share of the memory.


@dataclass(frozen=True)
class TableKind:
    """What all columns of one table have in common.

    A row's weights are `dim` floats of embedding, and then `linear` first-order weights.
    """

    dim: int
    linear: int
    optimizer: Optimizer
    l2: float
    # With dynamic_dim, the equal parts of an embedding. Rare ids lack the later ones.
    blocks: int = 1
    l2_rows: str = "auto"  # Says whether L2 also shrinks rows that a batch does not use

    @classmethod
    def of(cls, feature: Embedding, settings: NetworkSettings, outputs: int) -> "TableKind":
        """Returns the kind of table that a feature needs. Raises an Error if its options conflict."""
        model = settings.network_type
        options = settings.for_column(feature)
        dim = feature.dim if model.reaches(feature.group, DEEP_GROUP) else 0
        blocks = 1
        if dim and isinstance(feature.category, Category):
            blocks += len(options.dynamic_dim)
        if options.l2_rows == "all" and options.evict_after_steps is not None:
            raise Error(
                "With l2_rows = all every step uses every row, so evict_after_steps cannot work. "
                "Leave out one of the two."
            )
        if dim % blocks:
            raise Error(
                f"dynamic_dim cuts the embedding of {feature.column} into {blocks} equal blocks, "
                f"and its dim is {dim}. Choose a multiple of {blocks}."
            )
        return cls(
            dim,
            outputs if model.reaches(feature.group, LINEAR_GROUP) else 0,
            settings.table_optimizer(feature),
            options.l2 or 0.0,
            blocks,
            options.l2_rows,
        )

    @property
    def width(self) -> int:
        return self.dim + self.linear


TrainedLayout = TableLayout[TableKind]


def training_layout(encoder: Encoder, settings: TrainSettings, outputs: int) -> Layout[TableKind]:
    """Returns the layout of a network in training, with one table for each kind."""
    network_settings = cast(NetworkSettings, settings)
    return Layout(
        encoder,
        lambda field: TableKind.of(cast(Embedding, field.feature), network_settings, outputs),
    )


def require_room(layout: Layout[TableKind], settings: TrainSettings, outputs: int) -> None:
    """Refuses tables and indicators that are too large, once the ids are counted."""
    owners = [field for table in layout.tables for field in table.owners]
    sizes = [(cast(Embedding, field.feature), field.indexer.size) for field in owners]
    require_memory(sizes, cast(NetworkSettings, settings), outputs)
    width = layout.encoder.indicator_width
    if width > MAX_INDICATORS:
        widest = max(layout.encoder.indicators, key=lambda field: field.indexer.size)
        raise Error(
            f"The INDICATOR columns come to {width:,} numbers in a row, and the limit is "
            f"{MAX_INDICATORS:,}. The widest is {widest.name}: use EMBEDDING for it."
        )


def require_memory(
    tables: list[tuple[Embedding, int]], settings: NetworkSettings, outputs: int
) -> None:
    """Refuses embeddings that cannot fit in memory. Each is given with its number of rows.

    With dynamic_dim, it counts only the first block, which every id has.
    """
    kinds = [TableKind.of(feature, settings, outputs) for feature, _ in tables]
    sizes = [
        _FLOAT_BYTES
        * rows
        * (kind.dim // kind.blocks + kind.linear)
        * (1 + len(kind.optimizer.slots))
        for kind, (_, rows) in zip(kinds, tables, strict=True)
    ]
    needed = sum(sizes)
    limit = memory_limit()
    servers = settings.cluster.max_ps or settings.cluster.num_ps
    if servers or settings.cluster.worker_memory:
        mebibytes = settings.cluster.ps_memory if servers else settings.cluster.worker_memory
        limit = (servers or 1) * (mebibytes * 2**20 if mebibytes else limit)
    fits_in_memory = needed <= _USABLE_SHARE * limit
    if fits_in_memory and sum(rows for _, rows in tables) <= MAX_BUCKETS:
        return
    largest, rows = tables[sizes.index(max(sizes))]
    fix = "Lower the bucket count of its CATEGORY_HASH, CATEGORY_ID or CROSS"
    if isinstance(largest.category, Category):
        fix = "Raise embedding.min_count, or use CATEGORY_HASH"
    if servers and not fits_in_memory:
        servers_option = "train.max_ps" if settings.cluster.max_ps else "train.num_ps"
        fix = f"Raise {servers_option} or train.ps_memory. Or {fix[0].lower()}{fix[1:]}"
    if fits_in_memory:
        room = f"can have at most {MAX_BUCKETS:,} rows"
    elif servers:
        room = f"the servers have {size_text(limit)}"
    elif settings.cluster.worker_memory:
        room = f"a worker has {size_text(limit)} (train.worker_memory)"
    else:
        room = f"this machine has {size_text(limit)}"
    raise Error(
        f"The embedding tables need {size_text(needed)} of memory with their optimizer state, and "
        f"{room}. The largest is {largest.column}: {rows:,} rows of dim {largest.dim}. "
        f"{fix}, or lower its dim (embedding.dim)."
    )


def table_bytes(layout: Layout[TableKind], settings: TrainSettings) -> int:
    """Returns the bytes of all table rows in use, with their optimizer state. Evicted ids have none."""
    numbers = 0
    for table in layout.tables:
        kind = table.kind
        parts = 1 + len(table.kind.optimizer.slots)
        for field in table.owners:
            rows = field.indexer.size
            blocks = field.indexer.size * kind.blocks
            if isinstance(field.indexer, Vocabulary):
                counts = field.indexer.admitted.counts
                fixed = field.indexer.fixed
                # For each block, the count from which an id has it, and how many rows have it
                thresholds = [1, *settings.for_column(field.feature).dynamic_dim][: kind.blocks]
                holders = [fixed + int(np.count_nonzero(counts >= least)) for least in thresholds]
                rows = holders[0]
                blocks = sum(holders)
            numbers += parts * (blocks * (kind.dim // kind.blocks) + rows * kind.linear)
            numbers += rows * (kind.blocks - 1)  # The pointers to a row's later blocks
    return _FLOAT_BYTES * numbers


def fixed_sizes(features: Iterable[Feature]) -> list[tuple[Embedding, int]]:
    """Returns each embedding with the rows that are known before reading data: 0 for a vocabulary."""
    owners = (each for each in features if isinstance(each, Embedding) and each.share is None)
    return [(each, getattr(each.category, "buckets", 0)) for each in owners]


def size_text(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 / 10 else f"{size / 2**20:.1f} MiB"
