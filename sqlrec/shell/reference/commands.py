"""The page docs/commands.md: every command of `sqlrec`, with the help of its flags."""

import inspect
from collections.abc import Iterable

import click

from sqlrec.shell.cli import cli
from sqlrec.shell.flags import common_flags
from sqlrec.shell.reference.markdown import code, page, plain, table

_INTRODUCTION = """\
This page has what `sqlrec --help` and each command's `--help` print. With no command, `sqlrec`
runs the script that `-e`, `-f` or a pipe gives it, or else starts the [REPL](shells.md).
[Installing and running](usage.md) explains the settings and the output formats."""


def commands_page() -> str:
    shared_flags = click.command()(common_flags(lambda: None)).params
    shared_names = {flag.name for flag in shared_flags}
    paragraphs = [
        "## Flags of all commands",
        "These go before or after the name of any command but `demo`.",
        _flag_table(shared_flags),
    ]
    for name, command in sorted(cli.commands.items()):
        usage = " ".join(command.collect_usage_pieces(click.Context(command)))
        description = inspect.cleandoc(command.help or "").split("\n\n")
        paragraphs += [
            f"## sqlrec {name}",
            f"```text\nsqlrec {name} {usage}\n```",
            *map(plain, description),
            _flag_table(flag for flag in command.params if flag.name not in shared_names),
        ]
    return page("Commands", _INTRODUCTION, paragraphs)


def _flag_table(parameters: Iterable[click.Parameter]) -> str:
    rows = []
    for parameter in parameters:
        help_record = parameter.get_help_record(click.Context(cli))
        # An argument such as a job's id is explained by the command's own help.
        if help_record and isinstance(parameter, click.Option):
            spelling, meaning = help_record
            rows.append((code(spelling.replace("|", ", ")), plain(meaning)))
    return table(("Flag", "Meaning"), rows)
