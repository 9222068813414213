"""A file's cells as a table of text in DuckDB, and the questions that typing a column asks."""

import glob
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import duckdb

from sqlrec.files.kinds import PADDING, kind_of, kind_sql, narrowed, unless_missing
from sqlrec.files.options import Options, Unclear, shown
from sqlrec.files.uses import NO_USES, Use, Uses
from sqlrec.interrupts import interruptible
from sqlrec_runtime.spec.values.sql import quote_text

Row = tuple[int, list[str]]  # The number of its first line, and its cells


@dataclass
class Cells:
    path: Path
    names: list[str]
    source: str  # SQL for a table with the columns c0, c1, …
    rows: Callable[[], Iterator[Row]]  # Slow: for a sample, and to find a value's line
    settled: frozenset[str] = frozenset()  # The columns that the format has typed, as JSON does
    point_is_usual: bool = True  # Whether 1.234 is a fraction if nothing says otherwise
    numeric: frozenset[str] = frozenset()  # The columns that the format calls numbers


@dataclass
class Reading:
    """The connection, scratch folder, options and warnings of one reading."""

    connection: duckdb.DuckDBPyConnection
    folder: Path
    options: Options
    uses: Uses = NO_USES
    warnings: list[str] = field(default_factory=list)
    # The columns whose type may depend on `uses`
    depends_on: set[str] = field(default_factory=set)

    def use_of(self, name: str) -> Use | None:
        self.depends_on.add(name.lower())
        return self.uses.of(name)

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)

    def ask(self, query: str) -> list[tuple[Any, ...]]:
        connection = self.connection
        return interruptible(lambda: connection.execute(query).fetchall(), connection.interrupt)

    def written(self, pieces: Iterable[str]) -> Path:
        with (path := self.folder / uuid.uuid4().hex).open("w", encoding="utf-8") as file:
            file.writelines(pieces)
        return path

    def new_table(self, query: str) -> str:
        self.ask(f"CREATE TABLE {(name := f't{uuid.uuid4().hex}')} AS {query}")
        return name


def path_literal(path: Path) -> str:
    """SQL for this one file, even if DuckDB would take its name for a pattern."""
    return quote_text(glob.escape(str(path.absolute())))


@dataclass
class Column:
    name: str
    cell: str  # Its name in `source`
    source: str
    files: list[Cells]
    reading: Reading

    @property
    def trimmed(self) -> str:
        return f"nullif(trim({self.cell}, {quote_text(PADDING)}), '')"

    @property
    def text(self) -> str:
        return f"nfc_normalize(replace({self.trimmed}, chr(13) || chr(10), chr(10)))"

    @property
    def value(self) -> str:
        """For a column that is not text, where n/a means NULL."""
        return unless_missing(narrowed(self.trimmed))

    @property
    def point_is_usual(self) -> bool:
        return all(file.point_is_usual for file in self.files)

    @property
    def is_declared_numeric(self) -> bool:
        """Whether --number or the file's format says that the column holds numbers."""
        is_flagged = self.name.lower() in map(str.lower, self.reading.options.number)
        return is_flagged or all(self.name in file.numeric for file in self.files)

    @property
    def distinct_values(self) -> str:
        """A query of the distinct cells that are not missing: v is the `value`, and t as written."""
        cells = f"SELECT DISTINCT {self.cell} FROM {self.source}"
        values = f"SELECT {self.trimmed} AS t, {self.value} AS v FROM ({cells})"
        return f"FROM ({values}) WHERE v NOTNULL"

    @cached_property
    def counts(self) -> dict[str, int]:
        """How many cells there are of each kind, empty ones aside."""
        cells = f"SELECT {self.trimmed} AS t, count(*) AS n FROM {self.source} GROUP BY t"
        distinct = f"SELECT {narrowed('t')} AS v, n FROM ({cells}) WHERE t IS NOT NULL"
        query = f"SELECT {kind_sql('v')}, sum(n) FROM ({distinct}) GROUP BY 1"
        return dict(self.reading.ask(query))

    def measure(self, *aggregates: str) -> tuple[Any, ...]:
        """SQL aggregates over the `distinct_values`."""
        return self.reading.ask(f"SELECT {', '.join(aggregates)} FROM ({self.distinct_values})")[0]

    def cite(self, kinds: Collection[str] = (), value: str | None = None) -> str:
        """The first cell of one of these kinds, or with this value, and where it is."""
        for file in self.files:
            index = [name.lower() for name in file.names].index(self.name.lower())
            for number, cells in file.rows():
                if (cell := cells[index]) == value or (kinds and cell and kind_of(cell) in kinds):
                    return f"{file.path}, line {number}: {shown(cell)} in the column {self.name}"
        return f"{self.files[0].path}: a value in the column {self.name}"

    def unclear(self, problem: str, flags: str = "") -> Unclear:
        as_text = f"--text {quote_text(self.name)} to keep the column as text"
        return Unclear(problem, f"{flags}, or {as_text}" if flags else as_text)
