"""Bindings: ways to hand a value to a driver that would otherwise change or refuse it.

Each ON_… table is keyed by DuckDB's name for the value's type. `known.py` gives each database its
table, and `writers/generic_inserts.py` applies it to the parameters of an INSERT.
"""

import datetime as dt
import math
import re
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa

Expression = sa.ColumnElement[Any]


class Binding(sa.types.TypeDecorator[Any]):
    """A SQLAlchemy type for a parameter.

    `convert` turns a value into the parameter, and `wrap` puts SQL around the parameter.
    """

    impl = sa.types.NullType
    cache_ok = True

    def __init__(
        self,
        convert: Callable[[Any], object],
        wrap: Callable[[Expression], Expression] = lambda parameter: parameter,
    ) -> None:
        super().__init__()
        self.convert = convert
        self.wrap = wrap

    def process_bind_param(self, value: object, dialect: sa.Dialect) -> object:
        return None if value is None else self.convert(value)

    def bind_expression(self, bindparam: sa.BindParameter[Any]) -> Expression:
        return self.wrap(bindparam)


def _float_text(value: float) -> str:
    return "NaN" if math.isnan(value) else repr(value)


def _with_fraction(value: dt.datetime) -> str:
    return value.isoformat(timespec="microseconds")


def _shortest_iso(value: dt.datetime) -> str:
    """Formats a time in milliseconds if that is exact, since SQL Server's DATETIME takes no finer."""
    is_in_milliseconds = value.microsecond % 1000 == 0
    return value.isoformat(timespec="milliseconds" if is_in_milliseconds else "microseconds")


def _keeping_line_ends(text: str) -> str:
    """Doubles each backslash that ends a line, and the line end too, since SQL Server drops one pair."""
    return re.sub(r"\\(\r?\n)", r"\\\\\1\1", text)


def _oracle_instant(parameter: Expression) -> Expression:
    """Wraps a parameter in SQL that parses its ISO text as a timestamp with a time zone."""
    layout = sa.literal_column("""'YYYY-MM-DD"T"HH24:MI:SS.FF6TZH:TZM'""", sa.String)
    return sa.func.TO_TIMESTAMP_TZ(parameter, layout)


ISO_TEXT = Binding(lambda value: value.isoformat())
# Snowflake's connector writes NaN as a bare word, and a year without its leading zeros.
ON_SNOWFLAKE = {
    "float": Binding(_float_text),
    "double": Binding(_float_text),
    "date": ISO_TEXT,
    "timestamp": ISO_TEXT,
    "timestamp with time zone": ISO_TEXT,
}
# Redshift has no BYTEA, which is how PostgreSQL's drivers send bytes.
ON_REDSHIFT = {"blob": Binding(bytes.hex, sa.func.FROM_HEX)}
# pymssql cuts a time to milliseconds and drops its zone. SQL Server has no NaN.
_NAN_AS_NULL = Binding(lambda value: None if math.isnan(value) else value)
ON_SQL_SERVER = {
    "float": _NAN_AS_NULL,
    "double": _NAN_AS_NULL,
    "timestamp": Binding(_shortest_iso),
    "timestamp with time zone": Binding(_shortest_iso),
}
# Unlike SQL Server's other drivers, pymssql writes each text into the statement itself.
ON_PYMSSQL = {**ON_SQL_SERVER, "varchar": Binding(_keeping_line_ends)}
# Oracle's drivers drop a time's zone, and Oracle has no type for a time of day.
ON_ORACLE = {
    "time": ISO_TEXT,
    "timestamp with time zone": Binding(_with_fraction, _oracle_instant),
}
