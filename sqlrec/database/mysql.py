"""MySQL and MariaDB, through PyMySQL. Rows are streamed as text, which Arrow parses.

A *stage* is a query's rows in Parquet, which a worker process reads. A column's *native* type is
its type as the database itself declares it.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pymysql
import sqlalchemy as sa
from pymysql.constants import FIELD_TYPE, FLAG, SERVER_STATUS
from pymysql.protocol import FieldDescriptorPacket

from sqlrec.database.base import Place, Stage, TableInfo
from sqlrec.database.connection import Connection
from sqlrec.database.driver import Answer
from sqlrec.database.sources import DataSource
from sqlrec.database.sqlalchemy import SqlAlchemyDatabase
from sqlrec.database.staging import DECIMAL_TEXT, MAX_DECIMAL_DIGITS, Column, python_batches
from sqlrec.database.writers.mysql import HIDDEN_KEY, MySQLWriter
from sqlrec_runtime.errors import Error

_BINARY_CHARSET = 63  # MySQL's id of the character set of bytes
# The declared type for each code of an integer field
_INTEGERS = {
    FIELD_TYPE.TINY: "TINYINT",
    FIELD_TYPE.SHORT: "SMALLINT",
    FIELD_TYPE.YEAR: "SMALLINT",
    FIELD_TYPE.INT24: "MEDIUMINT",
    FIELD_TYPE.LONG: "INT",
    FIELD_TYPE.LONGLONG: "BIGINT",
}
# The Arrow type and the declared type of each other field that needs no size
_PLAIN_TYPES = {
    FIELD_TYPE.FLOAT: (pa.float32(), "FLOAT"),
    FIELD_TYPE.DOUBLE: (pa.float64(), "DOUBLE"),
    FIELD_TYPE.DATE: (pa.date32(), "DATE"),
    FIELD_TYPE.JSON: (pa.string(), "JSON"),
    FIELD_TYPE.NULL: (pa.string(), "TEXT"),
}
_DUPLICATE_NAME = 1060  # MySQL's error number for a subquery with two columns of one name
_MYSQL_DECIMAL_DIGITS = 65  # The most digits of a DECIMAL
_MAX_SECOND_DIGITS = 6  # The most digits of a second's fraction
_BYTES_PER_CHARACTER = 4  # In utf8mb4
_MAX_VARCHAR_CHARACTERS = 255  # A longer text column is declared as LONGTEXT.
_MAX_ROWS_TO_DRAIN = 1000  # A query with more unread rows than this is killed instead.


class MySQL(SqlAlchemyDatabase):
    writer = MySQLWriter
    loads_while_scoring = True
    undoes_ddl = False

    def _open(self, source: DataSource, lock_timeout: float) -> Connection:
        return Connection(source.url, charset="utf8mb4", connect_timeout=15)

    def stage(self, query: str, path: Path) -> Stage:
        """Stages a query, and adds to each text column's native type the collation to keep."""
        stage = super().stage(query, path)
        native = stage.native or {}
        texts = [name for name, kind in native.items() if kind.startswith(("VARCHAR", "LONGTEXT"))]
        for name, collation in self._call(lambda: self._collations(query, texts)).items():
            native[name] += f" COLLATE {collation}"
        return stage

    def tables(self) -> list[TableInfo]:
        return [
            replace(table, columns={k: v for k, v in table.columns.items() if k != HIDDEN_KEY})
            for table in super().tables()
        ]

    def literal(self, text: str | None) -> str:
        return self.connection.driver.escape(text)

    def run_apart(self, sql: str) -> None:
        """Runs a statement on a separate connection, so that it commits no open transaction."""
        with self.connection.engine.connect() as other:
            # The server cannot see a deadlock with our first connection, and would wait a year.
            other.exec_driver_sql("SET lock_wait_timeout = 30")
            other.exec_driver_sql(sql, execution_options={"no_parameters": True})

    def _collations(self, query: str, columns: list[str]) -> dict[str, str]:
        """Returns the collations that these text columns of a query must keep in a result table.

        With another collation, MySQL would refuse to join the result to its source.
        """
        if not columns:
            return {}
        selected = ", ".join(f"COLLATION(MAX({self.quote(name)}))" for name in columns)
        try:
            with self.connection.driver.cursor() as cursor:
                cursor.execute(f"({query}\n) LIMIT 0")
                from_tables = {field.name for field in cursor._result.fields if field.org_table}
            ((connection_collation, *collations),) = self.run(
                f"SELECT @@collation_connection, {selected} "
                f"FROM (SELECT * FROM ({query}\n) q LIMIT 0) z"
            )
        except (pymysql.ProgrammingError, pymysql.OperationalError, sa.exc.DBAPIError):
            return {}  # Not every statement that returns rows can be a subquery.
        # A literal has the connection's collation, and should take the database's.
        return {
            name: collation
            for name, collation in zip(columns, collations, strict=True)
            if collation != "binary" and (collation != connection_collation or name in from_tables)
        }

    @contextmanager
    def _answer(self, sql: str, max_rows: int | None) -> Iterator[Answer]:
        driver = self.connection.driver
        cursor = driver.cursor(pymysql.cursors.SSCursor)
        decoders = driver.decoders
        driver.decoders = {}  # Arrow parses the text many times faster.
        try:
            cursor.execute(sql)
        finally:
            driver.decoders = decoders
        try:
            columns = list(map(_column_of, cursor._result.fields)) if cursor.description else []
            yield Answer(
                columns, python_batches(cursor, columns, max_rows, _parsed), cursor.rowcount
            )
        finally:
            # Closing the cursor reads all rows that are left, so stop a query that has many.
            with suppress(pymysql.Error, sa.exc.SQLAlchemyError):
                if (
                    self._is_query(sql)
                    and cursor._result.unbuffered_active
                    and len(cursor.fetchmany(_MAX_ROWS_TO_DRAIN)) == _MAX_ROWS_TO_DRAIN
                ):
                    self._cancel()
                cursor.close()
            cursor._result.unbuffered_active = False

    def _names(self, query: str) -> list[str]:
        try:
            result = self.connection.opened.exec_driver_sql(
                f"SELECT * FROM ({query}\n) AS q LIMIT 0"
            )
        except sa.exc.DBAPIError as error:
            if error.orig is None or error.orig.args[0] != _DUPLICATE_NAME:
                raise
            result = self.connection.opened.exec_driver_sql(f"({query}\n) LIMIT 0")
        with result:
            return list(result.keys())

    def in_transaction(self) -> bool:
        self.connection.driver.ping(reconnect=False)  # An error's reply carries no status.
        return bool(self.connection.driver.server_status & SERVER_STATUS.SERVER_STATUS_IN_TRANS)

    def _cancel(self) -> None:
        self.run_apart(f"KILL QUERY {self.connection.driver.thread_id():d}")

    def _current_schema(self) -> str | None:
        return self.run("SELECT DATABASE()")[0][0]

    def _schemas(self) -> list[str | None]:
        schema = self._current_schema()
        return [schema] if schema else []

    def _view_definition(self, place: Place) -> str:
        return super()._view_definition(place).partition(" AS ")[2]


def _column_of(field: FieldDescriptorPacket) -> Column:
    """Returns the Arrow type and the declared type for a field of a result."""
    name = field.name
    code = field.type_code
    is_unsigned = bool(field.flags & FLAG.UNSIGNED)
    suffix = " UNSIGNED" if is_unsigned else ""
    if code == FIELD_TYPE.TINY and field.length == 1:
        return Column(name, pa.int64(), f"TINYINT(1){suffix}", stands_for="BOOLEAN")
    if code in _INTEGERS:
        kind = pa.uint64() if is_unsigned and code == FIELD_TYPE.LONGLONG else pa.int64()
        return Column(name, kind, _INTEGERS[code] + suffix)
    if code in _PLAIN_TYPES:
        return Column(name, *_PLAIN_TYPES[code])
    if code in (FIELD_TYPE.DECIMAL, FIELD_TYPE.NEWDECIMAL):
        # The field's length also counts the decimal point and the sign.
        digits = field.length - bool(field.scale) - (not is_unsigned)
        digits = min(max(digits, field.scale, 1), _MYSQL_DECIMAL_DIGITS)
        kind = pa.decimal128(digits, field.scale) if digits <= MAX_DECIMAL_DIGITS else DECIMAL_TEXT
        return Column(name, kind, f"DECIMAL({digits}, {field.scale})")
    if code in (FIELD_TYPE.DATETIME, FIELD_TYPE.TIMESTAMP):
        return Column(name, pa.timestamp("us"), f"DATETIME({min(field.scale, _MAX_SECOND_DIGITS)})")
    if code == FIELD_TYPE.TIME:  # It is staged as text, since it may be a duration of many hours.
        return Column(name, pa.string(), f"TIME({min(field.scale, _MAX_SECOND_DIGITS)})")
    if field.charsetnr == _BINARY_CHARSET:
        return Column(name, pa.binary(), "LONGBLOB")
    characters = field.length // _BYTES_PER_CHARACTER
    # Short text stays VARCHAR, so that it can be indexed.
    if characters <= _MAX_VARCHAR_CHARACTERS:
        return Column(name, pa.string(), f"VARCHAR({max(characters, 1)})")
    return Column(name, pa.string(), "LONGTEXT")


def _parsed(values: Sequence[object], column: Column) -> pa.Array:
    """Parses one column's texts into its Arrow type. MySQL's zero date becomes NULL."""
    text = pa.array(values, pa.binary() if column.type == pa.binary() else pa.string())
    if pa.types.is_temporal(column.type):
        text = pc.if_else(pc.starts_with(text, "0000-00-00"), None, text)
    try:
        return text.cast(column.type)
    except pa.ArrowInvalid as error:
        raise Error(f"Cannot read the column {column.name} ({error}). Cast it to CHAR.") from None
