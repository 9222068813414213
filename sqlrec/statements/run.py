"""TO RUN."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import pyarrow as pa

from sqlrec.compiler.command import check_command
from sqlrec.compiler.options import at
from sqlrec.compiler.render import write_program
from sqlrec.database.base import Stage, Write
from sqlrec.interrupts import interruptible
from sqlrec.language import syntax
from sqlrec.result import Result
from sqlrec.statements.context import Context, written
from sqlrec.statements.program import ProgramStatement
from sqlrec_runtime.errors import Error, listing
from sqlrec_runtime.spec.events import Notice, Started
from sqlrec_runtime.spec.programs import Arguments, command_line
from sqlrec_runtime.spec.values.names import ColumnNames
from sqlrec_runtime.spec.values.sql import quiet_duckdb, quote_name

_TABLE_FILE = "table.parquet"


class Run(ProgramStatement):
    def __init__(self, statement: syntax.Run) -> None:
        self._statement = statement
        self._arguments = check_command(statement)  # Of a built-in program
        count = len(statement.tables) or int(self._arguments is not None)
        self._outputs = [f"output-{number}.parquet" for number in range(1, count + 1)]

    def prepare(self, context: Context, folder: Path) -> Path:
        statement, source = self._statement, self._statement.source
        command = [item.text for item in statement.command]
        for table in statement.tables:
            context.check_target(source, statement.query, table)
        if self._arguments is not None:
            self._stage_for_built_in(context, folder, self._arguments)
        else:
            with at(source, statement.command[0]):
                command_line(command[0])
            if Path(command[0]).is_file() and ("/" in command[0] or command[0].endswith(".py")):
                command[0] = str(Path(command[0]).absolute())  # So that it runs from any folder
            _as_one_file(context.stage(statement.query.text, folder / "input.parquet"))
        has_table = self._arguments is not None and self._arguments.table
        return write_program(
            folder,
            statement,
            command=command,
            outputs=self._outputs,
            table=has_table and _TABLE_FILE,
        )

    def publish(self, context: Context, folder: Path, outcome: dict[str, Any]) -> Result:
        stages, tables = [Stage.of(folder / name) for name in self._outputs], self._statement.tables
        if not tables:
            return context.read(stages) if stages else Result(message="Done.")
        context.emit(Started("Writing the tables" if tables[1:] else "Writing the table"))
        rows: list[dict[str, Any]] = []
        is_atomic = False
        try:
            together = context.database.writing_together() if tables[1:] else nullcontext(False)
            with together as is_atomic:
                for table, stage in zip(tables, stages, strict=True):
                    context.database.write_table(table.parts, [stage], Write(verb="RUN"))
                    rows += written(table, stage.rows, None).rows()
        except BaseException:
            if names := listing(row["table"] for row in rows):
                undone = f"The writing of {names} was undone too."
                kept = f"This database cannot undo the writing of {names}. Run the statement again."
                context.emit(Notice(undone if is_atomic else kept, warning=True))
            raise
        return Result(pa.Table.from_pylist(rows))

    def _stage_for_built_in(self, context: Context, folder: Path, arguments: Arguments) -> None:
        statement, source, database = self._statement, self._statement.source, context.database
        columns = ColumnNames(context.columns_of(source, statement.query))
        for name in arguments.columns:
            with at(source, self._argument_with(name)):
                columns.bind(name)
        if arguments.table:
            parts = tuple(arguments.table.split("."))
            with at(source, self._argument_with(arguments.table)):
                if not all(parts):
                    raise Error(f"{arguments.table} is not the name of a table.")
                name = ".".join(database.spelled(database.folded(part)) for part in parts)
                context.stage(f"SELECT * FROM {name}", folder / _TABLE_FILE)
        context.stage(statement.query.text, folder / "input.parquet")

    def _argument_with(self, value: str) -> syntax.Name:
        program, *arguments = self._statement.command
        holding = (each for each in arguments if value in each.text.rpartition("=")[2])
        return next(holding, program)


def _as_one_file(stage: Stage) -> None:
    """For a user's program: joins the parts, and turns sums staged as text back into integers."""
    wide = [quote_name(name) for name, kind in stage.types.items() if kind == "HUGEINT"]
    if stage.path.is_file() and not wide:
        return
    draft = stage.path.with_suffix(".draft")
    with quiet_duckdb() as connection:
        stage.open_in(connection)

        def copy() -> None:
            rows = connection.sql(f"FROM {stage.source()}")
            columns = {name: name for name in map(quote_name, stage.columns)}
            for name in wide:
                too_wide = rows.filter(f"TRY_CAST({name} AS BIGINT) ISNULL AND {name} NOTNULL")
                if not too_wide.limit(1).fetchall():
                    columns[name] = f"{name}::BIGINT AS {name}"
            rows.project(", ".join(columns.values())).write_parquet(str(draft))

        interruptible(copy, connection.interrupt)
    if stage.path.is_dir():
        stage.path.rename(stage.path.with_suffix(".parts"))
    draft.replace(stage.path)
