"""One table, saved in many ways, gives one model the same scores."""

import csv
import json
import random
import sqlite3
from contextlib import closing
from datetime import date, datetime, timedelta
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import Recorder, Workspace, variants

# In each, a few rows alone may look like another type than all of them do.
COLUMNS = {
    "answer": ["yes", "no", "yes", "no", "unknown"],
    "flag": [True, False, None],
    "code": ["007", "7", "12", "A1", "1.5"],
    "shop_id": [1, 2, 30, 9007199254, None],
    "title": ['a "b"', "c, d", "e;f", "é|ü", "line\nbreak", "42", None],
    "price": [1.5, 2.0, -0.25, 1234.5, None],
    "day": [*(date(2026, 3, 1) + timedelta(9 * n) for n in range(5)), None],
    "seen": [datetime(2026, 3, 1, 9, 30), datetime(2026, 3, 2), datetime(2026, 7, 4, 23, 59, 1)],
    "version": ["2026-03-01", "2026-04-01", "beta"],
}
TRAIN = """TO TRAIN FM WITH train.epoch = 2, optimizer.learning_rate = 0.05, train.batch_size = 16,
    embedding.min_count = 1 COLUMN *, CATEGORY_HASH(code, 97), CROSS([answer, version], 97) LABEL y"""


def delimited(name, encoding="utf-8", comma=False, **dialect):
    def write(rows):
        with Path(name).open("w", newline="", encoding=encoding) as file:
            writer = csv.writer(file, **dialect)
            writer.writerow(rows[0])
            for row in rows:
                writer.writerow(
                    str(v).replace(".", ",") if comma and type(v) is float else v
                    for v in row.values()
                )
        return f"FROM '{name}'"

    return write


def workbook(rows):
    book = openpyxl.Workbook()
    for row in [rows[0].keys(), *(row.values() for row in rows)]:
        book.active.append(list(row))
    book.save("t.xlsx")
    return "FROM 't.xlsx'"


def json_lines(rows):
    Path("t.jsonl").write_text("".join(json.dumps(row, default=str) + "\n" for row in rows))
    return "FROM 't.jsonl'"


def parquet(rows):
    pq.write_table(pa.Table.from_pylist(rows), "t.parquet")
    return "FROM 't.parquet'"


def sqlite(rows):
    with closing(sqlite3.connect("t.sqlite")) as connection:
        pd.DataFrame(rows).to_sql("t", connection, if_exists="replace", index=False)
    return "SELECT * FROM t"


SOURCES = {
    "csv": delimited("t.csv"),
    "quoted": delimited("q.csv", "utf-8-sig", quoting=csv.QUOTE_ALL),
    "tsv": delimited("t.tsv", delimiter="\t", lineterminator="\n"),
    "european": delimited("e.csv", "utf-16", comma=True, delimiter=";"),
    "workbook": workbook,
    "json": json_lines,
    "parquet": parquet,
    "pandas": None,
    "sqlite": sqlite,
}


@pytest.fixture
def run(db, tmp_path, warm_worker):
    """Saves rows in a source, and runs a clause on them there."""
    with Workspace(tmp_path, warm_worker, Recorder(), str(tmp_path / "t.sqlite")) as lite:

        def run(source, rows, clause):
            if source == "pandas":
                db.register("frame", pd.DataFrame(rows))
                return db.sql(f"FROM frame {clause}")
            return (lite if source == "sqlite" else db).sql(f"{SOURCES[source](rows)} {clause}")

        yield run


@pytest.mark.parametrize("trained_on", variants(SOURCES, quick=["european"]))
def test_any_source_any_subset_and_each_row_alone(db, run, trained_on):
    chance = random.Random(trained_on)
    rows = [{name: chance.choice(values) for name, values in COLUMNS.items()} for _ in range(120)]
    rows = [row | {"y": chance.randrange(2)} for row in rows]
    run(trained_on, rows, f"{TRAIN} INTO m")

    def scores(source, places):
        return run(source, [rows[n] for n in places], "TO PREDICT p USING m").df()["p"].to_numpy()

    expected = scores(trained_on, range(120))
    assert expected.std() > 0.03
    for source in SOURCES:
        for size in (120, 3, 1, 1):
            places = chance.sample(range(120), size)
            found = scores(source, places)
            np.testing.assert_allclose(
                found, expected[places], atol=1e-5, err_msg=f"{source} {rows[places[0]]}"
            )
    model = db.load()
    alone = [model.predict(frame)[0] for row in rows for frame in ([row], pd.DataFrame([row]))]
    np.testing.assert_allclose(alone, expected.repeat(2), atol=1e-5)
