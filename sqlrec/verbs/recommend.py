"""TO RECOMMEND: lists the best k items for each user of a query.

With SIMILAR, the query has items instead of users, and each gets its k most similar items.
`statements/lists.py` has the clauses FROM, GIVEN, EXCEPT and THEN. A worker process makes the
lists, or on Spark the executors do.
"""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self, TypedDict

from sqlrec.compiler.options import at
from sqlrec.compiler.render import write_program
from sqlrec.database.base import Stage, Write
from sqlrec.database.distributed import Distributed, Scoring
from sqlrec.language import syntax
from sqlrec.language.cursor import Cursor
from sqlrec.language.grammar import INTO, WITH, Clause, Want
from sqlrec.language.lexer import Kind
from sqlrec.result import Result
from sqlrec.statements.context import Context, written
from sqlrec.statements.lists import (
    LISTS,
    THEN,
    ListClauses,
    ListVerb,
    parse_lists,
    parse_model_and_ranker,
)
from sqlrec.statements.on_executors import can_distribute, store_for_executors
from sqlrec.statements.program import ProgramSteps
from sqlrec_runtime.catalog.models import find_model
from sqlrec_runtime.errors import listing
from sqlrec_runtime.scratch import scratch_folder
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.lists.event_columns import EventColumns
from sqlrec_runtime.spec.lists.rules import PROPENSITY_COLUMN, REASON_COLUMNS
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.spec.models.list_checks import check_reasons, check_recommending, event_columns
from sqlrec_runtime.spec.options.declaration import Groups
from sqlrec_runtime.spec.options.groups import STATEMENT_GROUPS
from sqlrec_runtime.spec.options.verbs import (
    DetailOptions,
    ExploreOptions,
    RecommendOptions,
    WorkerOptions,
)
from sqlrec_runtime.spec.outputs import ranked_label
from sqlrec_runtime.spec.values.names import ColumnNames


@dataclass(frozen=True, kw_only=True)
class Recommend(ListVerb):
    keywords = "TO RECOMMEND"
    usage = "k [SIMILAR] lists [WITH options] USING model [THEN ranker] [INTO table]"
    takes = Want.NOTHING
    clauses = (
        Clause("SIMILAR"),
        *LISTS,
        WITH,
        Clause("USING", Want.STORED_MODEL, required=True),
        THEN,
        INTO,
    )
    option_groups = STATEMENT_GROUPS["RECOMMEND"]

    k: int
    similar: bool = False
    ranker: syntax.Name | None = None

    @classmethod
    def help_topics(cls) -> dict[str, Groups]:
        groups = [(prefix, group) for prefix, group in cls.option_groups if prefix == "recommend."]
        return {"recommend": groups}

    @classmethod
    def parse(cls, cursor: Cursor) -> Self:
        k = cursor.peek()
        if k.kind is not Kind.NUMBER or not k.text.isdigit() or int(k.text) == 0:
            raise cursor.unexpected("the number of items for each user, such as 10")
        cursor.advance()
        similar = cursor.accept("SIMILAR")
        lists = parse_lists(cursor)
        options = cursor.options()
        cursor.expect("USING")
        model, ranker = parse_model_and_ranker(cursor)
        return cls(
            query=cursor.leading_query(),
            k=int(k.text),
            similar=similar,
            **lists,
            options=options,
            model=model,
            ranker=ranker,
            into=cursor.into(),
        )

    def check(self) -> list[str]:
        notices = super().check()
        if self.ranker and self.similar:
            message = "SIMILAR has no user for a ranker to read. Leave THEN out."
            raise self.source.error(message, self.ranker.span)
        self.check_lists([self.ranker] if self.ranker else [])
        with self.at_model():
            self.settings(ExploreOptions).check()
        return notices

    def steps(self) -> ProgramSteps:
        return _Steps(self)


class _Outcome(TypedDict):
    outputs: list[str]  # The files of the users, the items and the scores


class _Steps(ProgramSteps):
    def __init__(self, statement: Recommend) -> None:
        self._statement = statement
        # The result puts this before the names of the listed items' columns.
        self._prefix = "similar_" if statement.similar else ""

    def shortcut(self, context: Context) -> Result | None:
        """Makes the lists on the database's own machines, if it has any and there is an INTO.

        Without INTO, the rows must come to this machine anyway.
        """
        statement = self._statement
        database = context.database
        if statement.into is None or not isinstance(database, Distributed):
            return None
        self._find_models(context)
        models = list(filter(None, (self._model, self._ranker)))
        has_subqueries = any((statement.items, statement.given, statement.seen))
        if not can_distribute(context, models, has_subqueries):
            return None
        from sqlrec_runtime.data.dataset import Dataset
        from sqlrec_runtime.tasks.lists.recommend import ListMaker

        with scratch_folder() as folder:
            stages = self._check(context).stage(folder)
            ranker = self._ranker
            load = partial(
                ListMaker,
                store_for_executors(context, self._model),
                self._model.reference,
                [ranker.reference, store_for_executors(context, ranker)] if ranker else None,
                statement.k,
                statement.similar,
                statement.values,
                {clause: Dataset(stage.path) for clause, stage in stages.items()},
            )
            tasks = statement.settings(WorkerOptions).num_workers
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
            "recommend.py.j2",
            folder,
            statement,
            **clauses.files,
            k=statement.k,
            similar=statement.similar,
            model=self._model.reference,
            store=self._model.store,
            ranker=self._ranker and [self._ranker.reference, self._ranker.store],
            options=statement.values,
        )

    def publish(self, context: Context, folder: Path, outcome: _Outcome) -> Result:
        users, items, scores = (Stage.of(Path(file)) for file in outcome["outputs"])
        stages = [
            replace(self._stages["users"], path=users.path, rows=users.rows),
            self._with_item_types(items),
            self._with_reason_type(scores),
        ]
        into = self._statement.into
        stored = self._model.stored
        if into is None:
            then = f", then {self._ranker.stored}" if self._ranker else ""
            context.emit(Notice(f"Recommended with {stored}{then}."))
            return context.read(stages)
        return context.write(into, stages, stored, Write(verb="RECOMMEND"))

    def _find_models(self, context: Context) -> None:
        statement = self._statement
        source = self._statement.source
        self._model = self._find_model(context, source, statement.model)
        ranker_name = statement.ranker
        self._ranker = self._find_model(context, source, ranker_name) if ranker_name else None

    def _check(self, context: Context) -> ListClauses:
        """Checks the models against the queries' columns, and returns the clauses to stage."""
        statement = self._statement
        source = self._statement.source
        users = context.columns_of(source, statement.query)
        clauses = ListClauses(statement, context)
        model = self._model.stored.metadata if self._model.stored else None
        items = clauses.columns.get("items")
        if self._ranker and statement.ranker:
            clauses.check_ranker(self._ranker, statement.ranker, self._model, users)
        if model is not None:
            with statement.at_model():
                check_recommending(model, clauses.asked, statement.similar)
                if statement.settings(DetailOptions).reasons:
                    check_reasons(model, statement.similar)
                label = statement.settings(RecommendOptions).label
                ranked_label(model.label, None if self._ranker else label)
            items = items or (model.events.listed if model.events else None)
        if items is not None:
            self._check_result_names(clauses, users, [self._prefix + name for name in items])
        if model is not None and items is not None:
            with at(source, statement.model):
                self._check_columns(model, clauses, users, items)
        return clauses

    def _with_item_types(self, items: Stage) -> Stage:
        """Gives the items' columns the types that they have in FROM, or else had in training."""

        def renamed(types: dict[str, str]) -> dict[str, str]:
            prefixed = {self._prefix + name: kind for name, kind in types.items()}
            return {name: kind for name, kind in prefixed.items() if name in items.columns}

        if (from_clause := self._stages.get("items")) is not None:
            native = None if from_clause.native is None else renamed(from_clause.native)
            return replace(items, types=renamed(from_clause.types), native=native)
        return replace(items, types=renamed(self._types_in_training()))

    def _with_reason_type(self, scores: Stage) -> Stage:
        """Gives the column `because`, an item's id, the type that the id had in training."""
        _, because = REASON_COLUMNS
        if because not in scores.columns:
            return scores
        id_type = self._types_in_training().get(self._event_columns.item[0])
        return scores if id_type is None else replace(scores, types={because: id_type})

    def _types_in_training(self) -> dict[str, str]:
        import duckdb

        # The stored names go into SQL, so each is parsed as a type and written anew.
        return {column: str(duckdb.sqltype(t)) for column, t in self._event_columns.types.items()}

    @property
    def _event_columns(self) -> EventColumns:
        assert self._model.stored is not None and self._model.stored.metadata.events is not None
        return self._model.stored.metadata.events

    def _check_columns(
        self, model: ModelMetadata, clauses: ListClauses, users: list[str], items: list[str]
    ) -> None:
        """Checks that the query (`users`) and the items have the columns that the model reads."""
        ids = event_columns(model)
        similar = self._statement.similar
        # A model that only scores pairs of rows may find each of its columns on either side.
        is_plain = not (similar or find_model(model.type).id_groups or clauses.asked.needs_events)
        both = ColumnNames(users + items)
        if is_plain and (model.events is None or all(map(both.find, model.columns))):
            both.bind_all(model.columns, "The query, with FROM (items),")
            return
        assert ids is not None
        ColumnNames(users).bind_all(ids.item if similar else ids.user)
        clauses.check_ids(model)

    def _check_result_names(self, clauses: ListClauses, users: list[str], items: list[str]) -> None:
        """Refuses columns whose names would clash in the result, and checks EXCEPT's columns."""
        statement = self._statement
        source = self._statement.source
        taken = {name.lower() for name in users}
        if both := [name for name in items if name.lower() in taken]:
            message = (
                f"Both the users and the items have {listing(both)}. Rename it for the users or "
                "for the items, or leave it out."
            )
            if statement.items is None and not statement.similar:
                message += " To list the items that are like these, add SIMILAR before USING."
            raise source.error(message, (statement.items or statement.query).span)
        added_names = ["score", "rank"]
        if statement.settings(DetailOptions).reasons:
            added_names += REASON_COLUMNS
        if statement.settings(ExploreOptions).explore is not None:
            added_names.append(PROPENSITY_COLUMN)
        for side, place in ((users, statement.query), (items, statement.items or statement.model)):
            if clashes := [name for name in side if name.lower() in added_names]:
                raise source.error(
                    f"The result adds a column {clashes[0]} of its own. Rename this one.",
                    place.span,
                )
        names = ("items", "similar items") if statement.similar else ("users", "items")
        clauses.check_except(dict(zip(names, (users, items), strict=True)))
