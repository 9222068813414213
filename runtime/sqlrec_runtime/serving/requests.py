"""One list at a time, asked for with Python's values. A request is a batch of one for the pipeline."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from typing import TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.frames import array_of
from sqlrec_runtime.data.id_table import IdTable
from sqlrec_runtime.errors import Error, blamed_on_request
from sqlrec_runtime.features.encoded import Tally
from sqlrec_runtime.recommending.building import build_pipeline, history_reader
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.history import joined, listed_history, similar_queries
from sqlrec_runtime.recommending.models import ListModel, RowModel, Sources
from sqlrec_runtime.recommending.pipeline import Pipeline
from sqlrec_runtime.recommending.reasons import reasons_for
from sqlrec_runtime.recommending.rules import quota_column
from sqlrec_runtime.recommending.sources import Queries
from sqlrec_runtime.serving.context import ListColumns
from sqlrec_runtime.serving.listed_items import Listed, ListedItems
from sqlrec_runtime.spec.lists.rules import Rules
from sqlrec_runtime.spec.models.list_checks import check_reasons, refuse_shared_columns, require_log
from sqlrec_runtime.spec.options.groups import statement_settings
from sqlrec_runtime.spec.options.verbs import DetailOptions, RecommendOptions, Repeat
from sqlrec_runtime.spec.values.names import ColumnNames

Items = Iterable[object] | None
Values = Mapping[str, object] | None
Columns = Mapping[str, pa.Array | pa.ChunkedArray]
Kept = TypeVar("Kept")

# Ids that no user has
_GUEST_TEXT = "\0guest"
_GUEST_NUMBER = -(2**53)
_MAX_KEPT = 32  # Sets of options, and pipelines for each


@dataclass
class _Options:
    """All that follows from a request's options and ranker, kept for the next request like it."""

    rules: Rules
    repeat: Repeat | None
    columns: ListColumns
    reasons: bool
    pipelines: dict[Hashable, Pipeline] = field(default_factory=dict)  # By the context's types


class Requests:
    """`items` stand for FROM (items), and `users` give the columns of those who ask."""

    def __init__(self, model: ListModel, items: pa.Table | None, users: pa.Table | None) -> None:
        if model.columns is None or (model.log is None and items is None):
            with blamed_on_request():
                require_log(model.stored.metadata, "a list")
        assert model.columns is not None
        self._model = model
        self._ids = model.columns
        self._users: IdTable | None = None
        if items is not None and users is not None:
            refuse_shared_columns(users.column_names, items.column_names)
        if items is not None:
            ColumnNames(items.column_names).bind_all(self._ids.item, "The table of items")
        if users is not None:
            ids = ColumnNames(users.column_names).bind_all(self._ids.user, "The table of users")
            others = [name for name in users.column_names if name not in ids.values()]
            self._users = IdTable.of(users, self._ids.user, others, model.id_rule)[0]
        self._sources = model.sources(items)
        self.items = ListedItems(self._sources.items, model.log)
        if items is not None:
            model.check_items(self._sources.items)
            self._sources.for_users.report(Tally())
        # By ranker, so that one which is no longer served takes its pipelines with it
        self._options: WeakKeyDictionary[ListModel, dict[Hashable, _Options]] = WeakKeyDictionary()

    def recommend(
        self,
        user: object,
        k: int,
        history: Items,
        exclude: Items,
        items: Items,
        ranker: RowModel | None,
        context: Values,
        options: Values,
        with_columns: bool = False,
    ) -> Listed:
        model = self._model
        with blamed_on_request():
            _check_length(k)
            asked = self._read_options(options, ranker, similar=False)
            sources = self._sources_of(items, asked.rules, ranker)
            excluded = self._items(exclude, "exclude")
            from_context = asked.columns.context_columns(context or {})
            if history is not None or asked.repeat not in (None, True):
                require_log(model.stored.metadata, "a user's own items")
            if user is None and history is None and model.log is not None:
                history = ()
            user_id = self._guest if user is None else _table(self._ids.user, [user], "user")
            given = self._items(history, "history")
        reader = history_reader(model, sources.items, self._sources.new_items, asked.repeat)
        if given is None and reader.stored is None:
            model.check_without_events(reader.repeat)
        row = user_id
        if from_context or self._users is not None:
            row = _merged(self._stored_columns(user_id), from_context, _columns_of(user_id))
        row = model.completed(row, "user", sources.items.rows.column_names)
        queries = reader.queries(row, None if given is None else listed_history(given))
        with asked.columns.naming_what_rules_lack(context or {}):
            pipeline = self._pipeline(asked, sources, ranker, row.schema, similar=False)
            return self._listed(pipeline, queries, excluded, k, with_columns, asked.reasons)

    def similar(
        self,
        item: object,
        k: int,
        exclude: Items,
        items: Items,
        context: Values,
        options: Values,
        with_columns: bool = False,
    ) -> Listed:
        with blamed_on_request():
            _check_length(k)
            asked = self._read_options(options, None, similar=True)
            sources = self._sources_of(items, asked.rules, None)
            excluded = self._items(exclude, "exclude")
            from_context = asked.columns.context_columns(context or {})
            if asked.repeat is not None:
                raise Error("Similar items are the same for every user. Leave repeat out.")
            row = _table(self._ids.item, [item], "item")
        if (places := self._sources.items.places(row))[0] >= 0:
            row = self._sources.items.described.take(places)
        nobody = {}  # As for a guest, so that one rule serves both kinds of list
        if self._users is not None:
            nobody = {field.name: pa.nulls(1, field.type) for field in self._users.table.schema}
        # The nameless column gives the table its one row where there is no other.
        user = _merged({"": pa.nulls(1)}, nobody, from_context)
        queries = similar_queries(self._model.completed(row, "item"), sources.items)
        with asked.columns.naming_what_rules_lack(context or {}):
            pipeline = self._pipeline(asked, sources, None, user.schema, similar=True)
            return self._listed(pipeline, replace(queries, context=user), excluded, k, with_columns)

    def _read_options(self, options: Values, ranker: RowModel | None, similar: bool) -> _Options:
        def read() -> _Options:
            values = option_values(options)
            rules = Rules.read("RECOMMEND", values)
            rules.check(ranker is not None)
            quota_column(rules, self._sources.items)
            readers = [] if similar else [self._model, ranker]
            columns = ListColumns(
                rules,
                [each for each in readers if isinstance(each, RowModel)],
                self.items.columns,
                [] if self._users is None else self._users.table.column_names,
                [] if similar else self._ids.user,
            )
            repeat = statement_settings("RECOMMEND", RecommendOptions, values).repeat
            added = statement_settings("RECOMMEND", DetailOptions, values)
            if added.signals:
                raise Error("Only TO RECOMMEND gives the signals. Leave that option out.")
            if added.reasons:
                check_reasons(self._model.stored.metadata, similar)
            return _Options(rules, repeat, columns, added.reasons)

        kept = self._options.setdefault(ranker or self._model, {})
        return _kept(kept, (repr(options), ranker is None, similar), read)

    def _pipeline(
        self,
        asked: _Options,
        sources: Sources,
        ranker: RowModel | None,
        context: pa.Schema,
        similar: bool,
    ) -> Pipeline:
        def build() -> Pipeline:
            source = sources.for_items if similar else sources.for_users
            assert source is not None
            return build_pipeline(self._model, sources, source, asked.rules, ranker, context)

        if sources is not self._sources:
            return build()
        return _kept(asked.pipelines, (*context.names, *context.types), build)

    def _sources_of(self, items: Items, rules: Rules, ranker: RowModel | None) -> Sources:
        """For the items that a request names, with only the columns that its list reads."""
        if (asked := self._items(items, "items")) is None:
            return self._sources
        index = self._sources.items
        if index.numbers is None:
            return self._model.sources(asked)
        rows = index.rows
        # A model that cannot tell which items are alike goes by all their columns.
        if self._sources.likeness.is_the_models or not rules.diversity:
            models = [self._model, ranker] if ranker else [self._model]
            read = [name for model in models for name in model.stored.metadata.columns]
            read += [*self._ids.item, *rules.names, quota_column(rules, index) or ""]
            wanted = {name.lower() for name in read}
            rows = rows.select([name for name in rows.column_names if name.lower() in wanted])
        return self._model.sources(rows.take(self._rows_of(np.unique(index.places(asked)))))

    def _rows_of(self, places: np.ndarray) -> np.ndarray:
        index = self._sources.items
        places = places[places >= 0]
        return index.rows_of_items.take(places).items if index.has_further_rows else places

    @cached_property
    def _guest(self) -> pa.Table:
        """It has the types of real ids, since a rule may compare it, or a model read it as a number."""
        known = self._model.log.users if self._model.log is not None else self._users
        ids = [
            _GUEST_NUMBER
            if known is not None and _is_number(known.table[name].type)
            else _GUEST_TEXT
            for name in self._ids.user
        ]
        return _table(self._ids.user, [ids], "user")

    def _stored_columns(self, user_id: pa.Table) -> Columns:
        """The user's row of the table of users, which is NULL for one who is not there."""
        if self._users is None:
            return {}
        log = self._model.log
        numbers = self._users.numbers_beside(user_id, log.users if log else None)
        return _columns_of(self._users.table.take(pa.array(numbers, mask=numbers < 0)))

    def _listed(
        self,
        pipeline: Pipeline,
        queries: Queries,
        excluded: pa.Table | None,
        k: int,
        with_columns: bool,
        with_reasons: bool = False,
    ) -> Listed:
        if excluded is not None:
            places = pipeline.items.places(excluded)
            barred = Histories.of(np.zeros(len(places), np.intp), places, 1)
            queries = replace(queries, left_out=joined([queries.left_out, barred], 1))
        listed = pipeline.run(queries, int(k))
        entries = self.items.entries(pipeline.items, listed.items, with_columns)
        for entry, score in zip(entries, listed.scores.tolist(), strict=True):
            entry["score"] = None if score != score else score
        if with_reasons:
            assert self._model.log is not None
            reasons = reasons_for(pipeline, self._model.log, queries, listed).to_pylist()
            entries = [entry | reason for entry, reason in zip(entries, reasons, strict=True)]
        return entries

    def _items(self, items: Items, argument: str) -> pa.Table | None:
        if items is None:
            return None
        if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
            raise Error(f"{argument} is a list of items, not {type(items).__name__}.")
        return _table(self._ids.item, list(items), f"item of {argument}")


def option_values(options: Values) -> dict[str, object]:
    return {f"recommend.{k.removeprefix('recommend.')}": v for k, v in (options or {}).items()}


def _check_length(k: object) -> None:
    if not isinstance(k, Integral) or isinstance(k, bool) or k < 1:
        raise Error(f"k is the length of the list, a whole number from 1, not {k!r:.40}.")


def _kept(cache: dict[Hashable, Kept], key: Hashable, make: Callable[[], Kept]) -> Kept:
    """Requests choose the keys, so a full cache starts again."""
    if (value := cache.get(key)) is None:
        if len(cache) >= _MAX_KEPT:
            cache.clear()
        value = cache[key] = make()
    return value


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def _columns_of(table: pa.Table) -> Columns:
    return dict(zip(table.column_names, table.columns, strict=True))


def _merged(*sources: Columns) -> pa.Table:
    """One table, where a later source replaces a column whose name differs at most in case."""
    by_lower = {name.lower(): (name, column) for each in sources for name, column in each.items()}
    return pa.table(dict(by_lower.values()))


def _table(names: list[str], ids: list[object], what: str) -> pa.Table:
    if len(names) == 1 and not any(isinstance(each, tuple | list) for each in ids):
        return pa.Table.from_arrays([array_of(names[0], ids)], names)
    rows = [each if isinstance(each, tuple | list) else (each,) for each in ids]
    if any(len(row) != len(names) for row in rows):
        shape = f"one {names[0]}" if len(names) == 1 else f"a tuple of ({', '.join(names)})"
        raise Error(f"The {what} must be {shape}.")
    columns = [array_of(name, [row[place] for row in rows]) for place, name in enumerate(names)]
    return pa.Table.from_arrays(columns, names)
