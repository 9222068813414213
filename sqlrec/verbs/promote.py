"""TO PROMOTE: moves an alias to a candidate version, if that is better on a query's rows.

An alias, such as `prod` in `ctr@prod`, is a name for one version. The *current* version is the one
that it names now. A worker process compares the two, and this process moves the alias.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypedDict

from sqlrec.compiler.options import alias_name
from sqlrec.compiler.render import write_program
from sqlrec.database.base import Write
from sqlrec.language import syntax
from sqlrec.language.cursor import Cursor
from sqlrec.language.grammar import INTO, WITH, Clause, Want
from sqlrec.result import Result
from sqlrec.statements.context import Context
from sqlrec.statements.lists import (
    LISTS,
    ListClauses,
    ListVerb,
    parse_lists,
)
from sqlrec.statements.program import ProgramSteps
from sqlrec.statements.stages import staged
from sqlrec_runtime.catalog.checks import promoted_by
from sqlrec_runtime.catalog.models import find_model
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.models.list_checks import check_measuring, event_columns
from sqlrec_runtime.spec.options.declaration import OptionError
from sqlrec_runtime.spec.options.groups import STATEMENT_GROUPS
from sqlrec_runtime.spec.options.validation import GroupOptions
from sqlrec_runtime.spec.options.verbs import PromoteOptions
from sqlrec_runtime.spec.values.names import ColumnNames
from sqlrec_runtime.store.store import open_store
from sqlrec_runtime.store.stored import StoredModel


@dataclass(frozen=True, kw_only=True)
class Promote(ListVerb):
    keywords = "TO PROMOTE"
    usage = "model AS alias lists [WITH options] [INTO table]"
    clauses = (Clause("AS", Want.NOTHING, required=True), *LISTS, WITH, INTO)
    option_groups = STATEMENT_GROUPS["PROMOTE"]

    alias: syntax.Name

    @classmethod
    def parse(cls, cursor: Cursor) -> Self:
        model = cursor.model()
        cursor.expect("AS")
        return cls(
            query=cursor.leading_query(),
            model=model,
            alias=cursor.name("an alias"),
            **parse_lists(cursor),
            options=cursor.options(),
            into=cursor.into(),
        )

    def check(self) -> list[str]:
        notices = super().check()
        self.check_lists(rankers=[])
        alias_name(self.source, self.alias)
        return notices

    def steps(self) -> ProgramSteps:
        return _Steps(self)


class _Outcome(TypedDict):
    """What the generated program reports: these keys, and the other figures of the result's row."""

    promoted: bool
    high: float | None  # The upper end of the interval of the gain, if there was a comparison


class _Steps(ProgramSteps):
    def __init__(self, statement: Promote) -> None:
        self._statement = statement
        self._alias = alias_name(statement.source, statement.alias)
        self._current: StoredModel | None = None

    def prepare(self, context: Context, folder: Path) -> Path:
        statement = self._statement
        source = self._statement.source
        self._model = self._find_model(context, source, statement.model)
        columns = ColumnNames(context.columns_of(source, statement.query))
        clauses = ListClauses(statement, context)
        if candidate := self._model.stored:
            store = open_store(self._model.store)
            with statement.at_model():
                version = store.aliases(candidate.name).current().get(self._alias)
                if version is not None:
                    self._current = store.open_version(candidate.name, version)
                    self._current.require_trust(context.trust_code)
                    self.needs_new_process |= self._current.runs_own_code
                self._check(candidate, columns, clauses)
        clauses.stage(folder)
        context.stage(statement.query.text, folder / "input.parquet")
        return write_program(
            "promote.py.j2",
            folder,
            statement,
            candidate=self._model.reference,
            current=str(self._current) if self._current else None,
            store=self._model.store,
            **clauses.files,
            options=statement.values,
        )

    def publish(self, context: Context, folder: Path, outcome: _Outcome) -> Result:
        candidate = self._model.stored
        current = self._current
        assert candidate is not None
        name = f"{candidate.name}@{self._alias}"
        if not outcome["promoted"]:
            context.emit(Notice(f"{name} stays {current}: {candidate} {self._verdict(outcome)}."))
        elif self._move_alias(candidate):
            context.emit(Notice(f"{name} is now {candidate}."))
        else:
            raise Error(
                f"Another process moved {name} meanwhile, so it was left alone. Run this again."
            )
        result = Result.of([outcome], {"promoted": "bool", "metric": "string"})
        if (into := self._statement.into) is not None:
            stage = staged(result, folder / "output.parquet")
            context.database.write_table(into.parts, [stage], Write(verb="PROMOTE"))
        return result

    def _verdict(self, outcome: _Outcome) -> str:
        """Words why the candidate was not promoted."""
        if outcome["high"] is not None and outcome["high"] < 0:
            return "is worse"
        if margin := self._statement.values.get("promote.min_gain"):
            return f"does not clearly gain more than promote.min_gain = {margin}"
        return "is not clearly better"

    def _move_alias(self, candidate: StoredModel) -> bool:
        """Moves the alias, unless another process has moved it since. Returns whether it did."""
        aliases = open_store(self._model.store).aliases(candidate.name)
        compared = self._current.metadata.version if self._current else None
        return aliases.move(self._alias, candidate.metadata.version, expected=compared)

    def _check(self, candidate: StoredModel, columns: ColumnNames, clauses: ListClauses) -> None:
        """Checks that both versions can be measured in the same way on a query with these columns."""
        label = candidate.metadata.label
        group = self._statement.settings(GroupOptions).group
        promoted_by(candidate.metadata, self._statement.settings(PromoteOptions).metric, group)
        models = [stored.metadata for stored in (candidate, self._current) if stored]
        have_lists = all(event_columns(model) is not None for model in models)
        targets = {
            str([(part.task, part.classes, part.size) for part in model.labels]) for model in models
        }
        need_lists = any(find_model(model.type).list_metric for model in models)
        if not have_lists and (len(targets) > 1 or need_lists):
            raise Error(
                f"{candidate} and {self._current} predict different things, so they cannot be "
                "compared. To move the alias all the same, use ALTER MODEL."
            )
        if not have_lists and "recommend.label" in self._statement.values:
            message = (
                f"{candidate} is measured on its rows, so recommend.label has no effect. Of several "
                "labels, name one in the metric, as in promote.metric = auc_bought."
            )
            raise OptionError("recommend.label", message, in_value=False)
        if group:
            columns.bind_all([group])
        for model in models:
            check_measuring(model, clauses.asked)
            if have_lists:
                clauses.check_measuring(model, columns)
            else:
                columns.bind_all([*model.columns, *label.columns])
