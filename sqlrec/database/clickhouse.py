"""ClickHouse, over HTTP through clickhouse-connect. Rows travel as Arrow, both ways.

A column's *native* type is its type as the database itself declares it. To *stage* rows is to write
them as Parquet for a worker process. A `Place` is a table's catalog, schema and name.
`warehouse.py` documents the methods that are overridden here.
"""

import io
import logging
import re
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from urllib.parse import parse_qsl

import clickhouse_connect
import pyarrow as pa
from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import ClickHouseError
from urllib3 import HTTPResponse
from urllib3.exceptions import HTTPError, ProtocolError

from sqlrec.database.base import DatabaseError, Description, Place, Row, TableInfo, TableName
from sqlrec.database.capacities.base import Capacity
from sqlrec.database.capacities.declared import CLICKHOUSE, CLICKHOUSE_WITH_ALL_YEARS, Capacities
from sqlrec.database.clickhouse_catalog import describe_table, plain_engine
from sqlrec.database.clickhouse_types import forms, readable
from sqlrec.database.driver import Answer
from sqlrec.database.staging import Column, in_groups
from sqlrec.database.warehouse import Warehouse
from sqlrec.database.warehouse_address import split_address
from sqlrec.database.writers.clickhouse import ClickHouseWriter
from sqlrec.database.writers.outgoing import OutgoingColumn, OutgoingRows
from sqlrec_runtime.errors import Error

# Timeouts in seconds, which the URL's parameters may override
_DEFAULTS = {
    "session_timeout": 3600,  # The longest that a server allows by default
    "send_receive_timeout": 24 * 3600,
}
# Settings for the statements of a write. A server gets only the settings that it knows.
_WRITE_SETTINGS = {
    "data_type_default_nullable": "0",
    # A replicated table would skip a block of rows that equals an earlier one.
    "insert_deduplicate": "0",
    "deduplicate_insert": "disable",
    "deduplicate_insert_select": "disable",
    # In ClickHouse Cloud the next request may reach another replica, which must see these rows.
    "select_sequential_consistency": "1",
}
# Statements that return rows, but cannot be a subquery
_LISTING_STATEMENTS = ("SHOW", "DESC", "DESCRIBE", "EXISTS", "EXPLAIN", "CHECK", "KILL")
_TAIL_BYTES = 2**15  # How much of a response's end is kept, to find an error message in

# The driver would log each failure that it also raises.
logging.getLogger("clickhouse_connect").addHandler(logging.NullHandler())


class ClickHouse(Warehouse):
    writer = ClickHouseWriter
    driver_errors = (ClickHouseError, HTTPError)
    _query_id = ""  # The id of the latest request

    def tables(self) -> list[TableInfo]:
        def find() -> list[Row]:
            return self.run(
                "SELECT c.table, t.engine LIKE '%View', c.name, c.type FROM system.columns c "
                "JOIN system.tables t ON c.database = t.database AND c.table = t.name "
                "WHERE c.database = currentDatabase() AND t.database = currentDatabase() "
                "ORDER BY c.table, c.position"
            )

        tables: dict[str, TableInfo] = {}
        for table, is_view, column, kind in self._call(find):
            info = TableInfo(table, self.spelled(table), "view" if is_view else "table", {})
            tables.setdefault(table, info).columns[column] = kind
        return list(tables.values())

    def table_names(self, beside: Place, prefix: str = "") -> list[str]:
        rows = self.run(
            f"SELECT name FROM system.tables WHERE database = {self.literal(str(beside.schema))} "
            f"AND startsWith(name, {self.literal(prefix)})"
        )
        return [name for (name,) in rows]

    def run(self, sql: str) -> list[Row]:
        if not sql.startswith("SELECT"):
            return super().run(sql)
        self._raise_if_stopped()
        with self._translating_errors():  # Our own queries need no description of their types.
            return list(self._client.query(sql, settings=self._next_settings()).result_rows)

    def quote(self, name: str) -> str:
        return "`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`"

    def rename_statement(self, table: str, new: Place) -> str:
        return f"RENAME TABLE {table} TO {self.qualified(new)}"

    def _connect(self) -> None:
        self._client = self._new_client(session_id=uuid.uuid4().hex)

    def _new_client(self, **overrides: object) -> Client:
        """Connects a client. The URL's parameters are its arguments, or else settings of the server."""
        url = split_address(self._source.url)
        arguments: dict[str, object] = _DEFAULTS | dict(parse_qsl(url.query))
        # ClickHouse's SQLAlchemy dialect spells it protocol=https.
        secure = arguments.pop("secure", arguments.pop("protocol", None) == "https")
        dsn = url._replace(query="").geturl()
        return clickhouse_connect.get_client(
            dsn=dsn, secure=secure, generic_args=arguments | overrides
        )

    def _ping(self) -> None:
        self._client.command("SELECT 1", settings={"session_check": 1}, use_database=False)

    def _disconnect(self) -> None:
        self._client.close()

    def _cancel(self) -> None:
        # From another client, since a session runs one query at a time.
        with closing(self._new_client(autogenerate_session_id=False)) as other:
            other.command(f"KILL QUERY WHERE query_id = '{self._query_id}' SYNC")

    def _next_settings(self) -> dict[str, str]:
        """Returns the settings of the next request, with a new id by which `_cancel` can kill it."""
        self._query_id = uuid.uuid4().hex
        settings = {"query_id": self._query_id}
        if self._writing:
            supported = self._client.server_settings
            settings |= {
                name: value for name, value in _WRITE_SETTINGS.items() if name in supported
            }
        return settings

    def _message(self, error: Exception) -> str:
        text = str(error).rpartition("DB::Exception: ")[2]
        return re.sub(r" \((version|for url) .*", "", text, flags=re.DOTALL)

    @contextmanager
    def _answer(self, sql: str, max_rows: int | None) -> Iterator[Answer]:
        if self._is_query(sql):
            fields = self._fields(sql)
            sql = self._readable_query(sql, fields, max_rows)
        elif self._first_word(sql) in _LISTING_STATEMENTS:
            fields = []
        else:
            yield Answer([], changed=self._command(sql))
            return
        with closing(
            self._client.raw_stream(sql, settings=self._next_settings(), fmt="ArrowStream")
        ) as response:
            stream = _Stream(response)
            try:
                with stream.translating_errors():
                    reader = pa.ipc.open_stream(stream)
                fields = fields or [(name, "") for name in reader.schema.names]
                columns = [
                    Column(name, _staged(kind), _storable(native))
                    for (name, native), kind in zip(fields, reader.schema.types, strict=True)
                ]
                yield Answer(columns, _batches(stream, reader, columns))
            except BaseException:
                with suppress(*self.driver_errors):  # The query would keep the session busy.
                    self._cancel()
                raise

    def _command(self, sql: str) -> int:
        """Runs a statement without a result. Returns the number of rows that it inserted, or -1."""
        # Each request names its database, which would undo a USE.
        is_use = self._first_word(sql) == "USE"
        summary = self._client.command(sql, settings=self._next_settings(), use_database=not is_use)
        if is_use:
            current = self._client.raw_query(
                "SELECT currentDatabase()", fmt="RawBLOB", use_database=False
            )
            self._client.database = current.decode()
        return getattr(summary, "written_rows", -1) if self._first_word(sql) == "INSERT" else -1

    def _fields(self, query: str) -> list[tuple[str, str]]:
        """Returns the name and the ClickHouse type of each of a query's columns."""
        reply = self._client.raw_query(
            f"DESCRIBE ({query}\n)", settings=self._next_settings(), fmt="ArrowStream"
        )
        table = pa.ipc.open_stream(reply).read_all()
        # The first two columns of DESCRIBE are the name and the type.
        names, kinds = (table[n].cast(pa.string()).to_pylist() for n in (0, 1))
        return [(name, re.sub(r"\n *", "", kind)) for name, kind in zip(names, kinds, strict=True)]

    def _readable_query(self, query: str, fields: list[tuple[str, str]], rows: int | None) -> str:
        """Wraps a query so that Arrow can carry its types. With `rows`, it stops one row after those."""
        casts = {
            f"CAST({self.quote(name)} AS {readable(kind)}) AS {self.quote(name)}"
            for name, kind in fields
            if readable(kind).replace(" ", "") != kind.replace(" ", "")
        }
        if not casts and rows is None:
            return query
        columns = f"* REPLACE ({', '.join(sorted(casts))})" if casts else "*"
        limit = "" if rows is None else f" LIMIT {rows + 1}"
        return f"SELECT {columns} FROM ({query}\n){limit}"

    def _names(self, query: str) -> list[str]:
        return [name for name, _ in self._fields(query)]

    def _current_schema(self) -> Place:
        return Place(self.run("SELECT currentDatabase()")[0][0], "")

    def _schema_names(self, catalog: str | None) -> list[str]:
        if catalog:  # ClickHouse has no catalogs.
            return []
        return [name for (name,) in self.run("SELECT name FROM system.databases")]

    def _place(self, table: TableName, home: Place) -> Place:
        """Resolves a name. ClickHouse heeds case, but a name in another case still finds its table."""
        name, *prefix = reversed(table)
        schema = prefix[0] if prefix else str(home.schema)
        alike = self.run(
            f"SELECT name FROM system.tables WHERE database = {self.literal(schema)} "
            f"AND lower(name) = lower({self.literal(name)})"
        )
        return Place(schema, alike[0][0] if len(alike) == 1 else name, *prefix[1:2])

    def _describe(self, place: Place) -> Description | None:
        return describe_table(self, place)

    def _view_definition(self, place: Place) -> str:
        return self.run(
            f"SELECT as_select FROM system.tables WHERE database = {self.literal(str(place.schema))} "
            f"AND name = {self.literal(place.name)}"
        )[0][0]

    def _declared(self, column: OutgoingColumn) -> str:
        return forms(column.type).declared

    def _capacity_of(self, declared: str) -> Capacity:
        return self._capacities(declared)

    @cached_property
    def _capacities(self) -> Capacities:
        ((last_year,),) = self.run("SELECT toYear(toDate32OrNull('9999-12-31'))")
        # Only a recent server can hold the year 9999.
        return CLICKHOUSE_WITH_ALL_YEARS if last_year == 9999 else CLICKHOUSE

    def _load(self, place: Place, rows: OutgoingRows) -> None:
        kinds = self._new_types(rows)
        columns = ", ".join(map(" ".join, zip(map(self.quote, rows.names), kinds, strict=True)))
        self.run(f"CREATE TABLE {self.qualified(place)} ({columns}) {plain_engine(self, place)}")
        # Text is cast in SQL: the Arrow reader would take 16 characters for an Int128's bytes.
        sent = ", ".join(f"c{n} {forms(column.type).sent}" for n, column in enumerate(rows.columns))
        casts = ", ".join(f"CAST(c{n} AS {kind})" for n, kind in enumerate(kinds))
        insert = (
            f"INSERT INTO {self.qualified(place)} SELECT {casts} "
            f"FROM input({self.literal(sent)}) FORMAT ArrowStream\n"
        )
        batches = rows.batches(lambda column, kind: f"CAST({column} AS {forms(kind).duckdb})")
        for group in self.until_stopped(in_groups(batches)):
            body = io.BytesIO()
            body.write(insert.encode())
            body.write(_serialized(group))
            self._client.raw_insert(insert_block=body.getvalue(), settings=self._next_settings())


class _Stream(io.RawIOBase):
    """A response that remembers its last bytes, where a query that fails midway puts its error."""

    def __init__(self, response: HTTPResponse) -> None:
        self._response = response
        self._tail = b""

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        try:
            return self._remember(self._response.read(size))
        except ProtocolError as error:
            # The error holds the bytes that came just before the break.
            last_bytes = getattr(error.args[-1], "partial", None)
            if isinstance(last_bytes, bytes):
                self._remember(last_bytes)
            raise

    def _remember(self, data: bytes) -> bytes:
        self._tail = (self._tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        return data

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        """Turns a failure to read the stream into the error that the server wrote at its end."""
        try:
            yield
        except (pa.ArrowException, OSError, HTTPError, MemoryError) as error:
            with suppress(HTTPError, OSError):
                while self.read(_TAIL_BYTES):
                    pass
            match = re.search(rb"DB::Exception: (.*?)( \(version .*)?$", self._tail, re.MULTILINE)
            text = match[1].decode(errors="replace") if match else f"The result broke off: {error}"
            raise DatabaseError(text) from None


def _batches(
    stream: _Stream, reader: pa.RecordBatchReader, columns: list[Column]
) -> Iterator[list[pa.Array]]:
    while True:
        with stream.translating_errors():
            batch = next(reader, None)
            if batch is None and stream.read(1):
                raise OSError("it goes on after its last row")
        if batch is None:
            return
        yield list(map(_checked, batch.columns, columns))


def _checked(array: pa.Array, column: Column) -> pa.Array:
    """Casts an array to its column's type. A ClickHouse String may hold bytes that are not UTF-8."""
    try:
        array = array.cast(column.type)
        array.validate(full=True)
    except pa.ArrowInvalid as error:
        raise Error(
            f"Cannot read the column {column.name} ({error}). If it is not text, select hex() of it."
        ) from None
    return array


def _storable(native: str) -> str | None:
    """Returns the type, or None if it is unknown or has Nothing in it, the type of a bare NULL."""
    return None if not native or "Nothing" in native else native


def _staged(kind: pa.DataType) -> pa.DataType:
    """Returns the Arrow type in which a column is staged.

    DuckDB has no zoned timestamp with nanoseconds, so such a column is staged as plain UTC.
    """
    if pa.types.is_timestamp(kind):
        return pa.timestamp("ns") if kind.unit == "ns" else pa.timestamp("us", "UTC")
    return pa.string() if kind == pa.binary() else kind


def _serialized(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(
        sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")
    ) as out:
        out.write_table(table)
    return sink.getvalue()
