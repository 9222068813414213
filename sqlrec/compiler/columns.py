"""Reads COLUMN clauses into requests, checking all that needs no data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

from sqlrec.compiler.options import at, option_values, value_of
from sqlrec.language import syntax
from sqlrec.language.source import Source
from sqlrec_runtime.errors import suggest
from sqlrec_runtime.spec.columns import DEFAULT_GROUP, MAX_DIM, Combiner
from sqlrec_runtime.spec.settings import check_column_options

USAGE = {
    "DENSE": "DENSE(name [, shape [, delimiter]])",
    "SPARSE": "SPARSE(name [, shape [, delimiter]])",
    "CATEGORY": "CATEGORY(source [, key = value …])",
    "CATEGORY_HASH": "CATEGORY_HASH(source, buckets [, delimiter])",
    "EMBEDDING": "EMBEDDING(category [, dim [, sum | mean | sqrtn]] [, key = value …])",
}
_UNAVAILABLE = (
    "CATEGORY_ID",
    "SEQ_CATEGORY_ID",
    "WEIGHTED_CATEGORY",
    "CROSS",
    "BUCKET",
    "INDICATOR",
    "SEQUENCE",
)
_COMBINERS: dict[str, Combiner] = {"sum": "sum", "mean": "mean", "sqrtn": "sqrtn"}


@dataclass(frozen=True)
class Request:
    """One entry of a COLUMN clause. `functions` are those around the name, innermost first."""

    selector: syntax.Name | syntax.Star
    functions: tuple[str, ...] = ()
    group: str = DEFAULT_GROUP
    size: int | None = None
    delimiter: str | None = None
    buckets: int | None = None
    dim: int | None = None
    combiner: Combiner = "sum"
    options: dict[str, Any] = field(default_factory=dict)


def read_requests(
    source: Source, clauses: Sequence[syntax.ColumnClause], groups: Sequence[str]
) -> list[Request]:
    requests = []
    for clause in clauses:
        group = DEFAULT_GROUP if clause.group is None else clause.group.text.lower()
        if clause.group is not None and group not in groups:
            message = f"This model has no group {clause.group.text}.{suggest(group, groups)}"
            raise source.error(message, clause.group.span)
        requests += [replace(_read(source, column), group=group) for column in clause.columns]
    return requests


def _read(source: Source, expression: syntax.Expression) -> Request:
    if isinstance(expression, syntax.Name | syntax.Star):
        return Request(expression)
    if isinstance(expression, syntax.Number):  # A column such as 2024
        text = source.text[expression.span.start : expression.span.end]
        return Request(syntax.Name(text, span=expression.span))
    if not isinstance(expression, syntax.Call):
        raise source.error("Expected a column or a column function.", expression.span)
    function = expression.function.text.upper()
    if function not in _READERS:
        message = f"There is no column function {function}.{suggest(function, USAGE)}"
        if function in _UNAVAILABLE:
            message = f"{function} is not available in this release."
        raise source.error(message, expression.function.span)
    arguments = _Arguments(source, expression, function)
    request = _READERS[function](arguments)
    arguments.finish()
    return replace(request, functions=(*request.functions, function))


def _dense(arguments: "_Arguments") -> Request:
    return replace(arguments.inner(), size=arguments.shape(), delimiter=arguments.delimiter())


def _category(arguments: "_Arguments") -> Request:
    return arguments.with_options(arguments.inner("DENSE", "SPARSE"))


def _category_hash(arguments: "_Arguments") -> Request:
    inner = arguments.inner("DENSE", "SPARSE")
    buckets = arguments.count("the number of buckets", required=True)
    return replace(inner, buckets=buckets, delimiter=arguments.delimiter() or inner.delimiter)


def _embedding(arguments: "_Arguments") -> Request:
    inner = arguments.inner("DENSE", "SPARSE", "CATEGORY", "CATEGORY_HASH")
    dim = arguments.count("the dim", limit=MAX_DIM)
    combiner = _COMBINERS[arguments.word(list(_COMBINERS)) or "sum"]
    return arguments.with_options(replace(inner, dim=dim or inner.dim, combiner=combiner))


_READERS: dict[str, Callable[["_Arguments"], Request]] = {
    "DENSE": _dense,
    "SPARSE": _dense,
    "CATEGORY": _category,
    "CATEGORY_HASH": _category_hash,
    "EMBEDDING": _embedding,
}


class _Arguments:
    """A call's arguments, taken one at a time. One that is absent or `none` reads as None."""

    def __init__(self, source: Source, call: syntax.Call, function: str) -> None:
        self._source = source
        self._call = call
        self._function = function
        self._left = list(call.arguments)
        self._keywords = call.keywords
        self._last: syntax.Node = call

    def inner(self, *allowed: str) -> Request:
        if not self._left:
            raise self._fault("A column is missing.")
        self._last = expression = self._left.pop(0)
        request = _read(self._source, expression)
        if request.functions and request.functions[-1] not in allowed:
            raise self._fault(f"{request.functions[-1]} cannot stand inside {self._function}.")
        return request

    def count(self, what: str, required: bool = False, limit: int = 2**53) -> int | None:
        value = self._value()
        if value is None and not required:
            return None
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if type(value) is not int or not 1 <= value <= limit:
            bound = f"from 1 to {limit:,}" if limit < 2**53 else "of 1 or more"
            raise self._fault(f"Expected {what}: a whole number {bound}.")
        return value

    def shape(self) -> int | None:
        value = self._value()
        sizes = value if isinstance(value, list) else [value]
        if value is not None and not (sizes and all(type(n) is int and n > 0 for n in sizes)):
            raise self._fault("Expected a shape, such as 4, [2, 2] or none.")
        return None if value is None else prod(sizes)

    def delimiter(self) -> str | None:
        value = self._value()
        if value is not None and not (isinstance(value, str) and value):
            raise self._fault("Expected a delimiter: COMMA, or a string such as '|'.")
        return "," if value and value.upper() == "COMMA" else value

    def word(self, choices: Sequence[str]) -> str | None:
        value = self._value()
        if value is not None and str(value).lower() not in choices:
            raise self._fault(f"Expected {' or '.join(choices)}.")
        return value and value.lower()

    def with_options(self, request: Request) -> Request:
        keywords, self._keywords = self._keywords, ()
        with at(self._source, self._call, keywords):
            options = request.options | check_column_options(option_values(self._source, keywords))
        if "dim" in options and request.dim is not None:
            raise self._fault("The dim is given twice.")
        if "min_count" in options and request.buckets is not None:
            raise self._fault("min_count does nothing for hashed ids, which are not counted.")
        return replace(request, dim=options.pop("dim", request.dim), options=options)

    def finish(self) -> None:
        if extra := [*self._left, *self._keywords]:
            self._last = extra[0]
            raise self._fault(f"{self._function} does not take this argument.")

    def _value(self) -> Any:
        if not self._left:
            self._last = self._call
            return None
        self._last = expression = self._left.pop(0)
        return value_of(self._source, expression)

    def _fault(self, message: str) -> Exception:
        return self._source.error(f"{message} Write {USAGE[self._function]}.", self._last.span)
