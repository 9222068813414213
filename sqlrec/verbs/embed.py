"""TO EMBED: adds a column with a model's vector for the user or the item of each row."""

from pathlib import Path

from sqlrec.compiler.render import write_program
from sqlrec.database.base import Stage, Write
from sqlrec.result import Result
from sqlrec.statements.column_verb import ColumnVerb
from sqlrec.statements.context import Context
from sqlrec.statements.program import ProgramSteps
from sqlrec.statements.stages import beside, notify_of_replaced_columns
from sqlrec_runtime.catalog.checks import embedded_side
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.options.groups import STATEMENT_GROUPS
from sqlrec_runtime.spec.options.verbs import EmbedOptions
from sqlrec_runtime.spec.values.names import ColumnNames


class Embed(ColumnVerb):
    keywords = "TO EMBED"
    option_groups = STATEMENT_GROUPS["EMBED"]

    def steps(self) -> ProgramSteps:
        return _Steps(self)


class _Steps(ProgramSteps):
    """Stages the query, has a worker compute the vectors, and sets them beside the query's columns."""

    def __init__(self, statement: Embed) -> None:
        self._statement = statement

    def prepare(self, context: Context, folder: Path) -> Path:
        statement = self._statement
        source = self._statement.source
        self._model = self._find_model(context, source, statement.model)
        columns = ColumnNames(context.columns_of(source, statement.query))
        if stored := self._model.stored:
            with statement.at_model():
                embedded_side(stored.metadata, columns, statement.settings(EmbedOptions).side)
        notify_of_replaced_columns(columns.names, [statement.column], context.emit)
        self._input = context.stage_input(source, statement.query, statement.into, folder)
        return write_program(
            "embed.py.j2",
            folder,
            statement,
            model=self._model.reference,
            store=self._model.store,
            column=context.database.folded(statement.column),
            options=statement.values,
        )

    def publish(self, context: Context, folder: Path, outcome: object) -> Result:
        statement = self._statement
        stored = self._model.stored
        stages = beside(self._input, Stage.of(folder / "output.parquet"))
        if statement.into is None:
            context.emit(Notice(f"Embedded with {stored}."))
            return context.read(stages)
        return context.write(statement.into, stages, stored, Write(verb="EMBED"))
