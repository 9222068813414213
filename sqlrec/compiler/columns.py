"""Reads the entries of COLUMN clauses, and checks all that can be checked without data.

An entry is a column inside any nested functions, such as EMBEDDING(CATEGORY_HASH(city, 100), 8).
Each entry becomes one flat `Request`. `binding.py` then matches the requests to the query's
columns, and `derive.py` turns them into features.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, get_args

from sqlrec.compiler.arguments import Arguments
from sqlrec.compiler.options import at, option_values
from sqlrec.language import syntax
from sqlrec.language.source import Source
from sqlrec_runtime.errors import suggest
from sqlrec_runtime.spec.columns import DEFAULT_GROUP, MAX_DIM, MAX_SEQUENCE, Combiner, Initializer
from sqlrec_runtime.spec.options.groups import check_column_options
from sqlrec_runtime.spec.options.shared import VocabularyOptions

# The signature of each column function, for errors and help
USAGE = {
    "DENSE": "DENSE(name [, shape [, delimiter [, dtype]]])",
    "SPARSE": "SPARSE(name [, shape [, delimiter [, dtype [, kv_delimiter [, weight_dtype]]]]])",
    "TEXT": "TEXT(name [, key = value …])",
    "CATEGORY": "CATEGORY(source [, key = value …])",
    "CATEGORY_ID": "CATEGORY_ID(source, n [, delimiter])",
    "CATEGORY_HASH": "CATEGORY_HASH(source, buckets [, delimiter])",
    "SEQ_CATEGORY_ID": "SEQ_CATEGORY_ID(source, n [, delimiter])",
    "WEIGHTED_CATEGORY": "WEIGHTED_CATEGORY(category)",
    "CROSS": "CROSS([a, b, …], buckets)",
    "BUCKET": "BUCKET(source, boundary | [boundaries] | count = n)",
    "EMBEDDING": (
        "EMBEDDING(category [, dim [, sum | mean | sqrtn [, initializer]]] [, key = value …])"
    ),
    "INDICATOR": "INDICATOR(category)",
    "SEQUENCE": "SEQUENCE(source, length [, share = column])",
}
# Sets of functions, by which each reader says what may stand inside its own function
_SOURCES = ("DENSE", "SPARSE")
_IDS = ("CATEGORY", "CATEGORY_ID", "CATEGORY_HASH")
_ID_LISTS = (*_SOURCES, *_IDS)
_CROSSABLE = (*_ID_LISTS, "WEIGHTED_CATEGORY", "BUCKET")
_CATEGORIES = (*_CROSSABLE, "TEXT", "SEQ_CATEGORY_ID", "CROSS")
# The dtypes that mean numbers
_NUMBER_TYPES = ("int", "float", "int32", "int64", "float32", "float64")
_MAX_BINS = 10_000  # The upper limit of BUCKET's count
_MAX_CROSSED = 16  # The most entries in the list of a CROSS


@dataclass(frozen=True)
class Request:
    """One entry of a COLUMN clause. `functions` are those around the name, innermost first."""

    selector: syntax.Name | syntax.Star  # A column's name, a regular expression, or *
    functions: tuple[str, ...] = ()
    group: str = DEFAULT_GROUP  # The word after FOR
    size: int | None = None  # How many numbers the shape of DENSE or SPARSE holds
    delimiter: str | None = None
    dtype: str | None = None
    pairs: str | None = None  # The mark between an id and its weight
    buckets: int | None = None  # The n or buckets of CATEGORY_ID, CATEGORY_HASH, CROSS and the like
    boundaries: tuple[float, ...] = ()
    bins: int | None = None  # BUCKET's count
    parts: tuple["Request", ...] = ()  # The columns of a CROSS
    dim: int | None = None
    combiner: Combiner = "sum"
    initializer: Initializer | None = None
    length: int | None = None  # The length of a SEQUENCE
    share: str | None = None  # The column whose embedding a SEQUENCE shares
    options: dict[str, Any] = field(default_factory=dict)  # The key = value arguments

    @property
    def column(self) -> str:
        """The name of a cross's part, once binding has replaced any pattern."""
        assert isinstance(self.selector, syntax.Name)
        return self.selector.text

    def uses(self, *functions: str) -> bool:
        """Whether the entry has any of these functions around its column."""
        return not set(functions).isdisjoint(self.functions)


def columns_requested(requests: list[tuple[str, Request]]) -> list[str]:
    """Returns the distinct columns of these (column, request) pairs, with those of crosses."""
    crossed = (part.column for _, request in requests for part in request.parts)
    return list(dict.fromkeys([*(column for column, _ in requests), *crossed]))


def read_requests(
    source: Source, clauses: Sequence[syntax.ColumnClause], groups: Sequence[str]
) -> list[Request]:
    """Returns a request for each entry of the clauses. `groups` are the words allowed after FOR.

    Raises an Error if a clause names any other group.
    """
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
    function = "DENSE" if function == "NUMERIC" else function  # Early SQLFlow's name for it
    if function not in _READERS:
        message = f"There is no column function {function}.{suggest(function, USAGE)}"
        raise source.error(message, expression.function.span)
    arguments = Arguments(source, expression, USAGE[function])
    request = _READERS[function](arguments)
    arguments.finish()
    return replace(request, functions=(*request.functions, function))


def _inner(
    arguments: Arguments, allowed: Sequence[str], expression: syntax.Expression | None = None
) -> Request:
    """Reads the column that a function wraps. Only the `allowed` functions may be around it."""
    request = _read(arguments.source, expression or arguments.expression())
    if request.functions and request.functions[-1] not in allowed:
        raise arguments.fault(f"{request.functions[-1]} cannot stand inside {arguments.function}.")
    return request


def _dense(arguments: Arguments) -> Request:
    inner = _inner(arguments, ())
    size = arguments.shape()
    delimiter = arguments.delimiter()
    return replace(
        inner, size=size, delimiter=delimiter, dtype=arguments.word((*_NUMBER_TYPES, "string"))
    )


def _sparse(arguments: Arguments) -> Request:
    request = replace(_dense(arguments), pairs=arguments.delimiter())
    if request.pairs is not None and request.pairs == request.delimiter:
        raise arguments.fault("The two delimiters must differ.")
    arguments.word(_NUMBER_TYPES)  # Weights of any of these types are read as floats.
    return request


def _category(arguments: Arguments) -> Request:
    return _with_options(arguments, _inner(arguments, _SOURCES))


def _bucketed_ids(arguments: Arguments) -> Request:
    inner = _inner(arguments, _SOURCES)
    buckets = arguments.count("the number of buckets", required=True)
    return replace(inner, buckets=buckets, delimiter=arguments.delimiter() or inner.delimiter)


def _cross(arguments: Arguments) -> Request:
    listed = arguments.expression()
    if not isinstance(listed, syntax.List) or not 2 <= len(listed.items) <= _MAX_CROSSED:
        raise arguments.fault(f"Expected a list of 2 to {_MAX_CROSSED} columns.")
    parts = tuple(_inner(arguments, _CROSSABLE, item) for item in listed.items)
    if any(part.options or part.dim for part in parts):
        raise arguments.fault(
            "The parts of a cross have no embedding, so they take no key = value."
        )
    buckets = arguments.count("the number of buckets", required=True)
    return Request(parts[0].selector, parts=parts, buckets=buckets)


def _bucket(arguments: Arguments) -> Request:
    inner = _inner(arguments, ["DENSE"])
    value = arguments.value()
    if value is None:
        bins = arguments.count(
            "boundaries, or count = n", required=True, limit=_MAX_BINS, keyword="count"
        )
        if bins == 1:
            raise arguments.fault("BUCKET needs a count of 2 or more.")
        return replace(inner, bins=bins)
    values = value if isinstance(value, list) else [value]
    numbers = [cut for cut in values if isinstance(cut, int | float) and not isinstance(cut, bool)]
    # This leaves out infinity, and integers too large for a float.
    cuts = [cut for cut in numbers if abs(cut) < 1e308]
    if not cuts or len(cuts) < len(values) or any(a >= b for a, b in pairwise(cuts)):
        raise arguments.fault("Expected a number, or a list of rising numbers.")
    return replace(inner, boundaries=tuple(map(float, cuts)))


def _embedding(arguments: Arguments) -> Request:
    inner = _inner(arguments, (*_CATEGORIES, "SEQUENCE"))
    dim = arguments.count("the dim", limit=MAX_DIM)
    if dim and inner.dim:
        raise arguments.fault("The dim is given twice.")
    combiner = arguments.word(get_args(Combiner)) or inner.combiner
    initializer = arguments.word(get_args(Initializer))
    request = replace(inner, dim=dim or inner.dim, combiner=combiner, initializer=initializer)
    return _with_options(arguments, request)


def _sequence(arguments: Arguments) -> Request:
    inner = _inner(arguments, _ID_LISTS)
    length = arguments.count("the length", required=True, limit=MAX_SEQUENCE)
    share = arguments.value("share")
    if share is not None and (not isinstance(share, str) or inner.uses(*_IDS)):
        raise arguments.fault(
            "share must name a column. The sequence takes that column's category, "
            "so give it none of its own."
        )
    return replace(inner, length=length, share=share)


_READERS: dict[str, Callable[[Arguments], Request]] = {
    "DENSE": _dense,
    "SPARSE": _sparse,
    "TEXT": lambda arguments: _with_options(arguments, _inner(arguments, ())),
    "CATEGORY": _category,
    "CATEGORY_ID": _bucketed_ids,
    "CATEGORY_HASH": _bucketed_ids,
    "SEQ_CATEGORY_ID": _bucketed_ids,
    "WEIGHTED_CATEGORY": lambda arguments: _inner(arguments, _ID_LISTS),
    "CROSS": _cross,
    "BUCKET": _bucket,
    "EMBEDDING": _embedding,
    "INDICATOR": lambda arguments: _inner(arguments, _CATEGORIES),
    "SEQUENCE": _sequence,
}


def _with_options(arguments: Arguments, request: Request) -> Request:
    """Adds the call's `key = value` arguments to a request, after checking them."""
    keywords = arguments.keywords()
    with at(arguments.source, arguments.call, keywords):
        options = request.options | check_column_options(option_values(arguments.source, keywords))
    if "dim" in options and request.dim is not None:
        raise arguments.fault("The dim is given twice.")
    if request.share is not None and (options.keys() - {"dim"} or request.initializer):
        raise arguments.fault(
            f"This sequence shares the embedding of {request.share}: set it there."
        )
    if request.buckets is not None or request.uses("BUCKET"):
        for name in options.keys() & VocabularyOptions.model_fields.keys():
            raise arguments.fault(f"{name} does nothing for ids in buckets, which are not counted.")
    return replace(request, dim=options.pop("dim", request.dim), options=options)
