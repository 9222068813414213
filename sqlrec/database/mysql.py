"""MySQL and MariaDB, through PyMySQL."""

import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pymysql
import sqlalchemy as sa
from pymysql.constants import FIELD_TYPE, FLAG, SERVER_STATUS

from sqlrec.database.base import DatabaseError
from sqlrec.database.connection import Link
from sqlrec.database.outgoing import INTEGER_DIGITS, NESTED, Outgoing, OutgoingRows, plain_spelling
from sqlrec.database.server import Answer, Place
from sqlrec.database.sources import DataSource
from sqlrec.database.staging import BATCH_CELLS, DECIMAL_TEXT, Column
from sqlrec.database.writing import BulkWriter
from sqlrec_runtime.errors import Error

_SPARE = "_sqlrec_"  # Starts the name of a table that is on its way in or out
_SPARE_NAME = re.compile(rf"(?P<token>{_SPARE}[0-9a-f]{{32}})_(new|old)")
_BINARY_CHARSET = 63
_INTEGERS = {
    FIELD_TYPE.TINY: "TINYINT",
    FIELD_TYPE.SHORT: "SMALLINT",
    FIELD_TYPE.YEAR: "SMALLINT",
    FIELD_TYPE.INT24: "MEDIUMINT",
    FIELD_TYPE.LONG: "INT",
    FIELD_TYPE.LONGLONG: "BIGINT",
}
_OTHERS = {
    FIELD_TYPE.FLOAT: (pa.float32(), "FLOAT"),
    FIELD_TYPE.DOUBLE: (pa.float64(), "DOUBLE"),
    FIELD_TYPE.DATE: (pa.date32(), "DATE"),
    FIELD_TYPE.JSON: (pa.string(), "JSON"),
    FIELD_TYPE.NULL: (pa.string(), "TEXT"),
}
_DECLARED = {
    "boolean": "BOOLEAN",
    "float": "FLOAT",
    "double": "DOUBLE",
    "blob": "LONGBLOB",
    "date": "DATE",
    "time": "TIME(6)",
    "ubigint": "BIGINT UNSIGNED",
    "uuid": "CHAR(36)",
}
_DUPLICATE_NAME = 1060


class MySQL(BulkWriter):
    undoes_ddl = False

    def _open(self, source: DataSource, lock_timeout: float) -> Link:
        return Link(source.url, self._emit, charset="utf8mb4", connect_timeout=15)

    @contextmanager
    def _answer(self, sql: str, max_rows: int | None) -> Iterator[Answer]:
        driver = self._link.driver
        cursor, decoders = driver.cursor(pymysql.cursors.SSCursor), driver.decoders
        driver.decoders = {}  # Arrow parses the text many times faster.
        try:
            cursor.execute(sql)
        finally:
            driver.decoders = decoders
        try:
            columns = list(map(_column_of, cursor._result.fields)) if cursor.description else []
            yield Answer(columns, _batches(cursor, columns, max_rows), cursor.rowcount)
        finally:
            # The server would send the rest, however long.
            with suppress(pymysql.Error, sa.exc.SQLAlchemyError):
                if (
                    self._is_query(sql)
                    and cursor._result.unbuffered_active
                    and len(cursor.fetchmany(1000)) == 1000
                ):
                    self._cancel()
                cursor.close()
            cursor._result.unbuffered_active = False

    def _names(self, query: str) -> list[str]:
        try:
            result = self._link.connection.exec_driver_sql(
                f"SELECT * FROM ({query}\n) AS q LIMIT 0"
            )
        except sa.exc.DBAPIError as error:
            if error.orig is None or error.orig.args[0] != _DUPLICATE_NAME:
                raise
            result = self._link.connection.exec_driver_sql(f"({query}\n) LIMIT 0")
        with result:
            return list(result.keys())

    def _in_transaction(self) -> bool:
        self._link.driver.ping(reconnect=False)  # An error's reply carries no status.
        return bool(self._link.driver.server_status & SERVER_STATUS.SERVER_STATUS_IN_TRANS)

    def _cancel(self) -> None:
        with self._link.engine.connect() as other:
            other.exec_driver_sql(f"KILL QUERY {self._link.driver.thread_id():d}")

    def _declared(self, column: Outgoing) -> str:
        kind = column.type
        if kind.id in _DECLARED:
            return _DECLARED[kind.id]
        if digits := INTEGER_DIGITS.get(kind.id):
            return "INT" if digits < 10 else "BIGINT" if digits < 19 else f"DECIMAL({digits}, 0)"
        if kind.id in NESTED:
            return "JSON"
        if kind.id == "decimal":
            return str(kind)
        return "DATETIME(6)" if kind.id.startswith("timestamp") else "LONGTEXT"

    def _definition(self, rows: OutgoingRows) -> str:
        return f"{super()._definition(rows)} CHARACTER SET utf8mb4"

    def _load(self, table: str, rows: OutgoingRows) -> None:
        marks = ", ".join(["%s"] * len(rows.columns))
        insert = f"INSERT INTO {table.replace('%', '%%')} VALUES ({marks})"
        with self._transaction(), self._link.driver.cursor() as cursor:
            for batch in self._until_stopped(rows.tuples(plain_spelling)):
                cursor.executemany(insert, batch)

    def _replace(self, place: Place, rows: OutgoingRows) -> None:
        if self._in_transaction():
            raise Error("MySQL would commit the open transaction to replace a table. COMMIT first.")
        self._clear_leftovers(place.schema)
        token, table = _SPARE + uuid.uuid4().hex, self._qualified(place)
        new, old = (
            self._qualified(Place(place.schema, f"{token}_{end}")) for end in ("new", "old")
        )
        self._link.run(f"DO GET_LOCK('{token}', 0)")  # The server frees it if we die.
        try:
            self._link.run(f"CREATE TABLE {new} {self._definition(rows)}")
            exists = self._columns(place) is not None
            if exists and self._shape(table) == self._shape(new):  # Then it keeps its indexes.
                self._link.run(f"DROP TABLE {new}")
                self._link.run(f"CREATE TABLE {new} LIKE {table}")
            self._load(new, rows)
            self._link.run(f"RENAME TABLE {f'{table} TO {old}, ' * exists}{new} TO {table}")
        finally:
            with suppress(sa.exc.SQLAlchemyError):
                self._link.run(f"DROP TABLE IF EXISTS {new}, {old}")
                self._link.run(f"DO RELEASE_LOCK('{token}')")

    def _shape(self, table: str) -> list[tuple[str, str]]:
        return [tuple(row[:2]) for row in self._link.run(f"SHOW COLUMNS FROM {table}")]

    def _clear_leftovers(self, schema: str | None) -> None:
        for name in self._inspector().get_table_names(schema):
            spare = _SPARE_NAME.fullmatch(name)
            if spare and self._link.run(f"SELECT IS_FREE_LOCK('{spare['token']}')")[0][0]:
                with suppress(sa.exc.SQLAlchemyError):
                    self._link.run(f"DROP TABLE IF EXISTS {self._qualified(Place(schema, name))}")

    def _merge(
        self, place: Place, rows: OutgoingRows, spellings: dict[str, str], partition: str | None
    ) -> None:
        options = self._inspector().get_table_options(place.name, place.schema)
        engine = options.get(f"{self._link.engine.dialect.name}_engine", "")
        if engine.lower() in ("myisam", "aria", "memory", "csv", "archive"):
            raise DatabaseError(
                f"{place.name} is a {engine} table, in which a failed write cannot be undone. "
                f"Convert it: ALTER TABLE {place.name} ENGINE = InnoDB."
            )
        super()._merge(place, rows, spellings, partition)

    def _current_schema(self) -> str | None:
        return self._link.run("SELECT DATABASE()")[0][0]

    def _schemas(self) -> list[str | None]:
        return [*filter(None, [self._current_schema()])]

    def _view_definition(self, place: Place) -> str:
        return super()._view_definition(place).partition(" AS ")[2]


def _column_of(field: Any) -> Column:
    name, code, unsigned = field.name, field.type_code, bool(field.flags & FLAG.UNSIGNED)
    if code == FIELD_TYPE.TINY and field.length == 1:
        return Column(name, pa.int64(), "TINYINT(1)" + " UNSIGNED" * unsigned, "BOOLEAN")
    if code in _INTEGERS:
        kind = pa.uint64() if unsigned and code == FIELD_TYPE.LONGLONG else pa.int64()
        return Column(name, kind, _INTEGERS[code] + " UNSIGNED" * unsigned)
    if code in _OTHERS:
        return Column(name, *_OTHERS[code])
    if code in (FIELD_TYPE.DECIMAL, FIELD_TYPE.NEWDECIMAL):
        digits = min(max(field.length - bool(field.scale) - (not unsigned), field.scale, 1), 65)
        kind = pa.decimal128(digits, field.scale) if digits <= 38 else DECIMAL_TEXT
        return Column(name, kind, f"DECIMAL({digits}, {field.scale})")
    if code in (FIELD_TYPE.DATETIME, FIELD_TYPE.TIMESTAMP):
        return Column(name, pa.timestamp("us"), f"DATETIME({min(field.scale, 6)})")
    if code == FIELD_TYPE.TIME:  # It may be a duration of many hours.
        return Column(name, pa.string(), f"TIME({min(field.scale, 6)})")
    if field.charsetnr == _BINARY_CHARSET:
        return Column(name, pa.binary(), "LONGBLOB")
    # Short text stays VARCHAR, so that it can be indexed.
    characters = field.length // 4
    return Column(
        name, pa.string(), f"VARCHAR({max(characters, 1)})" if characters <= 255 else "LONGTEXT"
    )


def _batches(cursor: Any, columns: list[Column], max_rows: int | None) -> Iterator[list[pa.Array]]:
    size = max(1, BATCH_CELLS // 4 // len(columns)) if max_rows is None else max_rows + 1
    while rows := cursor.fetchmany(size):
        yield list(map(_parsed, zip(*rows, strict=True), columns))
        if max_rows is not None:
            return


def _parsed(values: tuple[Any, ...], column: Column) -> pa.Array:
    text = pa.array(values, pa.binary() if column.type == pa.binary() else pa.string())
    if pa.types.is_temporal(column.type):
        text = pc.if_else(pc.starts_with(text, "0000-00-00"), None, text)
    try:
        return text.cast(column.type)
    except pa.ArrowInvalid as error:
        raise Error(f"Cannot read the column {column.name} ({error}). Cast it to CHAR.") from None
