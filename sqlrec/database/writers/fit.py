"""Finds new values that a table's column would not hold unchanged, before any row is written.

A column's `Capacity` gives the SQL condition for a value that fits. This module runs such
conditions in DuckDB, and words the error for a value that fails.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import duckdb

from sqlrec.database.base import TableName
from sqlrec.database.capacities.base import Capacity, null_or
from sqlrec_runtime.errors import Error

_SHOWN_CHARACTERS = 60  # How much of a refused value an error shows


@dataclass(frozen=True)
class TargetColumn:
    """The column of a table into which a column of new rows goes."""

    table: TableName
    name: str
    declared: str  # The column's type, as its database writes it
    capacity: Capacity
    is_new: bool = False  # Whether this write creates it

    def refusal(self, value: str, value_type: str) -> Error:
        """Returns the error for a value that this column cannot hold."""
        shown = value if len(value) <= _SHOWN_CHARACTERS else f"{value[:_SHOWN_CHARACTERS]}…"
        if value_type in ("VARCHAR", "STRING"):
            shown = repr(shown)
        column = f"The column {self.name} of {'.'.join(self.table)}"
        if self.is_new:
            return Error(
                f"{column} would be {self.declared}, in which sqlrec cannot store {shown}. "
                "Nothing was written. Change that value, or cast the column to text."
            )
        is_float = value_type in ("FLOAT", "DOUBLE")
        wider = "DOUBLE PRECISION" if is_float else "a type that holds it"
        return Error(
            f"{column} is {self.declared}, which cannot hold the {value_type} {shown} as it is. "
            f"Nothing was written. Change the value in the query or the file, change the column to "
            f"{wider} with ALTER TABLE, or write to another table."
        )


def target_columns(
    table: TableName,
    spellings: Mapping[str, str],
    types: Mapping[str, str],
    capacity_of: Callable[[str], Capacity],
    are_new: bool = False,
) -> dict[str, TargetColumn]:
    """Returns the target of each column of the new rows, by that column's name.

    `spellings` maps each such name to the table's name for the column, and `types` maps the table's
    names to their declared types.
    """
    return {
        column: TargetColumn(table, name, types[name], capacity_of(types[name]), are_new)
        for column, name in spellings.items()
    }


@dataclass(frozen=True)
class Check:
    """A test of each value of one column of new rows, in DuckDB's SQL."""

    value: str  # SQL for the value
    value_type: str
    condition: str  # True for a value that fits
    target: TargetColumn


def run_checks(connection: duckdb.DuckDBPyConnection, rows: str, checks: list[Check]) -> None:
    """Raises for the first column of the query `rows` that has a value which does not fit."""
    tests = [(check.value, check.condition) for check in checks]
    for check, misfit in zip(checks, find_misfits(connection, rows, tests), strict=True):
        if misfit is not None:
            raise check.target.refusal(misfit, check.value_type)


def find_misfits(
    connection: duckdb.DuckDBPyConnection, rows: str, tests: list[tuple[str, str]]
) -> list[str | None]:
    """Returns, for each test, the text of one value that fails it, or None if all values pass.

    A test is SQL for a value of the query `rows`, and for the condition that it must meet.
    """
    if not tests:
        return []
    misfits = ", ".join(
        f"any_value(CASE WHEN NOT {null_or(value, condition)} THEN {value}::VARCHAR END)"
        for value, condition in tests
    )
    (values,) = connection.sql(f"SELECT {misfits} FROM ({rows})").fetchall()
    return list(values)
