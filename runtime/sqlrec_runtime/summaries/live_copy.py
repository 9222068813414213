"""A copy of the live store in Parquet, which DuckDB adds up far faster than the store itself could.

Each block of row numbers is one file. A block is copied when a summary first needs it, and again
whenever its count or its latest time has changed. That one rule covers new rows, old ones that are
removed, and those that FORGET erases. Ids of users and lists are kept only as hashes.
"""

import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import duckdb
import pyarrow as pa

from sqlrec_runtime.experiments.logged import WITH_ARRAYS_READ
from sqlrec_runtime.live.database import Row
from sqlrec_runtime.live.schema import EVENTS, LISTS
from sqlrec_runtime.live.store import LiveStore
from sqlrec_runtime.spec.values.sql import quiet_duckdb

BLOCK_ROWS = 25_000
_TEXT = pa.string()
_INTEGER = pa.int64()


class _Table(NamedTuple):
    columns: dict[str, pa.DataType]
    latest_times: str  # Aggregates
    converted: str = ""


_TABLES = {
    LISTS: _Table(
        dict.fromkeys(["request_id", "user_id", "model", "experiment", "arm"], _TEXT)
        | dict.fromkeys(["items", "item_arms"], _TEXT)
        | dict.fromkeys(["time", "is_guest", "version", "treatment_failed"], _INTEGER),
        "max(time)",
        WITH_ARRAYS_READ,
    ),
    EVENTS: _Table(
        dict.fromkeys(["request_id", "user_id", "item_id", "kind"], _TEXT)
        | {"time": _INTEGER, "arrived": _INTEGER, "value": pa.float64()},
        "max(time), max(arrived)",
    ),
}


class _Contents(NamedTuple):
    rows: int
    latest: int


@dataclass
class _Block:
    table: str
    first: int  # Its first row's number
    file: Path
    in_store: _Contents | None = None  # When the store was last asked
    in_file: _Contents | None = None
    is_closed: bool = False  # Whether it can get no more rows
    needs_a_look: bool = True

    def reaches(self, since: int) -> bool:
        return (
            self.in_store is not None and self.in_store.rows > 0 and self.in_store.latest >= since
        )

    def remove_file(self) -> None:
        self.in_file = None
        self.file.unlink(missing_ok=True)


class LiveCopy:
    def __init__(self, store: LiveStore, folder: Path) -> None:
        self.store = store
        self.folder = folder
        self._blocks: dict[tuple[str, int], _Block] = {}
        self._salt = secrets.token_hex(8)
        self._converter = quiet_duckdb(threads=1)

    @property
    def most_rows(self) -> int:
        return len(self._blocks) * BLOCK_ROWS

    def update(self, since: int) -> Iterator[float]:
        """Copies the blocks that have rows from that time on. After each step it yields its progress."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        blocks = [block for table in _TABLES for block in self._blocks_of(table)]
        for block in blocks:
            if block.needs_a_look or not block.is_closed or block.reaches(since):
                self._look_at(block)
                yield 0.0
        outdated = [block for block in blocks if block.reaches(since) and block.in_file is None]
        for done, block in enumerate(outdated, 1):
            if block.in_file is None:  # Otherwise another summary has copied it meanwhile.
                self._copy(block)
            yield done / len(outdated)

    def rows(
        self, database: duckdb.DuckDBPyConnection, table: str, since: int
    ) -> duckdb.DuckDBPyRelation:
        """At least those from that time on. Call it right after `update`."""
        blocks = [each for each in self._blocks.values() if each.table == table]
        needed = [each for each in blocks if each.reaches(since)]
        for block in needed:
            if block.in_file is None:  # Another summary has found it outdated.
                self._copy(block)
        if needed:
            return database.read_parquet([str(block.file) for block in needed])
        return self._converted(database, table, pa.schema(_TABLES[table].columns).empty_table())

    def _blocks_of(self, table: str) -> list[_Block]:
        numbers = self.store.numbers_in(table)
        firsts = range(numbers.start - numbers.start % BLOCK_ROWS, numbers.stop, BLOCK_ROWS)
        for key in [key for key in self._blocks if key[0] == table and key[1] not in firsts]:
            self._blocks.pop(key).remove_file()
        blocks = []
        for first in firsts:
            file = self.folder / f"{table}-{first}.parquet"
            block = self._blocks.setdefault((table, first), _Block(table, first, file))
            is_closed = first != firsts[-1]
            if is_closed and not block.is_closed:  # It may have filled up since the last look.
                block.needs_a_look = True
            block.is_closed = is_closed
            blocks.append(block)
        return blocks

    def _look_at(self, block: _Block) -> None:
        ((count, *times),) = self._select(block, f"count(*), {_TABLES[block.table].latest_times}")
        block.in_store = _Contents(count, max(times) if count else 0)
        block.needs_a_look = False
        if block.in_store != block.in_file or not block.file.exists():
            block.remove_file()

    def _copy(self, block: _Block) -> None:
        schema = pa.schema(_TABLES[block.table].columns)
        rows = self._select(block, ", ".join(schema.names))
        read = pa.table(list(zip(*rows, strict=True)), schema) if rows else schema.empty_table()
        self._converted(self._converter, block.table, read).write_parquet(str(block.file))
        block.in_file = block.in_store

    def _select(self, block: _Block, columns: str) -> list[Row]:
        query = f"SELECT {columns} FROM {block.table} WHERE number BETWEEN ? AND ?"
        return self.store.database.rows(query, [block.first, block.first + BLOCK_ROWS - 1])

    def _converted(
        self, database: duckdb.DuckDBPyConnection, table: str, rows: pa.Table
    ) -> duckdb.DuckDBPyRelation:
        hashed = [
            f"CASE WHEN {name} IS NOT NULL THEN hash('{self._salt}' || {name}) END AS {name}"
            for name in ("user_id", "request_id")
        ]
        replaced = filter(None, [*hashed, _TABLES[table].converted])
        return database.from_arrow(rows).select(f"* REPLACE ({', '.join(replaced)})")
