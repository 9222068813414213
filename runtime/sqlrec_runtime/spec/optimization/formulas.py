"""Parses the objective and the rules (constraints) of TO MAXIMIZE and TO MINIMIZE into syntax trees.

The *unknown* is the variable to solve for, which has one value for each row of the query. A formula
must be linear in it. `optimization/problem.py` turns the trees into matrices.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from sqlrec_runtime.errors import Error

MAX_TOKENS = 1000  # The most words, numbers and symbols in one formula
_MAX_NESTING = 32  # How deep brackets may be nested in one formula
# Matches one token of a formula. The name of the group that matched is its kind.
_TOKEN = re.compile(
    r"""(?P<space>\s++|--[^\n]*+|/\*.*?\*/)
      | (?P<number>(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?(?!\w))
      | (?P<word>\w++)
      | (?P<quoted>"(?:[^"]|"")++"|`(?:[^`]|``)++`)
      | (?P<symbol>[<>!=]=|<>|'[^']*+'|.)""",
    re.VERBOSE | re.DOTALL,
)
# Each sign that a rule may use, and its normal spelling
_COMPARISONS = {"<=": "<=", ">=": ">=", "=": "=", "==": "="}

Span = tuple[int, int]  # The start and the end of a stretch of a formula's text


class FormulaError(Error):
    """A formula is wrong. `span` says where, so that the message can point at it."""

    def __init__(self, message: str, span: Span) -> None:
        super().__init__(message)
        self.span = span


@dataclass(frozen=True)
class Constant:
    value: float


@dataclass(frozen=True)
class Column:
    name: str
    span: Span


@dataclass(frozen=True)
class Unknown:
    """A mention of the variable to solve for."""

    span: Span


@dataclass(frozen=True)
class Sum:
    """SUM(…) over all rows, or over each group of a rule's GROUP BY."""

    inside: "Term"


@dataclass(frozen=True)
class Operation:
    """One of + - * /. In a product or a quotient, only the left side may hold the unknown."""

    operator: str
    left: "Term"
    right: "Term"


Term = Constant | Column | Unknown | Sum | Operation


@dataclass(frozen=True)
class Formula:
    """An objective, or a rule that compares `term` with 0."""

    text: str  # On one line, for messages
    term: Term
    comparison: str | None = None  # <=, >= or = for a rule, and None for the objective
    group_by: Column | None = None

    @property
    def has_sum(self) -> bool:
        return _contains(self.term, Sum)

    @property
    def columns(self) -> list[Column]:
        columns = [each for each in _walk(self.term) if isinstance(each, Column)]
        return [*columns, self.group_by] if self.group_by else columns

    def __str__(self) -> str:
        return f"the rule {self.text}" if self.comparison else "the objective"


def parse_objective(text: str, unknown: str) -> Formula:
    return _Parser(text, unknown).objective()


def parse_rule(text: str, unknown: str) -> Formula:
    return _Parser(text, unknown).rule()


def _walk(term: Term, into_sums: bool = True) -> Iterator[Term]:
    """Yields a term and all terms within it, from left to right."""
    waiting = [term]
    while waiting:
        term = waiting.pop()
        yield term
        if isinstance(term, Operation):
            waiting += [term.right, term.left]
        elif isinstance(term, Sum) and into_sums:
            waiting.append(term.inside)


def _contains(term: Term, kind: type) -> bool:
    return any(isinstance(each, kind) for each in _walk(term))


class _Token(NamedTuple):
    kind: str
    text: str
    span: Span


class _Parser:
    """A recursive-descent parser. A docstring in grammar notation says what its method reads."""

    def __init__(self, text: str, unknown: str) -> None:
        self._unknown = unknown
        self._index = 0
        self._depth = 0
        self._tokens: list[_Token] = []
        self._text = ""
        for match in _TOKEN.finditer(text):
            self._text += " " if match.lastgroup == "space" else match[0]
            if match.lastgroup != "space":
                self._tokens.append(_Token(str(match.lastgroup), match[0], match.span()))
            if len(self._tokens) > MAX_TOKENS:
                message = f"A formula can have at most {MAX_TOKENS:,} words and symbols."
                raise FormulaError(f"{message} Compute more of it in the query.", match.span())
        self._text = " ".join(self._text.split())
        self._whole = 0, len(text)
        self._tokens.append(_Token("end", "", (len(text), len(text))))

    def objective(self) -> Formula:
        """expression"""
        term = self._expression()
        self._finish(term, "an operator, CONSTRAINT or WITH")
        for part in _walk(term, into_sums=False):
            if isinstance(part, Column | Unknown):
                message = "The objective is one number, so this must stand inside SUM(…)."
                raise FormulaError(message, part.span)
        return Formula(self._text, term)

    def rule(self) -> Formula:
        """expression (<= | >= | =) expression [GROUP BY column]"""
        left = self._expression()
        sign = self._accept(*_COMPARISONS)
        if sign is None:
            if isinstance(left, Column) and self._next.kind == "end":
                message = (
                    "This is not a rule. GROUP BY takes one column: join several in the query."
                )
                raise FormulaError(message, left.span)
            raise self._unexpected("an operator, or one of <=, >= and =")
        term = Operation("-", left, self._expression())
        group_by = None
        if self._accept("GROUP"):
            self._expect("BY")
            group_by = self._column("a column")
        self._finish(term, "a comma before the next rule, or WITH")
        rule = Formula(self._text, term, _COMPARISONS[sign.text], group_by)
        if group_by and not rule.has_sum:
            message = "A rule without SUM holds for each row. Add SUM, or leave GROUP BY out."
            raise FormulaError(message, group_by.span)
        if rule.has_sum:
            self._refuse_unknown_outside_sum(term)
        return rule

    def _refuse_unknown_outside_sum(self, term: Term) -> None:
        message = f"A rule with SUM is about many rows, so {self._unknown} must be in a SUM."
        for part in _walk(term, into_sums=False):
            if isinstance(part, Unknown):
                raise FormulaError(message, part.span)

    def _finish(self, term: Term, expected: str) -> None:
        """Checks that the text has ended, and that the formula mentions the unknown."""
        if self._next.kind != "end":
            raise self._unexpected(expected)
        if not _contains(term, Unknown):
            message = (
                f"This formula does not use {self._unknown}, the unknown that variables names."
            )
            raise FormulaError(message, self._whole)

    def _expression(self) -> Term:
        """product {(+ | -) product}"""
        term = self._product()
        while sign := self._accept("+", "-"):
            term = Operation(sign.text, term, self._product())
        return term

    def _product(self) -> Term:
        """factor {(* | /) factor}"""
        start = self._next.span[0]
        term = self._factor()
        while sign := self._accept("*", "/"):
            other = self._factor()
            if _contains(other, Unknown):
                if sign.text == "/" or _contains(term, Unknown):
                    how = "divides by" if sign.text == "/" else f"multiplies {self._unknown} by"
                    raise FormulaError(
                        f"The problem is non-linear: this {how} {self._unknown}. "
                        "Only linear problems can be solved.",
                        (start, self._tokens[self._index - 1].span[1]),
                    )
                term, other = other, term
            term = Operation(sign.text, term, other)
        return term

    def _factor(self) -> Term:
        """{+ | -} operand"""
        is_negative = False
        while sign := self._accept("+", "-"):
            is_negative ^= sign.text == "-"
        term = self._operand()
        return Operation("*", term, Constant(-1.0)) if is_negative else term

    def _operand(self) -> Term:
        """number | name | (expression) | SUM(expression)"""
        token = self._next
        if token.kind == "number":
            self._index += 1
            value = float(token.text)
            if not math.isfinite(value):
                raise FormulaError("This number is too large.", token.span)
            return Constant(value)
        if token.text == "(":
            return self._bracketed()
        column = self._column("a number, a column or SUM")
        if self._next.text != "(":
            is_unknown = column.name.casefold() == self._unknown.casefold()
            return Unknown(column.span) if is_unknown else column
        if token.text.upper() != "SUM":
            message = "SUM is the only function here. Others can be computed in the query."
            raise FormulaError(message, token.span)
        return Sum(self._bracketed())

    def _bracketed(self) -> Term:
        self._depth += 1
        if self._depth > _MAX_NESTING:
            message = f"Brackets can be nested at most {_MAX_NESTING} deep."
            raise FormulaError(message, self._next.span)
        self._expect("(")
        term = self._expression()
        self._expect(")")
        self._depth -= 1
        return term

    def _column(self, expected: str) -> Column:
        kind, text, span = self._next
        if kind not in ("word", "quoted"):
            raise self._unexpected(expected)
        self._index += 1
        if kind == "word":
            return Column(text, span)
        quote = text[0]
        return Column(text[1:-1].replace(quote + quote, quote), span)

    @property
    def _next(self) -> _Token:
        return self._tokens[self._index]

    def _accept(self, *texts: str) -> _Token | None:
        """Consumes and returns the next token if it is one of `texts`."""
        token = self._next
        if token.text.upper() not in texts:
            return None
        self._index += 1
        return token

    def _expect(self, text: str) -> None:
        if not self._accept(text):
            raise self._unexpected(text if text.isalpha() else f"'{text}'")

    def _unexpected(self, expected: str) -> FormulaError:
        text = self._next.text[:40]
        hints = {
            "<": " For whole numbers, a < b is a <= b - 1.",
            ">": " For whole numbers, a > b is a >= b + 1.",
            "^": " A power of the unknown is non-linear. That of a column belongs in the query.",
            ".": " Name a column as the query returns it, without its table.",
        }
        message = f"Expected {expected}, but found {text or 'the end of the formula'}."
        return FormulaError(message + hints.get(text, ""), self._next.span)
