"""Values keep their types on their way through every database."""

from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path

from database_traits import lacks
from sqlrec.database import staging
from sqlrec.database.base import Write

TYPED = {
    "BIGINT": ["9223372036854775807", "-9007199254740993"],
    "DECIMAL(12, 4)": ["12345678.0001", "-0.5"],
    "DOUBLE PRECISION": ["0.1", "1.0000000000000002e300"],
    "VARCHAR(40)": ["''", "'\ufeff007, \"a\"\n点击 %s NULL'"],
    "DATE": ["'1999-12-31'", "'2026-01-01'"],
}
OWN_TYPES = {
    "duckdb": {
        "HUGEINT": [str(2**100), "0"],
        "TEXT[]": ["['a', NULL]", "[]"],
        "TIMESTAMPTZ": ["'2026-01-01 01:02:03.000004+08'", "'epoch'"],
    },
    "sqlite": {
        "TIMESTAMP": ["'2026-01-01T01:02'", "'2026-01-01 01:02:03.000004'"],
        "BLOB": ["x'00ff'", "x''"],
        "NUMERIC": ["1", "2.5"],
    },
    "generic": {
        "NUMERIC": ["1.25", "123456789012345678901"],
        "TIMESTAMP": ["'2026-01-01 01:02:03.000004'", "'epoch'"],
    },
    "mysql": {
        "BIGINT UNSIGNED": [str(2**64 - 1), "0"],
        "DECIMAL(60, 10)": [f"{10**45 + 1}.5", "0"],
        "DATETIME(6)": ["'2026-01-01 01:02:03.000004'", "'1000-01-01'"],
        "JSON": ["'[1, \"a\\\\\\\\\"]'", "'{}'"],
        "BLOB": ["x'00ff'", "''"],
        "TIME": ["'100:00:01'", "'-01:00'"],
        "FLOAT": ["0.1", "3"],
    },
    "spark": {
        "FLOAT": ["0.1", "FLOAT('NaN')"],
        "TIMESTAMP": ["'2026-01-01 01:02:03.000004+05:30'", "'1970-01-01'"],
        "TIMESTAMP_NTZ": ["'2026-01-01 01:02:03.000004'", "'1970-01-01'"],
        "BINARY": ["x'00ff'", "x''"],
        "ARRAY<STRING>": ["array('a,b', NULL, '\"')", "array()"],
        "STRUCT<`a b`: INT, c: ARRAY<DATE>>": ["(1, array(DATE '2026-01-01'))", "(NULL, NULL)"],
        "INTERVAL DAY TO SECOND": ["INTERVAL '1 02:03:04.5' DAY TO SECOND", "'0 00:00:00'"],
    },
    "hive": {
        "FLOAT": ["0.1", "'-Infinity'"],
        "BOOLEAN": ["true", "false"],
        "TIMESTAMP": ["'2026-01-01 01:02:03.000004'", "'1970-01-01'"],
        "BINARY": ["x'00ff'", "x''"],
    },
    "clickhouse": {
        "UInt64": [str(2**64 - 1), "0"],
        "Int128": ["'1234567890123456'", "'-123456789012345'"],  # As long as its bytes are
        "Decimal(60, 10)": [f"'{10**45 + 1}.5'", "0"],
        "DateTime('Asia/Tokyo')": ["'2026-01-01 01:02:03'", "0"],
        "DateTime64(9)": ["'2026-01-01 01:02:03.000000004'", "'1900-01-01 00:00:00'"],
        "Enum8('a)' = 1, 'b,' = 2)": ["'a)'", "'b,'"],
        "UUID": ["generateUUIDv4()", "generateUUIDv4()"],
        "IPv4": ["'10.0.0.1'", "'0.0.0.0'"],
        "FixedString(2)": ["'ab'", "'a'"],
        "LowCardinality(Nullable(String)) NOT NULL": ["'a'", "''"],
        "Array(Date) NOT NULL": ["['2026-01-01']", "[]"],
        "Map(String, UUID) NOT NULL": ["{'k': '00000000-0000-0000-0000-000000000001'}", "{}"],
    },
    "maxcompute": {
        "FLOAT": ["0.1", "3"],
        "TIMESTAMP": ["'2026-01-01 01:02:03.000004'", "'1970-01-01'"],
        "BINARY": ["unhex('00ff')", "unhex('')"],
        "ARRAY<STRING>": ["array('a,b', NULL)", "array()"],
    },
    "postgres": {
        "NUMERIC": [f"{10**45 + 1}.5", "'NaN'"],
        "REAL": ["0.1", "'-Infinity'"],
        "TIMESTAMPTZ": ["'2026-01-01 01:02:03.000004+05:30'", "'infinity'"],
        "TIME": ["'01:02:03.5'", "'00:00'"],
        "BIGINT[]": ["'{9007199254740993,NULL}'", "'{}'"],
        "TEXT[]": ["ARRAY['a,b', 'NULL', NULL, '', '\"\\']", "ARRAY['x']"],
        "NUMERIC[]": ["'{1.50}'", "'{}'"],
        "BYTEA": ["'\\x00ff'", "''"],
        "UUID": ["gen_random_uuid()", "gen_random_uuid()"],
        "JSONB": ["'{\"k\": [1]}'", "'null'"],
        "INTERVAL": ["'1 mon 2 days'", "'-1 s'"],
    },
}


def test_values_come_back_as_they_went_in(db, model, monkeypatch):
    monkeypatch.setattr(staging, "BATCH_CELLS", 1)  # The first batch holds only NULLs.
    types = TYPED | OWN_TYPES[db.kind]
    names = [f"c{n}" for n in range(len(types))]
    columns = ", ".join(map(" ".join, zip(names, types, strict=True)))
    rows = [["NULL"] * len(types), *zip(*types.values(), strict=True)]
    db.sql(f"CREATE TABLE t (user_id INT, {columns})")
    if db.kind in ("spark", "hive"):  # They turn no text into a date unless asked.
        kinds = [kind.removesuffix(" PRECISION") for kind in types]
        rows = [[f"CAST({v} AS {k})" for v, k in zip(row, kinds, strict=True)] for row in rows]
    values = ", ".join(f"({number}, {', '.join(row)})" for number, row in enumerate(rows))
    db.sql(f"INSERT INTO t VALUES {values}")
    db.sql(f"SELECT * FROM t TO PREDICT scored.p USING {model}")
    same = {"sqlite": "IS", "mysql": "<=>"}.get(db.kind, "IS NOT DISTINCT FROM")
    counts = (f"count(CASE WHEN t.{name} {same} s.{name} THEN 1 END) AS {name}" for name in names)
    alike = db.row(f"SELECT {', '.join(counts)} FROM t JOIN scored s USING (user_id)")
    assert dict(zip(types, alike.values(), strict=True)) == dict.fromkeys(types, 3)
    if db.kind != "generic":
        tables = {table.name: table.columns for table in db.database.tables()}
        changed = {"BLOB", "JSON"} if db.kind == "mysql" else set()
        changed |= {"VARCHAR(40)"} if lacks(db, "lengths of text in results") else set()
        kept = [name for name, kind in zip(names, types, strict=True) if kind not in changed]
        scored = [tables["scored"][name].replace(" CHARACTER SET utf8mb4", "") for name in kept]
        assert scored == [tables["t"][name] for name in kept]
    found = db.rows("SELECT c0, c1, c3 FROM t ORDER BY user_id")
    assert [list(row.values()) for row in found[::2]] == [
        [None] * 3,
        [-9007199254740993, Decimal("-0.5"), '\ufeff007, "a"\n点击 %s NULL'],
    ]


def test_rows_from_elsewhere_get_fitting_types(db, open_db):
    query = """SELECT 9007199254740993 AS "big %s", 1.25 AS "点 ""击",
        DATE '2026-01-31' AS day, [1, NULL] AS ids,
        TIMESTAMPTZ '2026-01-01 08:00:00+08' AS seen, TIME '01:02:03' AS clock, true AS flag"""
    stage = open_db("duckdb").database.stage(query, Path("rows.parquet").absolute())
    db.database.write_table(("t",), [stage], Write())
    row = db.row("SELECT * FROM t")
    assert (row["big %s"], row['点 "击'], row["flag"]) == (9007199254740993, 1.25, True)
    assert row["day"] in (date(2026, 1, 31), "2026-01-31") and row["ids"] in (
        [1, None],
        "[1,null]",
        "[1, null]",
    )
    assert row["seen"] in (
        datetime(2026, 1, 1, tzinfo=UTC),
        datetime(2026, 1, 1),
        "2026-01-01 00:00:00",
    )
    assert row["clock"] in (time(1, 2, 3), "01:02:03", "01:02:03.000000")


def test_a_bignum_comes_back_as_its_digits(open_db):
    numbers = ["0", "-1", "255", "-256", "9" * 5000, "-" + "12" * 30, None]
    values = ", ".join("(NULL)" if number is None else f"('{number}')" for number in numbers)
    rows = open_db("duckdb").rows(f"SELECT n::BIGNUM AS n FROM (VALUES {values}) v(n)")
    assert [row["n"] for row in rows] == numbers


def test_a_nested_bignum_comes_back_as_its_digits(open_db):
    query = "SELECT [n] AS a, {'BIGNUM': n} AS a FROM (SELECT range::BIGNUM AS n FROM range(2))"
    rows = open_db("duckdb").rows(f"{query} ORDER BY n DESC")
    assert [list(row.values()) for row in rows] == [[[n], {"BIGNUM": n}] for n in "10"]
