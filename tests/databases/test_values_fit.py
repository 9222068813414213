"""An appended value is read back as it was sent, or else refused with the table unchanged."""

import re
import sqlite3
from contextlib import closing
from random import Random

import pytest

import sqlrec
from database_writes import names, write
from sent_values import FAMILIES, as_its_family, draw, is_same
from sqlrec.database.base import Write

APPEND = Write(verb="PREDICT", append=True)
# For each database, its types by their family in sent_values.py
_STANDARD = {
    "number": "SMALLINT; INT; BIGINT; DECIMAL(5, 2); DECIMAL(38, 0); DOUBLE PRECISION; BOOLEAN",
    "text": "TEXT; VARCHAR(3)",
    "day": "DATE; TIMESTAMP",
}
_POSTGRES = {
    "number": "REAL; NUMERIC; NUMERIC(60, 10)",
    "bytes": "BYTEA",
    "day": "TIMESTAMP(0); TIMESTAMPTZ(3)",
    "clock": "TIME; TIME(0)",
    "uuid": "UUID",
    "list": "SMALLINT[]; REAL[]; VARCHAR(3)[]",
}
_HIVE = {
    "number": "TINYINT; FLOAT",
    "text": "CHAR(3)",
    "bytes": "BINARY",
}
_OWN = {
    "duckdb": {
        "number": "TINYINT; UTINYINT; UINTEGER; UBIGINT; HUGEINT; UHUGEINT; FLOAT; BIGNUM",
        "text": "ENUM('abc', 'a', 'b')",
        "bytes": "BLOB",
        "day": "TIMESTAMP_S; TIMESTAMP_MS; TIMESTAMP_NS; TIMESTAMPTZ",
        "clock": "TIME",
        "uuid": "UUID",
        "json": "JSON",
        "list": "SMALLINT[]; FLOAT[2]",
        "struct": "STRUCT(a SMALLINT, b VARCHAR)",
        "map": "MAP(VARCHAR, SMALLINT)",
    },
    "sqlite": {"number": "REAL; NUMERIC", "bytes": "BLOB"},
    "postgres": _POSTGRES | {"json": "JSONB", "address": "INET"},
    "generic": _POSTGRES,
    "mysql": {
        "number": "TINYINT; MEDIUMINT; INT UNSIGNED; BIGINT UNSIGNED; FLOAT; FLOAT(5, 2); "
        "DECIMAL(60, 10); DECIMAL(5, 2) UNSIGNED",
        "year": "YEAR",
        "text": "CHAR(3); TINYTEXT; ENUM('abc', 'a', 'b'); VARCHAR(9) CHARACTER SET latin1",
        "bytes": "BLOB; BINARY(3); VARBINARY(3)",
        "day": "DATETIME; DATETIME(3)",
        "clock": "TIME; TIME(6)",
        "json": "JSON",
    },
    "clickhouse": {
        "number": "Int8; UInt8; UInt32; UInt64; Int128; UInt256; Float32; Decimal(60, 10)",
        "text": "FixedString(3); Enum8('abc' = 1, 'a' = 2, 'b' = 3); "
        "LowCardinality(Nullable(String)) NOT NULL",
        "day": "Date32; DateTime('UTC'); DateTime64(3); DateTime64(9)",
        "uuid": "UUID",
        "address": "IPv4",
        "list": "Array(Nullable(Int16)) NOT NULL; Array(Nullable(Float32)) NOT NULL",
        "struct": "Tuple(a Int16, b String) NOT NULL",
        "map": "Map(String, Int16) NOT NULL",
    },
    "spark": _HIVE
    | {
        "day": "TIMESTAMP_NTZ",
        "list": "ARRAY<SMALLINT>; ARRAY<FLOAT>",
        "struct": "STRUCT<a: SMALLINT, b: STRING>",
        "map": "MAP<STRING, SMALLINT>",
    },
    "hive": _HIVE,
    # Its stand-in has no lengths of text.
    "maxcompute": _HIVE | {"text": "STRING", "list": "ARRAY<SMALLINT>"},
}
# How many rows `make test` draws. A row takes a write for each value that is refused, and one more.
_ROWS = {"sqlite": 12, "spark": 1, "hive": 1}
_REFUSAL = re.compile(r"The column (c\d+) of t .* Nothing was written")


def create_table(db):
    """Returns each column's family and type."""
    kinds = [
        (family, kind)
        for types in (_STANDARD, _OWN[db.kind])
        for family, listed in types.items()
        for kind in listed.split("; ")
    ]
    columns = {f"c{number}": each for number, each in enumerate(kinds)}
    declared = ", ".join(f"{name} {kind}" for name, (_, kind) in columns.items())
    if db.kind == "mysql":  # As on a lax server, which stores what it can and only warns
        db.sql("SET sql_mode = ''")
    if db.kind in ("spark", "hive"):  # A time without a zone is in that of the session.
        db.sql("SET TIME ZONE 'UTC'")
    db.sql(f"CREATE TABLE t (id INT, {declared})")
    return columns


def append(db, row_id, values):
    cells = "".join(f", {sent.sql} AS {name}" for name, sent in values.items())
    write(db, f"SELECT {row_id} AS id{cells}", APPEND)


def append_what_fits(db, ids, values):
    """Returns the values that were written, by the id of their row. Each write takes a new id."""
    values = dict(values)
    while values:
        try:
            append(db, row_id := next(ids), values)
            return {row_id: values}
        except sqlrec.Error as error:
            if refused := _REFUSAL.match(str(error)):
                del values[refused[1]]
                continue
        # The database itself has refused one of them, so each half is tried alone.
        pairs = list(values.items())
        halves = [pairs[::2], pairs[1::2]] if pairs[1:] else []
        written = (append_what_fits(db, ids, half) for half in halves)
        return {row_id: row for each in written for row_id, row in each.items()}
    return {}


def read_back(db, columns):
    """Some databases print too few digits of a short float, or pad a CHAR."""
    cells = []
    for name, (_, kind) in columns.items():
        if (db.kind, kind) == ("mysql", "FLOAT"):
            cells.append(f"{name} * 1e0 AS {name}")
        elif (db.kind, kind) == ("generic", "REAL"):
            cells.append(f"{name}::DOUBLE PRECISION AS {name}")
        elif kind == "FixedString(3)":  # As text it would lose the zeros at its end.
            cells.append(f"unhex(hex({name})) AS {name}")
        elif kind == "CHAR(3)":
            cells.append(f"rtrim({name}) AS {name}")
        else:
            cells.append(name)
    query = f"SELECT id, {', '.join(cells)} FROM t"
    if db.kind == "sqlite":  # A result of ours would give all of a column's values one type.
        with closing(sqlite3.connect(db.address)) as connection:
            rows = connection.execute(query).fetchall()
        return {row_id: dict(zip(columns, row, strict=True)) for row_id, *row in rows}
    return {
        row["id"]: {name: as_its_family(row[name], columns[name][0]) for name in columns}
        for row in db.rows(query)
    }


@pytest.mark.parametrize("rounds", [1, pytest.param(6, marks=pytest.mark.long)])
def test_an_appended_value_comes_back_or_is_refused(db, rounds):
    columns = create_table(db)
    random = Random(f"{db.kind} {rounds}")
    plain = {name: FAMILIES[family][0] for name, (family, _) in columns.items()}
    append(db, 0, plain)
    written = {0: plain}
    ids = iter(range(1, 10**6))
    rows = _ROWS.get(db.kind, 2) * rounds
    for _ in range(rows):
        values = {name: draw(random, family) for name, (family, _) in columns.items()}
        written |= append_what_fits(db, ids, values)

    stored = read_back(db, columns)
    assert stored.keys() == written.keys(), "a refused write leaves no row"
    assert names(db) == ["t"]
    changed = [
        (columns[name][1], sent.sql, stored[row_id][name])
        for row_id, values in written.items()
        for name, sent in values.items()
        if not is_same(sent.value, stored[row_id][name])
    ]
    assert not changed, "\n".join(map(str, changed))
    accepted = sum(map(len, written.values())) - len(plain)
    assert 0.15 < accepted / (rows * len(columns)) < 1, "both outcomes have been met"
