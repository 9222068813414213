"""Helpers for writing DuckDB's SQL: quoting names, strings and paths, and opening a connection."""

import glob
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import duckdb


def quote_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def name_as_typed(name: str) -> str:
    """Quotes a name only if it is not one plain word, so that a message's advice can be pasted."""
    return name if name.isidentifier() else quote_name(name)


def quote_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def fingerprint_sql(value: str) -> str:
    """The SQL for a 64-bit number that tells a value from others. It is NULL for NULL.

    DuckDB's own hash() is quicker, but it confuses a tenth of ids such as cust0001-ord0002.
    """
    return f"md5_number_lower(({value})::VARCHAR)"


def distinct_names(names: list[str]) -> list[str]:
    """Makes names unique, ignoring case, by numbering repeats as DuckDB's CREATE TABLE AS does."""
    taken: dict[str, str] = {}
    for name in names:
        candidate = name
        number = 0
        while candidate.lower() in taken:
            number += 1
            candidate = f"{name}_{number}"
        taken[candidate.lower()] = candidate
    return list(taken.values())


def parquet_source(path: Path) -> str:
    """The SQL that reads one Parquet file, or all those in a folder.

    The path is taken literally: it is not a glob, and a folder named day=1 adds no column.
    """
    pattern = glob.escape(str(path))
    if path.is_dir():
        pattern += "/*.parquet"
    return f"read_parquet({quote_text(pattern)}, hive_partitioning = false)"


def quiet_duckdb(**config: str | bool | int | float | list[str]) -> "duckdb.DuckDBPyConnection":
    """Opens an in-memory DuckDB connection that draws no progress bar."""
    import duckdb

    connection = duckdb.connect(config=config)
    # In Jupyter without ipywidgets, DuckDB has no progress bar and refuses the setting.
    with suppress(duckdb.InvalidInputException):
        connection.execute("SET enable_progress_bar = false")
    return connection
