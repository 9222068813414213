"""The statements and types that SQLAlchemy lacks, or gets wrong for some database.

A database's `Traits` (see `traits.py` and `known.py`) say which of these variants it uses.
"""

from typing import Any, NamedTuple

import sqlalchemy as sa

# These two templates make an empty table {copy} with some {columns} of {table}.
CREATE_TABLE_AS = "CREATE TABLE {copy} AS SELECT {columns} FROM {table} WHERE 1 = 0"
# With the UNION, the copy does not inherit an identity, which would refuse the rows.
SELECT_INTO = (
    "SELECT {columns} INTO {copy} FROM {table} WHERE 1 = 0 "
    "UNION ALL SELECT {columns} FROM {table} WHERE 1 = 0"
)


class Rename(NamedTuple):
    """The names that a statement may need to rename a table. All but the last are SQL."""

    table: str
    new_path: str  # The new name with the schema, if `table` has one
    new_name: str  # The new name without a schema
    new_bare_name: str  # The new name without a schema and without quotes


def rename_in_schema(rename: Rename) -> str:
    return f"ALTER TABLE {rename.table} RENAME TO {rename.new_name}"


def rename_to_path(rename: Rename) -> str:
    """Renames with the schema, for a database that would otherwise move the table to the current one."""
    return f"ALTER TABLE {rename.table} RENAME TO {rename.new_path}"


def rename_on_sql_server(rename: Rename) -> str:
    return f"EXEC sp_rename {national_text(rename.table)}, {national_text(rename.new_bare_name)}"


def national_text(text: str) -> str:
    """Returns a text as SQL Server's Unicode literal, which keeps every character."""
    return "N'" + text.replace("'", "''") + "'"


def set_comment(table: sa.Table, text: str) -> list[sa.Executable]:
    """Returns the statements that set a table's comment. `table.comment` is the present comment."""
    commented = sa.Table(table.name, sa.MetaData(), schema=table.schema, comment=text)
    return [sa.schema.SetTableComment(commented)]


def set_comment_on_redshift(table: sa.Table, text: str) -> list[sa.Executable]:
    """Doubles each backslash first. Redshift reads one as an escape, which the dialect does not know."""
    return set_comment(table, text.replace("\\", "\\\\"))


def set_comment_on_sql_server(table: sa.Table, text: str) -> list[sa.Executable]:
    """Drops the old comment first. The dialect only adds a comment, which fails if there is one."""
    steps: list[sa.Executable] = []
    if table.comment:
        steps.append(sa.schema.DropTableComment(table))
    if text:
        steps += set_comment(table, text)
    return steps


def roomy_decimal(digits: int, scale: int) -> sa.Numeric[Any]:
    """Returns a decimal with spare digits, since `digits` may come from today's values alone.

    It has 18 digits, which fit 64 bits, if that leaves at least 6 to spare. Otherwise it has 38,
    the most in most databases.
    """
    return sa.Numeric(18 if digits <= 12 else 38, scale)


def decimal_on_bigquery(digits: int, scale: int) -> sa.Numeric[Any]:
    """Returns NUMERIC for up to 29 digits before the point and 9 after it, and else BIGNUMERIC."""
    return (
        sa.Numeric() if digits - scale <= 29 and scale <= 9 else sa.Numeric(precision=76, scale=38)
    )
