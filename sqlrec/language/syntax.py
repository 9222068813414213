"""The syntax tree. Spans take no part in equality, so two spellings of a statement are equal."""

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
    columns: tuple[Expression, ...]
    group: Name | None = None


@dataclass(frozen=True)
class Query(Node):
    """SQL for the database, byte for byte."""

    text: str


@dataclass(frozen=True)
class Formula(Node):
    """An objective or a rule, as written. Programs hold this text, so the runtime parses it."""

    text: str


class Quoted(str):
    """A part of a path that was in quotes, so no database folds its case."""


@dataclass(frozen=True)
class Path(Node):
    """A dotted name, such as schema.table."""

    parts: tuple[str, ...]


@dataclass(frozen=True)
class Statement:
    source: Source = field(default=Source(""), compare=False, repr=False, kw_only=True)


@dataclass(frozen=True)
class Sql(Statement):
    query: Query


@dataclass(frozen=True)
class Train(Statement):
    query: Query
    model_type: Name
    into: Name
    options: tuple[Option, ...] = ()
    columns: tuple[ColumnClause, ...] = ()
    labels: tuple[Name, ...] = ()
    warm_start: Name | None = None
    if_exists: bool = False


@dataclass(frozen=True)
class Predict(Statement):
    query: Query
    table: Path | None
    column: str
    model: Name
    options: tuple[Option, ...] = ()


@dataclass(frozen=True)
class Embed(Statement):
    query: Query
    table: Path | None
    column: str
    model: Name
    options: tuple[Option, ...] = ()


@dataclass(frozen=True, kw_only=True)
class WithLists:
    """The queries after FROM, GIVEN and EXCEPT."""

    items: Query | None = None
    given: Query | None = None
    seen: Query | None = None


@dataclass(frozen=True)
class Evaluate(Statement, WithLists):
    query: Query
    model: Name
    options: tuple[Option, ...] = ()
    label: Name | None = None
    into: Path | None = None
    others: tuple[Name, ...] = ()  # More models
    rankers: tuple[Name | None, ...] = ()  # After each model's THEN, if any has one


@dataclass(frozen=True)
class Explain(Statement):
    query: Query
    model: Name
    options: tuple[Option, ...] = ()
    explainer: Name | None = None
    into: Path | None = None


@dataclass(frozen=True)
class Recommend(Statement, WithLists):
    query: Query
    k: int
    model: Name
    options: tuple[Option, ...] = ()
    into: Path | None = None
    similar: bool = False
    ranker: Name | None = None


@dataclass(frozen=True)
class Promote(Statement, WithLists):
    query: Query
    model: Name
    alias: Name
    options: tuple[Option, ...] = ()
    into: Path | None = None


@dataclass(frozen=True)
class Monitor(Statement):
    query: Query
    model: Name
    options: tuple[Option, ...] = ()
    into: Path | None = None


@dataclass(frozen=True)
class Optimization:
    query: Query
    objective: Formula
    rules: tuple[Formula, ...] = ()
    options: tuple[Option, ...] = ()
    solver: Name | None = None
    into: Path | None = None


@dataclass(frozen=True)
class Maximize(Statement, Optimization):
    pass


@dataclass(frozen=True)
class Minimize(Statement, Optimization):
    pass


@dataclass(frozen=True)
class Run(Statement):
    query: Query
    image: Name
    command: tuple[Name, ...]
    tables: tuple[Path, ...] = ()


@dataclass(frozen=True)
class ShowModels(Statement):
    into: Path | None = None


@dataclass(frozen=True)
class ShowVersions(Statement):
    model: Name
    into: Path | None = None


@dataclass(frozen=True)
class ShowTrain(Statement):
    model: Name
    into: Path | None = None


@dataclass(frozen=True)
class ShowFeatures(Statement):
    model: Name
    into: Path | None = None


@dataclass(frozen=True)
class ShowTrials(Statement):
    model: Name
    into: Path | None = None


@dataclass(frozen=True)
class ShowEmbeddings(Statement):
    model: Name
    column: Name
    into: Path | None = None


@dataclass(frozen=True)
class AlterModel(Statement):
    model: Name
    alias: Name
    drop: bool = False


@dataclass(frozen=True)
class DropModel(Statement):
    model: Name
    if_exists: bool = False
    cascade: bool = False


@dataclass(frozen=True)
class ExportModel(Statement):
    model: Name
    folder: Name
    options: tuple[Option, ...] = ()
