"""A file's cells as a table of text that DuckDB can scan."""

import csv
import glob
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import duckdb

from sqlrec.files.options import Options
from sqlrec.files.records import Row
from sqlrec.interrupts import interruptible
from sqlrec_runtime.spec.sql import quote_text


@dataclass
class Cells:
    path: Path
    names: list[str]
    source: str  # SQL for a table with the columns c0, c1, …
    rows: Callable[[], Iterator[Row]]  # Slow: for a sample, and to find a value's line
    settled: frozenset[str] = frozenset()  # The columns that the format itself has typed
    point_is_usual: bool = True  # Whether 1.234 is a fraction if nothing says otherwise


@dataclass
class Bench:
    """What one reading works with."""

    connection: duckdb.DuckDBPyConnection
    folder: Path
    options: Options
    warnings: list[str] = field(default_factory=list)

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)

    def ask(self, query: str) -> list[tuple[Any, ...]]:
        connection = self.connection
        return interruptible(lambda: connection.execute(query).fetchall(), connection.interrupt)

    def new_file(self) -> Path:
        return self.folder / uuid.uuid4().hex

    def copy(self, rows: Iterable[Row], width: int) -> str:
        """The source of a tidy copy of these rows."""
        path = self.new_file()
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(cells for _, cells in rows)
        return csv_source(path, width, "delim = ',', new_line = '\\r\\n', max_line_size = 16000000")


def exactly(path: Path) -> str:
    return quote_text(glob.escape(str(path.absolute())))


def csv_source(path: Path, width: int, settings: str) -> str:
    columns = ", ".join(f"c{index}: 'VARCHAR'" for index in range(width))
    return (
        f"read_csv({exactly(path)}, columns = {{{columns}}}, auto_detect = false, header = false, "
        f"""quote = '"', escape = '"', hive_partitioning = false, {settings})"""
    )
