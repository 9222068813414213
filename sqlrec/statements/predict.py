"""TO PREDICT. The query, the scoring and a server's load of the result run side by side."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from sqlrec.compiler.options import at, option_values
from sqlrec.compiler.render import write_program
from sqlrec.database.base import Stage, Write
from sqlrec.language import syntax
from sqlrec.result import Result
from sqlrec.statements.context import Context, Program, ProgramStatement
from sqlrec_runtime.data import parts
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.declaration import OptionError
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.groups import statement_settings
from sqlrec_runtime.spec.lists import needed_columns
from sqlrec_runtime.spec.names import ColumnNames
from sqlrec_runtime.spec.options import PredictOptions
from sqlrec_runtime.spec.outputs import choose_outputs

_FRONT_OPTIONS = ("predict.mode", "predict.partition_by")


class Predict(ProgramStatement):
    def __init__(self, statement: syntax.Predict) -> None:
        self._statement = statement
        self._source = statement.source
        self._targets = [statement.column]
        self._values = option_values(statement.source, statement.options)
        self._settings = statement_settings("PREDICT", PredictOptions, self._values)

    def prepare(self, context: Context, folder: Path) -> Path:
        statement, source = self._statement, self._source
        self._model = self._use(context.model_to_run(source, statement.model))
        columns = ColumnNames(context.columns_of(source, statement.query))
        if stored := self._model.stored:
            with at(source, statement.model, statement.options):
                self._targets = list(
                    choose_outputs(stored.metadata, self._settings.output, statement.column)
                )
                columns.bind_all(needed_columns(stored.metadata))
        with at(source, statement.model, statement.options):
            self._write = self._way_to_write(columns)
        self._check_table(context, columns.names)
        ending = ".parquet" * context.compiling  # Else the rows come in parts: see `finish`.
        if context.compiling:
            context.stage(statement.query.text, folder / "input.parquet")
        return write_program(
            folder,
            statement,
            data=f"input{ending}",
            output=f"output{ending}",
            model=self._model.reference,
            store=self._model.store,
            column=context.database.folded(statement.column),
            options={
                name: value for name, value in self._values.items() if name not in _FRONT_OPTIONS
            },
        )

    def finish(self, context: Context, folder: Path, program: Program) -> Result:
        self._input = context.stage(self._statement.query.text, folder / "input")
        parts.complete(self._input.path)
        is_long = len(parts.files_of(self._input.path)) > 1
        if not (is_long and self._statement.table and context.database.loads_while_scoring):
            return super().finish(context, folder, program)
        next(parts.follow(folder / "output", program.poll))
        output = replace(Stage.of(folder / "output"), rows=self._input.rows, meanwhile=program.poll)
        result = self._deliver(context, output)
        program.wait()
        return result

    def publish(self, context: Context, folder: Path, outcome: dict[str, Any]) -> Result:
        return self._deliver(context, Stage.of(folder / "output"))

    def _deliver(self, context: Context, output: Stage) -> Result:
        table, stored = self._statement.table, self._model.stored
        written = {name.lower() for name in output.columns}
        kept = [name for name in self._input.columns if name.lower() not in written]
        stages = [replace(self._input, columns=kept), output]
        if table is None:
            context.emit(Notice(f"Predicted with {stored}."))
            return context.database.read_stages(stages, context.max_rows)
        self._check_table(context, kept)  # Another process may have made it meanwhile.
        return context.write(table, stages, stored, self._write)

    def _way_to_write(self, columns: ColumnNames) -> Write:
        key = self._settings.partition_by
        if key is not None and key.lower() == self._statement.column.lower():
            raise OptionError("predict.partition_by", f"{key} is the target. Name another column.")
        try:
            return Write(
                verb="PREDICT",
                append=self._settings.mode == "append",
                partition_by=key and columns.bind(key),
                replace=self._settings.mode == "replace",
            )
        except Error as error:
            raise OptionError("predict.partition_by", str(error)) from None

    def _check_table(self, context: Context, selected: list[str]) -> None:
        table, column = self._statement.table, self._targets[0]
        if table is None:
            return
        columns = context.check_target(self._source, self._statement.query, table)
        if columns is not None and self._write.keeps_rows:
            with at(self._source, table):
                self._write.bind(table.parts, [*selected, *self._targets], columns)
        if columns is None or self._settings.mode or ColumnNames(columns).find(column):
            return
        raise self._source.error(
            f"The table {'.'.join(table.parts)} exists and has no column {column}, so it holds "
            "other data. TO PREDICT writes a whole table: choose a new name, or add "
            "WITH predict.mode = replace to replace this one.",
            table.span,
        )
