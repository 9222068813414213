"""The cursor with which each verb parses its own clauses.

A verb is one of sqlrec's statements, such as TO TRAIN. Its `parse` method steps through the
statement's tokens with a `Cursor`, which reads names, values and common clauses, and words the
syntax errors. A parameter named `expected` is the text that follows "Expected" in such an error.
"""

import re
from collections.abc import Callable
from typing import TypeVar

from sqlrec.language import syntax
from sqlrec.language.lexer import Kind, Token, unquote
from sqlrec.language.limits import MAX_NESTING
from sqlrec.language.source import Source, Span, StatementError
from sqlrec_runtime.errors import closest

Item = TypeVar("Item")
_END = "the end of the statement"
# If one of these was read as a name, the hint of an error says so.
_CLAUSE_KEYWORDS = {"WITH", "COLUMN", "LABEL", "USING", "INTO", "FOR", "AS"}
_AFTER_A_FORMULA = {"CONSTRAINT", "WITH", "USING", "INTO"}  # The keywords that end a formula


class Cursor:
    """A position in the tokens of one statement. The last token is of the kind END."""

    def __init__(self, source: Source, tokens: list[Token]) -> None:
        self.source = source
        self._tokens = tokens
        self._index = 0
        self._depth = 0  # How many brackets are open
        self._tried_words: list[str] = []  # What would have been accepted at this token

    def peek(self, ahead: int = 0) -> Token:
        return self._tokens[min(self._index + ahead, len(self._tokens) - 1)]

    def advance(self) -> Token:
        token = self.peek()
        self._index += 1
        self._tried_words = []
        return token

    def accept(self, *words: str) -> bool:
        """Steps over these keywords or symbols if they come next, and returns whether they did."""
        if all(_is_token(self.peek(ahead), word) for ahead, word in enumerate(words)):
            for _ in words:
                self.advance()
            return True
        self._tried_words.append(" ".join(words))
        return False

    def expect(self, *words: str) -> None:
        """Steps over these keywords or symbols, or raises an error if they do not come next."""
        for word in words:
            if not self.accept(word):
                raise self.unexpected()

    def expect_end(self) -> None:
        if self.peek().kind is not Kind.END:
            raise self.unexpected(_END)

    def unexpected(self, expected: str | None = None) -> StatementError:
        """Returns an error for the next token, which lists all that was tried in its place."""
        token = self.peek()
        if token.kind is Kind.OTHER:  # Only formulas hold such symbols.
            message = f"Unexpected {token.text!r}. Put names and values that hold it in quotes."
            return self.source.error(message, token.span)
        choices = [word if word[0].isalpha() else f"'{word}'" for word in self._tried_words]
        if expected:
            choices.append(expected)
        *first_choices, alternatives = dict.fromkeys(choices)
        if first_choices:
            alternatives = f"{', '.join(first_choices)} or {alternatives}"
        actual = _END if token.kind is Kind.END else token.text[:40]
        message = f"Expected {alternatives}, but found {actual}.{self._hint()}"
        return self.source.error(message, token.span)

    def _hint(self) -> str:
        """Guesses the mistake behind an unexpected token. Returns a sentence to append, or ""."""
        token = self.peek()
        previous = self._tokens[max(self._index - 1, 0)]
        if token.kind is Kind.WORD and (near := closest(token.text, self._tried_words, cutoff=0.7)):
            return f" Did you mean {near}?"
        if "=" in self._tried_words and self._tokens[max(self._index - 2, 0)].text == ",":
            return " Several values for one option go in brackets: [a, b]."
        if previous.text.upper() == "USING" and "WITH" in self._tried_words:
            return " USING was read as the model's name: leave it out."
        if "," in self._tried_words and previous.text.upper() in _CLAUSE_KEYWORDS:
            return f" {previous.text} was read as a name: is a name missing before it?"
        if "," in self._tried_words and self.peek(ahead=1).text in ("=", "("):
            return " Is a comma missing before it?"
        if "FOR" in self._tried_words and token.kind is previous.kind is Kind.WORD:
            name = f"{previous.text} {token.text}"[:80]
            return f' Put a comma between two columns, or quotes around one name: "{name}".'
        return ""

    def since(self, start: Token) -> Span:
        """Returns the span from `start` to the end of the last token that was read."""
        return Span(start.span.start, self._tokens[self._index - 1].span.end)

    def separated(self, item: Callable[[], Item]) -> tuple[Item, ...]:
        """Reads one or more items with commas between them. The function `item` reads each."""
        items = [item()]
        while self.accept(","):
            items.append(item())
        return tuple(items)

    def query(self) -> syntax.Query:
        if self.peek().kind is not Kind.QUERY or not self.peek().text.strip():
            raise self.unexpected("a query")
        token = self.advance()
        return syntax.Query(token.text, span=token.span)

    def leading_query(self) -> syntax.Query:
        """Returns the query before TO, without moving the cursor."""
        return syntax.Query(self._tokens[0].text, span=self._tokens[0].span)

    def subquery(self) -> syntax.Query:
        """Reads a query in brackets."""
        if not self.accept("("):
            message = "Expected a query in brackets, such as (SELECT * FROM items)."
            raise self.source.error(message, self.peek().span)
        query = self.query()
        self.expect(")")
        return query

    def options(self) -> tuple[syntax.Option, ...]:
        """Reads an optional clause `WITH option, option, …`."""
        return self.separated(self.option) if self.accept("WITH") else ()

    def into(self) -> syntax.Path | None:
        """Reads an optional clause `INTO table`."""
        return self.table() if self.accept("INTO") else None

    def table(self) -> syntax.Path:
        return self.path("a table", longest=3)

    def model(self) -> syntax.Name:
        return self.name("the name of a trained model")

    def label(self) -> syntax.Name:
        return self.name("the label's column")

    def formula(self, expected: str) -> syntax.Formula:
        """Reads a formula as text: everything up to the next clause, or a comma outside brackets."""
        first = self.peek()
        depth = 0
        while (token := self.peek()).kind is not Kind.END:
            if token.text.upper() in _AFTER_A_FORMULA or (token.text == "," and depth <= 0):
                break
            if token.text == "(":
                depth += 1
            elif token.text == ")":
                depth -= 1
            self.advance()
        if token is first:
            raise self.unexpected(expected)
        span = self.since(first)
        return syntax.Formula(self.source.text[slice(*span)], span=span)

    def name(self, expected: str) -> syntax.Name:
        token = self.peek()
        if token.kind not in (Kind.WORD, Kind.NUMBER, Kind.QUOTED):
            raise self.unexpected(expected)
        self.advance()
        quoted = token.kind is Kind.QUOTED
        return syntax.Name(unquote(token.text) if quoted else token.text, quoted, span=token.span)

    def path(self, expected: str, longest: int) -> syntax.Path:
        """Reads a dotted name of at most `longest` parts, such as schema."My table".

        The lexer keeps dots inside words, so the name is a run of tokens with no space between
        them.
        """
        first = self.peek()
        pieces = [self.name(expected)]
        while self.peek().span.start == pieces[-1].span.end and self.peek().kind in (
            Kind.WORD,
            Kind.QUOTED,
        ):
            pieces.append(self.name(expected))
        parts: list[str | None] = []  # None is a dot
        for piece in pieces:
            if piece.quoted:
                parts.append(syntax.Quoted(piece.text))
            else:
                words_and_dots = re.findall(r"\.|[^.]+", piece.text)
                parts += [None if text == "." else text for text in words_and_dots]
        # Names and dots must alternate, with a name at each end.
        names = parts[::2]
        dots = parts[1::2]
        if len(names) == len(dots) or not all(names) or any(dot is not None for dot in dots):
            raise self.source.error(f"Expected {expected}.", self.since(first))
        if len(names) > longest:
            raise self.source.error(f"Too many dots: expected {expected}.", self.since(first))
        return syntax.Path(tuple(filter(None, names)), span=self.since(first))

    def option(self) -> syntax.Option:
        """Reads `name = value`."""
        first = self.peek()
        name = self.name("an option, such as train.epoch = 3")
        self.expect("=")
        return syntax.Option(name, self.expression("a value"), span=self.since(first))

    def expression(self, expected: str) -> syntax.Expression:
        """Reads a number, a star, a list in square brackets, a name or a function call."""
        token = self.peek()
        if token.kind is Kind.NUMBER:
            self.advance()
            is_integer = token.text.lstrip("+-").isdigit()
            return syntax.Number(
                int(token.text) if is_integer else float(token.text), span=token.span
            )
        if _is_token(token, "*"):
            return syntax.Star(span=self.advance().span)
        if _is_token(token, "["):
            items = self._bracketed("]", lambda: self.expression("a value"))
            return syntax.List(items, span=self.since(token))
        name = self.name(expected)
        return self._call(name, token) if _is_token(self.peek(), "(") else name

    def _call(self, function: syntax.Name, first: Token) -> syntax.Call:
        arguments: list[syntax.Expression] = []
        keywords: list[syntax.Option] = []
        for item in self._bracketed(")", self._argument):
            if isinstance(item, syntax.Option):
                keywords.append(item)
            elif keywords:
                raise self.source.error("Put key = value arguments last.", item.span)
            else:
                arguments.append(item)
        return syntax.Call(function, tuple(arguments), tuple(keywords), span=self.since(first))

    def _argument(self) -> syntax.Expression | syntax.Option:
        return (
            self.option() if _is_token(self.peek(ahead=1), "=") else self.expression("an argument")
        )

    def _bracketed(self, closer: str, item: Callable[[], Item]) -> tuple[Item, ...]:
        """Reads an opening bracket, any number of items with commas between them, and `closer`."""
        opener = self.advance()
        self._depth += 1
        if self._depth > MAX_NESTING:
            message = f"Brackets can be nested at most {MAX_NESTING} deep."
            raise self.source.error(message, opener.span)
        items = () if _is_token(self.peek(), closer) else self.separated(item)
        self.expect(closer)
        self._depth -= 1
        return items


def _is_token(token: Token, word: str) -> bool:
    """Whether the token is this keyword or symbol. Text in quotes is neither."""
    return token.kind in (Kind.WORD, Kind.SYMBOL) and token.text.upper() == word
