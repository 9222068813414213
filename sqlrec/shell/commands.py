"""The shell's own commands, such as \\dt and \\q, which follow psql's and DuckDB's spellings.

They work at the prompt and in scripts. `run_text` tells them from the SQL around them.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from fnmatch import fnmatch
from typing import NamedTuple

import click

from sqlrec.addresses import data_source_address
from sqlrec.database.base import tables_of
from sqlrec.display.cells import printable
from sqlrec.result import Result
from sqlrec.shell.console import Console
from sqlrec.shell.scripts import read_script
from sqlrec_runtime.errors import Error, closest, is_secret, redact, suggest

# A line that is a command: \name or .name with any argument, or one of three bare words
COMMAND = re.compile(r"[ \t]*([\\.][a-z?].*?|(?:exit|quit|help)[ \t]*;?)\s*$", re.I | re.M)
_MAX_INCLUDES = 16  # How deep files may include each other with \i


class Quit(Exception):
    """Raised by \\q."""


class Command(NamedTuple):
    names: tuple[str, ...]
    argument: str  # As help shows it: empty for none, and in brackets if it is optional
    summary: str
    run: Callable[[Console, str], None]


def run_text(console: Console, text: str) -> None:
    """Runs statements and commands, up to the first error."""

    def run_sql(start: int, end: int) -> None:
        if text[start:end].strip():  # The blank lines keep its line numbers.
            console.run_sql("\n" * text.count("\n", 0, start) + text[start:end])

    start = 0
    # Only a line that starts with one of these characters can be a command.
    for line in re.finditer(r"^[ \t]*[\\.eEqQhH].*", text, re.M):
        command = COMMAND.match(line[0])
        # A command is a line of its own between statements.
        if command and console.session.is_finished(text[start : line.start()]):
            run_sql(start, line.start())
            _run_command(console, command[1])
            start = line.end()
    run_sql(start, len(text))


def _run_command(console: Console, line: str) -> None:
    name, *rest = line.strip().removesuffix(";").split(None, 1)
    argument = rest[0] if rest else ""
    commands = {spelling: command for command in COMMANDS for spelling in command.names}
    command = commands.get(name.lower())
    if command is None:
        near = closest(name, commands, cutoff=0.7)
        hint = f"Did you mean {near}?" if near else "\\? lists the commands."
        raise Error(f"There is no command {name}. {hint}")
    if argument and not command.argument:
        raise Error(f"{name} takes no argument.")
    if not argument and command.argument[:1].isalpha():  # An optional one is in brackets.
        raise Error(f"Write {name} {command.argument}.")
    command.run(console, argument.strip())


def _quit(console: Console, _: str) -> None:
    raise Quit


def _list_commands(console: Console, _: str) -> None:
    for command in COMMANDS:
        first, *synonyms = command.names
        also = click.style(f" Also {', '.join(synonyms)}", dim=True) if synonyms else ""
        usage = click.style(f"{first} {command.argument}".ljust(20), bold=True)
        click.echo(f"{usage} {command.summary}{also}")
    click.echo("\nTab completes, Ctrl-R searches the history, and Ctrl-C stops a statement.")


def _help(console: Console, topic: str) -> None:
    from sqlrec.shell.help import help_lines  # It loads every verb and model.

    for line in help_lines(topic):
        click.echo(line)


def _list_tables(console: Console, pattern: str) -> None:
    tables = tables_of(console.session.database)
    rows = [
        {"name": table.name, "type": table.kind, "columns": len(table.columns)}
        for table in tables
        if fnmatch(table.name.lower(), _unquoted(pattern).lower() or "*")
    ]
    console.show(Result.of(rows, {"name": "string", "type": "string", "columns": "int64"}))


def _describe(console: Console, name: str) -> None:
    if not name:
        _list_tables(console, "")
        return
    tables = {table.name.lower(): table for table in tables_of(console.session.database)}
    table = tables.get(name.replace('"', "").replace("`", "").lower())
    if table is None:
        raise Error(f"There is no table {name}.{suggest(name, tables)}")
    rows = [{"column": column, "type": kind} for column, kind in table.columns.items()]
    console.show(Result.of(rows, {"column": "string", "type": "string"}))


def _include(console: Console, file: str) -> None:
    if len(console.included) >= _MAX_INCLUDES:
        raise Error(
            f"Files are included more than {_MAX_INCLUDES} deep. Does {file} include itself?"
        )
    console.included.append(file)
    try:
        run_text(console, read_script(_unquoted(file)))
    finally:
        console.included.pop()


def _edit(console: Console, file: str) -> None:
    """Opens a file or the last statement in an editor, and puts the result at the next prompt."""
    if not console.interactive:
        raise Error("\\e needs a terminal.")
    try:
        if file:
            click.edit(filename=_unquoted(file))
            console.next_input = read_script(_unquoted(file)).strip()
        else:
            edited = click.edit(console.last_sql, extension=".sql", require_save=False)
            console.next_input = (edited or "").strip()
    except click.ClickException as error:
        raise Error(f"{error.message}. Set EDITOR to your editor's command.") from None


def _switch(attribute: str, title: str) -> Callable[[Console, str], None]:
    """Returns a command that turns an attribute of the console on or off, or toggles it."""

    def switch(console: Console, word: str) -> None:
        if word.lower() not in ("", "on", "off"):
            raise Error(f"Expected on or off, not {word}.")
        value = word.lower() == "on" if word else not getattr(console, attribute)
        setattr(console, attribute, value)
        console.say(f"{title} is {'on' if value else 'off'}.")

    return switch


def _limit_rows(console: Console, count: str) -> None:
    if not (count.lower() == "all" or (count.isdecimal() and 0 < int(count) < 2**31)):
        raise Error(f"Expected a number of rows or all, not {count}.")
    console.max_rows = int(count) if count.isdecimal() else None


def _connect(console: Console, address: str) -> None:
    if address:
        console.connect(
            replace(console.session.settings, data_source=data_source_address(_unquoted(address)))
        )
    settings = console.session.settings
    console.say(f"Connected to {redact(settings.data_source)}, with models in {settings.models}.")


def _set(console: Console, assignment: str) -> None:
    """Sets a variable from `name value` or `name=value`. Without an argument, it lists them all."""
    if not assignment:
        for name, value in sorted(console.variables.items()):
            click.echo(printable(f"{name} = {'***' if is_secret(name, value) else repr(value)}"))
        return
    name, *rest = assignment.split(None, 1)
    value = rest[0] if rest else ""
    if "=" in name:
        name, _, value = assignment.partition("=")
    if not name.isidentifier():
        raise Error(f"{name} is not a variable's name. Write \\set day 2026-01-31.")
    console.variables[name] = _unquoted(value.removeprefix("= "))


def _unset(console: Console, name: str) -> None:
    if console.variables.pop(name, None) is None:
        raise Error(f"The variable {name} is not set.{suggest(name, console.variables)}")


def _unquoted(text: str) -> str:
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        return text[1:-1].replace(text[0] * 2, text[0])
    return text


COMMANDS = [
    Command(("\\?", ".help", "help"), "", "List these commands.", _list_commands),
    Command(("\\h",), "[MODEL | topic]", "Show the statements, or a model's options.", _help),
    Command(("\\dt", ".tables"), "[PATTERN]", "List tables and views.", _list_tables),
    Command(("\\d",), "[TABLE]", "List a table's columns.", _describe),
    Command(("\\i", ".read"), "FILE", "Run a script.", _include),
    Command(("\\e",), "[FILE]", "Edit the last statement in $EDITOR.", _edit),
    Command(
        ("\\x",), "[on | off]", "Show each row as a block.", _switch("expanded", "Expanded display")
    ),
    Command(("\\timing",), "[on | off]", "Time each statement.", _switch("timing", "Timing")),
    Command(("\\rows",), "N | all", "Set how many rows of a result are shown.", _limit_rows),
    Command(("\\c",), "[URL]", "Connect to another database.", _connect),
    Command(("\\set",), "[NAME VALUE]", "Set {{NAME}}, or list the variables.", _set),
    Command(("\\unset",), "NAME", "Remove a variable.", _unset),
    Command(("\\q", ".quit", ".exit", "exit", "quit"), "", "Leave.", _quit),
]
