"""THEN, FROM, GIVEN and EXCEPT, for every verb that makes or measures lists."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from sqlrec.compiler.options import at, model_ref
from sqlrec.database.base import Stage
from sqlrec.language import syntax
from sqlrec.language.cursor import Cursor
from sqlrec.language.grammar import Clause, Want
from sqlrec.statements.context import Context, ModelToRun
from sqlrec.statements.model_verb import ModelVerb
from sqlrec_runtime.catalog.checks import check_ranker
from sqlrec_runtime.errors import listing
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.lists.event_columns import side_columns
from sqlrec_runtime.spec.lists.rules import Rules, is_of_the_first_stage
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.spec.models.list_checks import Asked, event_columns
from sqlrec_runtime.spec.options.declaration import OptionError
from sqlrec_runtime.spec.options.verbs import RecommendOptions
from sqlrec_runtime.spec.values.names import ColumnNames

_TITLES = {"items": "FROM", "given": "GIVEN", "seen": "EXCEPT"}
LISTS = tuple(Clause(keyword, Want.SUBQUERY) for keyword in _TITLES.values())
THEN = Clause("THEN", Want.STORED_MODEL)


@dataclass(frozen=True, kw_only=True)
class ListVerb(ModelVerb):
    legend = "lists is [FROM (items)] [GIVEN (events)] [EXCEPT (pairs)]"

    query: syntax.Query
    items: syntax.Query | None = None
    given: syntax.Query | None = None
    seen: syntax.Query | None = None
    into: syntax.Path | None = None

    def check_lists(self, rankers: Sequence[syntax.Name]) -> None:
        for name in rankers:
            model_ref(self.source, name)
        with self.at_model():
            Rules.read(self.word, self.values).check(bool(rankers))
            if self.given is None and self.settings(RecommendOptions).given:
                message = (
                    "recommend.given says how GIVEN is read. Add GIVEN (events), or leave it out."
                )
                raise OptionError("recommend.given", message, in_value=False)


class ListQueries(TypedDict):
    items: syntax.Query | None
    given: syntax.Query | None
    seen: syntax.Query | None


def parse_lists(cursor: Cursor) -> ListQueries:
    """[FROM (query)] [GIVEN (query)] [EXCEPT (query)], in any order"""
    unread = list(_TITLES.values())
    queries = {}
    while keyword := next(filter(cursor.accept, unread), None):
        unread.remove(keyword)
        queries[keyword] = cursor.subquery()
    return ListQueries(
        items=queries.get("FROM"), given=queries.get("GIVEN"), seen=queries.get("EXCEPT")
    )


def parse_model_and_ranker(cursor: Cursor) -> tuple[syntax.Name, syntax.Name | None]:
    """model [THEN ranker]"""
    return cursor.model(), cursor.model() if cursor.accept("THEN") else None


class ListClauses:
    """A statement's FROM, GIVEN and EXCEPT, with the columns that the database gives them."""

    def __init__(self, statement: ListVerb, context: Context) -> None:
        self._statement = statement
        self._context = context
        clauses = {"items": statement.items, "given": statement.given, "seen": statement.seen}
        self.queries = {name: query for name, query in clauses.items() if query is not None}
        self.columns = {
            name: context.columns_of(statement.source, q) for name, q in self.queries.items()
        }
        options = statement.settings(RecommendOptions)
        rules = Rules.read(statement.word, statement.values)
        self._label = options.label
        has_items, has_given, has_seen = (name in self.queries for name in clauses)
        self.asked = Asked(has_items, has_given, has_seen, options.repeat, rules.any)

    @property
    def files(self) -> dict[str, str | None]:
        """Each clause's staged file, as the program's template takes them."""
        return {name: f"{name}.parquet" if name in self.queries else None for name in _TITLES}

    def check_ids(self, model: ModelMetadata) -> None:
        if (ids := event_columns(model)) is not None:
            self._require("items", ids.item)
            self._require("given", [*ids.user, *ids.item])

    def check_measuring(self, model: ModelMetadata, columns: ColumnNames) -> None:
        """`columns` are those of the held-out pairs."""
        ids = event_columns(model)
        assert ids is not None
        # A model that keeps its users and items needs only their ids.
        columns.bind_all([*ids.user, *ids.item] if model.events else model.columns)
        self.check_ids(model)
        if not model.events:
            self._require("items", side_columns(model.features, "item"))
        users = list(filter(columns.find, side_columns(model.features, "user")))
        self.check_except({"users": users, "items": self.columns.get("items", ids.listed)})

    def check_ranker(
        self, ranker: ModelToRun, name: syntax.Name, first: ModelToRun, users: list[str]
    ) -> None:
        if ranker.stored is None or first.stored is None:
            return
        kept = first.stored.metadata.columns if first.stored.metadata.events else []
        offered = {each.lower(): each for each in [*kept, *users, *self.columns.get("items", ())]}
        read = [each for each in ranker.stored.metadata.columns if not is_of_the_first_stage(each)]
        with at(self._statement.source, name, self._statement.options):
            check_ranker(ranker.stored.metadata, self._label)
            ColumnNames(offered.values()).bind_all(read, "The query, with FROM (items),")

    def check_except(self, sides: dict[str, list[str]]) -> None:
        if (query := self.queries.get("seen")) is None:
            return
        seen = {name.lower() for name in self.columns["seen"]}
        shared = [[name for name in side if name.lower() in seen] for side in sides.values()]
        for names, (what, side) in zip(shared, sides.items(), strict=True):
            if not names:
                message = f"EXCEPT shares no column with the {what}, which have {listing(side)}."
                raise self._statement.source.error(f"{message} Select one of those.", query.span)
        first, second = sides
        text = (
            f"EXCEPT matches {first} on {listing(shared[0])}, and {second} on {listing(shared[1])}."
        )
        self._context.emit(Notice(text))

    def stage(self, folder: Path) -> dict[str, Stage]:
        """Stages the clauses, once it is clear that no query reads the table to be written."""
        statement = self._statement
        if statement.into is not None:
            for query in [statement.query, *self.queries.values()]:
                self._context.check_target(statement.source, query, statement.into)
        return {
            name: self._context.stage(q.text, folder / f"{name}.parquet")
            for name, q in self.queries.items()
        }

    def _require(self, clause: str, names: list[str]) -> None:
        if clause in self.queries:
            with at(self._statement.source, self.queries[clause]):
                ColumnNames(self.columns[clause]).bind_all(names, _TITLES[clause])
