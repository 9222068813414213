"""Follows the links from each user's history, to propose items and to give signals about any."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sqlrec_runtime.kernels.products import SparseRows, likeness_at, product_at, top_of_product
from sqlrec_runtime.recommending.candidates import NO_ITEM, Candidates
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.kinds import DISLIKE, GOAL, pair_keys
from sqlrec_runtime.recommending.signals.links import Links, counted
from sqlrec_runtime.recommending.signals.pairs import Columns

DEPTH = 30  # The items that each route proposes
OF_ATTRIBUTES = ("alike", "alike_then", "then_alike")  # The links that make an item similar

_FADES = {"last": 0.0, "late": 0.6, "long": 0.95}  # For each basket back
_LEAST_FADED = 0.02
_MOST_ITEMS = 150
# The tastes that each link is followed from, if the log has an order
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
_ALSO_FROM_GOALS = ("together", "to_goal", "alike")
_ALSO_FROM_UNLIKED = ("together", "alike")


_Product = Callable[[SparseRows, SparseRows, SparseRows], np.ndarray]


class Route(NamedTuple):
    """A link, and the reading of the history that it is followed from."""

    link: str
    taste: str

    @property
    def name(self) -> str:
        return f"{self.link}_{self.taste}"


class LinkSignals:
    """A taste is a history as weights on its items, which sum to 1."""

    def __init__(
        self, histories: Histories, links: Links, item_count: int, tastes: tuple[str, ...]
    ) -> None:
        self._links = links
        self._item_count = item_count
        self.tastes = {name: _taste(histories, name) for name in tastes}
        # The history's own items are proposed anyway, and would crowd the others out.
        self._history = rows_of(histories.without_stand_ins())
        self.routes = [
            Route(link, taste)
            for link in links.tables
            for taste in tastes
            if _is_followed(link, taste)
        ]
        self._tops = {route: self._top(route, DEPTH, None) for route in self.routes}

    def proposals(self, depth: int = DEPTH, is_open: np.ndarray | None = None) -> list[np.ndarray]:
        """For each route, a row of items for each user, filled up with -1."""
        routes = [route for route in self.routes if route.taste != "unliked"]
        if depth == DEPTH and is_open is None:
            return [self._tops[route][0] for route in routes]
        return [self._top(route, depth, is_open)[0] for route in routes]

    def at(self, pairs: Candidates) -> Columns:
        wanted = SparseRows.of(pairs.starts, pairs.items, pairs.scores)
        users = pairs.queries
        columns = {}
        votes = np.zeros(len(users), np.float32)
        for route, (_, best) in self._tops.items():
            scores = product_at(self.tastes[route.taste], self._links.tables[route.link], wanted)
            columns[route.name] = scores
            if route.taste != "unliked":
                relative = scores / np.maximum(best[:, 0], 1e-12)[users]
                columns[f"{route.name}_relative"] = relative
                votes += np.minimum(relative, 1)
        if self.routes:
            columns["links_agree"] = votes
        for column, described in self._links.described.items():
            for name, taste in self.tastes.items():
                columns[f"same_{name}:{column}"] = likeness_at(taste, described, wanted)
        return columns

    def strongest_causes(self, pairs: Candidates, by_attributes: bool) -> np.ndarray:
        """For each pair, the history's item that adds most to it along these links, or NO_ITEM."""
        users = pairs.queries
        keys = [np.zeros(0, np.int64)]
        terms = [np.zeros(0)]
        for route, (_, best) in self._tops.items():
            if route.taste == "unliked" or (route.link in OF_ATTRIBUTES) != by_attributes:
                continue
            table = self._links.tables[route.link]
            route_keys, route_terms = self._terms(product_at, route.taste, table, pairs)
            keys.append(route_keys)
            terms.append(route_terms / np.maximum(best[users[route_keys >> 32], 0], 1e-12))
        for described in self._links.described.values() if by_attributes else ():
            for taste in (name for name in self.tastes if name != "unliked"):
                column_keys, column_terms = self._terms(likeness_at, taste, described, pairs)
                keys.append(column_keys)
                terms.append(column_terms)
        distinct, places = np.unique(np.concatenate(keys), return_inverse=True)
        sums = np.bincount(places, np.concatenate(terms), len(distinct))
        causes = Candidates.of_pairs(distinct, len(users))
        strongest = causes.with_scores(sums).highest(1)
        items = np.full(len(users), NO_ITEM)
        items[strongest.queries] = strongest.items
        return items

    def _terms(
        self, product: _Product, taste: str, table: SparseRows, pairs: Candidates
    ) -> tuple[np.ndarray, np.ndarray]:
        """What each item of a taste adds to each pair, under keys of the pair and that item."""
        of_pairs = self.tastes[taste].take(pairs.queries)
        pair_numbers = np.repeat(np.arange(len(pairs.items)), np.diff(of_pairs.starts))
        singles = of_pairs._replace(starts=np.arange(len(pair_numbers) + 1))
        wanted = SparseRows.of(singles.starts, pairs.items[pair_numbers], singles.values)
        terms = product(singles, table, wanted)
        return pair_keys(pair_numbers, singles.columns)[terms > 0], terms[terms > 0]

    def _top(
        self, route: Route, depth: int, is_open: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        taste = self.tastes[route.taste]
        table = self._links.tables[route.link]
        return top_of_product(taste, table, self._item_count, depth, self._history, is_open)


def tastes_for(events: Histories) -> tuple[str, ...]:
    """The readings that tell something apart in a log with these events."""
    names = ["all"] if events.times is None else list(_FADES)
    liked = events.liked()
    if liked.roles is not None and (liked.roles != GOAL).any():
        names.append("goals")
    if len(_unliked(events).items):
        names.append("unliked")
    return tuple(names)


def rows_of(histories: Histories) -> SparseRows:
    return SparseRows.of(histories.starts, histories.items, histories.weights)


def _is_followed(link: str, taste: str) -> bool:
    if taste == "goals":
        return link in _ALSO_FROM_GOALS
    if taste == "unliked":
        return link in _ALSO_FROM_UNLIKED
    return taste == "all" or taste in _FOLLOWED_FROM[link]


def _unliked(events: Histories) -> Histories:
    is_unliked = events.weights == 0
    if events.roles is not None:
        is_unliked &= (events.roles == GOAL) | (events.roles == DISLIKE)
    events = events.filter(is_unliked)
    return replace(events, weights=np.ones(len(events.items), np.float32))


def _taste(histories: Histories, name: str) -> SparseRows:
    events = _unliked(histories) if name == "unliked" else counted(histories.liked())
    if name == "goals":
        events = events.own()
    weights = np.log2(1 + events.weights.astype(np.float64))
    if name in _FADES:
        fading = _FADES[name] ** events.steps_back
        events = events.filter(fading >= _LEAST_FADED)
        weights = (weights * fading)[fading >= _LEAST_FADED]
    keys, places = np.unique(events.pairs, return_inverse=True)
    # A hundred repeats of one item must not drown the rest.
    weights = np.log1p(np.bincount(places, weights, len(keys)))
    taste = Candidates.of_pairs(keys, len(events)).with_scores(weights)
    taste = taste.highest(_MOST_ITEMS)
    totals = np.bincount(taste.queries, taste.scores, len(events))
    return SparseRows.of(taste.starts, taste.items, taste.scores / totals[taste.queries])
