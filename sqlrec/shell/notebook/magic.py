"""The IPython magics %sqlrec and %%sqlrec, which run statements in a notebook.

They are also registered under SQLFlow's name, %sqlflow. All cells share one session.
"""

import re
import shlex
import sys
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from IPython.core import magic
from IPython.core.interactiveshell import InteractiveShell
from IPython.display import display

from sqlrec.addresses import data_source_address, stage_address, store_address
from sqlrec.database.base import tables_of
from sqlrec.display.cells import printable
from sqlrec.display.table import PREVIEW_ROWS
from sqlrec.language import syntax
from sqlrec.language.tables import queries_of, tables_named
from sqlrec.result import Result
from sqlrec.session import Session
from sqlrec.settings import Settings
from sqlrec.shell.help import help_lines
from sqlrec.shell.notebook.progress import NotebookDisplay
from sqlrec.shell.progress import ProgressDisplay
from sqlrec_runtime import errors
from sqlrec_runtime.data.frames import is_frame
from sqlrec_runtime.spec.events import Notice

# Matches `name <<`, which keeps the result in a variable
_ASSIGNMENT = re.compile(r"\s*([^\W\d]\w*)\s*<<")
# A first word that names a database: a URL, :memory:, a database's file, or a {{variable}}
_ADDRESS = re.compile(r"[\w+]+://.*|:memory:|.+\.(duckdb|db|sqlite3?)|\{\{\w+\}\}")
_FLAGS = ("-d", "--data-source", "-m", "--models", "--stage")  # The flags that take a value


class Error(errors.Error):
    """An error that IPython shows without a traceback.

    As an exception, it still stops "Run All".
    """

    def _render_traceback_(self) -> list[str]:
        return [f"\x1b[1;31mError:\x1b[0m {printable(str(self))}"]


class Interrupted(KeyboardInterrupt):
    def _render_traceback_(self) -> list[str]:
        return ["Interrupted. The statement was stopped."]


@magic.magics_class
class SqlrecMagics(magic.Magics):
    def __init__(self, shell: InteractiveShell) -> None:
        super().__init__(shell)
        in_kernel = hasattr(shell, "kernel")
        self._display = NotebookDisplay() if in_kernel else ProgressDisplay(sys.stderr)
        self._session: Session | None = None

    @magic.no_var_expand
    @magic.needs_local_scope
    @magic.line_cell_magic("sqlrec")
    def sqlrec(
        self, line: str, cell: str | None = None, local_ns: dict[str, object] | None = None
    ) -> Result | None:
        """Run SQL and sqlrec's statements.

        %sqlrec URL [FLAGS]    connect, with --models URL, --stage URL or --trust-code
        r = %sqlrec SELECT …   run one line, and keep its result
        %sqlrec \\h [MODEL]     show the statements, or a model's options
        %%sqlrec [r <<]        run a cell, and perhaps keep its last result

        The notebook's data frames are tables, and {{name}} is the value of its variable.
        """
        try:
            return self._run(line, cell, ChainMap(local_ns or {}, self.shell.user_ns))
        except errors.Error as error:
            raise Error(str(error)) from None
        except KeyboardInterrupt:
            raise Interrupted from None
        finally:
            self._display.clear()

    def close(self) -> None:
        if self._session is not None:
            self._session.close()

    def _run(self, line: str, cell: str | None, names: Mapping[str, object]) -> Result | None:
        """Connects, prints help, or runs statements. `names` are the notebook's variables.

        `cell` is None for the line magic. `r << …` assigns the last result to the variable `r`.
        """
        target = None
        if assignment := _ASSIGNMENT.match(line):
            target = assignment[1]
            line = line[assignment.end() :]
        if words := _connection_words(line):
            old = self._session.settings if self._session else Settings.resolve()
            self._connect(_with_flags_applied(old, words, names))
            line = ""
        if self._session is None:
            self._session = Session(Settings.resolve(), self._display)
        session = self._session
        if cell is None and not line.strip():
            where = f"{errors.redact(session.settings.data_source)}, with models in"
            self._display(Notice(f"Connected to {where} {session.settings.models}."))
            return None
        if cell is None:
            script = line
        elif line.strip():
            script = f"{line}\n{cell}"
        else:
            script = cell
        if script.lstrip().startswith("\\"):
            _print_help(script)
            return None
        statements = session.check(script, names)
        session.warm_up(statements)
        result = None
        for statement in statements:
            if result is not None:
                display(result)
            # Only a result that a variable can keep is fetched whole.
            is_kept = statement is statements[-1] and (cell is None or target)
            with _frames_as_tables(session, statement, names):
                result = session.execute(statement, None if is_kept else PREVIEW_ROWS)
            self._display.clear()
        if target:
            self.shell.user_ns[target] = result
        elif result is not None and result.truncated:
            display(result)  # Not returned, so that `_` never holds a result that was cut.
        else:
            return result
        return None

    def _connect(self, settings: Settings) -> None:
        if self._session is not None and settings.data_source == self._session.settings.data_source:
            self._session.settings = settings
            return
        session = Session.opened(settings, self._display)
        self.close()
        self._session = session


def _print_help(command: str) -> None:
    name, *topic = command.strip().removesuffix(";").split()
    if name != "\\h":
        raise Error(f"{name} is a command of the REPL. A notebook has only \\h, for help.")
    print("\n".join(help_lines(" ".join(topic))))


def _connection_words(line: str) -> list[str]:
    """Returns the words of a line such as `URL --models URL`, or [] for a line of SQL."""
    try:
        words = shlex.split(line)
    except ValueError:
        return []
    first = words[0] if words else ""
    return words if _ADDRESS.fullmatch(first) or re.match(r"--?[a-z]", first) else []


def _with_flags_applied(
    settings: Settings, words: list[str], names: Mapping[str, object]
) -> Settings:
    if not words[0].startswith("-"):  # Only the first word may be a bare address.
        words = ["--data-source", *words]
    while words:
        flag, *words = words
        if flag == "--trust-code":
            settings = replace(settings, trust_code=True)
            continue
        if flag not in _FLAGS or not words:
            usage = "%sqlrec URL [--models URL] [--stage URL] [--trust-code]"
            raise Error(f"Unexpected {flag}. Write {usage}.")
        value, *words = words
        if variable := re.fullmatch(r"\{\{(\w+)\}\}", value):
            if variable[1] not in names:
                raise Error(f"The variable {variable[1]} is not set.")
            value = str(names[variable[1]])
        if flag == "--stage":
            settings = replace(settings, stage=stage_address(value))
        elif flag in ("-m", "--models"):
            settings = replace(settings, models=store_address(value))
        else:
            settings = replace(settings, data_source=data_source_address(value))
    return settings


@contextmanager
def _frames_as_tables(
    session: Session, statement: syntax.Statement, names: Mapping[str, object]
) -> Iterator[None]:
    """Registers the notebook's data frames that a statement names as tables, for the block."""
    frames = {name: value for name, value in names.items() if is_frame(value)}
    referenced = set()  # The names of the frames that the statement's SQL may mean
    if frames:
        by_lower_case = {name.lower(): name for name in frames}
        for name in _unqualified_tables(statement, session.dialect):
            if name in frames:
                referenced.add(name)
            elif name.lower() in by_lower_case:
                referenced.add(by_lower_case[name.lower()])
    tables = {table.name.lower() for table in tables_of(session.database)} if referenced else set()
    with ExitStack() as stack:
        for name in sorted(referenced):
            if name.lower() in tables:
                text = f"{name} is the database's table. To read the data frame, rename it."
                session.listener(Notice(text))
            else:
                session.register(name, frames[name])
                stack.callback(session.unregister, name)
        yield


def _unqualified_tables(statement: syntax.Statement, dialect: str) -> Iterator[str]:
    """Yields the tables that a statement names without a schema."""
    for sql in queries_of(statement):
        for parts in tables_named(sql, dialect):
            if len(parts) == 1:
                yield parts[0]


def load(shell: InteractiveShell) -> None:
    magics = SqlrecMagics(shell)
    shell.register_magics(magics)
    for kind in ("line", "cell"):
        shell.register_magic_function(magics.sqlrec, kind, "sqlflow")


def unload(shell: InteractiveShell) -> None:
    shell.magics_manager.registry.pop(SqlrecMagics.__name__).close()
    for magics in shell.magics_manager.magics.values():
        for name in ("sqlrec", "sqlflow"):
            magics.pop(name, None)
