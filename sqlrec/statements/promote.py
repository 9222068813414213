"""TO PROMOTE."""

from pathlib import Path
from typing import Any

import pyarrow as pa

from sqlrec.compiler.options import at, option_values
from sqlrec.compiler.render import write_program
from sqlrec.language import syntax
from sqlrec.result import Result
from sqlrec.statements.context import Context, ProgramStatement
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.columns import columns_of
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.metrics import promotion_metric
from sqlrec_runtime.spec.names import ColumnNames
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
        self._model = self._use(context.model_to_run(source, statement.model))
        columns = ColumnNames(context.columns_of(source, statement.query))
        if candidate := self._model.stored:
            store = open_store(self._model.store)
            with at(source, statement.model, statement.options):
                version = store.aliases(candidate.name).current().get(self._alias)
                if version is not None:
                    self._current = store.open_version(candidate.name, version)
                    self._current.require_trust(context.trust_code)
                    self.needs_new_process |= self._current.runs_own_code
                self._check(candidate, columns)
        context.stage(statement.query.text, folder / "input.parquet")
        return write_program(
            folder,
            statement,
            candidate=self._model.reference,
            current=str(self._current) if self._current else None,
            store=self._model.store,
            options=self._values,
        )

    def publish(self, context: Context, folder: Path, outcome: dict[str, Any]) -> Result:
        candidate, current = self._model.stored, self._current
        assert candidate is not None
        name = f"{candidate.name}@{self._alias}"
        if not outcome["promoted"]:
            context.emit(Notice(f"{name} stays {current}: {candidate} is not clearly better."))
        elif self._move_alias(candidate):
            context.emit(Notice(f"{name} is now {candidate}."))
        else:
            raise Error(
                f"Another process moved {name} meanwhile, so it was left alone. Run this again."
            )
        return Result.of([outcome], {"promoted": pa.bool_(), "metric": pa.string()})

    def _move_alias(self, candidate: StoredModel) -> bool:
        """False if it no longer names the version that the candidate was compared with."""
        aliases = open_store(self._model.store).aliases(candidate.name)
        compared = self._current.metadata.version if self._current else None
        return aliases.move(self._alias, candidate.metadata.version, expected=compared)

    def _check(self, candidate: StoredModel, columns: ColumnNames) -> None:
        label, group = candidate.metadata.label, self._values.get("validation.group")
        promotion_metric(label, self._values.get("promote.metric"), group)
        models = [each.metadata for each in (candidate, self._current) if each]
        targets = {
            str([(part.task, part.classes, part.size) for part in each.labels]) for each in models
        }
        if len(targets) > 1:
            raise Error(
                f"{candidate} and {self._current} predict different things, so they cannot be "
                "compared. To move the alias all the same, use ALTER MODEL."
            )
        features = columns_of(feature for each in models for feature in each.features)
        columns.bind_all([*features, *label.columns, *([str(group)] if group else [])])
