"""Which embeddings share a table, and whether the tables fit in memory."""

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

MAX_INDICATORS = 50_000


@dataclass(frozen=True)
class TableKind:
    """Columns of one kind share a table. A row is `dim` floats, then `linear` first-order ones."""

    dim: int
    linear: int
    optimizer: Optimizer
    l2: float
    blocks: int = 1
    l2_rows: str = "auto"

    @classmethod
    def of(cls, feature: Embedding, settings: NetworkSettings, outputs: int) -> "TableKind":
        model = settings.network_type
        options = settings.for_column(feature)
        dim = feature.dim if model.reaches(feature.group, DEEP_GROUP) else 0
        blocks = (
            1 + len(options.dynamic_dim) if dim and isinstance(feature.category, Category) else 1
        )
        if options.l2_rows == "all" and options.evict_after_steps is not None:
            raise Error(
                "With l2_rows = all every step uses every row, so evict_after_steps cannot work."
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
    own = cast(NetworkSettings, settings)
    return Layout(encoder, lambda each: TableKind.of(cast(Embedding, each.feature), own, outputs))


def require_room(layout: Layout[TableKind], settings: TrainSettings, outputs: int) -> None:
    """Refuses tables and indicators that are too large, once the ids are counted."""
    owners = [each for table in layout.tables for each in table.owners]
    sizes = [(cast(Embedding, each.feature), each.indexer.size) for each in owners]
    require_memory(sizes, cast(NetworkSettings, settings), outputs)
    if (width := layout.encoder.indicator_width) > MAX_INDICATORS:
        widest = max(layout.encoder.indicators, key=lambda each: each.indexer.size)
        raise Error(
            f"The INDICATOR columns come to {width:,} numbers in a row, and the limit is "
            f"{MAX_INDICATORS:,}. The widest is {widest.name}: use EMBEDDING for it."
        )


def require_memory(
    tables: list[tuple[Embedding, int]], settings: NetworkSettings, outputs: int
) -> None:
    """Refuses embeddings, each given with its rows, that cannot fit."""
    kinds = [TableKind.of(feature, settings, outputs) for feature, _ in tables]
    sizes = [
        4 * rows * (kind.dim // kind.blocks + kind.linear) * (1 + len(kind.optimizer.slots))
        for kind, (_, rows) in zip(kinds, tables, strict=True)
    ]
    needed = sum(sizes)
    limit = memory_limit()
    servers = settings.cluster.max_ps or settings.cluster.num_ps
    if servers or settings.cluster.worker_memory:
        asked = settings.cluster.ps_memory if servers else settings.cluster.worker_memory
        limit = (servers or 1) * (asked * 2**20 if asked else limit)
    if needed <= 0.9 * limit and sum(rows for _, rows in tables) <= MAX_BUCKETS:
        return
    largest, rows = tables[sizes.index(max(sizes))]
    fix = "Lower the bucket count of its CATEGORY_HASH, CATEGORY_ID or CROSS"
    if isinstance(largest.category, Category):
        fix = "Raise embedding.min_count, or use CATEGORY_HASH"
    if servers:
        more = "train.max_ps" if settings.cluster.max_ps else "train.num_ps"
        fix = f"Raise {more} or train.ps_memory. Or {fix[0].lower()}{fix[1:]}"
    room = f"{'the servers have' if servers else 'this machine has'} {size_text(limit)}"
    if needed <= 0.9 * limit:
        room = f"can have at most {MAX_BUCKETS:,} rows"
    raise Error(
        f"The embedding tables need {size_text(needed)} of memory with their optimizer state, and "
        f"{room}. The largest is {largest.column}: {rows:,} rows of dim {largest.dim}. "
        f"{fix}, or lower its dim (embedding.dim)."
    )


def table_bytes(layout: Layout[TableKind], settings: TrainSettings) -> int:
    """What the counted ids take, with their optimizer state. Evicted ids take nothing."""
    numbers = 0
    for table in layout.tables:
        kind = table.kind
        parts = 1 + len(table.kind.optimizer.slots)
        for each in table.owners:
            rows = each.indexer.size
            blocks = each.indexer.size * kind.blocks
            if isinstance(each.indexer, Vocabulary):
                counts = each.indexer.admitted.counts
                fixed = each.indexer.fixed
                least = [1, *settings.for_column(each.feature).dynamic_dim][: kind.blocks]
                holders = [fixed + int(np.count_nonzero(counts >= count)) for count in least]
                rows = holders[0]
                blocks = sum(holders)
            numbers += parts * (blocks * (kind.dim // kind.blocks) + rows * kind.linear)
            numbers += rows * (kind.blocks - 1)  # Where a row's later blocks lie
    return 4 * numbers


def fixed_sizes(features: Iterable[Feature]) -> list[tuple[Embedding, int]]:
    """The sizes that are known before any data is read."""
    owners = (each for each in features if isinstance(each, Embedding) and each.share is None)
    return [(each, getattr(each.category, "buckets", 0)) for each in owners]


def size_text(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 / 10 else f"{size / 2**20:.1f} MiB"
