"""TO EMBED."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from sqlrec.compiler.options import at, option_values
from sqlrec.compiler.render import write_program
from sqlrec.database.base import Stage, Write
from sqlrec.language import syntax
from sqlrec.result import Result
from sqlrec.statements.context import Context, ProgramStatement
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.groups import statement_settings
from sqlrec_runtime.spec.lists import embedded_side
from sqlrec_runtime.spec.names import ColumnNames
from sqlrec_runtime.spec.options import EmbedOptions


class Embed(ProgramStatement):
    def __init__(self, statement: syntax.Embed) -> None:
        self._statement = statement
        self._values = option_values(statement.source, statement.options)

    def prepare(self, context: Context, folder: Path) -> Path:
        statement, source = self._statement, self._statement.source
        self._model = self._use(context.model_to_run(source, statement.model))
        columns = ColumnNames(context.columns_of(source, statement.query))
        if stored := self._model.stored:
            with at(source, statement.model, statement.options):
                side = statement_settings("EMBED", EmbedOptions, self._values).side
                embedded_side(stored.metadata, columns, side)
        if statement.table is not None:
            context.check_target(source, statement.query, statement.table)
        self._input = context.stage(statement.query.text, folder / "input.parquet")
        return write_program(
            folder,
            statement,
            model=self._model.reference,
            store=self._model.store,
            column=context.database.folded(statement.column),
            options=self._values,
        )

    def publish(self, context: Context, folder: Path, outcome: dict[str, Any]) -> Result:
        statement, stored = self._statement, self._model.stored
        kept = [name for name in self._input.columns if name.lower() != statement.column.lower()]
        stages = [replace(self._input, columns=kept), Stage.of(folder / "output.parquet")]
        if statement.table is None:
            context.emit(Notice(f"Embedded with {stored}."))
            return context.database.read_stages(stages, context.max_rows)
        return context.write(statement.table, stages, stored, Write(verb="EMBED"))
