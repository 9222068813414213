"""ItemKNN, EASE and NextItem: recommenders that multiply a history by a sparse item-to-item matrix.

They differ in how the matrix is fitted, and NextItem also fades older events. A history is one
user's events, oldest first, and a basket is a user's events at one time.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from sqlrec_runtime.families.interactions.declaration import (
    EASEOptions,
    ItemKNNOptions,
    NextItemOptions,
)
from sqlrec_runtime.families.interactions.ridge import ridge, ridge_needs
from sqlrec_runtime.features.encoded import runs
from sqlrec_runtime.parallel import THREADS, on_all_cores
from sqlrec_runtime.recommending.candidates import values_at
from sqlrec_runtime.recommending.event_model import EventModel, FitContext, Needs
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.histories import Histories, strength_of
from sqlrec_runtime.recommending.matrices import (
    largest_of_rows,
    pair_count,
    power_of,
    scaled,
    user_matrix,
    with_empty_columns,
    with_empty_rows,
)
from sqlrec_runtime.reporting import Meter

_BLOCK_ENTRIES = 2**23  # ItemKNN compares items in blocks of about this many pairs.
# NextItem's window (the events that each basket is predicted from) is shortened so that the
# regression's input has about this many entries in each direction.
_WINDOW_ENTRIES = 4e7
_LEAST_WEIGHT = 0.2  # In NextItem's fit, no event of the window fades below this.
# A history with more events than this is scored as a sparse matrix: its terms take much memory.
_SHORT_HISTORY = 500
# If the catalogue has at most this many items for each term of a history, adding the terms into an
# array of all items is quicker than sorting them.
_ITEMS_PER_TERM = 16


@dataclass(frozen=True)
class _Linear(EventModel):
    """The scoring that the three models share. A term is one weight times one item's strength."""

    weights: sparse.csr_array  # (item of the history, scored item)

    def with_more_items(self, is_known: np.ndarray) -> Self:
        weights = with_empty_rows(with_empty_columns(self.weights, is_known), is_known)
        return replace(self, weights=weights)

    def scores(self, histories: Histories) -> np.ndarray:
        item_count = self.weights.shape[0]
        if len(histories) == 1 and len(histories.items) <= _SHORT_HISTORY:
            scores = np.zeros(item_count, self.weights.dtype)
            np.add.at(scores, *self._terms(histories))
            return scores[None]
        events = self._read(histories).matrix(item_count)
        events.data = self._strengths(events.data)
        return (events @ self.weights).toarray()

    def reached_by(self, history: Histories) -> tuple[np.ndarray, np.ndarray] | None:
        item_count = self.weights.shape[0]
        terms_per_event = len(self.weights.data) / item_count
        events = len(history.items)
        if events > _SHORT_HISTORY or item_count <= _ITEMS_PER_TERM * terms_per_event * events:
            return None
        columns, terms = self._terms(history)
        reached, places = np.unique(columns, return_inverse=True)
        scores = np.zeros(len(reached), terms.dtype)
        np.add.at(scores, places, terms)
        return reached, scores

    def scores_of(self, histories: Histories, items: np.ndarray) -> np.ndarray:
        if len(histories) > 1 or (reached := self.reached_by(histories)) is None:
            return super().scores_of(histories, items)
        return values_at(*reached, items)[None]

    def similar_near(self, item: int, count: int) -> np.ndarray | None:
        reached = self.reached_by(_history_of(item))
        return None if reached is None else reached[0]

    def similar_at(self, item: int, others: np.ndarray) -> np.ndarray:
        return self.scores_of(_history_of(item), others)[0]

    def contributions(self, history: Histories, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        history_items, totals = self._read(history).totals()
        weights = self.weights[history_items][:, items].toarray()
        return history_items, weights * self._strengths(totals)[:, None]

    def _terms(self, history: Histories) -> tuple[np.ndarray, np.ndarray]:
        """Returns the scored item and the value of each term in one history's product with the weights.

        The terms are in the order in which a batch's product adds them, so both round alike.
        """
        items, totals = self._read(history).totals()
        firsts = self.weights.indptr[items]
        ends = self.weights.indptr[items + 1]
        # The empty slice lets an empty history be concatenated.
        rows = [slice(0), *map(slice, firsts.tolist(), ends.tolist())]
        columns = np.concatenate([self.weights.indices[row] for row in rows], dtype=np.intp)
        terms = np.concatenate([self.weights.data[row] for row in rows])
        terms *= self._strengths(totals).repeat(ends - firsts)
        return columns, terms

    def _read(self, histories: Histories) -> Histories:
        """Returns the events that count for the scores, with the weights by which they count."""
        return histories

    def _strengths(self, totals: np.ndarray) -> np.ndarray:
        """Returns what each item's row of weights is multiplied by, given its events' summed weight."""
        return strength_of(totals)


class ItemKNN(_Linear):
    """Keeps w(i, j) = x_i·x_j / (|x_i|^2(1-a) |x_j|^2a + shrink) for the nearest items j of each i.

    x_i is item i's column in the matrix of users and items, and a is `asymmetry`.
    """

    @classmethod
    def needs(cls, log: EventLog, options: ItemKNNOptions) -> Needs:
        items = len(log.items)
        pairs = pair_count(log.liked)
        kept_weights = min(items * min(options.neighbors, items), pairs)
        # Rough figures, in bytes for each entry, and in pairs and items for each second
        working_bytes = 40 * len(log.liked.items) + 40 * min(_BLOCK_ENTRIES, pairs) * THREADS
        return Needs(working_bytes + 16 * kept_weights, pairs / 4e7 + items / 2e4)

    @classmethod
    def fit(cls, log: EventLog, options: ItemKNNOptions, context: FitContext) -> Self:
        count = len(log.items)
        matrix = user_matrix(log.liked, count, options.user_discount)
        by_item = sparse.csr_array(matrix.T)
        squares = matrix.power(2).sum(axis=0)
        source_norms = power_of(squares, 1 - options.asymmetry)
        target_norms = power_of(squares, options.asymmetry)

        def nearest(items: np.ndarray) -> sparse.csr_array:
            shared = by_item[items] @ matrix
            rows = np.repeat(items, np.diff(shared.indptr))
            shared.data /= source_norms[rows] * target_norms[shared.indices] + options.shrink
            shared.data[rows == shared.indices] = 0
            return largest_of_rows(shared, options.neighbors)

        # A bound on the entries in each item's row, by which the items are cut into blocks
        entries = np.minimum((by_item != 0) @ np.diff(matrix.indptr).astype(np.float64), count)
        cuts = np.flatnonzero(np.diff(np.cumsum(entries) // _BLOCK_ENTRIES)) + 1
        meter = Meter("Comparing items", count)
        blocks = []
        for block in on_all_cores(nearest, np.split(np.arange(count), cuts)):
            blocks.append(block)
            meter.advance(block.shape[0])
        return cls(sparse.vstack(blocks, "csr"))


class EASE(_Linear):
    """Regresses each item on all others: B = I - P / diag(P), with P = (XᵀX + λI)⁻¹ (Steck, 2019)."""

    @classmethod
    def needs(cls, log: EventLog, options: EASEOptions) -> Needs:
        events = len(log.liked.items)
        return ridge_needs(len(log.items), options.block_items, events, pair_count(log.liked))

    @classmethod
    def fit(cls, log: EventLog, options: EASEOptions, context: FitContext) -> Self:
        matrix = user_matrix(log.liked, len(log.items), options.user_discount)
        penalties = options.l2 + options.l2_per_event * matrix.power(2).sum(axis=0)
        return cls(
            ridge(
                matrix, targets=None, penalties=penalties, related=matrix, block=options.block_items
            )
        )


@dataclass(frozen=True)
class NextItem(_Linear):
    """Regresses each basket on the events before it, which count exp(-baskets back / decay)."""

    decay: float

    @classmethod
    def needs(cls, log: EventLog, options: NextItemOptions) -> Needs:
        before = np.minimum(log.liked.events_back, _window(log, options)).astype(np.float64)
        sides = 2 if options.backwards else 1
        entries = sides * before.sum()
        pairs = sides * np.square(before).sum()
        return ridge_needs(len(log.items), options.block_items, entries, pairs)

    @classmethod
    def fit(cls, log: EventLog, options: NextItemOptions, context: FitContext) -> Self:
        events = log.liked.without_runs()
        count = len(log.items)
        # A target counts by its strength, log2(1 + weight), and a little less if it is popular.
        weights = np.log2(1 + events.weights) * power_of(log.shares, power=-0.1)[events.items]
        baskets = replace(events, weights=weights / weights.mean()).baskets()
        totals = np.bincount(baskets.rows, baskets.weights, len(baskets))
        designs = []
        targets = []
        for step, share in ((-1, 1.0), (1, options.backwards)):
            if not share:
                continue
            # Step -1 predicts a basket from the events before it, and step 1 from those after it.
            beside = _beside_baskets(events, step, _window(log, options), options.decay)
            chosen = np.flatnonzero(beside.lengths)
            # A basket's items all have the same events beside them, so one row stands for them all.
            roots = np.sqrt(share * totals[chosen])
            designs.append(scaled(beside.matrix(count)[chosen], roots))
            targets.append(scaled(baskets.matrix(count)[chosen], roots / totals[chosen]))
        design = sparse.vstack(designs, "csr")
        target = sparse.vstack(targets, "csr")
        del designs, targets
        penalties = np.full(count, options.l2)
        weights = ridge(design, target, penalties, events.strengths(count), options.block_items)
        return cls(weights, options.decay)

    def _read(self, histories: Histories) -> Histories:
        basket_count = int(12 * self.decay) + 1  # Older baskets would count less than e^-12.
        recent = histories.without_runs().latest(basket_count)
        fading = np.log2(1 + recent.weights) * np.exp(-recent.steps_back / self.decay)
        return replace(recent, weights=fading)

    def _strengths(self, totals: np.ndarray) -> np.ndarray:
        return totals


def _history_of(item: int) -> Histories:
    return Histories(np.array([0, 1]), np.array([item], np.int32), np.ones(1, np.float32))


def _beside_baskets(events: Histories, step: int, window: int, decay: float) -> Histories:
    """Returns a row for each basket, with its user's events before it (`step` -1) or after it (1).

    A row has the nearest `window` events, and the rest of the farthest basket that those reach. The
    weights fade with the distance in baskets.
    """
    starts = events.baskets().starts
    basket_of_event = np.cumsum(events.opens_basket, dtype=np.int32) - 1
    users = events.rows[starts[:-1]]
    if step < 0:
        ends = starts[:-1]
        firsts = starts[basket_of_event[np.maximum(ends - window, events.starts[users])]]
    else:
        firsts = starts[1:]
        ends = starts[
            basket_of_event[np.minimum(firsts + window, events.starts[users + 1]) - 1] + 1
        ]
    positions = runs(firsts, ends - firsts)
    basket_of_entry = np.arange(len(firsts), dtype=np.int32).repeat(ends - firsts)
    fading = np.maximum(np.exp(-np.arange(window, dtype=np.float32) / decay), _LEAST_WEIGHT)
    weights = fading[np.abs(basket_of_event[positions] - basket_of_entry) - 1]
    # A weak event, such as a view, says less about what comes next than a purchase does.
    if events.roles is not None:
        weights *= np.minimum(np.log2(1 + events.weights), 1)[positions]
    return Histories(np.append(0, np.cumsum(ends - firsts)), events.items[positions], weights)


def _window(log: EventLog, options: NextItemOptions) -> int:
    """Returns how many events each basket is predicted from: model.length, or fewer in a long log."""
    return min(options.length, max(3, int(_WINDOW_ENTRIES / max(len(log.liked.items), 1))))
