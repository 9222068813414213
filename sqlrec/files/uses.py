"""Tells the file reader what the running statement does with each of a file's columns: its *use*.

Nothing in a file says whether 10.10 is a price or a part's number. The statement that reads it does.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import Enum, auto


class Use(Enum):
    TEXT = auto()  # The column meets ids that are text already, in a model or a table.
    ID = auto()  # The id of a user or an item
    CATEGORY = auto()  # Ids, or flags
    LIKELY_ID = auto()  # Ids, unless they are plainly flags or measurements
    VALUE = auto()  # A number, a flag or a date, whatever its name and its spelling


@dataclass(frozen=True)
class Uses:
    """The uses of a statement's columns. A use of None says that nothing is known."""

    by_name: dict[str, Use | None] = field(default_factory=dict)  # The names are in lower case.
    category_patterns: tuple[re.Pattern[str], ...] = ()  # For the columns that are not named

    def of(self, name: str) -> Use | None:
        if name.lower() in self.by_name:
            return self.by_name[name.lower()]
        is_matched = any(pattern.fullmatch(name) for pattern in self.category_patterns)
        return Use.CATEGORY if is_matched else None


NO_USES = Uses()
_statements_uses: ContextVar[Callable[[], Uses]] = ContextVar("statements_uses", default=Uses)


@contextmanager
def reading_for(uses: Callable[[], Uses]) -> Iterator[None]:
    """Declares, for the block, the uses of the columns in a query's result.

    `uses` is called only for a query that reads a file.
    """
    token = _statements_uses.set(uses)
    try:
        yield
    finally:
        _statements_uses.reset(token)


def uses_behind(query: str) -> Uses:
    """Traces the uses of a query's result back to the columns that the query reads.

    A use follows a column through its aliases. A column that the query computes with loses any use
    as an id, since the computation may need a number or a date.
    """
    uses = _statements_uses.get()()
    if uses == NO_USES:
        return uses
    from sqlglot import errors, exp, parse_one

    try:
        tree = parse_one(query, dialect="duckdb")
    except (errors.SqlglotError, RecursionError):
        return uses

    def consumer_of(column: exp.Column) -> object:
        """Returns the expression that takes the column's value, looking through a cast to text."""
        parent = column.parent
        is_made_text = isinstance(parent, exp.Cast) and parent.to.is_type(*exp.DataType.TEXT_TYPES)
        return parent.parent if parent and is_made_text else parent

    # These expressions work on text as they do on any other type.
    passing = (
        exp.Select, exp.Alias, exp.EQ, exp.NEQ, exp.In, exp.Is, exp.Join, exp.Group, exp.Ordered,
        exp.Window, exp.Distinct, exp.Count, exp.Tuple, exp.Star, exp.List, exp.ArrayAgg,
    )  # fmt: skip
    computed_with: set[str] = set()
    renamed: list[tuple[str, str]] = []
    for column in tree.find_all(exp.Column):
        consumer = consumer_of(column)
        if isinstance(consumer, exp.Alias):
            renamed.append((column.name.lower(), consumer.alias.lower()))
        elif not isinstance(consumer, passing):
            computed_with.add(column.name.lower())
    traced = Uses(dict(uses.by_name), uses.category_patterns)
    while True:  # Each round follows one more step of a chain of aliases.
        inherited = {
            source: traced.of(alias)
            for source, alias in renamed
            if source not in traced.by_name and traced.of(alias)
        }
        if not inherited:
            break
        traced.by_name.update(inherited)
    for name in computed_with:
        if traced.of(name) not in (None, Use.VALUE):
            traced.by_name[name] = None
    return traced
