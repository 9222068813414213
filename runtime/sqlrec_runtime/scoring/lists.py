"""Makes lists. Serving and measuring both come here, so a list is measured as it is served."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.events import EventLog, Events
from sqlrec_runtime.data.histories import Histories
from sqlrec_runtime.data.id_table import IdTable, fingerprints, first_rows_of
from sqlrec_runtime.errors import Error
from sqlrec_runtime.parallel import on_all_cores
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.scoring.catalogs import Catalog, Users
from sqlrec_runtime.scoring.retrievers import Retriever, RowRetriever
from sqlrec_runtime.scoring.seen import seen_pairs
from sqlrec_runtime.scoring.top_k import best_items
from sqlrec_runtime.spec.events import Notice

_FEW_USERS = 9


@dataclass(frozen=True)
class Clauses:
    """FROM, GIVEN, EXCEPT and recommend.repeat."""

    items: pa.Table | None = None
    given: pa.Table | None = None
    seen: pa.Table | None = None
    repeat: bool | None = None
    barred: pa.Table | None = None  # Items for no list


class Lists(NamedTuple):
    """Of a stretch of the users. Items are places in the catalog, and a short list ends in -1."""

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
        items, is_released = clauses.items, isinstance(model, RowRetriever)
        self._repeats = (
            is_released and items is not None if clauses.repeat is None else clauses.repeat
        )
        if items is None and is_released and self.known is not None and self.known is not model.log:
            items = self.known.items.table
        self._is_own = items is None
        self.catalog: Catalog
        if items is None:
            self.catalog = model.own_catalog
        elif isinstance(model, RowRetriever):
            if model.columns is not None and (each_once or similar or not self._repeats):
                items = items.take(first_rows_of(fingerprints(items, model.columns.item))[0])
            self.catalog = model.catalog(items, () if similar else users.column_names)
        else:
            self.catalog = model.catalog(items)

    def places(self, items: pa.Table) -> np.ndarray:
        """Of these items in the catalog, or -1."""
        ids, places = self._ids
        numbers = ids.numbers(items)
        return numbers if places is None else places[numbers]

    def lists(self, k: int) -> Iterator[Lists]:
        if self._similar:
            return self._similar_lists(k)
        users, own = self.users()
        left_out = self._left_out(own)
        self._strangers = self._model.reads_histories * int((users.histories.lengths == 0).sum())
        return self._best(lambda rows: self.catalog.scores(users.part(rows)), left_out, k)

    def report(self) -> None:
        self.catalog.report()
        if self._strangers > max(len(self._rows) / 2, _FEW_USERS):
            text = (
                f"{self._model.stored} knows no events of {self._strangers:,} of the {len(self._rows):,} "
                "users, so they get popular items. Check their ids, or supply their events with GIVEN."
            )
            emit(Notice(text, warning=True))

    def _similar_lists(self, k: int) -> Iterator[Lists]:
        rows, count = self._model.completed(self._rows, "item"), len(self._rows)
        own = Histories.of(np.arange(count), self.places(rows), count)
        return self._best(
            lambda part: self.catalog.similar(rows.take(part)), self._left_out(own), k
        )

    def users(self) -> tuple[Users, Histories]:
        """With their events, and those again as the places that their lists must leave out."""
        model, given, count = self._model, self._clauses.given, len(self._rows)
        rows = self._rows
        if isinstance(model, RowRetriever):
            rows = model.completed(rows, "user", self.catalog.items.column_names)
        sources: list[tuple[np.ndarray, Histories, pa.Table | IdTable]] = []
        is_given = np.zeros(count, bool)
        if given is not None:
            assert model.columns is not None
            events = Events.read(given, model.columns, model.stored.metadata.label)
            ids, who = IdTable.of(events.rows, model.columns.user)
            numbers = ids.numbers(rows)
            histories = Histories.of(who, np.arange(len(who)), len(ids), events.weights)
            sources.append((numbers, histories, events.rows))
            is_given = numbers >= 0
        if model.reads_histories or not self._repeats:
            if self.known is not None and self.known.keeps_events:
                numbers = np.where(is_given, -1, self.known.users.numbers(rows))
                sources.append((numbers, self.known.histories, self.known.items))
            elif given is None and (model.reads_histories or self._clauses.seen is None):
                raise Error(
                    f"{model.stored} keeps no events of its users. Supply them: add GIVEN (SELECT …) "
                    "to the statement, or in Python history=[…]."
                )
        tastes, own = [], []
        for numbers, histories, items in sources:
            taken = histories.take(numbers)
            if model.log is not None:
                tastes.append(_renumbered(taken, items, model.log.items, model.log.items.numbers))
            if not self._repeats:
                same = model.log.items if self._is_own and model.log is not None else None
                own.append(_renumbered(taken, items, same, self.places))
        return Users(rows, _joined(tastes, count), is_given), _joined(own, count)

    def _left_out(self, own: Histories) -> Histories:
        parts, (seen, barred), count = [own], (self._clauses.seen, self._clauses.barred), len(own)
        if seen is not None:
            who, what = seen_pairs(self._rows, self._named_for_except, seen)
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
        self, scores: Callable[[np.ndarray], np.ndarray], left_out: Histories, k: int
    ) -> Iterator[Lists]:
        count, size = len(self._rows), self.catalog.block_users

        def best(rows: np.ndarray) -> Lists:
            found = scores(rows) if len(self.catalog.items) else np.zeros((len(rows), 0))
            return Lists(rows, *best_items(found, left_out.take(rows), k))

        blocks = [np.arange(start, min(start + size, count)) for start in range(0, count, size)]
        return (on_all_cores if self.catalog.is_thread_safe else map)(best, blocks)

    @cached_property
    def _ids(self) -> tuple[IdTable, np.ndarray | None]:
        if self._is_own and self._model.log is not None:
            return self._model.log.items, None
        assert self._model.columns is not None
        ids, numbers = IdTable.of(self.catalog.items, self._model.columns.item)
        places = np.full(len(ids) + 1, -1)
        places[numbers] = np.arange(len(numbers))
        places[-1] = -1
        return ids, places


def pair_scores(model: Retriever, rows: pa.Table) -> np.ndarray:
    """What each row's item would score in its user's list. NaN where the item is NULL."""
    assert model.columns is not None
    firsts, who = first_rows_of(fingerprints(rows, model.columns.user))
    lister = Lister(model, Clauses(items=rows, repeat=True), rows.take(firsts))
    places, scores = lister.places(rows), np.full(len(rows), np.nan)
    order = np.flatnonzero(places >= 0)
    order = order[np.argsort(who[order], kind="stable")]
    users, catalog = lister.users()[0], lister.catalog
    for start in range(0, len(firsts) * bool(len(order)), catalog.block_users):
        block = np.arange(start, min(start + catalog.block_users, len(firsts)))
        own = order[slice(*np.searchsorted(who[order], [start, block[-1] + 1]))]
        scores[own] = catalog.shown(
            catalog.scores(users.part(block))[who[own] - start, places[own]]
        )
    return scores


def vectors_of(model: Retriever, rows: pa.Table, side: str) -> np.ndarray:
    """Of each row's user or item. NaN for one that has none."""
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
