"""Makes lists with a Recommender's trees: it gathers candidates, and the trees score them.

`LearnedOrder` scores items by their numbers, which are the model's own. `TreeSource` adapts it to
the pipeline, which knows items by their places in an ItemIndex. That index may lack some of the
model's items and hold new ones. A new item is scored through its lookalikes: the known items with
the most similar attributes.

A guest is a user without liked events. A query asks for one user's list, and a key packs a query's
number and an item into one integer.

*Signals* are the trees' input features, *links* are tables of related items, and *members* are
models inside the Recommender, such as its ALS.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from sqlrec_runtime.families.recommender.causes import causes_by_trees
from sqlrec_runtime.families.recommender.members import Member
from sqlrec_runtime.families.recommender.shortlists import Shortlists, batch_size_of
from sqlrec_runtime.families.recommender.trees import Trees
from sqlrec_runtime.kernels.products import SparseRows, top_of_product
from sqlrec_runtime.pacing import give_way
from sqlrec_runtime.recommending.candidates import NO_ITEM, Candidates, first_of, is_among
from sqlrec_runtime.recommending.event_model import ScoresHistories
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.items import ItemIndex
from sqlrec_runtime.recommending.kinds import pair_keys
from sqlrec_runtime.recommending.lookalikes import NewItems
from sqlrec_runtime.recommending.signals.items import STOPPED, ItemSignals
from sqlrec_runtime.recommending.signals.signals import Signals
from sqlrec_runtime.recommending.signals.tastes import DEPTH
from sqlrec_runtime.recommending.sources import Allowed, Causes, Queries, Source

_USUAL_LIST = 50  # All lists up to this length are chosen from the same candidates.
_MOST_DEPTH = 500  # The most candidates that one link gives, however long the list
_FEW_ITEMS = 300  # If no more items than this may be listed, all of them are candidates.
_PAIRS_AT_A_TIME = 2**15  # The pairs of a user and an item that the trees score in one step
_LOOKALIKES = 5  # The most lookalikes through which a new item is scored
# To break ties, a chance is multiplied by 1 + _TIE_BONUS * the item's share of sales.
_TIE_BONUS = 1e-9


@dataclass(frozen=True)
class LearnedOrder(ScoresHistories):
    """The trees, with the signals and the members that they read. Items are the model's numbers."""

    signals: Signals
    members: tuple[Member, ...]
    trees: Trees

    def custom_source(self, items: ItemIndex, new_items: NewItems | None) -> Source:
        return TreeSource(self, items, new_items)

    def shortlists(self, histories: Histories) -> Shortlists:
        return Shortlists(self.signals, self.members, histories)

    def chances(
        self, shortlists: Shortlists, is_guest: np.ndarray, pairs: Candidates
    ) -> np.ndarray:
        """Returns the chance that each pair's user takes its item.

        For a guest, it is the share of sales.
        """
        items = self.signals.items
        chances = items.selling[pairs.items].astype(np.float64)
        users = pairs.queries
        personal = np.flatnonzero(~is_guest[users])
        for start in range(0, len(personal), _PAIRS_AT_A_TIME):
            give_way()
            part = personal[start : start + _PAIRS_AT_A_TIME]
            part_pairs = Candidates.unscored(users[part], pairs.items[part], len(pairs))
            log_odds = self.trees.log_odds(shortlists.signals_at(part_pairs), len(part))
            # Of items that fall into the same leaves, the one that sells more comes first.
            ties = 1 + _TIE_BONUS * chances[part]
            chances[part] = ties / (1 + np.exp(-log_odds.astype(np.float64)))
        return chances

    def scores_at(
        self, shortlists: Shortlists, is_guest: np.ndarray, pairs: Candidates
    ) -> np.ndarray:
        """Returns `chances`, but items that have stopped selling or have no events score below all others."""
        items = self.signals.items
        chances = self.chances(shortlists, is_guest, pairs)
        comes_last = items.has_stopped[pairs.items] | ~items.is_met[pairs.items]
        return np.where(comes_last, STOPPED * chances, np.maximum(chances, STOPPED))

    def scores(self, histories: Histories) -> np.ndarray:
        count = self.signals.item_count
        users, items = np.divmod(np.arange(len(histories) * count), count)
        pairs = Candidates.unscored(users, items, len(histories))
        chances = self.scores_at(self.shortlists(histories), histories.lengths == 0, pairs)
        return chances.reshape(len(histories), count).astype(np.float32)


class TreeSource(Source):
    """The trees as the first stage of a pipeline. New items have the last places of the index."""

    is_thread_safe = True

    def __init__(self, order: LearnedOrder, items: ItemIndex, new_items: NewItems | None) -> None:
        self._order = order
        self._items = items
        self._new_items = new_items
        # The model's number of the item at each place, or below 0 for a new item
        self._numbers = np.arange(len(items)) if items.numbers is None else items.numbers
        self._known_count = int(np.count_nonzero(self._numbers >= 0))
        self._lookalikes = Histories.empty(len(items) - self._known_count)
        self._masks: WeakKeyDictionary[Allowed, np.ndarray] = WeakKeyDictionary()
        if new_items is not None:
            self._lookalikes = new_items.nearest.latest(_LOOKALIKES)

    @property
    def batch_size(self) -> int:
        return batch_size_of(self._order.signals, self._order.members)

    def with_trends(self, trends: ItemSignals) -> Source:
        order = replace(self._order, signals=self._order.signals.with_trends(trends))
        return TreeSource(order, self._items, self._new_items)

    def retrieve(self, queries: Queries, n: int, allowed: Allowed | None = None) -> Candidates:
        shortlists = self._order.shortlists(queries.histories)
        open_count = len(self._items) if allowed is None else len(allowed.places)
        if open_count <= max(_FEW_ITEMS, n):
            places = np.arange(len(self._items)) if allowed is None else allowed.places
            keys = pair_keys(np.arange(len(queries))[:, None], places).ravel()
        else:
            keys = self._proposed(shortlists, queries, n, allowed)
        keys = keys[~is_among(keys, queries.left_out.pairs)]
        pairs = Candidates.of_pairs(keys, len(queries))
        return pairs.with_scores(self._scores(shortlists, queries, pairs)).best(n)

    def score(self, queries: Queries, items: Candidates) -> np.ndarray:
        return self._scores(self._order.shortlists(queries.histories), queries, items)

    def causes(self, queries: Queries, listed: Candidates) -> Causes:
        numbers = self._numbers[listed.items]
        is_new = numbers < 0
        # A new item is explained through its closest lookalike, which is the last of its row.
        lookalikes = self._lookalikes.take(listed.items[is_new] - self._known_count)
        numbers[is_new] = lookalikes.last_items()
        is_explained = (numbers >= 0) & ~_are_guests(queries)[listed.queries]
        pairs = Candidates(listed.starts, numbers, listed.scores).filter(is_explained)
        order = self._order
        shortlists = order.shortlists(queries.histories)
        explained = causes_by_trees(
            order.trees, order.members, shortlists, queries.histories, pairs
        )
        causes = Causes.none(len(numbers))
        causes.because[is_explained] = explained.because
        causes.is_similar[is_explained] = explained.is_similar
        return causes.with_new_items(is_new, numbers, listed.queries, queries.histories)

    def _proposed(
        self, shortlists: Shortlists, queries: Queries, n: int, allowed: Allowed | None
    ) -> np.ndarray:
        """Returns the candidates of all queries, as sorted keys of a query and a place."""
        depth = DEPTH if n <= _USUAL_LIST else min(n // 2 + DEPTH, _MOST_DEPTH)
        known = shortlists.candidates(depth, self._open_numbers(allowed))
        mask = None if allowed is None else allowed.mask
        keys = [pair_keys(known.queries, self._items.places_of_numbers(known.items))]
        if len(self._lookalikes.items):
            keys.append(self._new_candidates(shortlists.candidates(), depth, mask))
        if len(self._lookalikes.items) and queries.placed is not None:
            # New items in the user's own history are candidates, as known ones are.
            placed = queries.placed.filter(queries.placed.items >= self._known_count)
            keys.append(placed.pairs if mask is None else placed.pairs[mask[placed.items]])
        # The known items alone are in order already, if the index has the model's order.
        is_sorted = len(keys) == 1 and self._items.numbers is None
        proposed = keys[0] if is_sorted else np.unique(np.concatenate(keys))
        # What sells now fills any list that would be short, whatever that user leaves out.
        is_listable = ~is_among(proposed, queries.left_out.pairs)
        # A key's upper 32 bits are its query.
        counts = np.bincount(proposed[is_listable] >> 32, minlength=len(queries))
        short = np.flatnonzero(counts < max(n, _USUAL_LIST))
        if not len(short):
            return proposed
        needed = max(n, _USUAL_LIST) + queries.left_out.lengths
        by_sales = first_of(self._by_sales, int(needed.max()), left_out=None, is_open=mask)
        fillers = [pair_keys(np.array(user), by_sales[: needed[user]]) for user in short]
        return np.unique(np.concatenate([proposed, *fillers]))

    def _open_numbers(self, allowed: Allowed | None) -> np.ndarray | None:
        """A mask of the model's items that may be listed, or None if all may."""
        if allowed is None:
            return self._is_in_index
        if allowed not in self._masks:
            self._masks[allowed] = self._by_number(allowed.mask)
        return self._masks[allowed]

    def _by_number(self, mask: np.ndarray) -> np.ndarray:
        """Turns a mask over the places into a mask over the model's items."""
        is_open = np.zeros(self._order.signals.item_count, bool)
        is_open[self._numbers[: self._known_count][mask[: self._known_count]]] = True
        return is_open

    def _new_candidates(
        self, known: Candidates, depth: int, allowed: np.ndarray | None
    ) -> np.ndarray:
        """Returns the keys of the new items that are most like each query's `known` candidates."""
        votes = SparseRows.of(known.starts, known.items, known.scores)
        is_open = None if allowed is None else np.ascontiguousarray(allowed[self._known_count :])
        nothing = SparseRows.empty(len(known))
        count = len(self._lookalikes)
        new, _ = top_of_product(votes, self._new_by_known, count, 2 * depth, nothing, is_open)
        users, ranks = np.nonzero(new != NO_ITEM)
        return pair_keys(users, self._known_count + new[users, ranks])

    def _scores(self, shortlists: Shortlists, queries: Queries, pairs: Candidates) -> np.ndarray:
        """Scores pairs of a query and a place. A new item gets the weighted mean of its lookalikes."""
        is_guest = _are_guests(queries)
        if self._items.numbers is None:
            return self._order.scores_at(shortlists, is_guest, pairs)
        is_new = pairs.items >= self._known_count
        known = pairs.filter(~is_new)
        known = Candidates(known.starts, self._numbers[known.items], known.scores)
        scores = np.zeros(len(pairs.items))
        scores[~is_new] = self._order.scores_at(shortlists, is_guest, known)
        if is_new.any():
            alike = self._lookalikes.take(pairs.items[is_new] - self._known_count)
            users = pairs.queries[is_new][alike.rows]
            stand_ins = Candidates.unscored(users, alike.items, len(pairs))
            chances = self._order.chances(shortlists, is_guest, stand_ins)
            sums = np.bincount(alike.rows, alike.weights * chances, len(alike))
            total_weights = np.bincount(alike.rows, alike.weights, len(alike))
            scores[is_new] = sums / np.maximum(total_weights, 1e-9)
            self._rescore_new_items_in_history(queries, pairs, scores)
        return scores

    def _rescore_new_items_in_history(
        self, queries: Queries, pairs: Candidates, scores: np.ndarray
    ) -> None:
        """Corrects `scores` in place, for each new item on which the user has had events.

        In a history, such an event is spread over several lookalikes, its stand-ins. Here the pair
        gets a copy of the history in which the events lie wholly on the closest lookalike, and that
        lookalike's score.
        """
        events = queries.histories
        if events.stands_for is None or queries.new_items is None:
            return
        places = np.append(self._items.places(queries.new_items), NO_ITEM)
        keys = pairs.pairs
        rescored = np.flatnonzero(is_among(keys, pair_keys(events.rows, places[events.stands_for])))
        if not len(rescored):
            return
        copies = events.take(pairs.queries[rescored])
        assert copies.stands_for is not None
        is_stand_in = places[copies.stands_for] == pairs.items[rescored][copies.rows]
        closest = copies.filter(is_stand_in).last_items()
        is_closest = copies.items == closest[copies.rows]
        # The closest stand-in takes the whole weight. The other stand-ins are dropped, and so is
        # any real event on the closest one.
        total_weights = np.bincount(copies.rows, copies.weights * is_stand_in)
        closest_weights = np.bincount(copies.rows, copies.weights * (is_stand_in & is_closest))
        factors = np.where(
            is_stand_in, (total_weights / np.maximum(closest_weights, 1e-30))[copies.rows], 1
        )
        copies = replace(
            copies,
            weights=(copies.weights * factors).astype(np.float32),
            stands_for=np.where(is_stand_in, -1, copies.stands_for),
        ).filter(is_stand_in == is_closest)
        closest_pairs = Candidates.unscored(np.arange(len(rescored)), closest, len(rescored))
        is_guest = copies.liked().lengths == 0
        scores[rescored] = self._order.chances(
            self._order.shortlists(copies), is_guest, closest_pairs
        )

    @cached_property
    def _is_in_index(self) -> np.ndarray | None:
        """A mask of the model's items that the index holds, or None if it holds them all."""
        if self._items.numbers is None:
            return None
        is_open = self._by_number(np.ones(len(self._items), bool))
        return None if is_open.all() else is_open

    @cached_property
    def _by_sales(self) -> np.ndarray:
        """All places, sorted by their scores for a guest, the best first."""
        if self._items.numbers is None:
            return self._order.signals.items.by_sales
        selling = self._order.signals.items.guest_scores
        alike = self._lookalikes
        new_scores = np.bincount(alike.rows, alike.weights * selling[alike.items], len(alike))
        known_scores = selling[self._numbers[: self._known_count]]
        return np.argsort(-np.append(known_scores, new_scores), stable=True)

    @cached_property
    def _new_by_known(self) -> SparseRows:
        """The lookalikes' weights, as a sparse matrix of (known items, new items)."""
        return SparseRows.of_matrix(
            self._lookalikes.matrix(self._order.signals.item_count).T.tocsr()
        )


def _are_guests(queries: Queries) -> np.ndarray:
    return queries.histories.liked().lengths == 0
