"""The objects that all steps of reading a file share.

`Cells` is one file, parsed into a DuckDB table of text. `Reading` is the state of one read of some
files. `Column` is one column of those files, with the queries by which its type is chosen.
A cell's *kind* is what it looks like, such as "integer" or "year first": see `kinds.py`.
"""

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

Row = tuple[int, list[str]]  # The number of the row's first line, and its cells


@dataclass
class Cells:
    """One file's table, before its columns have types."""

    path: Path
    names: list[str]
    source: str  # SQL for a table with the columns c0, c1, …
    rows: Callable[[], Iterator[Row]]  # Slow, so used only for a sample and to find a value's line
    settled: frozenset[str] = frozenset()  # The columns that the format has typed, as JSON does
    point_is_usual: bool = True  # Whether 1.234 is a fraction if nothing says otherwise
    numeric: frozenset[str] = frozenset()  # The columns that the format calls numbers


@dataclass
class Reading:
    """The connection, scratch folder, options and warnings of one read of some files."""

    connection: duckdb.DuckDBPyConnection
    folder: Path
    options: Options
    uses: Uses = NO_USES  # What the running statement does with each column
    warnings: list[str] = field(default_factory=list)
    # The columns whose type may depend on `uses`
    depends_on: set[str] = field(default_factory=set)

    def use_of(self, name: str) -> Use | None:
        """Returns what the statement does with a column, and notes that the result depends on that."""
        self.depends_on.add(name.lower())
        return self.uses.of(name)

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)

    def run(self, query: str) -> list[tuple[Any, ...]]:
        """Runs a query so that Ctrl-C can stop it, and returns its rows."""
        connection = self.connection
        return interruptible(lambda: connection.execute(query).fetchall(), connection.interrupt)

    def write_file(self, pieces: Iterable[str]) -> Path:
        """Writes text to a new file in the scratch folder, and returns its path."""
        path = self.folder / uuid.uuid4().hex
        with path.open("w", encoding="utf-8") as file:
            file.writelines(pieces)
        return path

    def new_table(self, query: str) -> str:
        """Stores a query's rows in a new table, and returns its name."""
        name = f"t{uuid.uuid4().hex}"
        self.run(f"CREATE TABLE {name} AS {query}")
        return name


def path_literal(path: Path) -> str:
    """Returns SQL for this one file's path, escaped so that DuckDB does not take it for a pattern."""
    return quote_text(glob.escape(str(path.absolute())))


@dataclass
class Column:
    """One column of text cells, across all the files that are read together."""

    name: str
    cell: str  # The column's name in `source`, such as c0
    source: str  # SQL for the rows of all files
    files: list[Cells]
    reading: Reading

    @property
    def trimmed(self) -> str:
        """SQL for a cell without the padding around it. An empty cell is NULL."""
        return f"nullif(trim({self.cell}, {quote_text(PADDING)}), '')"

    @property
    def text(self) -> str:
        """SQL for a cell of a text column: trimmed, with plain line feeds, in Unicode's NFC."""
        return f"nfc_normalize(replace({self.trimmed}, chr(13) || chr(10), chr(10)))"

    @property
    def value(self) -> str:
        """SQL for a cell of any other column: with ASCII digits, and NULL for words such as n/a."""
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
        """A query of the distinct cells that are not missing. v is the `value`, and t is `trimmed`."""
        cells = f"SELECT DISTINCT {self.cell} FROM {self.source}"
        values = f"SELECT {self.trimmed} AS t, {self.value} AS v FROM ({cells})"
        return f"FROM ({values}) WHERE v NOTNULL"

    @cached_property
    def counts(self) -> dict[str, int]:
        """The number of cells of each kind, not counting empty ones."""
        cells = f"SELECT {self.trimmed} AS t, count(*) AS n FROM {self.source} GROUP BY t"
        distinct = f"SELECT {narrowed('t')} AS v, n FROM ({cells}) WHERE t IS NOT NULL"
        query = f"SELECT {kind_sql('v')}, sum(n) FROM ({distinct}) GROUP BY 1"
        return dict(self.reading.run(query))

    def aggregate(self, *aggregates: str) -> tuple[Any, ...]:
        """Computes SQL aggregates over v and t of the `distinct_values`."""
        return self.reading.run(f"SELECT {', '.join(aggregates)} FROM ({self.distinct_values})")[0]

    def cite(self, kinds: Collection[str] = (), value: str | None = None) -> str:
        """Describes, for a message, the first cell that has one of these kinds or this value."""
        for file in self.files:
            index = [name.lower() for name in file.names].index(self.name.lower())
            for number, cells in file.rows():
                cell = cells[index]
                if cell == value or (kinds and cell and kind_of(cell) in kinds):
                    return f"{file.path}, line {number}: {shown(cell)} in the column {self.name}"
        return f"{self.files[0].path}: a value in the column {self.name}"

    def unclear(self, problem: str, flags: str = "") -> Unclear:
        """Returns the error for a column that needs a guess. It offers `flags`, and --text."""
        as_text = f"--text {quote_text(self.name)} to keep the column as text"
        return Unclear(problem, f"{flags}, or {as_text}" if flags else as_text)
