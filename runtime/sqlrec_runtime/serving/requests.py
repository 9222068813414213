"""Makes one list at a time for a loaded model: a user's recommendations, or an item's similar items.

A request is a batch of one for the pipeline of `recommending/`, which TO RECOMMEND also runs. This
module checks the arguments, builds the user's row and history, runs the pipeline, and converts its
result to Python's values. It leans on these terms:

- An `ItemIndex` has the items that may be listed, and an item's place is its position there.
- `Sources` find a model's candidates among the items of one index.
- A ranker is a second model that orders the candidates again, and rules are options such as where.
- The context has the user's columns that come with the request.
"""

import math
from dataclasses import replace

import numpy as np
import pyarrow as pa

from sqlrec_runtime.errors import Error, blamed_on_request
from sqlrec_runtime.features.encoded import Tally
from sqlrec_runtime.live.ids import ids_table
from sqlrec_runtime.recommending.building import build_pipeline, exploration_for, history_reader
from sqlrec_runtime.recommending.exploring import ExploredLists
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.history import joined, similar_queries
from sqlrec_runtime.recommending.models import ListModel, RowModel, Sources
from sqlrec_runtime.recommending.pipeline import Pipeline
from sqlrec_runtime.recommending.reasons import reasons_for
from sqlrec_runtime.recommending.rules import quota_column
from sqlrec_runtime.recommending.sources import Queries
from sqlrec_runtime.serving.exposures import ServedExposures
from sqlrec_runtime.serving.list_args import Items, ListArgs, ListResult, table_of_ids
from sqlrec_runtime.serving.list_options import CachedPipeline, CheckedOptions, OptionsCache, cached
from sqlrec_runtime.serving.listed_items import ListedItems, python_ids
from sqlrec_runtime.serving.user_events import UserEventReader
from sqlrec_runtime.serving.user_rows import UserRows
from sqlrec_runtime.spec.lists.rules import Rules
from sqlrec_runtime.spec.models.list_checks import refuse_shared_columns, require_log
from sqlrec_runtime.spec.options.verbs import ExploreOptions
from sqlrec_runtime.spec.values.names import ColumnNames


class ListMaker:
    """Makes the lists of one model.

    `items` has the items that may be listed, as FROM does in TO RECOMMEND, and by default they are
    the model's own. `users` has the users' columns.
    """

    def __init__(self, model: ListModel, items: pa.Table | None, users: pa.Table | None) -> None:
        if model.columns is None or (model.log is None and items is None):
            with blamed_on_request():
                require_log(model.stored.metadata, "a list")
        assert model.columns is not None
        self._model = model
        self._ids = model.columns
        if items is not None and users is not None:
            refuse_shared_columns(users.column_names, items.column_names)
        if items is not None:
            ColumnNames(items.column_names).bind_all(self._ids.item, "The table of items")
        self._users = UserRows(model, users)
        self._sources = model.sources(items)
        self.events = UserEventReader(model, self._users)
        self.items = ListedItems(self._sources.items, model.log)
        self._exposures = ServedExposures(model, self._sources.items)
        if items is not None:
            model.check_items(self._sources.items)
            self._sources.for_users.report(Tally())  # Gives the warnings about these items
        self._options = OptionsCache(model, self._sources.items, self._users.columns)

    def recommend(self, args: ListArgs, ranker: RowModel | None) -> ListResult:
        """Makes a user's list."""
        model = self._model
        with blamed_on_request():  # These errors quote only the request, so a client may see them.
            args.check()
            options, explore_options = self._options.read(args, ranker, similar=False)
            named = self._named_items(args)
            sources = self._sources_of(
                named.get("items"), options.rules, ranker, args.counted_column
            )
            context_columns = options.columns.context_columns(args.context or {})
            if args.history is not None or options.repeat not in (None, True):
                require_log(model.stored.metadata, "a user's own items")
            user_id = self._users.id_of(args.user)

        row = self._users.row_of(user_id, context_columns)
        # A model of rows may need more of the user's columns, which it has kept from its training.
        row = model.completed(row, "user", sources.items.column_names)
        trends = None
        if args.live is not None and (model.follows_trends or (ranker and ranker.reads_signals)):
            trends = args.live.trends(model)  # The signals of what sells, with live events counted
        now = None if trends is None else trends.now_on_clock
        reader = history_reader(
            model, sources.items, self._sources.new_items, options.repeat, now=now
        )
        queries = self.events.queries(args, reader, row, named.get("history"))

        with options.columns.explaining_unknown_columns(args.context or {}):
            cached_pipeline = self._pipeline(options, sources, ranker, row.schema, similar=False)
            pipeline = cached_pipeline.with_trends(trends)
            pipeline = self._with_exploration(
                pipeline, explore_options, args, row.schema, similar=False
            )
            result = self._run(pipeline, queries, args, named, options.reasons)

        if args.with_facts:
            result.known_user = self.events.is_known(args, user_id, queries)
            if not (args.recent or args.kinds) and _has_all(queries.histories, args.history):
                named.pop("history")  # Looking its items up again would find none unknown.
            result.unknown_items = self._unknown_items(args, named)
        return result

    def check(self, args: ListArgs, ranker: RowModel | None) -> None:
        """Refuses the options and the context that `recommend` would, without making the list."""
        with blamed_on_request():
            options, _ = self._options.read(args, ranker, similar=False)
            options.columns.context_columns(args.context or {})

    def similar(self, args: ListArgs) -> ListResult:
        """Makes the list of the items that are most like one item."""
        with blamed_on_request():
            args.check()
            options, explore_options = self._options.read(args, ranker=None, similar=True)
            named = self._named_items(args)
            sources = self._sources_of(named.get("items"), options.rules, ranker=None)
            context_columns = options.columns.context_columns(args.context or {})
            if options.repeat is not None or args.skip_shown is not None:
                option = "skip_shown" if options.repeat is None else "repeat"
                raise Error(f"Similar items are the same for every user. Leave {option} out.")
            row = item_id = table_of_ids(self._ids.item, [args.item], "item")

        places = self._sources.items.places(row)
        if places[0] >= 0:  # The index has the item, so its other columns are known too.
            row = self._sources.items.described.take(places)
        user = self._users.row_without_user(context_columns)
        queries = similar_queries(self._model.completed(row, "item"), sources.items)
        with options.columns.explaining_unknown_columns(args.context or {}):
            pipeline = self._pipeline(
                options, sources, ranker=None, context=user.schema, similar=True
            ).as_trained
            pipeline = self._with_exploration(
                pipeline, explore_options, args, row.schema, similar=True
            )
            result = self._run(pipeline, replace(queries, context=user), args, named)
        if args.with_facts:
            result.unknown_items = self._unknown_items(args, named)
            if self._are_unknown(item_id)[0]:
                result.unknown_items.insert(0, args.item)
        return result

    def _pipeline(
        self,
        options: CheckedOptions,
        sources: Sources,
        ranker: RowModel | None,
        context: pa.Schema,
        similar: bool,
    ) -> CachedPipeline:
        """Returns the pipeline for these options. `context` is the schema of the user's row."""

        def build() -> CachedPipeline:
            source = sources.chosen(similar)
            return CachedPipeline(
                build_pipeline(self._model, sources, source, options.rules, ranker, context)
            )

        if sources is not self._sources:  # The request names its own items, so nothing is reused.
            return build()
        return cached(options.pipelines, (*context.names, *context.types), build)

    def _with_exploration(
        self,
        pipeline: Pipeline,
        explore_options: ExploreOptions | None,
        args: ListArgs,
        query_schema: pa.Schema,
        similar: bool,
    ) -> Pipeline:
        """Returns the pipeline set to list some random items, if the option explore asks for that."""
        if explore_options is None or explore_options.explore is None:
            return pipeline
        items = pipeline.items
        exposures = self._exposures.of(items, args.live)
        exploration = exploration_for(
            self._model, items, explore_options, query_schema, similar, exposures
        )
        return replace(pipeline, exploration=exploration)

    def _sources_of(
        self,
        named_items: pa.Table | None,
        rules: Rules,
        ranker: RowModel | None,
        also_read: str | None = None,
    ) -> Sources:
        """Returns the sources for the items that a request names, or else for all served items.

        The named items get only the columns that the list reads, which include `also_read`.
        """
        if named_items is None:
            return self._sources
        index = self._sources.items
        if index.numbers is None:  # There is no table of items, so the model has all their columns.
            return self._model.sources(named_items)
        rows = index.rows
        # For diversity, a model that cannot tell which items are alike needs all their columns.
        if self._sources.likeness.is_the_models or not rules.diversity:
            models = [self._model, ranker] if ranker else [self._model]
            read_columns: list[str] = []
            for model in models:
                read_columns += model.stored.metadata.columns
            read_columns += [
                *self._ids.item,
                *rules.names,
                quota_column(rules, index) or "",
                also_read or "",
            ]
            lower_names = {name.lower() for name in read_columns}
            rows = rows.select([name for name in rows.column_names if name.lower() in lower_names])
        places = np.unique(index.places(named_items))
        return self._model.sources(rows.take(self._rows_of(places)))

    def _rows_of(self, places: np.ndarray) -> np.ndarray:
        """Returns the numbers of all rows of the items at these places. An item may have several."""
        index = self._sources.items
        places = places[places >= 0]
        return index.rows_of_items.take(places).items if index.has_further_rows else places

    def _run(
        self,
        pipeline: Pipeline,
        queries: Queries,
        args: ListArgs,
        named: dict[str, pa.Table],
        with_reasons: bool = False,
    ) -> ListResult:
        """Runs the pipeline without the excluded and the already shown items, and builds the result."""
        excluded = [named["exclude"]] if "exclude" in named else []
        if args.live_user is not None and args.live_user.shown:
            excluded.append(ids_table(self._ids.item, list(args.live_user.shown)))
        for places in map(pipeline.items.places, excluded):
            excluded_places = Histories.of(np.zeros(len(places), np.intp), places, count=1)
            queries = replace(
                queries, left_out=joined([queries.left_out, excluded_places], count=1)
            )
        listed = pipeline.run(queries, int(args.k))
        entries = self.items.entries(pipeline.items, listed.items, args.with_columns)
        for entry, score in zip(entries, listed.scores.tolist(), strict=True):
            entry["score"] = None if math.isnan(score) else score
        result = ListResult(entries, rows=(pipeline.items, listed.items))
        if isinstance(listed, ExploredLists):
            result.propensities = listed.propensities.tolist()
            for entry, propensity in zip(entries, result.propensities, strict=True):
                entry["propensity"] = propensity
        if with_reasons:
            assert self._model.log is not None
            reasons, causes = reasons_for(pipeline, self._model.log, queries, listed).columns
            for entry, reason, because in zip(
                entries, reasons.to_pylist(), python_ids(causes), strict=True
            ):
                entry |= {"reason": reason, "because": because}
        if args.counted_column is not None:
            column = ColumnNames(pipeline.items.described.column_names).bind(args.counted_column)
            values = pipeline.items.values(column, self._model.stored.metadata.features)
            result.counted_values = values.keys_of(listed.items)
        return result

    def _named_items(self, args: ListArgs) -> dict[str, pa.Table]:
        """Returns the item ids in each of the request's fields as a table, by the field's name."""
        lists: dict[str, Items] = {
            "history": args.history,
            "recent": args.recent,
            "exclude": args.exclude,
            "items": args.items,
        }
        return {
            name: table_of_ids(self._ids.item, list(ids), f"item of {name}")
            for name, ids in lists.items()
            if ids is not None
        }

    def _unknown_items(self, args: ListArgs, named: dict[str, pa.Table]) -> list[object]:
        """Returns the request's item ids that the model knows nothing of, each once."""
        unknown: dict[object, object] = {}
        for name, table in named.items():
            ids = getattr(args, name)
            for position in np.flatnonzero(self._are_unknown(table)):
                item = ids[position]
                key = tuple(item) if isinstance(item, list) else item
                unknown.setdefault(key, item)
        return list(unknown.values())

    def _are_unknown(self, items: pa.Table) -> np.ndarray:
        """Returns a mask of the items that the model neither knows, nor can judge by their columns."""
        log = self._model.log
        is_unknown = np.ones(len(items), bool) if log is None else log.items.numbers(items) < 0
        if not is_unknown.any() or self._sources.items.numbers is None:
            return is_unknown
        if isinstance(self._model, RowModel):
            return is_unknown & (self._sources.items.places(items) < 0)
        new_items = self._sources.new_items
        if new_items is None:
            return is_unknown
        return is_unknown & (new_items.nearest_to(items).lengths == 0)


def _has_all(events: Histories, items: Items) -> bool:
    """Whether the history has an event for each of the items, so that the model knows them all.

    The answer is False if known items stand in for one that the model does not know.
    """
    return isinstance(items, list) and events.stands_for is None and len(events.items) == len(items)
