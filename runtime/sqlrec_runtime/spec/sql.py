"""Names, strings and files as DuckDB's SQL spells them."""

import glob
from pathlib import Path


def quote_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def quote_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def parquet_source(path: Path) -> str:
    """Exactly this file: its path is no pattern, and a folder such as day=1 is no column."""
    return f"read_parquet({quote_text(glob.escape(str(path)))}, hive_partitioning = false)"
