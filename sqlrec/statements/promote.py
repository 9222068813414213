"""TO PROMOTE."""

from pathlib import Path
from typing import Any

import pyarrow as pa

from sqlrec.compiler.options import at, option_values
from sqlrec.compiler.render import write_program
from sqlrec.database.base import Write
from sqlrec.language import syntax
from sqlrec.result import Result
from sqlrec.statements.context import Context
from sqlrec.statements.lists import ListClauses
from sqlrec.statements.program import ProgramStatement
from sqlrec.statements.stages import staged
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.lists.checks import (
    check_measuring,
    event_columns,
    learned_from_events,
    promoted_by,
)
from sqlrec_runtime.spec.options.declaration import OptionError
from sqlrec_runtime.spec.values.names import ColumnNames
from sqlrec_runtime.store.references import parse_alias
from sqlrec_runtime.store.store import StoredModel, open_store


class Promote(ProgramStatement):
    def __init__(self, statement: syntax.Promote) -> None:
        self._statement = statement
        self._alias = parse_alias(statement.alias.text)
        self._values = option_values(statement.source, statement.options)
        self._current: StoredModel | None = None

    def prepare(self, context: Context, folder: Path) -> Path:
        statement, source = self._statement, self._statement.source
        self._model = self._find_model(context, source, statement.model)
        columns = ColumnNames(context.columns_of(source, statement.query))
        clauses = ListClauses(statement, self._values, context)
        if candidate := self._model.stored:
            store = open_store(self._model.store)
            with at(source, statement.model, statement.options):
                version = store.aliases(candidate.name).current().get(self._alias)
                if version is not None:
                    self._current = store.open_version(candidate.name, version)
                    self._current.require_trust(context.trust_code)
                    self.needs_new_process |= self._current.runs_own_code
                self._check(candidate, columns, clauses)
        clauses.stage(folder)
        context.stage(statement.query.text, folder / "input.parquet")
        return write_program(
            folder,
            statement,
            candidate=self._model.reference,
            current=str(self._current) if self._current else None,
            store=self._model.store,
            **clauses.files,
            options=self._values,
        )

    def publish(self, context: Context, folder: Path, outcome: dict[str, Any]) -> Result:
        candidate, current = self._model.stored, self._current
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
        result = Result.of([outcome], {"promoted": pa.bool_(), "metric": pa.string()})
        if (into := self._statement.into) is not None:
            stage = staged(result.arrow(), folder / "output.parquet")
            context.database.write_table(into.parts, [stage], Write(verb="PROMOTE"))
        return result

    def _verdict(self, outcome: dict[str, Any]) -> str:
        if outcome["high"] < 0:
            return "is worse"
        if margin := self._values.get("promote.min_gain"):
            return f"does not clearly gain more than promote.min_gain = {margin}"
        return "is not clearly better"

    def _move_alias(self, candidate: StoredModel) -> bool:
        """False if it no longer names the version that the candidate was compared with."""
        aliases = open_store(self._model.store).aliases(candidate.name)
        compared = self._current.metadata.version if self._current else None
        return aliases.move(self._alias, candidate.metadata.version, expected=compared)

    def _check(self, candidate: StoredModel, columns: ColumnNames, clauses: ListClauses) -> None:
        label, group = candidate.metadata.label, self._values.get("validation.group")
        promoted_by(candidate.metadata, self._values.get("promote.metric"), group)
        models = [each.metadata for each in (candidate, self._current) if each]
        have_lists = all(event_columns(each) is not None for each in models)
        targets = {
            str([(part.task, part.classes, part.size) for part in each.labels]) for each in models
        }
        if not have_lists and (len(targets) > 1 or any(map(learned_from_events, models))):
            raise Error(
                f"{candidate} and {self._current} predict different things, so they cannot be "
                "compared. To move the alias all the same, use ALTER MODEL."
            )
        if not have_lists and "recommend.label" in self._values:
            message = (
                f"{candidate} is measured on its rows, so recommend.label has no effect. Of several "
                "labels, name one in the metric, as in promote.metric = auc_bought."
            )
            raise OptionError("recommend.label", message, in_value=False)
        columns.bind_all([str(group)] if group else [])
        for model in models:
            check_measuring(model, clauses.asked)
            if have_lists:
                clauses.check_measuring(model, columns)
            else:
                columns.bind_all([*model.columns, *label.columns])
