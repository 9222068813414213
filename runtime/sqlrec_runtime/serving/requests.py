"""One list at a time, asked for with Python's values."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.data.frames import array_of
from sqlrec_runtime.data.id_table import IdTable
from sqlrec_runtime.data.values import is_text, plain
from sqlrec_runtime.errors import Error, closest
from sqlrec_runtime.features.encoded import Tally
from sqlrec_runtime.scoring.inventory import Inventory
from sqlrec_runtime.scoring.lists import Clauses, Lister, each_item_once
from sqlrec_runtime.scoring.retrievers import Retriever, RowRetriever
from sqlrec_runtime.spec.groups import statement_settings
from sqlrec_runtime.spec.lists import require_log
from sqlrec_runtime.spec.names import ColumnNames
from sqlrec_runtime.spec.rules import Rules
from sqlrec_runtime.spec.verb_options import RecommendOptions

Items = Iterable[Any] | None
Values = Mapping[str, Any] | None
Listed = list[dict[str, Any]]

_GUEST = "\0guest"


class Requests:
    """`items` stand for FROM (items), and `users` give the columns of those who ask."""

    def __init__(self, model: Retriever, items: pa.Table | None, users: pa.Table | None) -> None:
        if model.columns is None or (model.log is None and items is None):
            require_log(model.stored.metadata, "a list")
        assert model.columns is not None
        self._model, self._ids, self._users = model, model.columns, None
        if items is not None:
            ColumnNames(items.column_names).bind_all(self._ids.item, "The table of items")
            items = each_item_once(model, items).combine_chunks()
        if users is not None:
            ids = ColumnNames(users.column_names).bind_all(self._ids.user, "The table of users")
            others = [name for name in users.column_names if name not in ids.values()]
            self._users = IdTable.of(users, self._ids.user, others)[0]
        self._inventory = Inventory(model, items)
        if items is not None:
            self._inventory.catalog.report(Tally())

    def recommend(
        self,
        user: Any,
        k: int,
        history: Items,
        exclude: Items,
        items: Items,
        ranker: RowRetriever | None,
        context: Values,
        options: Values,
        with_columns: bool = False,
    ) -> Listed:
        ids, keeps_log = self._ids, self._model.log is not None
        clauses = self._clauses(items, exclude, options, ranker)
        self._refuse_misspellings(context, clauses)
        if history is not None or clauses.repeat is False:
            require_log(self._model.stored.metadata, "a user's own items")
        if user is None:
            user = (_GUEST,) * len(ids.user)
            history = () if history is None and keeps_log else history
        rows, given = _table(ids.user, [user], "user"), self._items(history, "history")
        if given is not None:
            # A row with no item names the user, so that an empty history still replaces theirs.
            given = given.take(pa.array([None, *range(len(given))], pa.int64()))
            for name in ids.user:
                given = given.append_column(name, rows[name].take([0] * len(given)))
        known = {}
        if self._users is not None:
            numbers = self._users.numbers(rows)
            found = self._users.table.take(pa.array(numbers, mask=numbers < 0))
            known = dict(zip(found.column_names, found.columns, strict=True))
        own = known | _columns(context) | {name: rows[name] for name in ids.user}
        rows = pa.table(dict({name.lower(): (name, each) for name, each in own.items()}.values()))
        clauses = replace(clauses, given=given, repeat=bool(clauses.repeat) or not keeps_log)
        return self._listed(Lister(self._model, clauses, rows), k, with_columns)

    def similar(
        self,
        item: Any,
        k: int,
        exclude: Items,
        items: Items,
        context: Values,
        options: Values,
        with_columns: bool = False,
    ) -> Listed:
        clauses = self._clauses(items, exclude, options, None)
        self._refuse_misspellings(context, clauses)
        if clauses.repeat is not None:
            raise Error("Similar items are the same for every user. Leave repeat out.")
        rows = _table(self._ids.item, [item], "item")
        if (places := self._inventory.places(rows))[0] >= 0:
            rows = self._inventory.described.take(places)
        nobody = {}  # As for a guest, so that one rule serves both kinds of list
        if self._users is not None:
            fields = self._users.table.schema
            nobody = {each.name: pa.nulls(1, each.type) for each in fields}
        clauses = replace(clauses, context=pa.table(nobody | _columns(context) or {"": [0]}))
        return self._listed(Lister(self._model, clauses, rows, similar=True), k, with_columns)

    def search(self, text: str, count: int) -> Listed:
        """The first items with this text in an id or another column."""
        found = pc.match_substring(self._texts, text, ignore_case=True)
        return self._described(self._inventory, np.flatnonzero(found)[:count], True)

    @cached_property
    def _texts(self) -> pa.Array:
        table = self._inventory.described
        ids = ColumnNames(table.column_names).bind_all(self._ids.item).values()
        columns = {name: plain(table[name]) for name in table.column_names}
        texts = [
            each.cast(pa.string())
            for name, each in columns.items()
            if name in ids or is_text(each.type)
        ]
        return pc.binary_join_element_wise(*texts, "\n", null_handling="replace")

    def _clauses(
        self, items: Items, exclude: Items, options: Values, ranker: RowRetriever | None
    ) -> Clauses:
        values = option_values(options)
        rules = Rules.read("RECOMMEND", values)
        rules.check(ranker is not None)
        inventory = self._inventory
        if (asked := self._items(items, "items")) is not None:
            if not inventory.is_own:
                places = np.unique(inventory.places(asked))
                asked = inventory.catalog.items.take(places[places >= 0])
            inventory = Inventory(self._model, each_item_once(self._model, asked))
        repeat = (
            statement_settings("RECOMMEND", RecommendOptions, values).repeat if values else None
        )
        return Clauses(
            inventory, None, None, repeat, self._items(exclude, "exclude"), rules, ranker
        )

    def _refuse_misspellings(self, context: Values, clauses: Clauses) -> None:
        """A context may hold more than is read, but a near miss would quietly change the list."""
        if not context:
            return
        models = filter(None, (self._model, clauses.ranker))
        read = clauses.rules.names | {n.lower() for m in models for n in m.stored.metadata.columns}
        given = {name.lower() for name in context}
        known = {n.lower() for n in self._users.table.column_names} if self._users else set()
        of_items = {name.lower() for name in self._inventory.described.column_names}
        lacking = read - given - of_items - {name.lower() for name in self._ids.user}
        for name in sorted(given - read - known) if lacking else ():
            if near := closest(name, lacking, cutoff=0.85):
                raise Error(f"Nothing reads {name[:60]} in the context. Did you mean {near}?")

    def _listed(self, lister: Lister, k: int, with_columns: bool) -> Listed:
        if not isinstance(k, Integral) or isinstance(k, bool) or k < 1:
            raise Error(f"k is the length of the list, a whole number from 1, not {k!r:.40}.")
        ((_, places, scores),) = lister.lists(int(k))
        found = self._described(lister.inventory, places[places >= 0], with_columns)
        for each, score in zip(found, scores[places >= 0].tolist(), strict=True):
            each["score"] = None if score != score else score
        return found

    def _described(self, inventory: Inventory, places: np.ndarray, with_columns: bool) -> Listed:
        items = inventory.catalog.items
        names = ColumnNames(items.column_names).bind_all(self._ids.item).values()
        ids = [items[name].take(places).to_pylist() for name in names]
        found = [{"item": each} for each in (ids[0] if len(ids) == 1 else zip(*ids, strict=True))]
        if with_columns:
            for each, row in zip(found, inventory.described.take(places).to_pylist(), strict=True):
                each["columns"] = {name: value for name, value in row.items() if name not in names}
        return found

    def _items(self, items: Items, argument: str) -> pa.Table | None:
        if items is None:
            return None
        if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
            raise Error(f"{argument} is a list of items, not {type(items).__name__}.")
        return _table(self._ids.item, list(items), f"item of {argument}")


def option_values(options: Values) -> dict[str, Any]:
    return {f"recommend.{k.removeprefix('recommend.')}": v for k, v in (options or {}).items()}


def _columns(context: Values) -> dict[str, pa.Array]:
    return {name: array_of(name, [value]) for name, value in (context or {}).items()}


def _table(names: list[str], ids: list[Any], what: str) -> pa.Table:
    rows = [each if isinstance(each, tuple | list) else (each,) for each in ids]
    if any(len(row) != len(names) for row in rows):
        shape = f"one {names[0]}" if len(names) == 1 else f"a tuple of ({', '.join(names)})"
        raise Error(f"The {what} must be {shape}.")
    return pa.table(
        {name: array_of(name, [row[n] for row in rows]) for n, name in enumerate(names)}
    )
