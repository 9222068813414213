"""The nodes of a parsed statement.

Each node has the span of its text, so that an error can point at it. Spans are left out of
comparisons, so two spellings of one statement are equal.
"""

from dataclasses import dataclass, field

from sqlrec.language.source import Source, Span


@dataclass(frozen=True)
class Node:
    span: Span = field(default=Span(0, 0), compare=False, repr=False, kw_only=True)


@dataclass(frozen=True)
class Name(Node):
    """A bare word, or text in quotes. Its place decides whether it is a name or a string."""

    text: str
    quoted: bool = False


@dataclass(frozen=True)
class Number(Node):
    value: int | float


@dataclass(frozen=True)
class Star(Node):
    pass


@dataclass(frozen=True)
class List(Node):
    items: tuple["Expression", ...]


@dataclass(frozen=True)
class Option(Node):
    name: Name
    value: "Expression"


@dataclass(frozen=True)
class Call(Node):
    function: Name
    arguments: tuple["Expression", ...]
    keywords: tuple[Option, ...] = ()


Expression = Name | Number | Star | List | Call


@dataclass(frozen=True)
class ColumnClause(Node):
    """`COLUMN a, b FOR group`, where FOR is optional."""

    columns: tuple[Expression, ...]
    group: Name | None = None


@dataclass(frozen=True)
class Query(Node):
    """SQL for the database, byte for byte."""

    text: str


@dataclass(frozen=True)
class Formula(Node):
    """An objective or a rule of TO MAXIMIZE or TO MINIMIZE, as written. The runtime parses it."""

    text: str


class Quoted(str):
    """A part of a path that was in quotes, so no database folds its case."""


@dataclass(frozen=True)
class Path(Node):
    """A dotted name, such as schema.table."""

    parts: tuple[str, ...]


@dataclass(frozen=True)
class Statement:
    """Plain SQL, or one of the verbs in `sqlrec.verbs`."""

    source: Source = field(default=Source(""), compare=False, repr=False, kw_only=True)


@dataclass(frozen=True)
class Sql(Statement):
    query: Query


@dataclass(frozen=True, kw_only=True)
class Training(Statement):
    """The clauses of TO TRAIN. They are declared here because the compiler cannot import verbs."""

    query: Query
    model_type: Name
    into: Name
    options: tuple[Option, ...] = ()
    columns: tuple[ColumnClause, ...] = ()
    labels: tuple[Name, ...] = ()
    warm_start: Name | None = None  # The model after USING, from which training continues
    if_exists: bool = False  # With IF EXISTS, a missing model after USING is no error.
