"""The flags that every command takes, before or after its name.

Click does not pass these to the commands. Each flag stores its value in one shared `Flags` object,
which a command receives through `pass_flags`.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import click

from sqlrec.settings import Settings
from sqlrec.shell.scripts import read_script

Command = TypeVar("Command", bound=Callable[..., object])
FORMATS = ("table", "csv", "excel", "json")


@dataclass
class Flags:
    data_source: str | None = None
    models: str | None = None
    stage: str | None = None
    live_store: str | None = None
    format: str = "table"
    trust_code: bool = False
    variables: dict[str, str] = field(default_factory=dict)
    sql: list[str] = field(default_factory=list)  # The text of each -e
    files: list[str] = field(default_factory=list)  # The name after each -f

    @property
    def settings(self) -> Settings:
        return Settings.resolve(
            self.data_source, self.models, self.trust_code, self.stage, self.live_store
        )

    def script(self) -> str:
        """Returns the script that -e, -f or standard input gives.

        Raises a UsageError if there is no script, or if the flags conflict.
        """
        if self.files and (self.sql or len(self.files) > 1):
            raise click.UsageError("Give one -f FILE, or -e SQL, but not both.")
        if self.sql:
            return "\n;".join(self.sql)
        if not self.files and sys.stdin.isatty():
            raise click.UsageError("Give -e SQL or -f FILE, or pipe a script in.")
        return read_script(self.files[0] if self.files else "-")


pass_flags = click.make_pass_decorator(Flags, ensure=True)


def _store_in_flags(
    context: click.Context, parameter: click.Parameter, value: tuple[str, ...] | str | bool | None
) -> None:
    """Stores any flag's value in the shared `Flags`. A repeatable flag's value is a tuple."""
    flags = context.ensure_object(Flags)
    name = str(parameter.name)
    if not isinstance(value, tuple):
        if value:
            setattr(flags, name, value)
    elif name != "variables":
        getattr(flags, name).extend(value)
    else:
        for assignment in value:
            variable, equals, text = assignment.partition("=")
            if not equals or not variable.isidentifier():
                raise click.BadParameter("write it as NAME=VALUE, such as day=2026-01-31.")
            flags.variables[variable] = text


_flag = partial(click.option, expose_value=False, callback=_store_in_flags)


def common_flags(command: Command) -> Command:
    flags = [
        _flag(
            "-d", "--data-source", metavar="URL", help="The database, as a URL or a file's path."
        ),
        _flag(
            "-m",
            "--models",
            metavar="URL",
            help="Where models are stored: a folder, or an oss:// or s3:// URL.",
        ),
        _flag(
            "--stage",
            metavar="URL",
            help="A folder or bucket that holds a query's rows while its statement runs.",
        ),
        _flag(
            "--live-store",
            metavar="URL",
            help="Where live events and served lists are kept: a file, or a postgresql:// URL.",
        ),
        _flag(
            "--var",
            "variables",
            metavar="NAME=VALUE",
            multiple=True,
            help="Set the variable {{NAME}}. Repeat it for several.",
        ),
        _flag(
            "--format",
            type=click.Choice(FORMATS, case_sensitive=False),
            help="How rows are printed.",
        ),
        _flag(
            "--trust-code",
            is_flag=True,
            help="Let models from a remote store run their authors' own Python code.",
        ),
    ]
    for flag in reversed(flags):
        command = flag(command)
    return command


def script_flags(command: Command) -> Command:
    """Adds -e and -f to a command, as well as the common flags."""
    file = _flag(
        "-f",
        "--file",
        "files",
        metavar="FILE",
        multiple=True,
        help="Read the script from this file, or from standard input if FILE is -.",
    )
    sql = _flag(
        "-e",
        "-c",
        "--execute",
        "sql",
        metavar="SQL",
        multiple=True,
        help="Use these statements as the script.",
    )
    return sql(file(common_flags(command)))
