"""Tells the reader which of a file's columns the running statement takes for ids.

Nothing in a file says whether 10.10 is a price or a part's number. The statement that reads it does.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_statements_ids: ContextVar[Callable[[], set[str]]] = ContextVar("statements_ids", default=set)


@contextmanager
def reading_as_ids(names: Callable[[], set[str]]) -> Iterator[None]:
    """Within the block, these columns of a query's result are ids.

    `names` is called only for a query that reads a file.
    """
    token = _statements_ids.set(names)
    try:
        yield
    finally:
        _statements_ids.reset(token)


def ids_behind(query: str) -> frozenset[str]:
    """The lower-case names of the columns that the query passes on unchanged as ids."""
    ids = {name.lower() for name in _statements_ids.get()()}
    if not ids:
        return frozenset()
    from sqlglot import errors, exp, parse_one

    try:
        tree = parse_one(query, dialect="duckdb")
    except (errors.SqlglotError, RecursionError):
        return frozenset(ids)

    def taker_of(column: exp.Column) -> object:
        """What takes the column's value, or its text."""
        parent = column.parent
        is_made_text = isinstance(parent, exp.Cast) and parent.to.is_type(*exp.DataType.TEXT_TYPES)
        return parent.parent if parent and is_made_text else parent

    # These treat text as they treat any other type.
    passing = (
        exp.Select, exp.Alias, exp.EQ, exp.NEQ, exp.In, exp.Is, exp.Join, exp.Group, exp.Ordered,
        exp.Window, exp.Distinct, exp.Count, exp.Tuple, exp.Star, exp.List, exp.ArrayAgg,
    )  # fmt: skip
    computed_with: set[str] = set()
    renamed: list[tuple[str, str]] = []
    for column in tree.find_all(exp.Column):
        taker = taker_of(column)
        if isinstance(taker, exp.Alias):
            renamed.append((column.name.lower(), taker.alias.lower()))
        elif not isinstance(taker, passing):
            computed_with.add(column.name.lower())
    while sources := {source for source, alias in renamed if alias in ids} - ids:
        ids |= sources
    return frozenset(ids - computed_with)
