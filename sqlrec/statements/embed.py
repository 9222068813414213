"""TO EMBED."""

from pathlib import Path
from typing import Any

from sqlrec.compiler.options import at, option_values
from sqlrec.compiler.render import write_program
from sqlrec.database.base import Stage, Write
from sqlrec.language import syntax
from sqlrec.result import Result
from sqlrec.statements.context import Context
from sqlrec.statements.program import ProgramStatement
from sqlrec.statements.stages import beside, tell_replaced
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.lists.checks import embedded_side
from sqlrec_runtime.spec.options.groups import statement_settings
from sqlrec_runtime.spec.options.verbs import EmbedOptions
from sqlrec_runtime.spec.values.names import ColumnNames


class Embed(ProgramStatement):
    def __init__(self, statement: syntax.Embed) -> None:
        self._statement = statement
        self._values = option_values(statement.source, statement.options)

    def prepare(self, context: Context, folder: Path) -> Path:
        statement, source = self._statement, self._statement.source
        self._model = self._find_model(context, source, statement.model)
        columns = ColumnNames(context.columns_of(source, statement.query))
        if stored := self._model.stored:
            with at(source, statement.model, statement.options):
                side = statement_settings("EMBED", EmbedOptions, self._values).side
                embedded_side(stored.metadata, columns, side)
        tell_replaced(columns.names, [statement.column], context.emit)
        self._input = context.stage_input(source, statement.query, statement.table, folder)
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
        stages = beside(self._input, Stage.of(folder / "output.parquet"))
        if statement.table is None:
            context.emit(Notice(f"Embedded with {stored}."))
            return context.read(stages)
        return context.write(statement.table, stages, stored, Write(verb="EMBED"))
