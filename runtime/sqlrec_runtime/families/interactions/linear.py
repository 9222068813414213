"""Models whose scores are a history times a sparse matrix from items to items."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from sqlrec_runtime.families.interactions.declaration import (
    EASEOptions,
    ItemKNNOptions,
    NextItemOptions,
)
from sqlrec_runtime.families.interactions.matrices import (
    largest_of_rows,
    pair_count,
    power_of,
    scaled,
    user_matrix,
)
from sqlrec_runtime.families.interactions.ridge import ridge, ridge_needs
from sqlrec_runtime.parallel import THREADS, on_all_cores
from sqlrec_runtime.recommending.event_model import EventModel, FitContext, Needs
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.reporting import Meter

_BLOCK_ENTRIES = 2**23
_WINDOW_ENTRIES = 4e7  # NextItem's rows are shortened to have no more in all.
_LEAST_WEIGHT = 0.2


@dataclass(frozen=True)
class _Linear(EventModel):
    weights: sparse.csr_array  # (from, to)

    def scores(self, histories: Histories) -> np.ndarray:
        return (histories.strengths(self.weights.shape[0]) @ self.weights).toarray()


class ItemKNN(_Linear):
    """w(i, j) = x_i·x_j / (|x_i|^2(1-a) |x_j|^2a + shrink), for the nearest j of each i"""

    @classmethod
    def needs(cls, log: EventLog, options: ItemKNNOptions) -> Needs:
        items, pairs = len(log.items), pair_count(log.liked)
        kept = min(items * min(options.neighbors, items), pairs)
        working = 40 * len(log.liked.items) + 40 * min(_BLOCK_ENTRIES, pairs) * THREADS
        return Needs(working + 16 * kept, pairs / 4e7 + items / 2e4)

    @classmethod
    def fit(cls, log: EventLog, options: ItemKNNOptions, context: FitContext) -> Self:
        count = len(log.items)
        matrix = user_matrix(log.liked, count, options.user_discount)
        by_item, squares = sparse.csr_array(matrix.T), matrix.power(2).sum(axis=0)
        sources, targets = (
            power_of(squares, p) for p in (1 - options.asymmetry, options.asymmetry)
        )

        def nearest(items: np.ndarray) -> sparse.csr_array:
            shared = by_item[items] @ matrix
            rows = np.repeat(items, np.diff(shared.indptr))
            shared.data /= sources[rows] * targets[shared.indices] + options.shrink
            shared.data[rows == shared.indices] = 0
            return largest_of_rows(shared, options.neighbors)

        entries = np.minimum((by_item != 0) @ np.diff(matrix.indptr).astype(np.float64), count)
        cuts = np.flatnonzero(np.diff(np.cumsum(entries) // _BLOCK_ENTRIES)) + 1
        meter, blocks = Meter("Comparing items", count), []
        for block in on_all_cores(nearest, np.split(np.arange(count), cuts)):
            blocks.append(block)
            meter.advance(block.shape[0])
        return cls(sparse.vstack(blocks, "csr"))


class EASE(_Linear):
    """B = I - P / diag(P), with P = (XᵀX + λI)⁻¹ (Steck, 2019)"""

    @classmethod
    def needs(cls, log: EventLog, options: EASEOptions) -> Needs:
        events = len(log.liked.items)
        return ridge_needs(len(log.items), options.block_items, events, pair_count(log.liked))

    @classmethod
    def fit(cls, log: EventLog, options: EASEOptions, context: FitContext) -> Self:
        matrix = user_matrix(log.liked, len(log.items), options.user_discount)
        penalties = options.l2 + options.l2_per_event * matrix.power(2).sum(axis=0)
        return cls(ridge(matrix, None, penalties, matrix, options.block_items))


@dataclass(frozen=True)
class NextItem(_Linear):
    """Each event is regressed on those before it, which count exp(-steps back / decay)."""

    decay: float

    @classmethod
    def needs(cls, log: EventLog, options: NextItemOptions) -> Needs:
        before = np.minimum(log.liked.steps_back, _window(log, options)).astype(np.float64)
        sides = 1 + bool(options.backwards)
        entries, pairs = sides * before.sum(), sides * np.square(before).sum()
        return ridge_needs(len(log.items), options.block_items, entries, pairs)

    @classmethod
    def fit(cls, log: EventLog, options: NextItemOptions, context: FitContext) -> Self:
        events, count, window = log.liked.without_runs(), len(log.items), _window(log, options)
        fading = np.maximum(np.exp(-np.arange(window) / options.decay), _LEAST_WEIGHT)
        after = events.steps_back
        before = events.lengths[events.rows] - 1 - after
        # A target counts by its confidence, and a little less if it is popular.
        weights = np.log2(1 + events.weights) * power_of(log.shares, -0.1)[events.items]
        weights /= weights.mean()
        designs, targets = [], []
        for reach, step, share in ((before, -1, 1.0), (after, 1, options.backwards)):
            chosen = np.flatnonzero(reach * share)
            counts, roots = np.minimum(reach[chosen], window), np.sqrt(share * weights[chosen])
            starts = np.concatenate([[0], np.cumsum(counts)])
            gaps = (np.arange(starts[-1]) - np.repeat(starts[:-1], counts)).astype(np.int32)
            items = events.items[np.repeat(chosen, counts) + step * (gaps + 1)]
            designs.append(scaled(Histories(starts, items, fading[gaps]).matrix(count), roots))
            targets.append(
                Histories(np.arange(len(chosen) + 1), events.items[chosen], roots).matrix(count)
            )
        design, target = sparse.vstack(designs, "csr"), sparse.vstack(targets, "csr")
        del designs, targets
        penalties = np.full(count, options.l2)
        weights = ridge(design, target, penalties, events.strengths(count), options.block_items)
        return cls(weights, options.decay)

    def scores(self, histories: Histories) -> np.ndarray:
        recent = histories.without_runs().latest(int(12 * self.decay) + 1)
        fading = np.log2(1 + recent.weights) * np.exp(-recent.steps_back / self.decay)
        return (
            replace(recent, weights=fading).matrix(self.weights.shape[0]) @ self.weights
        ).toarray()


def _window(log: EventLog, options: NextItemOptions) -> int:
    return min(options.length, max(3, int(_WINDOW_ENTRIES / max(len(log.liked.items), 1))))
