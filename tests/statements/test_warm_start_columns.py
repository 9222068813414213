from types import SimpleNamespace

import pytest

import sqlrec
from sqlrec.compiler.inherit import _was_left_out

TREES = "TO TRAIN xgboost.gbtree WITH train.num_boost_round = 2"
SIDES = "COLUMN user_id FOR user COLUMN item_id FOR item"


@pytest.fixture(scope="module")
def db(shared_db):
    shared_db.sql(f"""CREATE TABLE t AS
        SELECT n % 7 AS user_id, n % 5 AS item_id, n // 50 AS day, n % 5 < 2 AS y FROM range(200) t(n);
        FROM t {TREES}, train.ignore = day LABEL y INTO base""")
    return shared_db


@pytest.mark.parametrize(
    ("query", "clause", "column"),
    [
        ("SELECT *, 1.5 AS price FROM t", "", "price"),
        ("SELECT *, 1.5 AS price FROM t", "COLUMN price", "price"),
        ("FROM t", "COLUMN day", "day"),
    ],
)
def test_a_new_column_is_refused(db, query, clause, column):
    message = db.error(f"{query} {TREES} {clause} LABEL y USING base INTO m")
    assert f"base@1 has no {column}," in message and "train.ignore" in message


def test_a_column_that_was_left_out_stays_out_through_later_versions(db):
    db.sql(f"""SELECT * EXCLUDE day, 1.5 AS price FROM t {TREES}, train.ignore = price USING base INTO m;
        SELECT *, 1.5 AS price FROM t {TREES} USING m INTO m""")
    assert list(db.features("m@2")) == ["user_id", "item_id"]
    assert "not features: day, price" in db.events.notices


def test_a_weight_that_is_no_longer_selected_gets_a_notice(db):
    weighed = f"SELECT *, 1 + day AS w FROM t {TREES}, train.weight = w LABEL y"
    db.sql(f"{weighed} INTO weighed; {weighed} USING weighed INTO weighed")
    assert "counts once" not in db.events.notices
    db.sql(f"FROM t {TREES} USING weighed INTO weighed")
    assert "weighed@2 weighed its rows by w, but each new row counts once" in db.events.notices


def test_a_model_that_recorded_no_columns_goes_by_its_statement():
    statement = "FROM t TO TRAIN FM WITH train.ignore = Day LABEL y INTO m"
    metadata = SimpleNamespace(unused_columns=None, statement=statement, features=[])
    base = SimpleNamespace(metadata=metadata)
    assert [_was_left_out(base, name) for name in ("day", "da", "price")] == [True, False, False]


def test_a_column_cannot_change_sides(db):
    swapped = "COLUMN item_id FOR user COLUMN user_id FOR item"
    with pytest.raises(sqlrec.Error, match="does not have user_id FOR item"):
        db.compile(
            f"FROM t TO TRAIN TwoTower {SIDES} INTO towers; "
            f"FROM t TO TRAIN TwoTower {swapped} USING towers INTO towers",
            "programs",
        )
