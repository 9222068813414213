"""Cuts a script into statements, and each statement into queries and sqlrec's own clauses.

In `SELECT * FROM t TO TRAIN DNN INTO m;` the query ends before TO. Queries are tokenized by the
rules of the database's dialect, and clauses by sqlrec's lexer, since quotes and comments differ
between them. Nothing is parsed here.

A *verb* is one of sqlrec's own statements, such as TO TRAIN or SHOW MODELS.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice

from sqlrec.language.dialect import SqlToken, sql_tokens
from sqlrec.language.grammar import MARKS, Grammars, Want, find_verb, words_after
from sqlrec.language.lexer import Kind, refuse_long_clauses, scan
from sqlrec.language.source import Source, Span, StatementError
from sqlrec_runtime.errors import closest

# Only in a statement that starts with one of these can TO begin a verb.
_QUERY_STARTS = {"SELECT", "WITH", "FROM", "VALUES", "TABLE", "PIVOT", "UNPIVOT", "(", "TO"}
# The first words of statements that change something, and so are no queries
_WRITING_STARTS = {
    *("INSERT", "UPDATE", "DELETE", "MERGE", "REPLACE", "TRUNCATE", "COPY", "LOAD"),
    *("CREATE", "ALTER", "DROP", "RENAME", "GRANT", "REVOKE"),
}
# CREATE gives these a body, which may hold semicolons.
_ROUTINES = {"TRIGGER", "FUNCTION", "PROCEDURE", "EVENT"}
# Blocks whose start is not counted as a level of nesting, so their END must not count either
_UNCOUNTED_BLOCKS = {"IF", "LOOP", "WHILE", "REPEAT"}
_BLANK = re.compile(r"(?:\s++|--[^\n]*+|/\*.*?\*/)*+", re.DOTALL)  # Spaces and comments
# Where the SQL may end, and so where `_read_sql` ends a stretch that it tokenizes
_WINDOW_END = re.compile(r";|\bTO\s+\w*", re.IGNORECASE)


class UnfinishedError(StatementError):
    """The script ends inside a quote, a comment or a bracket."""


@dataclass(frozen=True)
class Region:
    """A stretch of one statement: a query for the database, or else sqlrec's clauses."""

    span: Span
    is_query: bool


@dataclass(frozen=True)
class Piece:
    """One statement, without its semicolon."""

    regions: tuple[Region, ...]
    terminated: bool  # Whether a semicolon follows it


def split(script: str, dialect: str, verbs: Grammars) -> Iterator[Piece]:
    """Yields the statements of a script, except empty ones."""
    splitter = _Splitter(script, dialect, verbs)
    position = 0
    while position < len(script):
        regions, position = splitter.statement(position)
        if regions:
            yield Piece(tuple(regions), terminated=position < len(script))
        position += 1


def is_finished(script: str, dialect: str, verbs: Grammars) -> bool:
    """Whether a prompt needs no more lines: every statement has its semicolon."""
    try:
        return all(piece.terminated for piece in split(script, dialect, verbs))
    except UnfinishedError:
        return False


def may_be_query(sql: str) -> bool:
    """Whether `sql` could be a query: it is not empty, and does not start like DELETE or CREATE."""
    first = next(iter(scan(sql)), None)
    return first is not None and first.text.upper() not in _WRITING_STARTS


def mistyped_verb_hint(sql: str, complaint: str, verbs: Grammars) -> str:
    """Returns a hint to append to the database's error, if the SQL resembles a verb, or else ""."""
    if re.fullmatch(r"\s*SHOW\s+EXPERIMENT\s*", sql, re.I):
        return "\nDid you mean SHOW EXPERIMENTS, or SHOW EXPERIMENT name?"
    if "syntax" not in complaint.lower():
        return ""
    if re.match(r"\s*SHOW\s+MODEL\b", sql, re.I):
        return "\nDid you mean SHOW MODELS, or SHOW VERSIONS name?"
    words = "|".join(words_after("TO", verbs()))
    verb = re.search(rf"\b({words})\s.*\b(INTO|USING)\s", sql[-10_000:], re.I | re.S)
    return f"\nDid you mean TO {verb[1].upper()}?" if verb else ""


class _Splitter:
    def __init__(self, script: str, dialect: str, verbs: Grammars) -> None:
        self._script = script
        self._dialect = dialect
        self._verbs = verbs

    def statement(self, start: int) -> tuple[list[Region], int]:
        """Returns the regions of the statement at `start`, and the offset at which it ends."""
        plain = _plain_sql(self._dialect).match(self._script, start)
        if plain and self._script[plain.end() : plain.end() + 1] in ("", ";"):
            end = max(plain.end("first"), plain.end("last"))
            return [Region(Span(plain.start("first"), end), is_query=True)], plain.end()
        tokens, stop = self._read_sql(start, lambda tokens: _find_stop(tokens, self._verbs))
        body = tokens[:stop]
        regions = (
            [Region(Span(body[0].span.start, body[-1].span.end), is_query=True)] if body else []
        )
        if stop is None:
            return regions, len(self._script)
        if tokens[stop].text == ";":
            return regions, tokens[stop].span.start
        clauses, end = self._read_clauses(body[-1].span.end if body else tokens[stop].span.start)
        return regions + clauses, end

    def _read_sql(
        self, start: int, find_stop: Callable[[list[SqlToken]], int | None]
    ) -> tuple[list[SqlToken], int | None]:
        """Tokenizes SQL from `start` until `find_stop` gives the index of a token to stop at.

        Returns the tokens and that index, which is None if the script ends first.
        """
        # What follows the stop need not be SQL, so read in growing windows rather than all at once.
        end = start
        while True:
            window_end = _WINDOW_END.search(self._script, start + 2 * (end - start))
            end = window_end.end() if window_end else len(self._script)
            tokens, is_valid = sql_tokens(self._script, start, end, self._dialect)
            stop = find_stop(tokens)
            if stop is not None:
                return tokens, stop
            if end == len(self._script):
                if is_valid:
                    return tokens, None
                blank = _BLANK.match(self._script, tokens[-1].span.end if tokens else start)
                raise self._unfinished(
                    "This quote or comment is never closed, or this literal is malformed.",
                    blank.end() if blank else start,
                )

    def _read_clauses(self, start: int) -> tuple[list[Region], int]:
        """Returns the regions of the clauses at `start`, and the offset of the statement's end.

        A clause may hold a query in brackets, which becomes a region of its own.
        """
        refuse_long_clauses(self._script, start)
        opening = [token.text.upper() for token in islice(scan(self._script, start), 2)]
        verb = find_verb(opening, self._verbs())
        clauses = verb.clauses if verb else ()
        subquery_keywords = [clause.keyword for clause in clauses if clause.takes is Want.SUBQUERY]
        regions: list[Region] = []
        while True:
            previous = ""
            end = start
            for token in scan(self._script, start):
                if token.text == ";":
                    return [*regions, Region(Span(start, end), is_query=False)], token.span.start
                end = token.span.end
                if token.text == "(" and previous in subquery_keywords:
                    break
                previous = token.text.upper() if token.kind is Kind.WORD else ""
            else:
                return [*regions, Region(Span(start, end), is_query=False)], len(self._script)
            # The loop stopped at a subquery's opening bracket.
            tokens, stop = self._read_sql(end, _find_closing_bracket)
            if stop is None or tokens[stop].text == ";":
                raise self._unfinished("This bracket is never closed.", end - 1)
            regions.append(Region(Span(start, end), is_query=False))
            start = tokens[stop].span.start
            regions.append(Region(Span(end, start), is_query=True))

    def _unfinished(self, message: str, offset: int) -> UnfinishedError:
        error = Source(self._script).error(message, Span(offset, offset + 1))
        return UnfinishedError(str(error), error.line, error.column)


@cache
def _plain_sql(dialect: str) -> re.Pattern[str]:
    """Returns a pattern for SQL so simple that it needs no tokenizer, such as a long INSERT.

    Matching it is much faster than tokenizing. The groups `first` and `last` are the statement's
    first and last tokens.
    """
    if dialect not in ("duckdb", "postgres", "mysql", "sqlite"):
        return re.compile("(?!)")  # It never matches.
    # Elsewhere than in MySQL, a backslash's meaning depends on a prefix, as in E'…'.
    escaped = r"\\." if dialect == "mysql" else "(?!)"
    text = rf"""'(?:[^'\\]++|{escaped})*+'|"[^"\\]*+\""""
    if dialect in ("mysql", "sqlite"):
        text += r"|`[^`\\]*+`"
    text += r"|\[[\w ]*+\]" if dialect == "sqlite" else r"|[\[\]]"
    word = rf"(?!(?:{'|'.join(MARKS)}|BEGIN)\b)\w++"
    token = rf"{text}|{word}|[(),.=<>+*:%|&!~^?@]|-(?!-)|/(?![*/])"
    blank = r"(?:\s++|--[ \t][^\r\n]*+|/\*[^*/+!]*+\*/)*+"
    pattern = rf"{blank}(?P<first>{token})(?:{blank}(?P<last>{token}))*{blank}"
    return re.compile(pattern, re.IGNORECASE | re.DOTALL)


def _find_stop(tokens: list[SqlToken], verbs: Grammars) -> int | None:
    """Returns the index of the semicolon, or of the first token of sqlrec's clauses, if any."""
    words = [token.text.upper() for token in tokens]
    if not words:
        return None
    if _is_command(words, verbs):
        return 0
    if words[0] == "CREATE" and _is_routine(words):
        return _find_routine_end(words)
    depth = 0
    for index, word in enumerate(words):
        if word == ";":
            return index
        if word in ("(", "[", "{"):
            depth += 1
        elif word in (")", "]", "}"):
            depth -= 1
        may_end_query = word == "TO" and depth == 0 and words[0] in _QUERY_STARTS
        if may_end_query and _is_verb(words, index, verbs):
            return index
    return None


def _is_command(words: list[str], verbs: Grammars) -> bool:
    """Whether the words begin one of sqlrec's statements that has no query, as SHOW MODELS does."""
    first, second, third = [*words, ";", ";"][:3]
    if first == "TO" or (first not in MARKS and second not in MARKS):
        return False
    if (verb := find_verb(words, verbs())) is None:
        return False
    # To DuckDB, a bare `SHOW train` describes a table.
    is_table = first == "SHOW" and (third == "." or (third == ";" and verb.takes is not None))
    return not is_table


def _is_verb(words: list[str], index: int, verbs: Grammars) -> bool:
    """Whether the TO at `index` starts a verb, and is not SQL as in SIMILAR TO."""
    if index + 1 == len(words) or (index and words[index - 1] in (".", "AS", "SIMILAR")):
        return False
    # A near miss counts too, so that the parser can say "did you mean".
    word = words[index + 1]
    return word.isalpha() and closest(word, words_after("TO", verbs()), cutoff=0.75) is not None


def _is_routine(words: list[str]) -> bool:
    """Whether a CREATE statement creates a trigger, a function, a procedure or an event."""
    # Modifiers such as OR REPLACE or DEFINER = … may come first, so several words are read.
    kinds = (word for word in words[1:12] if word in _ROUTINES | {"TABLE", "VIEW", "INDEX", ";"})
    return next(kinds, None) in _ROUTINES


def _find_routine_end(words: list[str]) -> int | None:
    """Returns the index of the semicolon that ends a CREATE of a trigger or a procedure.

    The body holds semicolons of its own, between BEGIN and END.
    """
    depth = 0
    for index, word in enumerate(words):
        before = words[index - 1]
        if word == ";" and depth <= 0:
            return index
        if word in ("BEGIN", "CASE") and before not in ("END", "."):
            depth += 1
        elif word == "END" and before != ".":
            depth -= 1
        elif word in _UNCOUNTED_BLOCKS and before == "END":
            depth += 1  # As in END IF: this takes back the step of the END before it.
    return None


def _find_closing_bracket(tokens: list[SqlToken]) -> int | None:
    """Returns the index of the bracket that closes a subquery, or of an earlier semicolon."""
    depth = 1
    for index, token in enumerate(tokens):
        if token.text == "(":
            depth += 1
        elif token.text == ")":
            depth -= 1
        if depth == 0 or token.text == ";":
            return index
    return None
