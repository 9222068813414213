"""The REPL's loop, which reads and runs statements until the user leaves, and its key bindings."""

import re

import click
from prompt_toolkit import PromptSession
from prompt_toolkit.auto_suggest import AutoSuggestFromHistory
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.filters import completion_is_selected, has_completions, is_searching
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.lexers import PygmentsLexer

from sqlrec import __version__
from sqlrec.display.table import PREVIEW_ROWS
from sqlrec.language.grammar import words_after
from sqlrec.shell.commands import COMMAND, Quit, run_text
from sqlrec.shell.console import Console
from sqlrec.shell.repl.completion import SqlCompleter
from sqlrec.shell.repl.highlighting import STYLE, StatementLexer
from sqlrec.shell.repl.history import PrivateHistory
from sqlrec.shell.wording import error_text
from sqlrec.statements.verb import ProgramVerb
from sqlrec.verbs.table import VERBS
from sqlrec_runtime.errors import Error, redact

_PROGRAM_WORDS = words_after("TO", (verb for verb in VERBS if issubclass(verb, ProgramVerb)))
_NEEDS_A_WORKER = re.compile(rf"\bTO\s+({'|'.join(_PROGRAM_WORDS)})\b", re.IGNORECASE)


def run_repl(console: Console) -> None:
    console.max_rows = PREVIEW_ROWS if console.format == "table" else None
    completer = SqlCompleter(console)
    prompt: PromptSession[str] = PromptSession(
        [("class:prompt", "sqlrec> ")],
        multiline=True,
        prompt_continuation=[("class:continuation", "     -> ")],
        lexer=PygmentsLexer(StatementLexer, sync_from_start=True),
        style=STYLE,
        include_default_pygments_style=False,
        completer=completer,
        history=PrivateHistory(console.session.settings.home / "history"),
        auto_suggest=AutoSuggestFromHistory(),
        key_bindings=_keys(console),
        enable_open_in_editor=True,
        enable_suspend=True,
        tempfile_suffix=".sql",
    )

    def warm_up(buffer: Buffer) -> None:
        # Start the worker process now, so that TensorFlow loads while the user types the rest.
        if _NEEDS_A_WORKER.search(buffer.text):
            console.session.warm_up()

    prompt.default_buffer.on_text_changed += warm_up
    console.say(f"sqlrec {__version__} on {redact(console.session.settings.data_source)}")
    console.say("End a statement with ; and press Enter. \\? lists the commands, and \\q leaves.")
    while True:
        try:
            start = console.next_input
            console.next_input = ""
            text = prompt.prompt(default=start)
        except KeyboardInterrupt:
            continue
        except EOFError:
            return
        try:
            run_text(console, text)
        except Quit:
            return
        except KeyboardInterrupt:
            click.secho("\rInterrupted.", fg="yellow", err=True)
        except (Error, OSError) as error:
            click.echo(error_text(error), err=True)
        completer.forget()


def _keys(console: Console) -> KeyBindings:
    """Binds Tab to indent or complete, and Enter to run a finished input or else start a line."""
    keys = KeyBindings()

    @keys.add("tab", filter=~has_completions & ~is_searching)
    def complete(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if not buffer.document.current_line_before_cursor.strip() and buffer.text.strip():
            buffer.insert_text("    ")
            return
        asked = CompleteEvent(completion_requested=True)
        offered = list(buffer.completer.get_completions(buffer.document, asked))
        if len(offered) == 1:
            buffer.apply_completion(offered[0])
        else:
            buffer.start_completion(insert_common_part=True)

    @keys.add("enter", filter=completion_is_selected)
    def take_completion(event: KeyPressEvent) -> None:
        event.current_buffer.complete_state = None

    @keys.add("enter", filter=~completion_is_selected & ~is_searching)
    def run_or_break_line(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        before, _, last_line = buffer.text.rstrip().rpartition("\n")
        is_command = COMMAND.match(last_line) and console.session.is_finished(before)
        if is_command or console.session.is_finished(buffer.text):
            buffer.validate_and_handle()
        elif last_line.strip() == "\\q":
            event.app.exit(exception=EOFError)
        else:
            buffer.newline(copy_margin=False)

    return keys
