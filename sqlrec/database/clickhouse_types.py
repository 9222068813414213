"""ClickHouse's types, and those in which their values travel as Arrow."""

import re
from typing import NamedTuple

from duckdb.sqltypes import DuckDBPyType

from sqlrec_runtime.spec.values.sql import quote_name

_PLAIN = re.compile(r"U?Int(8|16|32|64)|Float(32|64)|Bool|String|Date32")
_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*'|`(?:[^`\\]|\\.)*`|.""", re.DOTALL)
_FIELD = re.compile(r"(`(?:[^`\\]|\\.)*`|\w+) (?=[A-Z])")
# For each of DuckDB's types, the fields of its TypeForms. The third is left out if like the second.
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
    sent: str  # ClickHouse's name for that
    declared: str  # The type of the table's column


def readable(kind: str) -> str:
    """The type to ask for. In Arrow an enum would be its number, and a UUID or an Int128 bytes."""
    name, arguments = _split(kind)
    if name in ("LowCardinality", "SimpleAggregateFunction"):
        return readable(arguments[-1])
    if name in ("Nullable", "Array", "Map"):
        return f"{name}({', '.join(map(readable, arguments))})"
    if name in ("Tuple", "Nested"):
        labels = [found[0] if (found := _FIELD.match(each)) else "" for each in arguments]
        fields = (a + readable(b.removeprefix(a)) for a, b in zip(labels, arguments, strict=True))
        return ("Array({})" if name == "Nested" else "{}").format(f"Tuple({', '.join(fields)})")
    if name == "Date":
        return "Date32"
    if name == "DateTime":
        return f"DateTime64({', '.join(['3', *arguments])})"
    if name in ("Dynamic", "Variant"):
        return "Nullable(String)"
    is_kept = _PLAIN.fullmatch(name) or name == "DateTime64"
    return kind if is_kept or (name == "Decimal" and int(arguments[0]) <= 38) else "String"


def forms(kind: DuckDBPyType) -> TypeForms:
    """A type that ClickHouse lacks becomes text."""
    if kind.id not in ("list", "array", "map", "struct"):
        decimal = (str(kind), str(kind).replace("DECIMAL", "Decimal"))
        found = decimal if kind.id == "decimal" else _TYPES.get(kind.id, ("VARCHAR", "String"))
        return TypeForms(found[0], f"Nullable({found[1]})", f"Nullable({found[-1]})")
    parts = {name: forms(each) for name, each in kind.children if isinstance(each, DuckDBPyType)}
    ours, sent, declared = zip(*parts.values(), strict=True)
    if kind.id == "struct":
        ours, sent, declared = (
            tuple(f"{quote_name(name)} {each}" for name, each in zip(parts, kinds, strict=True))
            for kinds in (ours, sent, declared)
        )
        return TypeForms(
            f"STRUCT({', '.join(ours)})",
            f"Tuple({', '.join(sent)})",
            f"Tuple({', '.join(declared)})",
        )
    if kind.id == "map":  # A key is never NULL.
        sent_map, declared_map = (f"Map({_split(k)[1][0]}, {v})" for k, v in (sent, declared))
        return TypeForms(f"MAP({', '.join(ours)})", sent_map, declared_map)
    return TypeForms(f"{ours[0]}[]", f"Array({sent[0]})", f"Array({declared[0]})")


def bare(kind: str) -> str:
    """The type inside any Nullable and LowCardinality."""
    name, arguments = _split(kind)
    return bare(arguments[0]) if name in ("Nullable", "LowCardinality") else kind


def _split(kind: str) -> tuple[str, list[str]]:
    """A type's name and its arguments."""
    name, bracket, inside = kind.strip().partition("(")
    arguments = [""]
    depth = 0
    for token in _TOKEN.findall(inside[:-1]):
        depth += (token == "(") - (token == ")")
        if token == "," and not depth:
            arguments.append("")
        else:
            arguments[-1] += token
    return name, [each.strip() for each in arguments] if bracket else []
