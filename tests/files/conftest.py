from pathlib import Path

import pytest

from sqlrec.database.duckdb import DuckDB
from sqlrec.database.sources import DataSource


class Files:
    """A database, and what it has warned of."""

    def __init__(self):
        self.warnings = []
        self.database = DuckDB(
            DataSource.parse("data.duckdb"), 5, lambda note: self.warnings.append(note.text)
        )

    def rows(self, sql):
        return [tuple(row.values()) for row in self.database.execute(sql).arrow().to_pylist()]

    def read(self, content, name="f.csv"):
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        return self.rows(f"FROM '{name}'")


@pytest.fixture
def files():
    files = Files()
    yield files
    files.database.close()
