"""Follows links from each user's history, to propose candidates and to give signals about any item.

A *link* is a sparse table from each item to related items. A *taste* is a history as weights on its
items, which sum to 1. Tastes differ in how fast older baskets fade ("last", "late", "long", or
"all" for a log without times), or take only the goal events or the unliked ones. A *route* is one
link followed from one taste, and its score for an item is a signal: an input feature for trees or a
ranker.

A basket is a user's events at one time, and a goal event is of the kind that lists aim for, such as
a purchase.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from sqlrec_runtime.kernels.products import SparseRows, attribute_similarity_at, product_at
from sqlrec_runtime.recommending.candidates import NO_ITEM, Candidates
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.kinds import DISLIKE, GOAL, distinct_keys, pair_keys
from sqlrec_runtime.recommending.signals.links import Links, counted
from sqlrec_runtime.recommending.signals.pairs import Columns
from sqlrec_runtime.recommending.signals.route_scores import route_scores

DEPTH = 30  # How many items each route proposes
OF_ATTRIBUTES = ("alike", "alike_then", "then_alike")  # The links that make an item similar

# An event's weight is multiplied by this for each basket back.
_FADES = {"last": 0.0, "late": 0.6, "long": 0.95}
_LEAST_FADED = 0.02  # An event whose factor has faded below this is dropped.
_MOST_ITEMS = 150  # A taste keeps only this many of a user's items, those of the highest weight.
# The tastes that each link is followed from, if the log has times
_FOLLOWED_FROM = {
    "together": ("last", "late", "long"),
    "together_twice": ("long",),
    "to_goal": ("late", "long"),
    "same_basket": ("late", "long"),
    "after": ("late", "long"),
    "before": ("late", "long"),
    "after_share": ("last", "late", "long"),
    "next_share": ("last",),
    "near": ("last", "late", "long"),
    "near_twice": ("late",),
    "alike": ("last", "late", "long"),
    "alike_then": ("late",),
    "then_alike": ("late",),
}
# The links that are followed from the taste "goals"
_ALSO_FROM_GOALS = ("together", "to_goal", "alike")
_ALSO_FROM_UNLIKED = ("together", "alike")  # The links that are followed from the taste "unliked"


_Product = Callable[[SparseRows, SparseRows, SparseRows], np.ndarray]


class Route(NamedTuple):
    """A link, and the taste that it is followed from."""

    link: str
    taste: str

    @property
    def name(self) -> str:
        return f"{self.link}_{self.taste}"


class LinkSignals:
    """The proposals and the signals of all routes, for a batch of users."""

    def __init__(
        self, histories: Histories, links: Links, item_count: int, tastes: tuple[str, ...]
    ) -> None:
        self._links = links
        self.tastes = _tastes(histories, tastes)
        self.routes = _routes(tuple(links.tables), tastes)
        # Unliked items propose nothing, and their routes have no relative score.
        self._liked = [
            number for number, route in enumerate(self.routes) if route.taste != "unliked"
        ]
        factors = [(self.tastes[taste], links.tables[link]) for link, taste in self.routes]
        # The history's own items are proposed anyway, and would crowd the others out.
        self._scores = route_scores(factors, histories.without_stand_ins(), item_count)
        self._top_items, top_scores = self._scores.top(DEPTH, is_open=None)
        # Each route's best score: (routes, users)
        self._highest = np.maximum(top_scores[:, :, 0], 1e-12)

    def proposals(self, depth: int = DEPTH, is_open: np.ndarray | None = None) -> list[np.ndarray]:
        """Returns each route's best items, as (users, depth), padded with -1."""
        is_usual = depth == DEPTH and is_open is None
        items = self._top_items if is_usual else self._scores.top(depth, is_open)[0]
        return [items[number] for number in self._liked]

    def at(self, pairs: Candidates) -> Columns:
        """Returns the signals by name, with a value for each pair of a user and an item."""
        entries = SparseRows.of(pairs.starts, pairs.items, pairs.scores)
        scores = self._scores.at(pairs)
        relative = scores / self._highest[:, pairs.queries]
        columns = {}
        for number, route in enumerate(self.routes):
            name = route.name
            columns[name] = scores[number]
            if route.taste != "unliked":
                columns[f"{name}_relative"] = relative[number]
        if self.routes:
            # Unlike np.sum, accumulate adds in the same order for any number of pairs.
            votes = np.add.accumulate(np.minimum(relative[self._liked], 1))
            columns["links_agree"] = votes[-1] if self._liked else np.zeros_like(scores[0])
        for column, described in self._links.described.items():
            for name, taste in self.tastes.items():
                columns[f"same_{name}:{column}"] = attribute_similarity_at(
                    taste, described, entries
                )
        return columns

    def strongest_causes(self, pairs: Candidates, by_attributes: bool) -> np.ndarray:
        """Returns, for each pair, the history's item that adds most to its scores, or NO_ITEM.

        It follows the links of attributes if `by_attributes`, and else those of events.
        """
        users = pairs.queries
        keys = [np.zeros(0, np.int64)]
        terms = [np.zeros(0)]
        for route, highest in zip(self.routes, self._highest, strict=True):
            if route.taste == "unliked" or (route.link in OF_ATTRIBUTES) != by_attributes:
                continue
            table = self._links.tables[route.link]
            route_keys, route_terms = self._terms(product_at, route.taste, table, pairs)
            keys.append(route_keys)
            terms.append(route_terms / highest[users[route_keys >> 32]])
        if by_attributes:
            liked_tastes = [name for name in self.tastes if name != "unliked"]
            for described in self._links.described.values():
                for taste in liked_tastes:
                    column_keys, column_terms = self._terms(
                        attribute_similarity_at, taste, described, pairs
                    )
                    keys.append(column_keys)
                    terms.append(column_terms)
        distinct, key_of_term = np.unique(np.concatenate(keys), return_inverse=True)
        sums = np.bincount(key_of_term, np.concatenate(terms), len(distinct))
        causes = Candidates.of_pairs(distinct, len(users))
        strongest = causes.with_scores(sums).highest(count=1)
        items = np.full(len(users), NO_ITEM)
        items[strongest.queries] = strongest.items
        return items

    def _terms(
        self, product: _Product, taste: str, table: SparseRows, pairs: Candidates
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns keys of a pair and an item of its user's taste, and what that item adds to the pair."""
        of_pairs = self.tastes[taste].take(pairs.queries)
        pair_numbers = np.repeat(np.arange(len(pairs.items)), np.diff(of_pairs.starts))
        singles = of_pairs._replace(starts=np.arange(len(pair_numbers) + 1))
        entries = SparseRows.of(singles.starts, pairs.items[pair_numbers], singles.values)
        terms = product(singles, table, entries)
        return pair_keys(pair_numbers, singles.columns)[terms > 0], terms[terms > 0]


def tastes_for(events: Histories) -> tuple[str, ...]:
    """Returns the names of the tastes that are of use in a log with these events."""
    names = ["all"] if events.times is None else list(_FADES)
    liked = events.liked()
    if liked.roles is not None and (liked.roles != GOAL).any():
        names.append("goals")
    if len(_unliked(events).items):
        names.append("unliked")
    return tuple(names)


@cache
def _routes(links: tuple[str, ...], tastes: tuple[str, ...]) -> list[Route]:
    return [Route(link, taste) for link in links for taste in tastes if _is_followed(link, taste)]


def _is_followed(link: str, taste: str) -> bool:
    if taste == "goals":
        return link in _ALSO_FROM_GOALS
    if taste == "unliked":
        return link in _ALSO_FROM_UNLIKED
    return taste == "all" or taste in _FOLLOWED_FROM[link]


def _unliked(events: Histories) -> Histories:
    """Returns the dislikes and the goal events that were not liked, each with a weight of 1."""
    is_unliked = events.weights == 0
    if events.roles is not None:
        is_unliked &= (events.roles == GOAL) | (events.roles == DISLIKE)
    events = events.filter(is_unliked)
    return replace(events, weights=np.ones(len(events.items), np.float32))


def _tastes(histories: Histories, names: tuple[str, ...]) -> dict[str, SparseRows]:
    liked = _TasteBuilder(counted(histories.liked()))
    tastes = {}
    for name in names:
        if name == "unliked":
            tastes[name] = _TasteBuilder(_unliked(histories)).taste()
        elif name == "goals":
            tastes[name] = _TasteBuilder(liked.events.own()).taste()
        else:
            tastes[name] = liked.taste(_FADES.get(name))
    return tastes


class _TasteBuilder:
    """Makes tastes from some events, doing the work that they share only once."""

    def __init__(self, events: Histories) -> None:
        self.events = events
        self._weights = np.log2(1 + events.weights.astype(np.float64))
        self._steps_back = events.steps_back
        keys, self._pair_of_event = distinct_keys(events.pairs)
        self._pairs = Candidates.of_pairs(keys, len(events))

    def taste(self, fade: float | None = None) -> SparseRows:
        """Returns the weights as (users, items). Each basket back multiplies an event by `fade`."""
        weights = self._weights
        if fade is not None:
            fading = fade**self._steps_back
            weights = weights * np.where(fading >= _LEAST_FADED, fading, 0)
        # A hundred repeats of one item must not drown the rest.
        weights = np.log1p(np.bincount(self._pair_of_event, weights, len(self._pairs.items)))
        taste = self._pairs.with_scores(weights).filter(weights > 0).highest(_MOST_ITEMS)
        users = taste.queries
        totals = np.bincount(users, taste.scores, len(taste))
        return SparseRows.of(taste.starts, taste.items, taste.scores / totals[users])
