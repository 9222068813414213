"""Reads a data source's address. No driver is loaded for that."""

from dataclasses import dataclass
from pathlib import Path

from sqlrec_runtime.errors import Error

_SQLFLOW_ONLY = ("hive", "maxcompute", "alisa")


@dataclass(frozen=True)
class DataSource:
    dialect: str  # sqlglot's name for it
    path: Path | None  # None is in memory

    @property
    def in_memory(self) -> bool:
        return self.path is None

    @classmethod
    def parse(cls, address: str) -> "DataSource":
        scheme, separator, rest = address.partition("://")
        if separator and scheme in _SQLFLOW_ONLY:
            raise Error(f"SQLFlow's {scheme}:// data sources are not supported.")
        if separator and scheme != "duckdb":
            raise Error(
                f"{scheme}:// data sources are not supported in this release. "
                "Use a DuckDB file, or :memory: and read files in the query."
            )
        # As in SQLAlchemy, three slashes start a relative path and four an absolute one.
        location = rest.removeprefix("/") if separator else address
        if location.endswith((".sqlite", ".sqlite3")):
            raise Error("SQLite files are not supported in this release. Use a DuckDB file.")
        return cls("duckdb", None if location in ("", ":memory:") else Path(location).absolute())
