"""A copy of the live store in Parquet, which DuckDB adds up far faster than the store itself could.

The live store is the database of users' events and logged lists, and the console's summaries are
computed from this copy. Rows have rising numbers, and each block of BLOCK_ROWS numbers is one file.
A block is copied when a summary first needs it, and again whenever its count or its span of time
has changed. That one rule covers new rows, old ones that are removed, and those that FORGET erases.

The ids of users and the request ids are kept only as hashes. Times are microseconds since 1970.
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
from sqlrec_runtime.spec.values.sql import fingerprint_sql, quiet_duckdb

BLOCK_ROWS = 25_000
_TEXT = pa.string()
_INTEGER = pa.int64()


class _Table(NamedTuple):
    """How one of the store's tables is copied."""

    columns: dict[str, pa.DataType]
    extreme_times: str  # SQL aggregates, whose lowest and highest values span a block's times
    converted: str = ""  # Expressions for SELECT * REPLACE (…)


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
    """A block's count of rows and span of time, by which a change is noticed."""

    rows: int
    earliest: int = 0
    latest: int = 0


@dataclass
class _Block:
    """BLOCK_ROWS consecutive row numbers of one table, and the state of their copy."""

    table: str
    first: int  # Its first row's number
    file: Path
    in_store: _Contents | None = None  # As of the last check of the store
    in_file: _Contents | None = None  # None if there is no copy that is up to date
    was_at_an_end: bool = False  # Whether it was the table's first or last block at the last update
    needs_check: bool = True

    @property
    def source(self) -> str:
        """The SQL after FROM that selects the block's rows in the store."""
        return f"{self.table} WHERE number BETWEEN {self.first} AND {self.first + BLOCK_ROWS - 1}"

    @property
    def counts_file(self) -> Path:
        """For a block of lists, the Parquet file that says how often each item is in them."""
        return self.file.with_suffix(".counts")

    def has_lost_its_file(self) -> bool:
        return self.in_file is not None and not self.file.exists()

    def lies_within(self, since: int, until: int) -> bool:
        contents = self.in_file
        return contents is not None and since <= contents.earliest and contents.latest <= until

    def reaches(self, since: int) -> bool:
        """Whether the store has rows in this block from the time `since` on."""
        return (
            self.in_store is not None and self.in_store.rows > 0 and self.in_store.latest >= since
        )

    def remove_files(self) -> None:
        self.in_file = None
        self.file.unlink(missing_ok=True)
        self.counts_file.unlink(missing_ok=True)


class LiveCopy:
    """The copy in `folder`. Several summaries may use it in turns, on one thread."""

    def __init__(self, store: LiveStore, folder: Path) -> None:
        self.store = store
        self.folder = folder
        self._blocks: dict[tuple[str, int], _Block] = {}
        self._salt = secrets.token_hex(8)
        self._converter = quiet_duckdb(threads=1)

    @property
    def most_rows(self) -> int:
        """An upper bound on the store's rows, as of the last update."""
        return len(self._blocks) * BLOCK_ROWS

    def update(self, since: int, checks_all: bool = False) -> Iterator[float]:
        """Copies the blocks with rows from the time `since` on. Yields its progress, from 0 to 1.

        Rows are added to the last block, and removed for their age from the first, so usually only
        those two are checked. With `checks_all`, it also notices rows that were erased from any
        block between.
        """
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        blocks = [block for table in _TABLES for block in self._blocks_of(table)]
        for block in blocks:
            if checks_all or block.needs_check or block.has_lost_its_file():
                self._check(block)
                yield 0.0
        outdated = [block for block in blocks if block.reaches(since) and block.in_file is None]
        for done, block in enumerate(outdated, 1):
            if block.in_file is None:  # Otherwise another summary has copied it meanwhile.
                self._copy(block)
            yield done / len(outdated)

    def rows(
        self, database: duckdb.DuckDBPyConnection, table: str, since: int
    ) -> duckdb.DuckDBPyRelation:
        """Returns at least the table's rows from the time `since` on. Call `update` first."""
        return self._rows_of(database, table, self._copied(table, since))

    def shown_items(
        self, database: duckdb.DuckDBPyConnection, since: int, until: int
    ) -> duckdb.DuckDBPyRelation:
        """Returns rows of item_id, model and shown, for the lists between two times.

        An item may have several rows, which add up to how often that model listed it. Blocks that
        lie wholly within the time use their stored counts.
        """
        blocks = self._copied(LISTS, since)
        count_files = [
            str(block.counts_file) for block in blocks if block.lies_within(since, until)
        ]
        partial_blocks = [block for block in blocks if not block.lies_within(since, until)]
        lists = self._rows_of(database, LISTS, partial_blocks).filter(
            f"time BETWEEN {since} AND {until}"
        )
        counts = _item_counts(lists)
        return counts.union(database.read_parquet(count_files)) if count_files else counts

    def _copied(self, table: str, since: int) -> list[_Block]:
        """Returns the table's blocks that reach the time `since`, each with its file up to date."""
        blocks = [block for block in self._blocks.values() if block.table == table]
        needed = [block for block in blocks if block.reaches(since)]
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
        """Returns the blocks that the table has now, and marks those at its ends for a check."""
        numbers = self.store.numbers_in(table)
        firsts = range(numbers.start - numbers.start % BLOCK_ROWS, numbers.stop, BLOCK_ROWS)
        for key, block in list(self._blocks.items()):
            if block.table == table and block.first not in firsts:
                self._blocks.pop(key).remove_files()
        blocks = []
        for first in firsts:
            file = self.folder / f"{table}-{first}.parquet"
            block = self._blocks.setdefault((table, first), _Block(table, first, file))
            is_at_an_end = first in (firsts[0], firsts[-1])
            block.needs_check |= is_at_an_end or block.was_at_an_end
            block.was_at_an_end = is_at_an_end
            blocks.append(block)
        return blocks

    def _check(self, block: _Block) -> None:
        """Asks the store for the block's contents, and removes the copy if they have changed."""
        query = f"SELECT count(*), {_TABLES[block.table].extreme_times} FROM {block.source}"
        ((count, *times),) = self.store.database.rows(query)
        block.in_store = _Contents(count, min(times), max(times)) if count else _Contents(rows=0)
        block.needs_check = False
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
        """Returns the rows as they are copied: with hashed ids, and with JSON arrays parsed."""
        hashed = [
            fingerprint_sql(f"'{self._salt}' || {name}") + f" AS {name}"
            for name in ("user_id", "request_id")
        ]
        replaced = filter(None, [*hashed, _TABLES[table].converted])
        return database.from_arrow(rows).select(f"* REPLACE ({', '.join(replaced)})")


def _item_counts(lists: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
    listed_items = lists.select("unnest(items) AS item_id, model")
    return listed_items.aggregate("item_id, model, count(*) AS shown", "item_id, model")
