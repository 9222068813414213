"""A copy of the live store in Parquet, which DuckDB adds up far faster than the store itself could.

Each block of row numbers is one file. A block is copied when a summary first needs it, and again
whenever its count or its span of time has changed. That one rule covers new rows, old ones that are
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
from sqlrec_runtime.live.schema import EVENTS, LISTS
from sqlrec_runtime.live.store import LiveStore
from sqlrec_runtime.spec.values.sql import quiet_duckdb

BLOCK_ROWS = 25_000
_TEXT = pa.string()
_INTEGER = pa.int64()


class _Table(NamedTuple):
    columns: dict[str, pa.DataType]
    extreme_times: str  # Aggregates
    converted: str = ""


_TABLES = {
    LISTS: _Table(
        dict.fromkeys(["request_id", "user_id", "model", "experiment", "arm"], _TEXT)
        | dict.fromkeys(["items", "item_arms"], _TEXT)
        | dict.fromkeys(["time", "is_guest", "version", "treatment_failed"], _INTEGER),
        "min(time), max(time)",
        WITH_ARRAYS_READ,
    ),
    EVENTS: _Table(
        dict.fromkeys(["request_id", "user_id", "item_id", "kind"], _TEXT)
        | {"time": _INTEGER, "arrived": _INTEGER, "value": pa.float64()},
        "min(time), max(time), max(arrived)",
    ),
}


class _Contents(NamedTuple):
    rows: int
    earliest: int = 0
    latest: int = 0


@dataclass
class _Block:
    table: str
    first: int  # Its first row's number
    file: Path
    in_store: _Contents | None = None  # When the store was last asked
    in_file: _Contents | None = None
    was_at_an_end: bool = False
    needs_a_look: bool = True

    @property
    def source(self) -> str:
        return f"{self.table} WHERE number BETWEEN {self.first} AND {self.first + BLOCK_ROWS - 1}"

    @property
    def counts_file(self) -> Path:
        """For a block of lists, how often each item is in them."""
        return self.file.with_suffix(".counts")

    def lies_within(self, since: int, until: int) -> bool:
        contents = self.in_file
        return contents is not None and since <= contents.earliest and contents.latest <= until

    def reaches(self, since: int) -> bool:
        return (
            self.in_store is not None and self.in_store.rows > 0 and self.in_store.latest >= since
        )

    def remove_files(self) -> None:
        self.in_file = None
        self.file.unlink(missing_ok=True)
        self.counts_file.unlink(missing_ok=True)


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

    def update(self, since: int, looks_at_all: bool = False) -> Iterator[float]:
        """Copies the blocks that have rows from that time on. After each step it yields its progress.

        Rows are added to the last block, and removed for their age from the first. Only
        `looks_at_all` also notices those that were erased from any between.
        """
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        blocks = [block for table in _TABLES for block in self._blocks_of(table)]
        for block in blocks:
            if looks_at_all or block.needs_a_look or (block.in_file and not block.file.exists()):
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
        return self._rows_of(database, table, self._copied(table, since))

    def shown_items(
        self, database: duckdb.DuckDBPyConnection, since: int, until: int
    ) -> duckdb.DuckDBPyRelation:
        """Rows of item_id, model and shown, which add up to how often each was in a list in that time."""
        blocks = self._copied(LISTS, since)
        counted = [str(block.counts_file) for block in blocks if block.lies_within(since, until)]
        others = [block for block in blocks if not block.lies_within(since, until)]
        lists = self._rows_of(database, LISTS, others).filter(f"time BETWEEN {since} AND {until}")
        counts = _item_counts(lists)
        return counts.union(database.read_parquet(counted)) if counted else counts

    def _copied(self, table: str, since: int) -> list[_Block]:
        blocks = [each for each in self._blocks.values() if each.table == table]
        needed = [each for each in blocks if each.reaches(since)]
        for block in needed:
            if block.in_file is None:  # Another summary has found it outdated.
                self._copy(block)
        return needed

    def _rows_of(
        self, database: duckdb.DuckDBPyConnection, table: str, blocks: list[_Block]
    ) -> duckdb.DuckDBPyRelation:
        if blocks:
            return database.read_parquet([str(block.file) for block in blocks])
        return self._converted(database, table, pa.schema(_TABLES[table].columns).empty_table())

    def _blocks_of(self, table: str) -> list[_Block]:
        numbers = self.store.numbers_in(table)
        firsts = range(numbers.start - numbers.start % BLOCK_ROWS, numbers.stop, BLOCK_ROWS)
        for key in [key for key in self._blocks if key[0] == table and key[1] not in firsts]:
            self._blocks.pop(key).remove_files()
        blocks = []
        for first in firsts:
            file = self.folder / f"{table}-{first}.parquet"
            block = self._blocks.setdefault((table, first), _Block(table, first, file))
            is_at_an_end = first in (firsts[0], firsts[-1])
            block.needs_a_look |= is_at_an_end or block.was_at_an_end
            block.was_at_an_end = is_at_an_end
            blocks.append(block)
        return blocks

    def _look_at(self, block: _Block) -> None:
        query = f"SELECT count(*), {_TABLES[block.table].extreme_times} FROM {block.source}"
        ((count, *times),) = self.store.database.rows(query)
        block.in_store = _Contents(count, min(times), max(times)) if count else _Contents(0)
        block.needs_a_look = False
        if block.in_store != block.in_file or not block.file.exists():
            block.remove_files()

    def _copy(self, block: _Block) -> None:
        schema = pa.schema(_TABLES[block.table].columns)
        rows = pa.table(self.store.database.columns(schema.names, block.source), schema)
        self._converted(self._converter, block.table, rows).write_parquet(str(block.file))
        if block.table == LISTS:
            lists = self._converter.read_parquet(str(block.file))
            _item_counts(lists).write_parquet(str(block.counts_file))
        block.in_file = block.in_store

    def _converted(
        self, database: duckdb.DuckDBPyConnection, table: str, rows: pa.Table
    ) -> duckdb.DuckDBPyRelation:
        # DuckDB's own hash() often gives one number for two ids such as cust0001-ord0002.
        hashed = [
            f"md5_number_lower('{self._salt}' || {name}) AS {name}"
            for name in ("user_id", "request_id")
        ]
        replaced = filter(None, [*hashed, _TABLES[table].converted])
        return database.from_arrow(rows).select(f"* REPLACE ({', '.join(replaced)})")


def _item_counts(lists: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
    places = lists.select("unnest(items) AS item_id, model")
    return places.aggregate("item_id, model, count(*) AS shown", "item_id, model")
