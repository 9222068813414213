"""Maps ClickHouse's types to and from those in which their values can travel as Arrow.

`readable` serves reading a query, and `forms` serves writing DuckDB's values into a table.
"""

import re
from typing import NamedTuple

from duckdb.sqltypes import DuckDBPyType

from sqlrec.database.staging import MAX_DECIMAL_DIGITS
from sqlrec_runtime.spec.values.sql import quote_name

# The types that Arrow carries as they are
_PLAIN = re.compile(r"U?Int(8|16|32|64)|Float(32|64)|Bool|String|Date32")
# A text in quotes, a name in backticks, or any other character
_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*'|`(?:[^`\\]|\\.)*`|.""", re.DOTALL)
# The name before a type in a named tuple, with its space
_FIELD = re.compile(r"(`(?:[^`\\]|\\.)*`|\w+) (?=[A-Z])")
# The fields of TypeForms for each of DuckDB's types. The third is left out if it equals the second.
_TYPES = {
    "boolean": ("BOOLEAN", "Bool"),
    "tinyint": ("TINYINT", "Int8"),
    "utinyint": ("UTINYINT", "UInt8"),
    "smallint": ("SMALLINT", "Int16"),
    "usmallint": ("USMALLINT", "UInt16"),
    "integer": ("INTEGER", "Int32"),
    "uinteger": ("UINTEGER", "UInt32"),
    "bigint": ("BIGINT", "Int64"),
    "ubigint": ("UBIGINT", "UInt64"),
    "hugeint": ("VARCHAR", "String", "Int128"),
    "uhugeint": ("VARCHAR", "String", "UInt128"),
    "float": ("FLOAT", "Float32"),
    "double": ("DOUBLE", "Float64"),
    "blob": ("BLOB", "String"),
    "uuid": ("VARCHAR", "String", "UUID"),
    "date": ("DATE", "Date32"),
    "timestamp": ("TIMESTAMP", "DateTime64(6, 'UTC')"),
    "timestamp_s": ("TIMESTAMP", "DateTime64(6, 'UTC')"),
    "timestamp_ms": ("TIMESTAMP", "DateTime64(6, 'UTC')"),
    "timestamp_ns": ("TIMESTAMP_NS", "DateTime64(9, 'UTC')"),
    "timestamp with time zone": ("TIMESTAMPTZ", "DateTime64(6, 'UTC')"),
}


class TypeForms(NamedTuple):
    """The names of one type on its way from DuckDB into a table."""

    duckdb: str  # What DuckDB casts the values to, for sending
    sent: str  # ClickHouse's name for the type in which they are sent
    declared: str  # The type of the table's column


def readable(kind: str) -> str:
    """Returns the type to which a query's column is cast, so that Arrow carries its values.

    Without a cast, an enum would arrive as its number, and a UUID or an Int128 as bytes.
    """
    name, arguments = _split(kind)
    if name in ("LowCardinality", "SimpleAggregateFunction"):
        return readable(arguments[-1])
    if name in ("Nullable", "Array", "Map"):
        return f"{name}({', '.join(map(readable, arguments))})"
    if name in ("Tuple", "Nested"):
        fields = f"Tuple({', '.join(map(_readable_field, arguments))})"
        return f"Array({fields})" if name == "Nested" else fields
    if name == "Date":
        return "Date32"
    if name == "DateTime":
        # 3 is the digits of a second's fraction. Any argument is the time zone.
        return f"DateTime64({', '.join(['3', *arguments])})"
    if name in ("Dynamic", "Variant"):
        return "Nullable(String)"
    is_narrow_decimal = name == "Decimal" and int(arguments[0]) <= MAX_DECIMAL_DIGITS
    if _PLAIN.fullmatch(name) or name == "DateTime64" or is_narrow_decimal:
        return kind
    return "String"


def _readable_field(field: str) -> str:
    """Applies `readable` to one field of a tuple, and keeps the field's name if it has one."""
    match = _FIELD.match(field)
    label = match[0] if match else ""
    return label + readable(field.removeprefix(label))


def forms(kind: DuckDBPyType) -> TypeForms:
    """Returns how a DuckDB type is sent and declared. A type that ClickHouse lacks becomes text."""
    if kind.id not in ("list", "array", "map", "struct"):
        return _scalar_forms(kind)
    children = {
        name: forms(child) for name, child in kind.children if isinstance(child, DuckDBPyType)
    }
    if kind.id == "struct":
        fields = [(quote_name(name), child) for name, child in children.items()]
        duckdb = ", ".join(f"{name} {child.duckdb}" for name, child in fields)
        sent = ", ".join(f"{name} {child.sent}" for name, child in fields)
        declared = ", ".join(f"{name} {child.declared}" for name, child in fields)
        return TypeForms(f"STRUCT({duckdb})", f"Tuple({sent})", f"Tuple({declared})")
    if kind.id == "map":
        key, value = children.values()
        return TypeForms(
            f"MAP({key.duckdb}, {value.duckdb})",
            f"Map({_without_nullable(key.sent)}, {value.sent})",  # A key is never NULL.
            f"Map({_without_nullable(key.declared)}, {value.declared})",
        )
    (item,) = children.values()
    return TypeForms(f"{item.duckdb}[]", f"Array({item.sent})", f"Array({item.declared})")


def _scalar_forms(kind: DuckDBPyType) -> TypeForms:
    names: tuple[str, ...]
    if kind.id == "decimal":
        names = (str(kind), str(kind).replace("DECIMAL", "Decimal"))
    else:
        names = _TYPES.get(kind.id, ("VARCHAR", "String"))
    return TypeForms(names[0], f"Nullable({names[1]})", f"Nullable({names[-1]})")


def _without_nullable(kind: str) -> str:
    """Returns the T of Nullable(T)."""
    _, arguments = _split(kind)
    return arguments[0]


def bare(kind: str) -> str:
    """Returns a type without any Nullable or LowCardinality around it."""
    name, arguments = _split(kind)
    return bare(arguments[0]) if name in ("Nullable", "LowCardinality") else kind


def _split(kind: str) -> tuple[str, list[str]]:
    """Splits a type such as Map(String, Array(Int8)) into its name and its arguments."""
    name, bracket, inside = kind.strip().partition("(")
    arguments = [""]
    depth = 0
    for token in _TOKEN.findall(inside[:-1]):
        depth += (token == "(") - (token == ")")
        if token == "," and not depth:
            arguments.append("")
        else:
            arguments[-1] += token
    return name, [argument.strip() for argument in arguments] if bracket else []
