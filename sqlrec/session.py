"""The session, which parses scripts and runs their statements.

The command line, the REPL and the Jupyter magic are thin layers on it. Plain SQL goes straight to
the database. A statement of sqlrec's own is a *verb*. A verb either runs in this process, or stages
its query's rows as Parquet and writes a Python program, which a worker process then runs.

Some imports are late on purpose: plain SQL need not wait for the verbs and the compiler.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Self

from sqlrec.database import open_database
from sqlrec.database.base import Database, DatabaseError, HoldsFrames, Transactional
from sqlrec.database.sources import DataSource
from sqlrec.files.uses import Uses, reading_for
from sqlrec.language import syntax
from sqlrec.language.parser import parse
from sqlrec.language.splitter import is_finished, mistyped_verb_hint
from sqlrec.launch.attempt import Attempt
from sqlrec.launch.worker import Worker
from sqlrec.result import Result
from sqlrec.settings import Settings
from sqlrec.statements.verb import DirectVerb, ProgramVerb, Verb
from sqlrec_runtime.errors import Error
from sqlrec_runtime.scratch import scratch_folder
from sqlrec_runtime.spec.events import Listener, Notice, Update

if TYPE_CHECKING:
    from sqlrec.statements.context import Context
    from sqlrec.statements.stage_area import StageArea

Variables = Mapping[str, object] | None
# The most restarts of a statement whose model version is dropped or rewritten while it runs
_MAX_RESTARTS = 10


class Session:
    """A connection to a database and a model store. Open one with `sqlrec.connect`.

    Training runs in a worker process, which the session keeps between statements. Use the session
    in a `with` block, or call `close`. Threads may share it, and their statements then take turns.
    """

    def __init__(self, settings: Settings, listener: Listener | None = None) -> None:
        self.settings = settings
        self.listener: Listener = _print_notice if listener is None else listener
        self._source = DataSource.parse(settings.data_source, settings.home)
        self._database: Database | None = None
        self._worker = Worker()
        self._closed = False
        self._turn = threading.RLock()  # Held while a statement runs, so that threads take turns
        # A shell may set this, to ask the user before a table's old rows are copied and replaced.
        self.confirm: Callable[[str], bool] | None = None

    @classmethod
    def opened(cls, settings: Settings, listener: Listener | None = None) -> Self:
        """Opens a session and checks at once that its database answers."""
        session = cls(settings, listener)
        try:
            session.database.execute("SELECT 1")
        except BaseException:
            session.close()
            raise
        return session

    @property
    def dialect(self) -> str:
        return self._source.dialect

    @property
    def in_memory(self) -> bool:
        return self._source.in_memory

    def sql(self, script: str, variables: Variables = None) -> Result:
        """Runs a script, and returns the `Result` of its last statement.

        `variables` is a dict with a value for each `{{name}}` in the script. The first statement
        that fails raises `sqlrec.Error`, and the later ones do not run.
        """
        statements = self.check(script, variables)
        last = Result()
        for result in self.run(statements):
            last = result
        return last

    def check(self, script: str, variables: Variables = None) -> list[syntax.Statement]:
        """Parses a script, checks the names of its models and options, and returns its statements.

        It runs nothing, and reads no data. Plain SQL and queries are not checked.
        """
        if not isinstance(script, str):
            raise Error(f"A script is text, not {type(script).__name__}.")
        statements = parse(script, variables, self.dialect, load_verbs)
        for statement in statements:
            if "${" in statement.source.text:
                self._emit(Notice("${…} is passed on as it is. Variables are written {{name}}."))
            if isinstance(statement, Verb):
                for text in statement.check():
                    self._emit(Notice(text))
        return statements

    def is_finished(self, script: str) -> bool:
        """Whether a prompt needs no more lines: every statement has its semicolon."""
        return is_finished(script, self.dialect, load_verbs)

    def run(
        self, statements: list[syntax.Statement], max_rows: int | None = None
    ) -> Iterator[Result]:
        """Runs the statements that `check` returned, and yields the `Result` of each in turn.

        With `max_rows`, at most that many rows are fetched from the database.
        """
        self.warm_up(statements)
        for statement in statements:
            yield self.execute(statement, max_rows)

    def warm_up(self, statements: list[syntax.Statement] | None = None) -> None:
        """Starts the worker early if a statement will need it, since its imports take seconds.

        With no statements given, the worker gets ready to train a network.
        """
        self._require_open()
        if statements is not None and not any(map(_has_program, statements)):
            return
        model_type = "DeepFM" if statements is None else _first_trained_model(statements)
        with self._turn:
            self._worker.start(model_type)

    def execute(
        self,
        statement: syntax.Statement,
        max_rows: int | None = None,
        attempt: Attempt | None = None,
    ) -> Result:
        """Runs one statement. A submitted job gives `attempt`, whose folder lets it resume."""
        with self._turn, _located(statement):
            if isinstance(statement, syntax.Sql):
                return self.database.execute(statement.query.text, max_rows)
            return self._execute(statement, max_rows, attempt)

    def compile(
        self, script: str, folder: str | os.PathLike[str], variables: Variables = None
    ) -> list[Path]:
        """Writes the Python programs that a script would run, and returns their paths.

        Statement number n gets `folder/n/program.py`, with its query's rows beside it. The plain
        SQL before it is run, so that the query finds its tables, and is then rolled back.
        """
        statements = self.check(script, variables)
        numbers = [n for n, statement in enumerate(statements, 1) if _has_program(statement)]
        if not numbers:
            raise Error("Nothing to compile: no statement trains a model or runs one.")
        folders = {number: Path(folder).absolute() / str(number) for number in numbers}
        for program in (path / "program.py" for path in folders.values()):
            if program.exists():
                raise Error(
                    f"{program} exists, and may hold edits. Remove it, or compile elsewhere."
                )
        context = replace(self._context(max_rows=None), compiling=True, resumable=True)
        programs = []
        if self.settings.stage is not None:
            self._emit(Notice("A compiled program has its rows beside it, and not in the stage."))
        if not isinstance(self.database, Transactional):
            raise Error("Compiling must undo the plain SQL that it runs, and this database cannot.")
        with self._turn, self.database.rehearsal():
            for number, statement in enumerate(statements[: numbers[-1]], 1):
                with _located(statement):
                    if isinstance(statement, syntax.Sql):
                        self.database.execute(statement.query.text, max_rows=0)
                    elif number in folders and isinstance(statement, ProgramVerb):
                        folders[number].mkdir(parents=True, exist_ok=True)
                        steps = statement.steps()
                        with _ids_as_written(statement, context):
                            programs.append(steps.prepare(context, folders[number]))
        return programs

    def register(self, name: str, frame: object) -> None:
        """Makes a pandas, Polars or Arrow data frame a table that this session's queries can read.

        The table holds the frame as it is now. This works only on DuckDB. A pandas frame's named
        index becomes columns, and its periods and intervals become text.
        """
        from sqlrec_runtime.data.frames import to_arrow

        with self._turn:
            self._frames(name).register(name, to_arrow(frame))

    def unregister(self, name: str) -> None:
        """Removes a table that `register` made."""
        with self._turn:
            self._frames(name).unregister(name)

    @property
    def database(self) -> Database:
        self._require_open()
        with self._turn:
            if self._database is None:
                self._database = open_database(self._source, self.settings.lock_timeout, self._emit)
            self._database.confirm = self.confirm
            return self._database

    def close(self) -> None:
        """Ends the worker process, and closes the connection to the database."""
        self._closed = True
        self._worker.stop()
        if self._database is not None:
            self._database.close()
            self._database = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _execute(
        self, statement: syntax.Statement, max_rows: int | None, attempt: Attempt | None
    ) -> Result:
        """Runs a verb, and restarts it if another process drops or rewrites its model meanwhile.

        A job's statement is not restarted once its program and rows are prepared.
        """
        context = replace(self._context(max_rows), resumable=attempt is not None)
        with _ids_as_written(statement, context), ExitStack() as held:
            # The folder and the area are made at their first use, since many statements need none.
            folder = cache(lambda: held.enter_context(scratch_folder(self.settings.jobs)))
            if self.settings.stage is not None:
                area = cache(lambda: held.enter_context(self._stage_area(attempt)))
                context = replace(context, area=area)
                if attempt and attempt.is_prepared:
                    # Holding the area keeps others from clearing its rows as abandoned.
                    area()
            for _ in range(_MAX_RESTARTS):
                try:
                    return self._run_once(statement, context, attempt, folder)
                except Error as error:
                    if (attempt and attempt.is_prepared) or not context.model_changed_meanwhile(
                        error
                    ):
                        raise
                context.chosen.clear()
                context.opened.clear()
            return self._run_once(statement, context, attempt, folder)

    def _run_once(
        self,
        statement: syntax.Statement,
        context: Context,
        attempt: Attempt | None,
        folder: Callable[[], Path],
    ) -> Result:
        if isinstance(statement, DirectVerb):
            return statement.run(context)
        assert isinstance(statement, ProgramVerb)
        steps = statement.steps()
        if (result := steps.shortcut(context)) is not None:
            return result
        if steps.quiet:
            context = replace(context, emit=self._emit_notices)
        work = attempt.folder if attempt else folder()
        program = attempt.prepare(steps, context) if attempt else steps.prepare(context, work)
        if attempt and attempt.launch:
            return steps.publish(context, work, attempt.launch(context.emit))
        job = attempt.id if attempt else None
        with self._worker.running(program, job, context.emit, steps.needs_new_process) as running:
            return steps.finish(context, work, running)

    def _stage_area(self, attempt: Attempt | None) -> AbstractContextManager[StageArea]:
        """Holds this statement's own part of the --stage folder or bucket.

        A job's training keeps its rows there for a later attempt, until the job discards them.
        """
        from sqlrec.statements.stage_area import StageArea

        area = StageArea(str(self.settings.stage), attempt.id if attempt else None, self._emit)
        return area.held(self.settings.jobs, lambda: bool(attempt and attempt.is_prepared))

    def _frames(self, name: str) -> HoldsFrames:
        if not isinstance(self.database, HoldsFrames):
            raise Error(
                f"A data frame such as {name} can be a table only on DuckDB. "
                "Save it as a file, and load that with `sqlrec import`."
            )
        return self.database

    def _context(self, max_rows: int | None) -> Context:
        from sqlrec.statements.context import Context

        return Context(
            lambda: self.database,
            self.settings.models,
            self._emit,
            max_rows,
            self.settings.trust_code,
            self.settings.live_store,
            self.settings.jobs,
        )

    def _emit(self, update: Update) -> None:
        self.listener(update)

    def _emit_notices(self, update: Update) -> None:
        if isinstance(update, Notice):
            self.listener(update)

    def _require_open(self) -> None:
        if self._closed:
            raise Error("The session is closed. Open another with sqlrec.connect().")


def load_verbs() -> tuple[type[Verb], ...]:
    """Imports the table of verbs. The parser calls this only when a script may hold one."""
    from sqlrec.verbs.table import VERBS

    return VERBS


def _first_trained_model(statements: list[syntax.Statement]) -> str | None:
    for statement in statements:
        if isinstance(statement, syntax.Training):
            return statement.model_type.text
    return None


def _has_program(statement: syntax.Statement) -> bool:
    return isinstance(statement, ProgramVerb) and statement.has_program


def _ids_as_written(statement: syntax.Statement, context: Context) -> AbstractContextManager[None]:
    """Within the block, a file's id columns are read as written, so 10.10 does not become 10.1."""

    def uses() -> Uses:
        from sqlrec.statements.file_uses import column_uses

        return column_uses(statement, context.opened)

    return reading_for(uses)


@contextmanager
def _located(statement: syntax.Statement) -> Iterator[None]:
    """Adds the statement's line in the script to a database's error, and hides any secrets in it.

    The database itself counts lines from the start of the statement.
    """
    try:
        yield
    except DatabaseError as error:
        line = statement.source.line
        place = f"In the statement at line {line}: " if line > 1 else ""
        hint = (
            mistyped_verb_hint(statement.source.text, str(error), load_verbs)
            if isinstance(statement, syntax.Sql)
            else ""
        )
        raise DatabaseError(statement.source.hide_secrets(f"{place}{error}{hint}")) from None
    except OSError as error:
        raise Error(f"Cannot read or write a file: {error}") from None


def _print_notice(event: Update) -> None:
    """The default listener. Users can call it as `Session.listener`, so the name `event` is public."""
    if isinstance(event, Notice):
        print(("Warning: " if event.warning else "") + event.text, file=sys.stderr)
