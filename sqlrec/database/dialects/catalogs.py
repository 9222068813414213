"""Functions that ask a database for its current schema, and for columns and view definitions.

Most questions have a default function, and variants for databases on which the default fails.
A database's `Traits` (see `traits.py` and `known.py`) say which function it uses.
"""

import warnings
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from sqlalchemy.engine.interfaces import ReflectedColumn

from sqlrec.database.dialects.statements import national_text
from sqlrec.language.dialect import tokens_of

Columns = dict[str, list[ReflectedColumn]]  # By the name of their table

# The types that take no size, by their names in Redshift's catalog
_REDSHIFT_TYPES: dict[str, sa.types.TypeEngine[Any]] = {
    "smallint": sa.SMALLINT(),
    "integer": sa.INTEGER(),
    "bigint": sa.BIGINT(),
    "real": sa.REAL(),
    "double precision": sa.DOUBLE_PRECISION(),
    "boolean": sa.BOOLEAN(),
    "date": sa.DATE(),
    "time without time zone": sa.TIME(),
    "timestamp without time zone": sa.TIMESTAMP(),
    "timestamp with time zone": sa.TIMESTAMP(timezone=True),
}


def default_schema(connection: sa.Connection) -> str | None:
    """Asks for the current schema anew, since the dialect remembers only the one before any USE."""
    try:
        return connection.dialect._get_default_schema_name(connection)
    except NotImplementedError:
        return None


def database_of_url(connection: sa.Connection) -> str | None:
    return connection.engine.url.database


def selected(expression: str) -> Callable[[sa.Connection], str | None]:
    """Returns a function that selects one SQL expression, such as CURRENT_DATABASE()."""
    return lambda connection: connection.exec_driver_sql(f"SELECT {expression}").scalar()


def dialect_attribute(name: str) -> Callable[[sa.Connection], str | None]:
    """Returns a function that reads one attribute of the connection's dialect."""
    return lambda connection: getattr(connection.dialect, name)


def names_by_running(connection: sa.Connection, query: str) -> list[str]:
    """Returns the names of a query's columns, by running it and leaving its rows unread."""
    with connection.exec_driver_sql(query) as result:
        return list(map(str, result.keys()))


def names_by_subquery(connection: sa.Connection, query: str) -> list[str]:
    """Returns the names of a query's columns, by wrapping it in a query that has no rows."""
    return names_by_running(connection, f"SELECT * FROM ({query}\n) q WHERE 1 = 0")


def names_on_sql_server(connection: sa.Connection, query: str) -> list[str]:
    """Returns the names of a query's columns, from a stored procedure.

    On SQL Server a subquery can have no WITH, no ORDER BY and no column without a name.
    """
    if any(token.text.lstrip('["').startswith("#") for token in tokens_of(query, "tsql")):
        return names_by_running(connection, query)  # The procedure refuses temporary tables.
    columns = connection.exec_driver_sql(
        f"EXEC sp_describe_first_result_set {national_text(query)}"
    )
    return [column.name or "" for column in columns]


def view_definition(connection: sa.Connection, schema: str | None, name: str) -> str:
    return sa.inspect(connection).get_view_definition(name, schema) or ""


def view_definition_on_bigquery(connection: sa.Connection, schema: str | None, name: str) -> str:
    """Returns a view's SQL. The dialect would look in the URL's dataset, wherever the view is."""
    dataset = connection.dialect.identifier_preparer.quote_identifier(str(schema))
    query = (
        f"SELECT view_definition FROM {dataset}.INFORMATION_SCHEMA.VIEWS WHERE table_name = :name"
    )
    return connection.scalar(sa.text(query), {"name": name}) or ""


def reflected_columns(connection: sa.Connection, schema: str | None, name: str | None) -> Columns:
    """Returns the columns of one table. Without a name, it does so for each table and view."""
    inspector = sa.inspect(connection)
    with warnings.catch_warnings(action="ignore", category=sa.exc.SAWarning):  # Of unknown types
        if name is not None:
            return {name: inspector.get_columns(name, schema)}
        tables = inspector.get_multi_columns(schema, kind=sa.engine.ObjectKind.ANY)
    return {table: columns for (_, table), columns in tables.items()}


def columns_on_bigquery(connection: sa.Connection, schema: str | None, name: str | None) -> Columns:
    """Returns the reflected columns, corrected for two faults of BigQuery's dialect.

    The dialect lists a struct's fields as columns, and guesses a decimal's digits from a value.
    """
    tables = reflected_columns(connection, schema, name)
    for columns in tables.values():
        columns[:] = [column for column in columns if "." not in column["name"]]
        for column in columns:
            kind = column["type"]
            if type(kind) is sa.Numeric and kind.precision is None:
                column["type"] = sa.Numeric(
                    precision=38, scale=9
                )  # The digits of BigQuery's NUMERIC
    return tables


def columns_on_redshift(connection: sa.Connection, schema: str | None, name: str | None) -> Columns:
    """Reads the columns from Redshift's catalog.

    sqlalchemy-redshift 1.0 cannot reflect a column with SQLAlchemy 2.1: it raises a TypeError.
    """
    query = (
        "SELECT table_name, column_name, data_type, character_maximum_length, numeric_precision, "
        "numeric_scale FROM svv_columns WHERE table_schema = :schema"
    )
    if name is not None:
        query += " AND table_name = :name"
    parameters = {"schema": schema, "name": name}
    tables: Columns = {}
    for row in connection.execute(sa.text(f"{query} ORDER BY ordinal_position"), parameters):
        column = ReflectedColumn(
            name=row.column_name, type=_redshift_type(row), nullable=True, default=None
        )
        tables.setdefault(row.table_name, []).append(column)
    return tables


def _redshift_type(row: sa.Row[Any]) -> sa.types.TypeEngine[Any]:
    match row.data_type:
        case "character varying":
            return sa.VARCHAR(row.character_maximum_length)
        case "character":
            return sa.CHAR(row.character_maximum_length)
        case "numeric":
            return sa.NUMERIC(row.numeric_precision, row.numeric_scale)
    return _REDSHIFT_TYPES.get(row.data_type, sa.types.NullType())
