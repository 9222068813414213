"""Writes made-up rows into any database, and reads back what it holds."""

from collections import Counter
from pathlib import Path

from sqlrec.database.base import Write
from sqlrec.database.duckdb import DuckDB

LOCAL = DuckDB.in_memory(print)
RESULT = Write(verb="PREDICT")
BY_DAY = Write(verb="PREDICT", partition_by="day")
DAYS = ["2026-01-01", "2026-01-02", "2026-01-03"]
NUMBERS = "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n < 999) SELECT"


def write(db, query, how=RESULT, table="t"):
    """Writes the rows of a DuckDB query, and returns the notices."""
    db.events.clear()
    stage = LOCAL.stage(query, Path("rows.parquet").absolute())
    db.database.write_table((table,), [stage], how)
    return db.events.notices


def days(*numbers, p=0.5):
    return f"SELECT unnest({list(numbers)})::INT AS day, {p}::DOUBLE AS p"


def contents(db, table="t"):
    return Counter(tuple(row.values()) for row in db.rows(f"SELECT * FROM {table}"))


def names(db):
    return sorted(table.name for table in db.database.tables())


def restore(db, notices):
    db.sql(notices.rpartition("To restore it: ")[2].partition("\n")[0])


def time_literal(db, kind, text):
    return f"{kind} '{text}'" if db.kind in ("spark", "hive") else f"'{text}'"


def create_clicks(db):
    moment = {"mysql": "DATETIME", "spark": "TIMESTAMP_NTZ"}.get(db.kind, "TIMESTAMP")
    values = ", ".join(
        f"({n % 20 - 3}, 'i{n % 7}', {n * 37 % 101 / 4 if n % 9 else 'NULL'}, {n % 3 == 0}, "
        f"{time_literal(db, moment, f'{DAYS[n % 3]} {n % 24:02}:00:00')}, "
        f"{time_literal(db, 'DATE', DAYS[n % 3])}, "
        f"{(n % 2 == 0) != (n % 13 == 0)})"
        for n in range(600)
    )
    db.sql(f"""CREATE TABLE clicks (user_id INT, item VARCHAR(9), price DECIMAL(6, 2), is_new BOOLEAN,
        seen {moment}, day DATE, clicked BOOLEAN); INSERT INTO clicks VALUES {values}""")
