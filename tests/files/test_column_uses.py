"""A file's column is read as the statement, or its model, uses it."""

import csv
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

TREES = "TO TRAIN xgboost.gbtree WITH train.num_boost_round = 5"


def write_csv(name, rows):
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows([rows[0].keys(), *(row.values() for row in rows)])


def scores(db, source):
    rows = db.rows(f"{source} TO PREDICT p WITH predict.output = probability USING m")
    return [row["p"] for row in rows]


@pytest.mark.parametrize(
    "entry",
    ["CATEGORY(model)", "CATEGORY_HASH(model, 1000)", "CROSS([model, n], 1000)", "CATEGORY('m.*')"],
)
def test_a_category_has_the_same_ids_in_a_csv_as_in_parquet(shared_db, entry):
    db = shared_db
    ids = ["0.10", "0.1", "10.20", "10.30", "1.1"]
    rows = [{"model": ids[n % 5], "n": 1, "y": n % 5 % 2} for n in range(200)]
    write_csv("f.csv", rows)
    pq.write_table(pa.Table.from_pylist(rows), "f.parquet")
    db.sql(f"FROM 'f.csv' {TREES} COLUMN {entry} LABEL y INTO m")
    from_parquet = scores(db, "FROM 'f.parquet'")
    assert [round(score) for score in from_parquet] == [row["y"] for row in rows]
    assert scores(db, "FROM 'f.csv'") == from_parquet


def test_a_flag_stays_a_flag_as_a_category(shared_db):
    db = shared_db
    write_csv("f.csv", [{"member": n % 3 > 0, "x": n % 2, "y": n % 2} for n in range(90)])
    db.sql(f"FROM 'f.csv' WHERE member = 'true' {TREES} COLUMN CATEGORY(member) LABEL y INTO m")
    assert [round(score) for score in scores(db, "FROM 'f.csv' LIMIT 2")] == [0, 1]


def test_a_model_reads_numbers_and_dates_whatever_their_names(shared_db):
    db = shared_db
    rows = [
        {
            "sku": ["10.10", "10.20"][n % 2],
            "cost_code": ["1.50", "1.5", "2.50"][n % 3],
            "batch_id": f"{13 + n % 7}/01/2026",
            "y": int(n % 2 + (n % 3 == 2) + (n % 7 > 3) > 1),
        }
        for n in range(210)
    ]
    write_csv("f.csv", rows)
    typed = "FROM read_csv('f.csv', dateformat = '%d/%m/%Y')"
    db.sql(f"{typed} {TREES} COLUMN CATEGORY_HASH(sku, 1000) LABEL y INTO m")
    expected = scores(db, typed)
    assert [round(score) for score in expected] == [row["y"] for row in rows]
    assert scores(db, "FROM 'f.csv'") == expected
    # A warm start reads them as its base did, too.
    db.sql(f"FROM 'f.csv' {TREES} COLUMN CATEGORY_HASH(sku, 1000) LABEL y USING m INTO m")
    assert [round(score) for score in scores(db, typed)] == [row["y"] for row in rows]


def test_a_model_that_knows_na_as_an_id_finds_it_among_integers(shared_db):
    db = shared_db
    db.sql("""FROM (VALUES (1, 'NA'), (2, 'NA'), (1, '7'), (1, 'b')) AS events(u, x)
        TO TRAIN Popular COLUMN u FOR user COLUMN x FOR item INTO m""")
    write_csv("f.csv", [{"x": "7", "n": 1}, {"x": "NA", "n": 1}])
    listed = db.rows("SELECT -1 AS u TO RECOMMEND 5 FROM (SELECT x FROM 'f.csv') USING m")
    assert [row["x"] for row in listed] == ["NA", "7"]
