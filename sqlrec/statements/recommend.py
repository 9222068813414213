"""TO RECOMMEND."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import duckdb

from sqlrec.compiler.options import at, option_values
from sqlrec.compiler.render import write_program
from sqlrec.database.base import Stage, Write
from sqlrec.database.distributed import Distributed, Scoring
from sqlrec.language import syntax
from sqlrec.result import Result
from sqlrec.statements.context import Context, written
from sqlrec.statements.lists import ListClauses
from sqlrec.statements.on_executors import can_distribute, store_within_reach
from sqlrec.statements.program import ProgramStatement
from sqlrec_runtime.errors import listing
from sqlrec_runtime.scratch import scratch_folder
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.lists.checks import check_recommending, event_columns, learned_from_events
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.spec.options.groups import statement_settings
from sqlrec_runtime.spec.options.verbs import WorkerOptions
from sqlrec_runtime.spec.outputs import ranked_label
from sqlrec_runtime.spec.values.names import ColumnNames


class Recommend(ProgramStatement):
    def __init__(self, statement: syntax.Recommend) -> None:
        self._statement = statement
        self._values = option_values(statement.source, statement.options)
        self._prefix = "similar_" if statement.similar else ""

    def shortcut(self, context: Context) -> Result | None:
        """Without INTO, the rows must come to this machine anyway."""
        statement, database = self._statement, context.database
        if statement.into is None or not isinstance(database, Distributed):
            return None
        self._find_models(context)
        models = list(filter(None, (self._model, self._ranker)))
        if not can_distribute(
            context, models, any((statement.items, statement.given, statement.seen))
        ):
            return None
        from sqlrec_runtime.data.dataset import Dataset
        from sqlrec_runtime.tasks.lists.recommend import ListMaker

        with scratch_folder() as folder:
            stages, ranker = self._check(context).stage(folder), self._ranker
            load = partial(
                ListMaker,
                store_within_reach(context, self._model),
                self._model.reference,
                [ranker.reference, store_within_reach(context, ranker)] if ranker else None,
                statement.k,
                statement.similar,
                self._values,
                {clause: Dataset(stage.path) for clause, stage in stages.items()},
            )
            tasks = statement_settings("RECOMMEND", WorkerOptions, self._values).num_workers
            scoring = Scoring(
                statement.query.text, lambda users: partial(load, users), tasks, distinct=True
            )
            rows = database.score_into(statement.into.parts, Write(verb="RECOMMEND"), scoring)
        return written(statement.into, rows, self._model.stored)

    def prepare(self, context: Context, folder: Path) -> Path:
        statement = self._statement
        self._find_models(context)
        clauses = self._check(context)
        self._stages = clauses.stage(folder)
        self._stages["users"] = context.stage(statement.query.text, folder / "users.parquet")
        return write_program(
            folder,
            statement,
            **clauses.files,
            k=statement.k,
            similar=statement.similar,
            model=self._model.reference,
            store=self._model.store,
            ranker=self._ranker and [self._ranker.reference, self._ranker.store],
            options=self._values,
        )

    def publish(self, context: Context, folder: Path, outcome: dict[str, Any]) -> Result:
        users, items, scores = (Stage.of(Path(file)) for file in outcome["outputs"])
        stages = [
            replace(self._stages["users"], path=users.path, rows=users.rows),
            self._typed(items),
            scores,
        ]
        into, stored = self._statement.into, self._model.stored
        if into is None:
            then = f", then {self._ranker.stored}" if self._ranker else ""
            context.emit(Notice(f"Recommended with {stored}{then}."))
            return context.read(stages)
        return context.write(into, stages, stored, Write(verb="RECOMMEND"))

    def _find_models(self, context: Context) -> None:
        statement, source = self._statement, self._statement.source
        self._model = self._find_model(context, source, statement.model)
        then = statement.ranker
        self._ranker = self._find_model(context, source, then) if then else None

    def _check(self, context: Context) -> ListClauses:
        statement, source = self._statement, self._statement.source
        users = context.columns_of(source, statement.query)
        clauses = ListClauses(statement, self._values, context)
        model = self._model.stored.metadata if self._model.stored else None
        items = clauses.columns.get("items")
        if self._ranker and statement.ranker:
            clauses.check_ranker(self._ranker, statement.ranker, self._model, users)
        if model is not None:
            with at(source, statement.model, statement.options):
                check_recommending(model, clauses.asked, statement.similar)
                ranked_label(
                    model.label, None if self._ranker else self._values.get("recommend.label")
                )
            items = items or (model.events.listed if model.events else None)
        if items is not None:
            self._check_names(clauses, users, [self._prefix + name for name in items])
        if model is not None and items is not None:
            with at(source, statement.model):
                self._check_columns(model, clauses, users, items)
        return clauses

    def _typed(self, items: Stage) -> Stage:
        """The items' columns with the types that they have in FROM, or else had in training."""

        def renamed(types: dict[str, str]) -> dict[str, str]:
            return {
                self._prefix + k: v for k, v in types.items() if self._prefix + k in items.columns
            }

        if (asked := self._stages.get("items")) is not None:
            native = None if asked.native is None else renamed(asked.native)
            return replace(items, types=renamed(asked.types), native=native)
        assert self._model.stored is not None and self._model.stored.metadata.events is not None
        # They go into SQL, so each is parsed as a type and written anew.
        types = {
            k: str(duckdb.sqltype(v)) for k, v in self._model.stored.metadata.events.types.items()
        }
        return replace(items, types=renamed(types))

    def _check_columns(
        self, model: ModelMetadata, clauses: ListClauses, users: list[str], items: list[str]
    ) -> None:
        ids, similar = event_columns(model), self._statement.similar
        # A model that only scores pairs of rows may find each of its columns on either side.
        is_plain = not (similar or learned_from_events(model) or clauses.asked.needs_events)
        both = ColumnNames(users + items)
        if is_plain and (model.events is None or all(map(both.find, model.columns))):
            both.bind_all(model.columns, "The query, with FROM (items),")
            return
        assert ids is not None
        ColumnNames(users).bind_all(ids.item if similar else ids.user)
        clauses.check_ids(model)

    def _check_names(self, clauses: ListClauses, users: list[str], items: list[str]) -> None:
        statement, source = self._statement, self._statement.source
        taken = {name.lower() for name in users}
        if both := [name for name in items if name.lower() in taken]:
            message = (
                f"Both the users and the items have {listing(both)}. Rename it on one "
                "side, or leave it out."
            )
            raise source.error(message, (statement.items or statement.query).span)
        for side, place in ((users, statement.query), (items, statement.items or statement.model)):
            if added := [name for name in side if name.lower() in ("score", "rank")]:
                raise source.error(
                    f"The result adds a column {added[0]} of its own. Rename this one.", place.span
                )
        names = ("items", "similar items") if statement.similar else ("users", "items")
        clauses.check_except(dict(zip(names, (users, items), strict=True)))
