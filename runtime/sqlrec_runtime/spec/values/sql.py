"""Names, strings and files as DuckDB's SQL spells them."""

import glob
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import duckdb


def quote_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def quote_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def distinct_names(names: list[str]) -> list[str]:
    """A repeated name gets a number, as in DuckDB's CREATE TABLE AS."""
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
    """Exactly this file, or a folder's parts: the path is no pattern, and day=1 is no column."""
    pattern = glob.escape(str(path)) + "/*.parquet" * path.is_dir()
    return f"read_parquet({quote_text(pattern)}, hive_partitioning = false)"


def quiet_duckdb(**config: str | bool | int | float | list[str]) -> "duckdb.DuckDBPyConnection":
    """A connection in memory that draws no progress bar of its own."""
    import duckdb

    connection = duckdb.connect(config=config)
    with suppress(duckdb.InvalidInputException):  # In Jupyter without ipywidgets, it has none.
        connection.execute("SET enable_progress_bar = false")
    return connection
