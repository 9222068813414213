"""Tab completion for the REPL.

`place.py` works out what kind of word is expected at the cursor. This module looks up the words of
that kind, such as tables, columns, models or options, and caches them until a statement has run.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document

from sqlrec.compiler.columns import USAGE
from sqlrec.database.base import Browsable, Database, TableInfo, tables_of
from sqlrec.display.cells import printable
from sqlrec.language.grammar import Want
from sqlrec.shell.commands import COMMANDS
from sqlrec.shell.console import Console
from sqlrec.shell.option_help import OptionHelp, describe
from sqlrec.shell.repl.place import Place, place_at
from sqlrec_runtime.catalog.explainers import EXPLAINERS
from sqlrec_runtime.catalog.models import all_models
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.optimization.options import SOLVERS
from sqlrec_runtime.spec.options.search import PREFIXES
from sqlrec_runtime.spec.programs import BUILT_IN
from sqlrec_runtime.store.store import open_store

Item = TypeVar("Item")
Choices = dict[str, str]  # The text to insert, and what is shown beside it

# The start of a file's path, after a command such as \i or after FROM '
_FILE = re.compile(r"(?:^\s*(?:\\i|\\e|\.read)\s+|\b(?:FROM|JOIN)\s+')([^'\n]*)$", re.IGNORECASE)
# The options whose values are names of columns
_COLUMN_OPTIONS = re.compile(
    r".*[._](ignore|weight|by|column|group|segment|col)|compare\.(metrics|unit|per|before)"
)


class SqlCompleter(Completer):
    def __init__(self, console: Console) -> None:
        self._console = console
        self._cache: dict[str, list[Any]] = {}

    def forget(self) -> None:
        """Clears the cache. Call it after a statement, which may have changed tables or models."""
        self._cache.clear()

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterator[Completion]:
        before = document.text_before_cursor
        if file := _FILE.search(before):
            yield from PathCompleter(expanduser=True).get_completions(Document(file[1]), event)
            return
        if re.fullmatch(r"\s*[\\.]\S*", before):
            word = before.strip()
            choices = {name: command.summary for command in COMMANDS for name in command.names}
        else:
            line = document.current_line_before_cursor
            in_quotes = line.count('"') % 2
            word = line[line.rindex('"') :] if in_quotes else re.split(r"[^\w.@]", line)[-1]
            if not word and not event.completion_requested:
                return
            choices = self._choices(before[: len(before) - len(word)], word, document.text)
        for text in _matching_choices(word, choices):
            yield Completion(text, -len(word), display_meta=printable(choices[text]))

    def _choices(self, before: str, word: str, whole: str) -> Choices:
        """Returns all that may stand at `word`.

        `before` is the text before it, of the `whole` input.
        """
        if before.lstrip().startswith("\\"):
            wants = {"\\d": Want.TABLE, "\\dt": Want.TABLE, "\\h": Want.MODEL_TYPE}
            place = Place(wants.get(before.strip(), Want.NOTHING))
        else:
            place = place_at(before)
        keywords = [keyword.lower() if word.islower() else keyword for keyword in place.keywords]
        return self._words_for(place, word, whole) | dict.fromkeys(keywords, "")

    def _words_for(self, place: Place, word: str, whole: str) -> Choices:
        match place.want:
            case Want.TABLE:
                return {table.reference: table.kind for table in self._tables()}
            case Want.TABLE_COLUMN:
                qualifier = word[: word.rfind(".") + 1]
                columns = self._table_columns(whole, qualifier)
                return {qualifier + name: kind for name, kind in columns.items()}
            case Want.QUERY_COLUMN:
                return self._query_columns(place.query)
            case Want.FEATURE:
                return self._query_columns(place.query) | USAGE
            case Want.MODEL_TYPE:
                return {model.name: model.summary for model in all_models()}
            case Want.STORED_MODEL:
                return self._stored_models(word)
            case Want.EXPERIMENT:
                return self._experiments()
            case Want.OPTION:
                unset = (option for option in _options(place) if option.name not in place.options)
                prefix = next(filter(word.lower().startswith, PREFIXES), "")
                return {prefix + option.name: option.description for option in unset}
            case Want.VALUE:
                return self._values(place)
            case Want.EXPLAINER:
                return EXPLAINERS
            case Want.SOLVER:
                return SOLVERS
            case Want.IMAGE:
                return {"local CMD": ""}
            case Want.PROGRAM:
                return {f'"{name}"': program.summary for name, program in BUILT_IN.items()}
            case Want.GROUP if "train.negatives" in place.options:
                return dict.fromkeys(("user", "item", "time"), "")
            case Want.GROUP:
                typed_name = place.first_word.lower()
                models = (model for model in all_models() if model.name.lower() == typed_name)
                return {group: "" for model in models for group in model.clause_groups}
        return {}

    def _values(self, place: Place) -> Choices:
        """Returns the values that the last option can take."""
        name = next(reversed(place.options), "")
        if _COLUMN_OPTIONS.fullmatch(name):
            return self._query_columns(place.query)
        for option in _options(place):
            if option.name == name:
                is_switch = option.default in ("true", "false")
                return dict.fromkeys(["true", "false"] if is_switch else option.choices, "")
        return {}

    def _tables(self) -> list[TableInfo]:
        return self._from_database("tables", tables_of)

    def _table_columns(self, statement: str, qualifier: str = "") -> Choices:
        """Returns columns with their types.

        They are those of the table that a `qualifier` such as "t." stands for, or else of the
        tables that the statement names, or else of all tables.
        """
        tables = self._tables()

        def named(suffix_pattern: str) -> list[TableInfo]:
            patterns = (rf"(?<!\w){re.escape(table.name)}\"?{suffix_pattern}" for table in tables)
            matches = (re.search(pattern, statement, re.IGNORECASE) for pattern in patterns)
            return [table for table, match in zip(tables, matches, strict=True) if match]

        alias = re.escape(qualifier[:-1])
        qualified = [table for table in tables if f"{table.name}.".lower() == qualifier.lower()]
        qualified = qualified or (named(rf"\s+(AS\s+)?{alias}\b") if alias else [])
        return {
            self._quoted(column): kind.lower()
            for table in qualified or named(r"(?!\w)") or tables
            for column, kind in table.columns.items()
        }

    def _query_columns(self, query: str) -> Choices:
        names = self._from_database(query, lambda database: database.query_columns(query))
        return {self._quoted(name): "column" for name in names} or self._table_columns(query)

    def _stored_models(self, word: str) -> Choices:
        """Returns the stored models' names, or after `name@` that model's aliases and versions."""
        store = self._console.session.settings.models
        name = word.lower().partition("@")[0]

        def tags() -> list[str]:
            models = open_store(store)
            suffixes = [*models.aliases(name).current(), *reversed(models.versions(name))]
            return [f"{name}@{tag}" for tag in suffixes]

        names = self._cached("models", lambda: open_store(store).names())
        if "@" in word and name in names:
            names = self._cached(f"{name}@", tags)
        return dict.fromkeys(names, "model")

    def _experiments(self) -> Choices:
        store = self._console.session.settings.models
        experiments = self._cached("experiments", lambda: open_store(store).experiments().all())
        return {
            experiment.name: "running" if experiment.is_running else "stopped"
            for experiment in experiments
        }

    def _quoted(self, name: str) -> str:
        return self._console.session.database.spelled(name)

    def _from_database(self, key: str, read: Callable[[Database], list[Item]]) -> list[Item]:
        def browse() -> list[Item]:
            database = self._console.session.database
            if not isinstance(database, Browsable):
                return []
            with database.browsing():
                return read(database)

        return self._cached(key, browse)

    def _cached(self, key: str, read: Callable[[], list[Item]]) -> list[Item]:
        if key not in self._cache:
            self._cache[key] = []
            with suppress(Error):  # Completion offers less, and never gets in the way.
                self._cache[key] = read()
        return self._cache[key]


def _options(place: Place) -> list[OptionHelp]:
    if place.verb is None:
        return []
    return describe(place.verb.options_to_offer(place.first_word, place.options))


def _matching_choices(word: str, choices: Choices) -> list[str]:
    """Returns the choices that start with the word, then those with a dotted part that does.

    If the only match is the word itself, there is nothing to complete, and it returns none.
    """
    folded = word.lower().lstrip('"')
    texts = [text for text in choices if text.isprintable()]
    first = [text for text in texts if text.lower().lstrip('"`').startswith(folded)]
    later = [text for text in texts if f".{folded}" in text.lower() and text not in first]
    return [] if first == [word] and not later else first + later
