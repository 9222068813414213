"""Makes lists. Serving and measuring both come here, so a list is measured as it is served."""

from collections import Counter
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.id_table import IdTable, fingerprints, first_rows_of
from sqlrec_runtime.errors import RequestError, count_of
from sqlrec_runtime.pacing import give_way
from sqlrec_runtime.parallel import on_all_cores
from sqlrec_runtime.recommending.catalogs import Catalog, Users
from sqlrec_runtime.recommending.events import EventLog, Events
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.inventory import Inventory
from sqlrec_runtime.recommending.reranking import Reranker
from sqlrec_runtime.recommending.retrievers import Retriever, RowRetriever
from sqlrec_runtime.recommending.seen import seen_pairs
from sqlrec_runtime.recommending.top_k import best_items
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.scoring.findings import Findings
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.lists.checks import Asked
from sqlrec_runtime.spec.lists.rules import Rules

_FEW_USERS = 9


@dataclass(frozen=True)
class Clauses:
    """FROM, GIVEN, EXCEPT, THEN and the recommend.* options."""

    items: pa.Table | Inventory | None = None
    given: pa.Table | None = None
    seen: pa.Table | None = None
    repeat: bool | None = None
    barred: pa.Table | None = None  # Items for no list
    rules: Rules = field(default_factory=Rules)
    ranker: RowRetriever | None = None
    # For the rules of similar items: columns in place of the query's, beside the items' plain names
    context: pa.Table | None = None

    @property
    def asked(self) -> Asked:
        items, given, seen = (each is not None for each in (self.items, self.given, self.seen))
        return Asked(items, given, seen, self.repeat, bool(self.ranker or self.rules.any))


class Lists(NamedTuple):
    """The lists of a block of users. Items are places in the catalog, and a short list ends in -1."""

    rows: np.ndarray
    items: np.ndarray
    scores: np.ndarray


class Lister:
    """`known` is a log whose items and events stand in for the model's own.

    If `similar`, the rows of `users` are items, and their lists hold items like them.
    """

    def __init__(
        self,
        model: Retriever,
        clauses: Clauses,
        users: pa.Table,
        known: EventLog | None = None,
        each_once: bool = False,
        similar: bool = False,
    ) -> None:
        self._model, self._clauses, self._rows = model, clauses, users
        self.known, self._similar, self._strangers = known or model.log, similar, 0
        items, has_rows = clauses.items, isinstance(model, RowRetriever)
        self._repeats = bool(clauses.repeat)
        if clauses.repeat is None and has_rows and items is not None:
            # As first released, a model of rows with FROM leaves out only what EXCEPT names.
            self._repeats = clauses.ranker is None or not (self.known and self.known.keeps_events)
        if items is None and has_rows and self.known is not None and self.known is not model.log:
            items = self.known.items.table
        if not isinstance(items, Inventory):
            is_plain = self._repeats and not (each_once or similar or clauses.ranker)
            if has_rows and items is not None and model.columns is not None and not is_plain:
                items = each_item_once(model, items)
            items = Inventory(model, items, () if similar else users.column_names)
        self.inventory, self.catalog, self.places = items, items.catalog, items.places
        self._reranker: Reranker | None = None

    def lists(self, k: int) -> Iterator[Lists]:
        if self._similar:
            return self._similar_lists(k)
        users, own = self.users()
        left_out = self._left_out(own)
        self._strangers = self._model.reads_histories * int((users.histories.lengths == 0).sum())
        return self._best(
            lambda rows: self.catalog.scores(users.part(rows)), users.rows, left_out, k
        )

    def of(self, users: pa.Table) -> "Lister":
        """A lister for other users with the same columns. The items are not encoded again."""
        other = copy(self)
        other._rows, other._strangers = users, 0
        return other

    def findings(self) -> Findings:
        """What making the lists has met. It resets the tallies, so ask once."""
        tallies = {name: catalog.take_tally() for name, catalog in self._catalogs.items()}
        return Findings(Counter(users=len(self._rows), strangers=self._strangers), tallies)

    def report(self, found: Findings) -> None:
        for name, catalog in self._catalogs.items():
            catalog.report(found.tally(name))
        self._warn_of_unknown_given()
        users, strangers = found.counts["users"], found.counts["strangers"]
        if strangers > max(users / 2, _FEW_USERS):
            text = (
                f"{self._model.stored} knows no events of {strangers:,} of the {users:,} "
                "users, so they get popular items. Check their ids, or supply their events with GIVEN."
            )
            emit(Notice(text, warning=True))

    def _warn_of_unknown_given(self) -> None:
        given, log = self._clauses.given, self._model.log
        if given is None or log is None:
            return
        given = given.filter(fingerprints(given, log.items.names) != 0)
        if (unknown := int((log.items.numbers(given) < 0).sum())) > len(given) / 2:
            text = (
                f"{self._model.stored} does not know the item in {count_of(unknown, 'row')} of "
                f"GIVEN's {len(given):,}, and those say nothing of a user's taste. Check their ids."
            )
            emit(Notice(text, warning=True))

    @property
    def _catalogs(self) -> dict[str, Catalog]:
        ranker = self._reranker and self._reranker.ranker
        return {"model": self.catalog, **({"ranker": ranker} if ranker else {})}

    def _similar_lists(self, k: int) -> Iterator[Lists]:
        rows, count = self._model.completed(self._rows, "item"), len(self._rows)
        own = Histories.of(np.arange(count), self.places(rows), count)
        return self._best(
            lambda part: self.catalog.similar(rows.take(part)), rows, self._left_out(own), k
        )

    def users(self) -> tuple[Users, Histories]:
        """The users with their events, and the places of their own items, which lists leave out."""
        model, given, count = self._model, self._clauses.given, len(self._rows)
        rows = self._rows
        if isinstance(model, RowRetriever):
            rows = model.completed(rows, "user", self.catalog.items.column_names)
        sources: list[tuple[np.ndarray, Histories, pa.Table | IdTable]] = []
        is_given = np.zeros(count, bool)
        if given is not None:
            assert model.columns is not None
            events = Events.read(given, model.columns, model.stored.metadata.label)
            ids, who = IdTable.of(events.rows, model.columns.user, id_rule=model.id_rule)
            numbers = ids.numbers_beside(rows, self.known.users if self.known else None)
            histories = Histories.of(who, np.arange(len(who)), len(ids), events.weights)
            sources.append((numbers, histories, events.rows))
            is_given = numbers >= 0
        if model.reads_histories or not self._repeats:
            if self.known is not None and self.known.keeps_events:
                numbers = np.where(is_given, -1, self.known.users.numbers(rows))
                sources.append((numbers, self.known.histories, self.known.items))
            elif given is None and (model.reads_histories or self._clauses.seen is None):
                raise RequestError(
                    f"{model.stored} keeps no events of its users. Supply them: add GIVEN (SELECT …) "
                    "to the statement, or in Python history=[…]."
                )
        tastes, own = [], []
        for numbers, histories, items in sources:
            taken = histories.take(numbers)
            if model.log is not None:
                tastes.append(_renumbered(taken, items, model.log.items, model.log.items.numbers))
            if not self._repeats:
                same = model.log.items if self.inventory.is_own and model.log is not None else None
                own.append(_renumbered(taken, items, same, self.places))
        return Users(rows, _joined(tastes, count), is_given), _joined(own, count)

    def _left_out(self, own: Histories) -> Histories:
        parts, (seen, barred), count = [own], (self._clauses.seen, self._clauses.barred), len(own)
        if seen is not None:
            who, what = seen_pairs(
                self._rows, self._named_for_except, seen, self.known, self._model.id_rule
            )
            parts.append(Histories.of(who, what, count))
        if barred is not None:
            places = self.places(barred)
            parts.append(
                Histories.of(np.arange(count).repeat(len(places)), np.tile(places, count), count)
            )
        return _joined(parts, count)

    @property
    def _named_for_except(self) -> pa.Table:
        """For similar items, EXCEPT has the names that the result has."""
        items = self.catalog.items
        return items.rename_columns(
            [f"{'similar_' * self._similar}{n}" for n in items.column_names]
        )

    def _best(
        self,
        scores: Callable[[np.ndarray], np.ndarray],
        users: pa.Table,
        left_out: Histories,
        k: int,
    ) -> Iterator[Lists]:
        count, catalog, clauses = len(users), self.catalog, self._clauses
        if clauses.asked.reorders:
            prefix = "similar_" if self._similar and clauses.context is None else ""
            users = users if clauses.context is None else clauses.context
            self._reranker = Reranker(self.inventory, users, clauses.rules, clauses.ranker, prefix)

        def best(rows: np.ndarray) -> Lists:
            if not len(catalog.items):
                return Lists(rows, np.zeros((len(rows), 0), np.intp), np.zeros((len(rows), 0)))
            found, barred = scores(rows), left_out.take(rows)
            if self._reranker is None:
                items, found = best_items(found, barred, k)
                return Lists(
                    rows,
                    items,
                    catalog.shown(np.where(items >= 0, found, 0).ravel()).reshape(items.shape),
                )
            found[barred.rows, barred.items] = -np.inf
            return Lists(rows, *self._reranker.best(rows, found, k))

        size = catalog.block_users
        blocks = [np.arange(start, min(start + size, count)) for start in range(0, count, size)]
        return (on_all_cores if catalog.is_thread_safe and not clauses.ranker else map)(
            best, blocks
        )


def each_item_once(model: Retriever, items: pa.Table) -> pa.Table:
    assert model.columns is not None
    return items.take(first_rows_of(fingerprints(items, model.columns.item, model.id_rule))[0])


def pair_scores(model: Retriever, rows: pa.Table) -> np.ndarray:
    """What each row's item would score in its user's list. NaN where the item is NULL."""
    assert model.columns is not None
    firsts, who = first_rows_of(fingerprints(rows, model.columns.user, model.id_rule))
    lister = Lister(model, Clauses(items=rows, repeat=True), rows.take(firsts))
    places, scores = lister.places(rows), np.full(len(rows), np.nan)
    order = np.flatnonzero(places >= 0)
    order = order[np.argsort(who[order], kind="stable")]
    users, catalog = lister.users()[0], lister.catalog
    for start in range(0, len(firsts) * bool(len(order)), catalog.block_users):
        give_way()
        block = np.arange(start, min(start + catalog.block_users, len(firsts)))
        own = order[slice(*np.searchsorted(who[order], [start, block[-1] + 1]))]
        scores[own] = catalog.shown(
            catalog.scores(users.part(block))[who[own] - start, places[own]]
        )
    return scores


def vectors_of(model: Retriever, rows: pa.Table, side: str) -> np.ndarray:
    """The vector of each row's user or item. NaN for one that has none."""
    if side == "item":
        return model.vectors(rows)
    if isinstance(model, RowRetriever):
        count = len(rows)
        return model.vectors(
            Users(model.completed(rows, "user"), Histories.empty(count), np.zeros(count, bool))
        )
    return model.vectors(Lister(model, Clauses(repeat=True), rows).users()[0])


def _renumbered(
    events: Histories,
    items: pa.Table | IdTable,
    same: IdTable | None,
    numbers_of: Callable[[pa.Table], np.ndarray],
) -> Histories:
    """`events` are numbered by `items`, and need no change if those are `same`."""
    if items is same:
        return events
    used, codes = np.unique(events.items, return_inverse=True)
    numbers = numbers_of((items.table if isinstance(items, IdTable) else items).take(used))[codes]
    return replace(events, items=numbers.astype(np.int32)).filter(numbers >= 0)


def _joined(parts: list[Histories], count: int) -> Histories:
    if len(parts) < 2:
        return parts[0] if parts else Histories.empty(count)
    rows, items, weights = (
        np.concatenate([getattr(part, name) for part in parts])
        for name in ("rows", "items", "weights")
    )
    return Histories.of(rows, items, count, weights)
