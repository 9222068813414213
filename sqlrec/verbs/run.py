"""TO RUN: runs a program on a query's rows, and writes the program's outputs to tables.

The program is one of sqlrec's built-in ones, or the user's own. It reads the rows from a Parquet
file, and writes one Parquet file for each table after INTO. The *image* after TO RUN comes from
SQLFlow's syntax and has no effect: programs always run on this machine.
"""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from sqlrec.compiler.options import at
from sqlrec.compiler.render import write_program
from sqlrec.database.base import Stage, Write
from sqlrec.interrupts import interruptible
from sqlrec.language import syntax
from sqlrec.language.cursor import Cursor
from sqlrec.language.grammar import INTO, Clause, Want
from sqlrec.language.lexer import Kind
from sqlrec.result import Result, Row
from sqlrec.statements.context import Context, written
from sqlrec.statements.program import ProgramSteps
from sqlrec.statements.verb import ProgramVerb
from sqlrec_runtime.errors import Error, count_of, listing, redact
from sqlrec_runtime.spec.events import Started
from sqlrec_runtime.spec.programs import (
    BUILT_IN,
    ArgumentError,
    Arguments,
    command_line,
    is_built_in,
    read_arguments,
)
from sqlrec_runtime.spec.values.names import ColumnNames
from sqlrec_runtime.spec.values.sql import quiet_duckdb, quote_name

_TABLE_FILE = "table.parquet"  # The rows of the table that a built-in program's argument names


@dataclass(frozen=True, kw_only=True)
class Run(ProgramVerb):
    keywords = "TO RUN"
    usage = 'local CMD "program" {, "argument"} [INTO table {, table}]'
    takes = Want.IMAGE
    clauses = (Clause("CMD", Want.PROGRAM, required=True), INTO)

    query: syntax.Query
    image: syntax.Name
    command: tuple[syntax.Name, ...]
    tables: tuple[syntax.Path, ...] = ()

    @classmethod
    def parse(cls, cursor: Cursor) -> Self:
        if cursor.peek().text.upper() == "CMD":
            raise cursor.unexpected("an image, such as local")
        image = cursor.name("an image, such as local")
        if image.quoted and cursor.peek().text.upper() != "CMD":
            message = 'An image and CMD come first. Write TO RUN local CMD "program".'
            raise cursor.source.error(message, image.span)
        cursor.expect("CMD")
        command = cursor.separated(lambda: _in_quotes(cursor))
        tables = cursor.separated(cursor.table) if cursor.accept("INTO") else ()
        return cls(query=cursor.leading_query(), image=image, command=command, tables=tables)

    @classmethod
    def help_entries(cls) -> dict[str, str]:
        return {
            " --".join([name, *program.arguments]): f"{program.summary}."
            for name, program in BUILT_IN.items()
        }

    def check(self) -> list[str]:
        arguments = _check_command(self)
        ignored = arguments.ignored if arguments else {}
        notices = [f"--{name} has no effect here: {why}." for name, why in ignored.items()]
        if self.image.text.lower() != "local":
            why = "the program runs on this machine"
            notices.append(f"The image {self.image.text} has no effect here: {why}.")
        return notices

    def steps(self) -> ProgramSteps:
        return _Steps(self)


class _Steps(ProgramSteps):
    def __init__(self, statement: Run) -> None:
        self._statement = statement
        self._arguments = _check_command(statement)  # None for a user's own program
        count = len(statement.tables)
        if not count and self._arguments is not None:
            count = 1  # Without INTO, a built-in program's one output is shown.
        self._outputs = [f"output-{number}.parquet" for number in range(1, count + 1)]

    def prepare(self, context: Context, folder: Path) -> Path:
        statement = self._statement
        source = self._statement.source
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
            _rewrite_as_one_file(context.stage(statement.query.text, folder / "input.parquet"))
        has_table = self._arguments is not None and self._arguments.table
        return write_program(
            "run.py.j2",
            folder,
            statement,
            command=command,
            outputs=self._outputs,
            table=has_table and _TABLE_FILE,
        )

    def publish(self, context: Context, folder: Path, outcome: object) -> Result:
        stages = [Stage.of(folder / name) for name in self._outputs]
        tables = self._statement.tables
        if not tables:
            return context.read(stages) if stages else Result(message="Done.")
        has_several = len(tables) > 1
        context.emit(Started("Writing the tables" if has_several else "Writing the table"))
        rows: list[Row] = []
        is_atomic = False
        try:
            together = (
                context.database.writing_together()
                if has_several
                else nullcontext(enter_result=False)
            )
            with together as is_atomic:
                for table, stage in zip(tables, stages, strict=True):
                    context.database.write_table(table.parts, [stage], Write(verb="RUN"))
                    rows += written(table, stage.rows, model=None).rows()
        except BaseException:
            if names := listing(str(row["table"]) for row in rows):
                undone = f"The writing of {names} was undone too."
                not_undone = (
                    f"This database cannot undo the writing of {names}. Run the statement again."
                )
                context.warn(undone if is_atomic else not_undone)
            raise
        return Result.of(rows, {"table": "string", "rows": "int64"})

    def _stage_for_built_in(self, context: Context, folder: Path, arguments: Arguments) -> None:
        """Checks the columns that the arguments name, and stages the query and any second table."""
        statement = self._statement
        source = self._statement.source
        database = context.database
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
        """Returns the argument that holds `value`, or else the program, for an error to point at."""
        program, *arguments = self._statement.command
        holding = (argument for argument in arguments if value in argument.text.rpartition("=")[2])
        return next(holding, program)


def _in_quotes(cursor: Cursor) -> syntax.Name:
    # A bare --flag would be a comment, and the next word would pass for the argument.
    if cursor.peek().kind is not Kind.QUOTED:
        raise cursor.unexpected("a program or an argument, in quotes")
    return cursor.name("")


def _check_command(statement: Run) -> Arguments | None:
    """Checks the command and the tables. Returns a built-in program's arguments, or else None."""
    source = statement.source
    program = statement.command[0]
    for item in statement.command:
        if redact(source.hide_secrets(item.text)) != item.text:
            raise source.error(
                "An argument cannot hold a secret: it would be written to the job's folder, and "
                "other users can see it. Have the program read it from a file.",
                item.span,
            )
    names = [".".join(table.parts).lower() for table in statement.tables]
    for index, table in enumerate(statement.tables):
        if names[index] in names[:index]:
            raise source.error("This table is named twice.", table.span)
    if not is_built_in(program.text):
        return None
    try:
        arguments = read_arguments([item.text for item in statement.command])
    except ArgumentError as error:
        raise source.error(str(error), statement.command[error.index].span) from None
    # Without INTO, a single result is shown.
    outputs = BUILT_IN[program.text].outputs
    if (len(statement.tables) or 1) != outputs:
        message = f"{program.text} writes {count_of(outputs, 'table')}. Name as many after INTO."
        raise source.error(message, (statement.tables or [program])[-1].span)
    return arguments


def _rewrite_as_one_file(stage: Stage) -> None:
    """Rewrites staged rows as the single, plain Parquet file that a user's program expects.

    A large stage is a folder of files. A HUGEINT column, as a sum gives, is staged as text, and
    becomes BIGINT here if all its values fit.
    """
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
