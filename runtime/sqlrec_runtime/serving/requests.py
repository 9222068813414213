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
from sqlrec_runtime.data.id_table import IdTable, holds_text
from sqlrec_runtime.data.ids import spelled_ids
from sqlrec_runtime.data.values import plain
from sqlrec_runtime.errors import Error, blamed_on_request, listing
from sqlrec_runtime.features.encoded import Tally
from sqlrec_runtime.pacing import give_way
from sqlrec_runtime.recommending.inventory import Inventory
from sqlrec_runtime.recommending.lists import Clauses, Lister, each_item_once
from sqlrec_runtime.recommending.reranking import quota_column
from sqlrec_runtime.recommending.retrievers import Retriever, RowRetriever
from sqlrec_runtime.serving.context import ListColumns
from sqlrec_runtime.serving.replies import LargeIntegers, holds_large_integers
from sqlrec_runtime.spec.lists.checks import require_log
from sqlrec_runtime.spec.lists.rules import Rules
from sqlrec_runtime.spec.options.groups import statement_settings
from sqlrec_runtime.spec.options.verbs import RecommendOptions
from sqlrec_runtime.spec.values.names import ColumnNames

Items = Iterable[Any] | None
Values = Mapping[str, Any] | None
Listed = list[dict[str, Any]]
Columns = Mapping[str, pa.Array | pa.ChunkedArray]

# Ids that no user has
_GUEST_TEXT = "\0guest"
_GUEST_NUMBER = -(2**53)
_SEARCHED_AT_A_TIME = 8192


class Requests:
    """`items` stand for FROM (items), and `users` give the columns of those who ask."""

    def __init__(self, model: Retriever, items: pa.Table | None, users: pa.Table | None) -> None:
        if model.columns is None or (model.log is None and items is None):
            with blamed_on_request():
                require_log(model.stored.metadata, "a list")
        assert model.columns is not None
        self._model = model
        self._ids = model.columns
        self._users: IdTable | None = None
        if items is not None and users is not None:
            refuse_shared_columns(items, users)
        if items is not None:
            ColumnNames(items.column_names).bind_all(self._ids.item, "The table of items")
            items = each_item_once(model, items).combine_chunks()
        if users is not None:
            ids = ColumnNames(users.column_names).bind_all(self._ids.user, "The table of users")
            others = [name for name in users.column_names if name not in ids.values()]
            self._users = IdTable.of(users, self._ids.user, others, model.id_rule)[0]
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
        keeps_log = self._model.log is not None
        readers = [each for each in (self._model, ranker) if isinstance(each, RowRetriever)]
        with blamed_on_request():
            clauses = self._clauses(k, items, exclude, options, ranker)
            columns = self._list_columns(clauses.rules, readers, self._ids.user)
            from_context = columns.context_columns(context or {})
            if history is not None or clauses.repeat is False:
                require_log(self._model.stored.metadata, "a user's own items")
            if user is None:
                user = self._guest
                history = () if history is None and keeps_log else history
            user_id = _table(self._ids.user, [user], "user")
            given = self._given(user_id, history)
        row = _merged(self._stored_columns(user_id), from_context, _columns_of(user_id))
        clauses = replace(clauses, given=given, repeat=bool(clauses.repeat) or not keeps_log)
        with columns.naming_what_rules_lack(context or {}):
            return self._listed(Lister(self._model, clauses, row), k, with_columns)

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
        with blamed_on_request():
            clauses = self._clauses(k, items, exclude, options, None)
            columns = self._list_columns(clauses.rules, readers=[], user_ids=[])
            from_context = columns.context_columns(context or {})
            if clauses.repeat is not None:
                raise Error("Similar items are the same for every user. Leave repeat out.")
            rows = _table(self._ids.item, [item], "item")
        if (places := self._inventory.places(rows))[0] >= 0:
            rows = self._inventory.described.take(places)
        nobody = {}  # As for a guest, so that one rule serves both kinds of list
        if self._users is not None:
            nobody = {field.name: pa.nulls(1, field.type) for field in self._users.table.schema}
        # The nameless column gives the table its one row where there is no other.
        clauses = replace(clauses, context=_merged({"": pa.nulls(1)}, nobody, from_context))
        with columns.naming_what_rules_lack(context or {}):
            return self._listed(Lister(self._model, clauses, rows, similar=True), k, with_columns)

    @property
    def item_columns(self) -> list[str]:
        return self._inventory.described.column_names

    @cached_property
    def large_integers(self) -> LargeIntegers:
        items = self._inventory.described
        large = frozenset(name for name in items.column_names if holds_large_integers(items[name]))
        in_ids = not large.isdisjoint(
            ColumnNames(items.column_names).bind_all(self._ids.item).values()
        )
        if (log := self._model.log) is not None:
            stored_ids = [ids.table[name] for ids in (log.items, log.users) for name in ids.names]
            in_ids = in_ids or any(map(holds_large_integers, stored_ids))
        return LargeIntegers(in_ids, large)

    def search(self, text: str, count: int) -> Listed:
        """The first items with this text in an id or another column."""
        items = self._inventory.described
        ids = ColumnNames(items.column_names).bind_all(self._ids.item).values()
        names = [name for name in items.column_names if name in ids or holds_text(items[name])]
        places: list[int] = []
        for start in range(0, len(items), _SEARCHED_AT_A_TIME):
            give_way()
            part = items.slice(start, _SEARCHED_AT_A_TIME)
            matches = np.zeros(len(part), bool)
            for name in names:
                texts = spelled_ids(plain(part[name]))
                found = pc.match_substring(texts, text, ignore_case=True)
                matches |= found.fill_null(False).to_numpy(zero_copy_only=False)
            places += (start + np.flatnonzero(matches)).tolist()
            if len(places) >= count:
                break
        return self._described(self._inventory, np.array(places[:count], np.intp), True)

    def _clauses(
        self, k: int, items: Items, exclude: Items, options: Values, ranker: RowRetriever | None
    ) -> Clauses:
        if not isinstance(k, Integral) or isinstance(k, bool) or k < 1:
            raise Error(f"k is the length of the list, a whole number from 1, not {k!r:.40}.")
        values = option_values(options)
        rules = Rules.read("RECOMMEND", values)
        rules.check(ranker is not None)
        quota_column(rules, self._inventory)
        inventory = self._inventory
        if (asked := self._items(items, "items")) is not None:
            inventory = self._inventory_of(asked, rules, ranker)
        repeat = (
            statement_settings("RECOMMEND", RecommendOptions, values).repeat if values else None
        )
        return Clauses(
            inventory, None, None, repeat, self._items(exclude, "exclude"), rules, ranker
        )

    def _inventory_of(
        self, asked: pa.Table, rules: Rules, ranker: RowRetriever | None
    ) -> Inventory:
        """The items that a request names, with only the columns that its list reads."""
        inventory = self._inventory
        if inventory.is_own:
            return Inventory(self._model, each_item_once(self._model, asked))
        items = inventory.catalog.items
        # A model that cannot tell which items are alike goes by all their columns.
        if inventory.catalog.tells_similar or not rules.diversity:
            models = [self._model, ranker] if ranker else [self._model]
            read = [name for model in models for name in model.stored.metadata.columns]
            read += [*self._ids.item, *rules.names]
            if quota := quota_column(rules, inventory):
                read.append(quota[0])
            wanted = {name.lower() for name in read}
            items = items.select([name for name in items.column_names if name.lower() in wanted])
        places = np.unique(inventory.places(asked))
        return Inventory(self._model, items.take(places[places >= 0]))

    @cached_property
    def _guest(self) -> tuple[int | str, ...]:
        """It has the types of real ids, since a rule may compare it, or a model read it as a number."""
        known = self._model.log.users if self._model.log is not None else self._users
        if known is None:
            return (_GUEST_TEXT,) * len(self._ids.user)
        kinds = [known.table.schema.field(name).type for name in self._ids.user]
        return tuple(_GUEST_NUMBER if _is_number(kind) else _GUEST_TEXT for kind in kinds)

    def _list_columns(
        self, rules: Rules, readers: list[RowRetriever], user_ids: list[str]
    ) -> ListColumns:
        user_columns = [] if self._users is None else self._users.table.column_names
        return ListColumns(rules, readers, self.item_columns, user_columns, user_ids)

    def _given(self, user_id: pa.Table, history: Items) -> pa.Table | None:
        """The history as the rows of GIVEN."""
        if (given := self._items(history, "history")) is None:
            return None
        # A row with no item names the user, so that an empty history still replaces theirs.
        given = given.take(pa.array([None, *range(len(given))], pa.int64()))
        for name in user_id.column_names:
            # As a dictionary, a long id is not copied for each event.
            same_user = pa.DictionaryArray.from_arrays(
                np.zeros(len(given), np.int32), user_id[name].combine_chunks()
            )
            given = given.append_column(name, same_user)
        return given

    def _stored_columns(self, user_id: pa.Table) -> Columns:
        """The user's row of the table of users, which is NULL for one who is not there."""
        if self._users is None:
            return {}
        log = self._model.log
        numbers = self._users.numbers_beside(user_id, log.users if log else None)
        return _columns_of(self._users.table.take(pa.array(numbers, mask=numbers < 0)))

    def _listed(self, lister: Lister, k: int, with_columns: bool) -> Listed:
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
            if not self._inventory.is_own:  # A request's own items may have fewer columns.
                places = self._inventory.places(items.take(places))
                inventory = self._inventory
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


def refuse_shared_columns(items: pa.Table, users: pa.Table) -> None:
    of_users = {name.lower() for name in users.column_names}
    if both := [name for name in items.column_names if name.lower() in of_users]:
        raise Error(
            f"Both the users and the items have {listing(both)}. Rename it on one side, or leave "
            "it out."
        )


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def _columns_of(table: pa.Table) -> Columns:
    return dict(zip(table.column_names, table.columns, strict=True))


def _merged(*sources: Columns) -> pa.Table:
    """One table, where a later source replaces a column whose name differs at most in case."""
    by_lower = {name.lower(): (name, column) for each in sources for name, column in each.items()}
    return pa.table(dict(by_lower.values()))


def _table(names: list[str], ids: list[Any], what: str) -> pa.Table:
    rows = [each if isinstance(each, tuple | list) else (each,) for each in ids]
    if any(len(row) != len(names) for row in rows):
        shape = f"one {names[0]}" if len(names) == 1 else f"a tuple of ({', '.join(names)})"
        raise Error(f"The {what} must be {shape}.")
    return pa.table(
        {name: array_of(name, [row[n] for row in rows]) for n, name in enumerate(names)}
    )
