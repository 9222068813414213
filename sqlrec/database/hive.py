"""Hive, or Spark's server for Hive's protocol, through impyla.

New rows reach the server as Parquet files, if the address names a `hive_location` that both sides
can reach. Otherwise they are sent as text inside INSERT statements.

A `Place` is a table's catalog, schema and name. `warehouse.py` and `warehouse_session.py` document
the methods that are overridden here.
"""

import json
import logging
import re
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from urllib.parse import parse_qsl, unquote

import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
from duckdb.sqltypes import DuckDBPyType
from impala.dbapi import connect
from impala.error import Error as ImpylaError
from thrift.Thrift import TException

from sqlrec.database.base import Place, Row
from sqlrec.database.capacities.base import NESTED
from sqlrec.database.driver import Answer
from sqlrec.database.hiveql import AS_TEXT, TYPES, HiveqlWarehouse, TypeForms
from sqlrec.database.sources import DataSource
from sqlrec.database.staging import (
    Column,
    array_of,
    batch_rows,
    in_groups,
    python_batches,
)
from sqlrec.database.warehouse_address import check_parameters, split_address
from sqlrec.database.writers.outgoing import OutgoingRows
from sqlrec.database.writers.spares import external_spare
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.events import Listener

# The parameters that a hive:// address may have
_PARAMETERS = ("auth", "hive_location", "hdfs_namenode_addr", "session.<setting>")
# Arrow's type for each of Hive's types
_ARROW_TYPES = {
    "BOOLEAN": pa.bool_(),
    "TINYINT": pa.int8(),
    "SMALLINT": pa.int16(),
    "INT": pa.int32(),
    "BIGINT": pa.int64(),
    "FLOAT": pa.float32(),
    "DOUBLE": pa.float64(),
    "BINARY": pa.binary(),
    "DATE": pa.date32(),
    "TIMESTAMP": pa.timestamp("us"),
}
# Hive's types whose values the server sends as text
_SENT_AS_TEXT = ("STRING", "VARCHAR", "CHAR", "DECIMAL", "ARRAY", "MAP", "STRUCT", "NULL")
_TABLE_PREFIX = re.compile(r"^[^\W\d]\w*\.(?=.)")  # Hive labels a result's column table.column.
_STATEMENT_BYTES = 4 * 2**20  # About how much text one INSERT carries
_DEFAULT_PORT = 10000
_MAX_POLL_SECONDS = 0.5  # The longest pause between two checks of a running statement
_MICROSECOND_LENGTH = len("2026-01-31 23:59:59.123456")  # A timestamp's text is cut here.

# Thrift would print each failure that it also raises.
logging.getLogger("thrift").addHandler(logging.NullHandler())


class Hive(HiveqlWarehouse):
    driver_errors = (ImpylaError, TException, OSError, EOFError)
    storage = "STORED AS PARQUET"
    # Timestamps travel as text: Hive's have no zone, and Hive and Spark read Parquet's differently.
    types = TYPES | dict.fromkeys(
        ("timestamp", "timestamp with time zone"), ("VARCHAR", "TIMESTAMP")
    )

    def __init__(self, source: DataSource, lock_timeout: float, emit: Listener) -> None:
        super().__init__(source, lock_timeout, emit)
        self._url = split_address(source.url)
        parameters = dict(parse_qsl(self._url.query))
        self._configuration = {
            name.removeprefix("session."): parameters.pop(name)
            for name in list(parameters)
            if name.startswith("session.")
        }
        check_parameters("hive", parameters, _PARAMETERS)
        self._auth = parameters.get("auth", "PLAIN")
        self._location = _location(
            parameters.get("hive_location"), parameters.get("hdfs_namenode_addr")
        )

    def folded(self, name: str) -> str:
        return name.lower()

    def as_text(self, column: str, kind: str) -> str:
        if kind.startswith("map"):  # Hive casts no nested type to text, so these are hashed.
            column = f"hash(map_keys({column}), map_values({column}))"
        elif kind.startswith(("array", "struct", "union")):
            column = f"hash({column})"
        return super().as_text(column, kind)

    def _connect(self) -> None:
        if self._auth.upper() == "GSSAPI" and find_spec("kerberos") is None:
            raise Error(
                "auth=GSSAPI needs the package kerberos, which the extra leaves out because it "
                "must be compiled. Install a C compiler and Kerberos' headers (on Debian, "
                "libkrb5-dev), and then run: pip install 'impyla[kerberos]'"
            )
        url = self._url
        user, password = (unquote(part) if part else None for part in (url.username, url.password))
        self._connection = connect(
            url.hostname,
            url.port or _DEFAULT_PORT,
            auth_mechanism=self._auth,
            user=user,
            password=password,
            kerberos_service_name="hive",
            retries=1,
        )
        # The driver need not convert values, since `_parsed` does that through Arrow.
        self._cursor = self._connection.cursor(
            user, self._configuration, convert_types=False, close_finished_queries=False
        )
        if database := unquote(url.path.strip("/")):
            self._cursor.execute(f"USE {self.quote(database)}")

    def _ping(self) -> None:
        # impyla's ping asks for the server's name, which Spark answers even for an ended session.
        self._cursor.execute("SET hive.server2.idle.session.timeout")
        self._cursor.close_operation()

    def _disconnect(self) -> None:
        try:
            self._cursor.close()
        finally:
            self._connection.close()

    def _cancel(self) -> None:
        """Does nothing. The connection takes one request at a time, so `_wait` does the cancelling."""

    def _message(self, error: Exception) -> str:
        # Cut off Java's stack trace or the query plan, and then remove Java's class names.
        text = re.split(r"\n\s+at [\w.$]+\(|(?<=\d);\n", str(error) or type(error).__name__)[0]
        text = re.sub(r"\b(org\.apache|java)\.[\w.]+: |Error running query: ", "", text)
        text = re.sub(r"^(\[[\w.]+\] )\1", r"\1", text)  # Spark's server gives the code twice.
        if text.startswith("TSocket read 0 bytes"):
            text += ". The server hung up. Check that auth= in the address is what it expects."
        return text

    @contextmanager
    def _answer(self, sql: str, max_rows: int | None) -> Iterator[Answer]:
        cursor = self._cursor
        if max_rows is not None and self._is_query(sql):
            sql = self._limited(sql, max_rows + 1)  # No row comes until the whole query has run.
        try:
            cursor.execute_async(sql)
            self._wait()
            fields = self._fields()
            # For a statement that returns no rows, Spark's server still reports a column, Result.
            if [field[0] for field in fields] in ([], ["Result"]) and not self._is_query(sql):
                yield Answer([])
            else:
                columns = list(map(_column_of, fields))
                cursor.arraysize = batch_rows(columns, max_rows)  # How many each request asks for
                yield Answer(columns, python_batches(cursor, columns, max_rows, _parsed))
        finally:
            with suppress(*self.driver_errors):
                cursor.close_operation()

    def _fields(self) -> list[Row]:
        """Returns the result's columns, and refuses any type that the driver cannot read."""
        try:
            fields = self._cursor.description or []
        except KeyError:  # The driver does not know the type's name.
            raise _unreadable("a column", "an interval, or a time with a zone") from None
        for label, kind, *_ in fields:
            if kind not in _ARROW_TYPES and kind not in _SENT_AS_TEXT:
                raise _unreadable(f"the column {label}", f"of the type {kind}")
        return fields

    def _wait(self) -> None:
        """Polls, ever more slowly, until the statement has ended. Cancels it after Ctrl-C."""
        started = time.monotonic()
        while self._cursor.is_executing():
            if self._stopping.is_set():
                self._cursor.cancel_operation()
                self._raise_if_stopped()
            # Each pause is a tenth of the time so far.
            time.sleep(min((time.monotonic() - started) / 10, _MAX_POLL_SECONDS))
        self._cursor._wait_to_finish()  # Nothing public gives the error of a failed statement.

    def _current_schema(self) -> Place:
        return Place(self.run("SELECT current_database()")[0][0].lower(), "")

    def _load(self, place: Place, rows: OutgoingRows) -> None:
        if self._location:
            self._load_files(place, rows, self._location)
        else:
            self._load_text(place, rows)

    def _load_files(self, place: Place, rows: OutgoingRows, location: str) -> None:
        """Loads rows by writing Parquet files, which the server reads as an external table."""
        name = uuid.uuid4().hex
        external = external_spare(place)
        try:
            files, root = pyarrow.fs.FileSystem.from_uri(re.sub("^s3a:", "s3:", location))
            folder = f"{root}/sqlrec_{name}"
            files.create_dir(folder)
        except (OSError, pa.ArrowException) as error:
            raise Error(f"Cannot write to the hive_location {location}: {error}") from None
        try:
            for number, group in enumerate(in_groups(rows.batches(self._cast_for_sending))):
                self._raise_if_stopped()
                pq.write_table(group, f"{folder}/{number}.parquet", filesystem=files)
            # The files hold timestamps as text: see `types`.
            kinds = (
                self._forms(column.type).declared.replace("TIMESTAMP", "STRING")
                for column in rows.columns
            )
            columns = ", ".join(f"c{n} {kind}" for n, kind in enumerate(kinds))
            self.run(
                f"CREATE EXTERNAL TABLE {self.qualified(external)} ({columns}) {self.storage} "
                f"LOCATION {self.literal(f'{location}/sqlrec_{name}')}"
            )
            declared_types = self._create(place, rows)
            casts = (f"CAST(c{n} AS {kind})" for n, kind in enumerate(declared_types))
            self.run(
                f"INSERT INTO TABLE {self.qualified(place)} "
                f"SELECT {', '.join(casts)} FROM {self.qualified(external)}"
            )
        finally:
            with suppress(Error):
                self._run_uninterrupted(f"DROP TABLE IF EXISTS {self.qualified(external)}")
            files.delete_dir(folder)

    def _load_text(self, place: Place, rows: OutgoingRows) -> None:
        """Loads rows through INSERT statements that each hold their rows as one string.

        Hive parses such a string far faster than VALUES. Spaces separate its rows, and commas its
        cells. A cell is in base64, or is - for NULL.
        """
        cells = []
        for number, kind in enumerate(self._create(place, rows)):
            data = f"unbase64(nullif(cells[{number}], '-'))"
            if kind == "BOOLEAN":  # Hive takes any text but an empty one for true.
                cells.append(f"decode({data}, 'UTF-8') = 'true'")
            elif kind == "BINARY":
                cells.append(data)
            else:
                cells.append(f"CAST(decode({data}, 'UTF-8') AS {kind})")
        lines = (",".join(row) for batch in rows.tuples(_encoded) for row in batch)
        for text in _joined_for_inserts(lines):
            self.run(
                f"INSERT INTO TABLE {self.qualified(place)} SELECT {', '.join(cells)} FROM "
                f"(SELECT split(line, ',') AS cells FROM "
                f"(SELECT explode(split('{text}', ' ')) AS line) a) b"
            )

    def _forms(self, kind: DuckDBPyType) -> TypeForms:
        if kind.id in NESTED and not self._location:
            return AS_TEXT
        return super()._forms(kind)

    def _cast_for_sending(self, column: str, kind: DuckDBPyType) -> str:
        return super()._cast_for_sending(_in_utc(column, kind), kind)


def _location(location: str | None, name_node: str | None) -> str | None:
    """Returns the URL of the folder for Parquet files, or None if the address gives none.

    As in SQLFlow, a location that is given with a name node is a folder of that HDFS.
    """
    if name_node:
        return f"hdfs://{name_node}/{(location or 'sqlflow').strip('/')}"
    if location and "://" not in location:
        raise Error(
            "Write hive_location as a URL, such as hdfs://host:8020/tmp or file:///shared/tmp, or "
            "give hdfs_namenode_addr too."
        )
    return location and location.rstrip("/")


def _unreadable(column: str, kind: str) -> Error:
    return Error(f"Hive's driver cannot read {column}, which is {kind}. Cast it to STRING.")


def _column_of(field: Row) -> Column:
    label, kind, _, _, digits, scale, _ = field
    name = _TABLE_PREFIX.sub("", label)
    if kind == "DECIMAL":
        return Column(name, pa.decimal128(digits, scale), f"DECIMAL({digits},{scale})")
    if kind == "ARRAY":  # The server does not give the items' type, so the values decide it.
        return Column(name)
    if kind in _ARROW_TYPES:
        return Column(name, _ARROW_TYPES[kind], kind)
    return Column(name, pa.string(), "STRING")


def _parsed(values: Row, column: Column) -> pa.Array:
    """Converts one column's values, as the driver gives them, to an Arrow array."""
    try:
        if column.type is None:  # An array, which the server writes as JSON
            texts = [value.decode() if isinstance(value, bytes) else value for value in values]
            with suppress(ValueError):
                return array_of([text and json.loads(text) for text in texts])
            return pa.array(texts, pa.string())
        if column.native == "TIMESTAMP":  # Any nanoseconds are cut off.
            values = tuple(value and value[:_MICROSECOND_LENGTH] for value in values)
        if pa.types.is_temporal(column.type) or pa.types.is_decimal(column.type):
            return pa.array(values, pa.string()).cast(column.type)
        return pa.array(values, column.type)
    except (pa.ArrowException, UnicodeError) as error:
        raise Error(f"Cannot read the column {column.name} ({error}). Cast it to BINARY.") from None


def _in_utc(column: str, kind: DuckDBPyType) -> str:
    """Returns DuckDB's SQL for a column without its zone. `OutgoingRows` runs that SQL in UTC."""
    return f"{column}::TIMESTAMP" if kind.id == "timestamp with time zone" else column


def _encoded(column: str, kind: DuckDBPyType) -> str:
    """Returns DuckDB's SQL for a cell in base64, or for - if it is NULL.

    In base64 no character needs an escape, and none can be taken for a variable of Hive's.
    """
    text = f"to_json({column})" if kind.id in NESTED else _in_utc(column, kind)
    text = f"{text}::VARCHAR"
    if kind.id in ("float", "double"):
        text = f"replace(replace(replace({text}, '-nan', 'nan'), 'nan', 'NaN'), 'inf', 'Infinity')"
    data = column if kind.id == "blob" else f"encode({text})"
    return f"coalesce(to_base64({data}), '-')"


def _joined_for_inserts(lines: Iterator[str]) -> Iterator[str]:
    """Joins rows into texts that each fit in one INSERT."""
    held = []
    size = 0
    for line in lines:
        held.append(line)
        size += len(line)
        if size > _STATEMENT_BYTES:
            yield " ".join(held)
            held = []
            size = 0
    if held:
        yield " ".join(held)
