"""TO RECOMMEND."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import duckdb

from sqlrec.compiler.options import at, option_values
from sqlrec.compiler.render import write_program
from sqlrec.database.base import Stage, Write
from sqlrec.language import syntax
from sqlrec.result import Result
from sqlrec.statements.context import Context, ProgramStatement
from sqlrec.statements.lists import ListClauses
from sqlrec_runtime.errors import listing
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.lists import check_recommending, event_columns, learned_from_events
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.spec.names import ColumnNames
from sqlrec_runtime.spec.outputs import ranked_label


class Recommend(ProgramStatement):
    def __init__(self, statement: syntax.Recommend) -> None:
        self._statement = statement
        self._values = option_values(statement.source, statement.options)
        self._prefix = "similar_" if statement.similar else ""

    def prepare(self, context: Context, folder: Path) -> Path:
        statement, source = self._statement, self._statement.source
        self._model = self._use(context.model_to_run(source, statement.model))
        users = context.columns_of(source, statement.query)
        clauses = ListClauses(statement, self._values, context)
        model = self._model.stored.metadata if self._model.stored else None
        items = clauses.columns.get("items")
        self._ranker = None
        if statement.ranker is not None:
            self._ranker = self._use(context.model_to_run(source, statement.ranker))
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
            return context.database.read_stages(stages, context.max_rows)
        return context.write(into, stages, stored, Write(verb="RECOMMEND"))

    def _typed(self, items: Stage) -> Stage:
        """With the types that FROM gave them, or else the training."""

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
        # A ranker, or towers within FROM and EXCEPT alone, may find each column on either side.
        is_plain = not (similar or learned_from_events(model) or clauses.asked.needs_events)
        both = ColumnNames(users + items)
        if is_plain and (model.events is None or all(map(both.find, model.columns))):
            both.bind_all(model.columns, "Each of the two queries")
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
