"""A value means the same, whatever type its source gives it."""

import runpy
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from saved_models import call_saved_model
from sqlrec_runtime.data.frames import array_of
from sqlrec_runtime.data.ids import canonical_ids
from sqlrec_runtime.data.labels import Targets, item_labels
from sqlrec_runtime.data.time_order import time_ranks
from support import CLICKS

QUICK = "WITH train.epoch = 8, optimizer.learning_rate = 0.05, train.batch_size = 32"
TREES = "TO TRAIN xgboost.gbtree WITH train.num_boost_round = 5"
TOWERS = "COLUMN user_id FOR user COLUMN item_id FOR item"
LIKES = """CREATE TABLE likes AS SELECT n % 30 AS user_id, (n % 3 + n // 30 % 4 * 3)::TEXT AS item_id,
    n // 200 AS day FROM range(600) t(n)"""


@pytest.mark.parametrize(
    "same",
    [
        [True, "true", "TRUE", "yes", "Yes", 1, 1.0, "1", b"yes"],
        [False, "False", "no", 0, -0.0, "0.0"],
        [3, 3.0, "3", "3.0", "3.00", b"3"],
        ["émeraude", "émeraude".encode()],
        [date(2026, 3, 1), pd.Timestamp("2026-03-01"), "2026-03-01", "2026-03-01T00:00:00Z"],
        [pd.Timestamp("2026-03-01 09:30:00.5"), "2026-03-01T09:30:00.500", "2026-03-01 09:30:00.5"],
    ],
)
def test_spellings_with_one_canonical_form(same):
    assert len({canonical_ids(pa.array([value]))[0].as_py() for value in same}) == 1


@pytest.mark.parametrize("apart", [[7, "007"], ["1.10", "1.1"], ["a", "A"], [2**53 + 1, 2**53]])
def test_ids_that_stay_apart(apart):
    assert len({canonical_ids(pa.array([value]))[0].as_py() for value in apart}) == 2


@pytest.mark.parametrize("column", ["", "COLUMN CATEGORY_HASH(loan, 99)"])
@pytest.mark.parametrize("trained_on", [("yes", "no", "unknown"), ("yes", "no")])
def test_a_cell_does_not_depend_on_the_rest_of_its_file(db, trained_on, column):
    Path("a.csv").write_text(
        "loan,y\n" + "".join(f"{v},{int(v == 'yes')}\n" for v in trained_on) * 99
    )
    Path("two.csv").write_text("id,loan\n1,yes\n2,no\n")
    Path("three.csv").write_text("id,loan\n1,yes\n2,no\n3,unknown\n")
    db.sql(f"FROM 'a.csv' TO TRAIN FM {QUICK} {column} LABEL y INTO m")
    scores = db.scores("FROM 'two.csv'")
    assert scores[0] > 0.8 and scores[1] < 0.2
    np.testing.assert_allclose(db.scores("FROM 'three.csv'")[:2], scores, atol=1e-6)
    for frame in (pd.read_csv("three.csv")[:2], [{"loan": True}, {"loan": False}]):
        np.testing.assert_allclose(db.load().predict(frame), scores, atol=1e-6)


def test_labels_and_groups_may_be_spelled_otherwise(db):
    rows = "SELECT n % 4 AS a_id, n // 8 AS g, n % 2 = 1 AS y FROM range(400) t(n)"
    db.sql(f"SELECT a_id, y FROM ({rows}) {TREES} LABEL y INTO m")
    evaluate = "TO EVALUATE m WITH validation.metrics = 'auc,gauc', validation.group = g"
    respelled = """SELECT a_id::DOUBLE::TEXT AS a_id, g || if(a_id % 2, ' ', '') AS g,
        if(y, 'Yes', 'no') AS y"""
    assert db.row(f"{respelled} FROM ({rows}) {evaluate}") == db.row(f"{rows} {evaluate}")


def test_a_column_that_is_nearly_all_unseen_gets_its_likely_cause(db):
    db.sql(f"{CLICKS}; FROM clicks {TREES} LABEL clicked INTO m")
    db.scores("FROM clicks")
    assert "almost none" not in db.events.notices
    db.scores("SELECT * REPLACE (upper(item) AS item) FROM clicks")
    assert "almost none of the values in item" in db.events.notices
    assert "upper and lower case" in db.events.notices


def test_except_and_candidates(db):
    db.sql(f"{LIKES}; SELECT user_id, item_id FROM likes TO TRAIN TwoTower {QUICK} {TOWERS} INTO m")
    recommend = "SELECT 0 AS user_id TO RECOMMEND 20 FROM (SELECT DISTINCT item_id FROM likes)"
    rows = db.rows(
        f"{recommend} EXCEPT (SELECT 0.0::DOUBLE AS user_id, 3.0::DOUBLE AS item_id) "
        "WITH recommend.repeat = true USING m"
    )
    assert {row["item_id"] for row in rows} == {str(n) for n in range(12)} - {"3"}
    rows = db.rows("""SELECT 0 AS user_id TO RECOMMEND 5
        FROM (SELECT item_id, shop FROM likes, range(5) t(shop)) USING m""")
    assert len({row["item_id"] for row in rows}) == 5


@pytest.mark.parametrize(
    "in_order",
    [
        ["9/8/2026", "9/30/2026", "10/1/2026", "1/2/2027"],
        ["30/9/2026", "1/10/2026", "2/1/2027"],
        ["2.1.2026", "1.2.2026"],
        ["Sep 8, 2026", "Oct 1, 2026", "Jan 2, 2027"],
        ["2026-9-8", "2026-10-01"],
        ["9/30/2026 9:00 AM", "9/30/2026 11:00 AM", "9/30/2026 1:00 PM"],
        ["9", "10", "100"],
        ["week9", "week10"],
    ],
)
def test_text_is_put_in_order_of_time(in_order):
    assert list(time_ranks("day", pa.array(in_order[::-1]))) == list(range(len(in_order)))[::-1]


def test_slices_and_validation_go_by_time(db):
    days = ["9/8/2026", "9/30/2026", "10/1/2026"]
    db.sql(f"""CREATE TABLE t AS SELECT {days}[1 + n // 100] AS day, n % 4 AS a_id, n % 2 AS y
        FROM range(250) t(n)""")
    rows = db.rows("FROM t TO TRAIN FM WITH train.online_by = day LABEL y INTO m")
    assert [row["slice"] for row in rows] == days
    db.sql(f"FROM t {TREES}, validation.by = day, validation.split = 0.2 LABEL y INTO m2")
    assert "the latest 50 rows by day" in db.events.notices


def test_lists_written_as_text_are_split(db):
    lists = "SELECT [n % 3, 3 + n % 5, 9] AS hist, n % 3 = 0 AS y FROM range(300) t(n)"
    for name, text in {"m": "hist::TEXT", "spaced": "array_to_string(hist, ' ')"}.items():
        db.sql(f"""SELECT {text} AS hist, y FROM ({lists}) TO TRAIN FM {QUICK}
            COLUMN SEQUENCE(hist, 5) LABEL y INTO {name}""")
        assert db.features(name)["hist"]["ids"] == 9
        texts = f"SELECT {text} AS hist FROM ({lists})"
        np.testing.assert_allclose(db.scores(texts, name), db.scores(lists, name), atol=1e-6)


def test_the_positive_class_stays_when_the_majority_changes(db):
    for good in (1, 3):
        db.sql(f"""SELECT n % 4 AS a_id, if(n % 4 < {good}, 'good', 'bad') AS y FROM range(400) t(n)
            {TREES} LABEL y INTO m""")
    assert db.load("m@1").metadata.label.classes == db.load("m@2").metadata.label.classes


def test_a_date_that_is_missing_in_every_row_is_null(db):
    db.sql(f"""SELECT DATE '2026-01-01' + n::INT AS day, n % 7 = 0 AS y FROM range(300) t(n)
        {TREES} LABEL y INTO m""")
    expected = db.load().predict([{"day": None}] * 2, "probability")
    for count in (2, 2000):
        found = db.load().predict(pd.DataFrame({"day": [np.nan] * count}), "probability")
        np.testing.assert_array_equal(found[:2], expected)


def test_an_export_reads_text_as_predict_does(db):
    ids = ["a", "b c", "3", "yes", "é", "2026-03-01", "1.5"]
    db.sql(f"""SELECT {ids}[1 + n % 7] AS one, one AS hashed, one || ',' || {ids}[1 + n // 7 % 7] AS many,
        many AS crossed, n % 3 = 0 AS y FROM range(400) t(n) TO TRAIN FM {QUICK}
        COLUMN one, CATEGORY_HASH(hashed, 99), EMBEDDING(SPARSE(many, none, ',', string), 4, mean),
            CROSS([one, SPARSE(crossed, none, ',', string)], 99) LABEL y INTO m""")
    folder, model = db.row("EXPORT MODEL m TO 'out'")["path"], db.load()
    spaces = st.text(" \t\xa0\u2003\u3000", max_size=2)
    others = ["3.0", "003", "TRUE", "1", "2026-03-01T00:00:00Z", "1.50", "", "new", "[a]", "'a'"]
    item = st.tuples(spaces, st.sampled_from(ids + others), spaces).map("".join)
    several = st.lists(item, max_size=3).map(",".join)
    several |= several.map("[{}]".format)
    row = st.fixed_dictionaries({"one": item, "hashed": item, "many": several, "crossed": several})
    rows = []
    settings(max_examples=300)(given(row)(lambda each: rows.append(each)))()
    np.testing.assert_allclose(
        call_saved_model(folder, rows)["prediction"], model.predict(rows), atol=1e-5
    )


def test_a_ranking_objective_makes_trees_a_ranker(db):
    rows = "SELECT n // 10 AS q, sin(n) AS x, (sin(n) > 0)::INT AS y FROM range(600) t(n)"
    options = "train.num_boost_round = 5, validation.group = q"
    db.sql(f"""{rows} TO TRAIN XGBRanker WITH {options} LABEL y INTO m;
        {rows} TO TRAIN xgboost.gbtree WITH {options}, objective = 'rank:pairwise' LABEL y INTO g""")
    assert list(db.features("g")) == list(db.features()) == ["x"]
    assert db.load("g").metadata.rows == db.load().metadata.rows


def test_online_slices_that_lack_labels(db):
    rows = db.rows("""SELECT n // 100 AS day, n % 4 AS a_id, if(day = 1, NULL, n % 2) AS clicked,
        n % 4 = 1 AS bought FROM range(300) t(n)
        TO TRAIN MMoE WITH train.online_by = day LABEL clicked, bought INTO m""")
    assert [(row["slice"], row["rows"]) for row in rows] == [(0, 100), (1, 100), (2, 100)]
    db.sql(f"""{LIKES}; SELECT *, day != 1 AND user_id > 2 AS y FROM likes
        TO TRAIN TwoTower WITH train.online_by = day {TOWERS} LABEL y INTO towers""")
    assert "positive" in db.events.notices
    assert db.load("towers").metadata.slices["day"].keys() >= {"0", "2"}


def test_a_refit_numbers_the_items_of_both_data_sets_once():
    def targets(*items):
        keys = np.array(items)
        return Targets(item_labels(keys, keys > 0), None, keys * 0, keys)

    codes = Targets.joined([targets(10, 20), targets(20, 30)]).labels[:, 0]
    assert list(codes) == [0, 1, 1, 2]


def test_a_compiled_warm_start_from_an_earlier_statement(db, tmp_path):
    db.sql(CLICKS)
    programs = db.compile(
        """FROM clicks TO TRAIN DeepFM WITH model.hidden_units = [3], train.epoch = 1
        LABEL clicked INTO m;
        FROM clicks WHERE user_id < 5 TO TRAIN DeepFM WITH train.max_steps = 1
        LABEL clicked USING m INTO m""",
        tmp_path / "programs",
    )
    for program in programs:
        runpy.run_path(str(program), run_name="__main__")
    assert db.features("m@2")["user_id"]["ids"] == 40
    assert db.load("m@2").metadata.options["model.hidden_units"] == [3]


def test_promotion_names_the_label_that_it_judged(db):
    db.sql(f"""{CLICKS}; CREATE VIEW both_labels AS SELECT *, price > 0 AS bought FROM clicks;
        FROM both_labels TO TRAIN MMoE WITH train.epoch = 1 LABEL clicked, bought INTO m""")
    assert db.row("FROM both_labels TO PROMOTE m AS prod")["metric"] == "auc_clicked"


@pytest.mark.parametrize(
    "cells",
    [
        ("13.03.2026", "14.03.2026"),
        ("2026/01/31", "2026/02/01"),
        ("13/02/2026", "01/02/2026"),
        ("2026-03-01T10:00:00+02:00", "2026-03-01T10:00:00+03:00"),
        ("3 Feb 2026", "4 Feb 2026"),
        ("1e3", "(12)"),
        ("1.234,5", "2,5"),
    ],
)
def test_a_cell_that_was_text_in_training_is_known_as_a_date_or_a_number(db, cells):
    lines = [f"{cell};{y}" for cell, y in zip([*cells, "tbd", "soon", "?!"], "10000", strict=True)]
    Path("mixed.csv").write_text("\n".join(["cell;y", *lines * 20]))
    Path("typed.csv").write_text("\n".join(["cell;y", *lines[:2]]))
    db.sql("FROM 'mixed.csv' TO TRAIN xgboost.gbtree LABEL y INTO m")
    assert not isinstance(db.rows("FROM 'typed.csv'")[0]["cell"], str)
    db.events.clear()
    mixed, typed = (db.sql(f"FROM '{n}.csv' TO PREDICT p USING m").df() for n in ("mixed", "typed"))
    assert (
        list(typed["p_probability"]) == list(mixed["p_probability"][:2])
        and "unseen" not in db.events.notices
    )


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1.5, Decimal("2.5"), None], [1.5, 2.5, None]),
        ([3, "3", 2.5, True, float("nan")], ["3", "3", "2.5", "1", None]),
        ([10**30, 1], [str(10**30), "1"]),
        ([np.datetime64("2026-01-02")], [datetime(2026, 1, 2)]),
    ],
)
def test_pythons_values_keep_their_meaning_beside_others(values, expected):
    assert array_of("x", values).to_pylist() == expected
    assert array_of("x", pd.Series(values, dtype=object)).to_pylist() == expected
