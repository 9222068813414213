"""Which embeddings share a table, and whether the tables fit in memory."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.columns import DEEP_GROUP, LINEAR_GROUP, MAX_BUCKETS, Embedding, Hashed
from sqlrec_runtime.spec.optimizers import Optimizer
from sqlrec_runtime.spec.settings import TrainSettings


@dataclass(frozen=True)
class TableKind:
    """Columns of one kind share a table. A row is `dim` floats, then `linear` first-order ones."""

    dim: int
    linear: int
    optimizer: Optimizer
    l2: float

    @classmethod
    def of(cls, feature: Embedding, settings: TrainSettings, outputs: int) -> "TableKind":
        options = settings.for_column(feature)
        return cls(
            0 if feature.group == LINEAR_GROUP else feature.dim,
            0 if feature.group == DEEP_GROUP else outputs,
            settings.table_optimizer(options),
            options.l2 or 0.0,
        )

    @property
    def width(self) -> int:
        return self.dim + self.linear


def require_memory(
    features: list[Embedding], rows: Mapping[int, int], settings: TrainSettings, outputs: int
) -> None:
    """Refuses tables that cannot fit. `rows` has the sizes known so far, by feature index."""
    sizes = {}
    for index, count in rows.items():
        kind = TableKind.of(features[index], settings, outputs)
        sizes[index] = 4 * count * kind.width * (1 + kind.optimizer.slots)
    needed, limit = sum(sizes.values()), memory_limit()
    if needed <= 0.9 * limit and sum(rows.values()) <= MAX_BUCKETS:
        return
    index = max(sizes, key=lambda index: sizes[index])
    largest = features[index]
    fix = "Lower the bucket count of its CATEGORY_HASH"
    if not isinstance(largest.category, Hashed):
        fix = "Raise embedding.min_count, or use CATEGORY_HASH"
    room = f"this machine has {_gib(limit)}"
    if needed <= 0.9 * limit:
        room = f"can have at most {MAX_BUCKETS:,} rows"
    raise Error(
        f"The embedding tables need {_gib(needed)} of memory with their optimizer state, and "
        f"{room}. The largest is {largest.column}: {rows[index]:,} rows of dim {largest.dim}. "
        f"{fix}, or lower its dim (embedding.dim)."
    )


def hashed_rows(features: list[Embedding]) -> dict[int, int]:
    """The sizes that are known before any data is read."""
    return {
        index: feature.category.buckets
        for index, feature in enumerate(features)
        if isinstance(feature.category, Hashed)
    }


def memory_limit() -> int:
    limit = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for file in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limit = min(limit, int(Path(file).read_text()))
    return limit


def _gib(size: int) -> str:
    return f"{size / 2**30:,.1f} GiB"
