"""The `sqlrec` command: its entry point, its exit codes, and `run`, `check` and `compile`.

The other subcommands have modules of their own.
"""

import gc
import io
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import click

from sqlrec import __version__
from sqlrec.shell import job_commands
from sqlrec.shell.commands import Quit, run_text
from sqlrec.shell.console import Console
from sqlrec.shell.demo_command import demo
from sqlrec.shell.flags import Flags, pass_flags, script_flags
from sqlrec.shell.import_command import import_file
from sqlrec.shell.serve_command import serve
from sqlrec.shell.wording import error_text
from sqlrec_runtime.errors import Error, count_of, redact

INTERRUPTED = 130  # The exit code after Ctrl-C: 128 + SIGINT


class _Commands(click.Group):
    """A group that explains what to do when SQL or a script is given in the place of a command."""

    def resolve_command(
        self, context: click.Context, arguments: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if arguments[0].lower().endswith(".sql"):
            context.fail(f"To run a script, give it after -f: sqlrec -f {arguments[0]}")
        if " " in arguments[0].strip():
            context.fail('To run a statement, give it after -e: sqlrec -e "SELECT 1"')
        return super().resolve_command(context, arguments)


@click.group(
    cls=_Commands,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="sqlrec")
@script_flags
@click.pass_context
def cli(context: click.Context) -> None:
    """Train recommendation models from SQL.

    Without a command, sqlrec runs the script that -e, -f or a pipe gives. Without a script, it
    starts an interactive prompt.
    """
    if context.invoked_subcommand is not None:
        return
    flags = context.ensure_object(Flags)
    if flags.sql or flags.files or not sys.stdin.isatty():
        context.invoke(run)
        return
    from sqlrec.shell.repl.prompt import run_repl

    with Console(flags, interactive=True) as console:
        run_repl(console)


@cli.command()
@script_flags
@pass_flags
def run(flags: Flags) -> None:
    """Run a script, and stop at its first error."""
    script = flags.script()
    with Console(flags) as console, suppress(Quit):
        run_text(console, script)


@cli.command()
@script_flags
@pass_flags
def check(flags: Flags) -> None:
    """Check the syntax and options of sqlrec's own statements.

    Nothing runs, and no database is needed. Plain SQL and queries are not checked.
    """
    script = flags.script()
    with Console(flags) as console:
        statements = console.session.check(script, flags.variables)
    click.echo(f"{count_of(len(statements), 'statement')} checked.", err=True)


@cli.command("compile")
@script_flags
@click.option("-o", "--output", required=True, metavar="DIR", help="The folder to write to.")
@pass_flags
def compile_script(flags: Flags, output: str) -> None:
    """Write a script's Python programs without running them.

    The program of statement n goes to DIR/<n>/program.py, with its input beside it.
    """
    script = flags.script()
    with Console(flags) as console:
        programs = console.session.compile(script, output, flags.variables)
    for program in programs:
        click.echo(Path(output, program.parent.name, program.name))


for command in (demo, import_file, serve, *job_commands.COMMANDS):
    cli.add_command(command)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="replace")
    # Exiting, and not dying, lets cleanups run. 128 + the signal is the usual exit code.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # Imports make many objects and no garbage, so collect rarely, and not at all on exit.
    gc.set_threshold(50_000)
    code = _run_cli()
    gc.freeze()
    sys.exit(code)


def _run_cli() -> int:
    """Runs the command, prints any error without secrets or a traceback, and returns the exit code."""
    try:
        return cli.main(prog_name="sqlrec", standalone_mode=False) or 0
    except click.ClickException as error:
        usage = io.StringIO()
        error.show(usage)
        click.echo(redact(usage.getvalue()), err=True, nl=False)
        return error.exit_code
    except (click.Abort, KeyboardInterrupt):
        click.echo("Interrupted.", err=True)
        return INTERRUPTED
    except (Error, OSError) as error:
        if os.environ.get("SQLREC_DEBUG"):
            raise
        click.echo(error_text(error), err=True)
        return 1
