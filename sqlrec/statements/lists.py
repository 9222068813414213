"""The clauses that TO RECOMMEND, TO EVALUATE and TO PROMOTE share for lists of items.

`FROM (items)` gives the items that may be listed, `GIVEN (events)` the users' events, and `EXCEPT
(pairs)` the pairs of a user and an item to leave out. In code, these three are named `items`,
`given` and `seen`. `model THEN ranker` has a second model order the first one's candidates.
"""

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
from sqlrec_runtime.spec.lists.rules import Rules, is_first_stage_column
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.spec.models.list_checks import ListRequirements, event_columns
from sqlrec_runtime.spec.options.declaration import OptionError
from sqlrec_runtime.spec.options.verbs import RecommendOptions
from sqlrec_runtime.spec.values.names import ColumnNames

# Each clause's name in code, and its keyword
_KEYWORDS = {"items": "FROM", "given": "GIVEN", "seen": "EXCEPT"}
LISTS = tuple(Clause(keyword, Want.SUBQUERY) for keyword in _KEYWORDS.values())
THEN = Clause("THEN", Want.STORED_MODEL)


@dataclass(frozen=True, kw_only=True)
class ListVerb(ModelVerb):
    """A verb that makes or measures lists of items."""

    legend = "lists is [FROM (items)] [GIVEN (events)] [EXCEPT (pairs)]"

    query: syntax.Query
    items: syntax.Query | None = None
    given: syntax.Query | None = None
    seen: syntax.Query | None = None
    into: syntax.Path | None = None

    def check_lists(self, rankers: Sequence[syntax.Name]) -> None:
        """Checks the rankers' names and the recommend.* options, without opening any model."""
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
    """Reads any of FROM (query), GIVEN (query) and EXCEPT (query), in any order."""
    unread = list(_KEYWORDS.values())
    queries = {}
    while keyword := next(filter(cursor.accept, unread), None):
        unread.remove(keyword)
        queries[keyword] = cursor.subquery()
    return ListQueries(
        items=queries.get("FROM"), given=queries.get("GIVEN"), seen=queries.get("EXCEPT")
    )


def parse_model_and_ranker(cursor: Cursor) -> tuple[syntax.Name, syntax.Name | None]:
    """Reads `model [THEN ranker]`."""
    model = cursor.model()
    ranker = cursor.model() if cursor.accept("THEN") else None
    return model, ranker


class ListClauses:
    """Checks and stages a statement's FROM, GIVEN and EXCEPT. Its dicts are by clause name."""

    def __init__(self, statement: ListVerb, context: Context) -> None:
        self._statement = statement
        self._context = context
        clauses = {"items": statement.items, "given": statement.given, "seen": statement.seen}
        self.queries = {name: query for name, query in clauses.items() if query is not None}
        self.columns = {
            name: context.columns_of(statement.source, query)
            for name, query in self.queries.items()
        }
        options = statement.settings(RecommendOptions)
        rules = Rules.read(statement.word, statement.values)
        self._label = options.label
        self.asked = ListRequirements(
            statement.items is not None,
            statement.given is not None,
            statement.seen is not None,
            options.repeat,
            rules.any,
        )

    @property
    def files(self) -> dict[str, str | None]:
        """Each clause's staged file, as the program's template takes them."""
        return {name: f"{name}.parquet" if name in self.queries else None for name in _KEYWORDS}

    def check_ids(self, model: ModelMetadata) -> None:
        """Requires the item's id columns in FROM, and the user's and the item's in GIVEN."""
        if (ids := event_columns(model)) is not None:
            self._require("items", ids.item)
            self._require("given", [*ids.user, *ids.item])

    def check_measuring(self, model: ModelMetadata, columns: ColumnNames) -> None:
        """Checks that the model's lists can be measured on held-out pairs with these `columns`."""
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
        """Checks that the ranker can order the candidates of the model `first`.

        Each column that the ranker reads must come from that model, the query (`users`) or FROM.
        """
        if ranker.stored is None or first.stored is None:
            return
        stored_columns = first.stored.metadata.columns if first.stored.metadata.events else []
        available = [*stored_columns, *users, *self.columns.get("items", ())]
        offered = {column.lower(): column for column in available}
        ranker_columns = ranker.stored.metadata.columns
        needed = [column for column in ranker_columns if not is_first_stage_column(column)]
        with at(self._statement.source, name, self._statement.options):
            check_ranker(ranker.stored.metadata, self._label)
            ColumnNames(offered.values()).bind_all(needed, "The query, with FROM (items),")

    def check_except(self, sides: dict[str, list[str]]) -> None:
        """Checks that EXCEPT shares a column with both sides, and says which columns are matched.

        `sides` has two entries, such as "users" and "items", each with the names of its columns.
        """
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
        """Stages the clauses, after checking that no query reads the table to be written."""
        statement = self._statement
        if statement.into is not None:
            for query in [statement.query, *self.queries.values()]:
                self._context.check_target(statement.source, query, statement.into)
        return {
            name: self._context.stage(query.text, folder / f"{name}.parquet")
            for name, query in self.queries.items()
        }

    def _require(self, clause: str, names: list[str]) -> None:
        if clause in self.queries:
            with at(self._statement.source, self.queries[clause]):
                ColumnNames(self.columns[clause]).bind_all(names, _KEYWORDS[clause])
