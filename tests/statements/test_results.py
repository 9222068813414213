"""Result tables: the old one is never harmed by a refusal or a failure."""

import re

import numpy as np
import pytest

from support import CLICKS, QUICK


@pytest.fixture(scope="module")
def trained(shared_db):
    shared_db.sql(f"{CLICKS}; FROM clicks TO TRAIN DeepFM WITH {QUICK} LABEL clicked INTO m")
    return shared_db


@pytest.fixture
def db(trained):
    trained.sql(
        """CREATE OR REPLACE TABLE old AS SELECT *, 0.5 AS p FROM clicks LIMIT 3;
        CREATE OR REPLACE VIEW over_old AS FROM old;
        CREATE OR REPLACE MACRO from_old() AS TABLE FROM old;
        CREATE OR REPLACE TABLE customers AS SELECT 'kept' AS name"""
    )
    return trained


@pytest.mark.parametrize(
    ("statement", "says"),
    [
        ("FROM old TO PREDICT old.p USING m", "reads old"),
        ("FROM data.main.OLD TO PREDICT main.Old.p WITH predict.mode = replace USING m", "reads"),
        ("FROM over_old WHERE false TO PREDICT old.p USING m", "reads old"),
        ("FROM from_old() TO PREDICT data.old.p USING m", "reads data.old"),
        ("FROM clicks SEMI JOIN old USING (item) TO PREDICT old.p USING m", "reads old"),
        ("FROM clicks WHERE 0 < (SELECT count(*) FROM old) TO PREDICT old.p USING m", "reads old"),
        ("FROM old TO EVALUATE m INTO old", "reads old"),
        ("FROM clicks TO PREDICT customers.score USING m", "predict.mode = replace"),
        ("FROM clicks TO PREDICT over_old.p USING m", "is a view"),
        ("FROM clicks TO PREDICT nowhere.old.p USING m", "no schema nowhere"),
        ("FROM clicks TO PREDICT old.p USING wrong", "no model wrong"),
        (
            "SELECT 1 AS user_id, 'a' AS item, if(n < 200000, '1', 'x') AS price "
            "FROM range(200001) t(n) TO PREDICT old.p USING m",
            "price must hold numbers",
        ),
        (
            "SELECT * REPLACE (if(price > 0.999, error('broken'), price) AS price) "
            "FROM clicks TO PREDICT old.p USING m",
            "broken",
        ),
    ],
)
def test_refused_or_failed_with_the_old_table_whole(db, statement, says):
    before = db.rows("FROM old"), db.rows("FROM customers")
    assert says in db.error(statement)
    assert (db.rows("FROM old"), db.rows("FROM customers")) == before
    assert not list((db.settings.jobs / ".scratch").glob("*"))


def test_a_table_of_predictions_is_replaced(db):
    row = db.row("WITH old AS (FROM clicks) FROM old TO PREDICT old.p USING m")
    assert row == {"table": "old", "rows": 2000, "model": "m", "version": 1}
    assert db.value("SELECT count(*) FROM over_old") == 2000
    db.sql("FROM clicks TO PREDICT customers.score WITH predict.mode = replace USING m")
    assert db.sql("FROM customers").columns == ["user_id", "item", "price", "clicked", "score"]


def test_rows_keep_their_order_and_the_target_replaces_its_namesake(db):
    query = "SELECT 0 AS P, n, n % 40 AS user_id, 'a' AS item, 0 AS price FROM range(300000) t(n) ORDER BY -n"
    db.sql(f"{query} TO PREDICT big.p WITH predict.batch_size = 5000 USING m")
    frame = db.sql("FROM big").df()
    assert list(frame) == ["n", "user_id", "item", "price", "p"]
    np.testing.assert_array_equal(frame.n, np.arange(300000)[::-1])
    np.testing.assert_allclose(frame.p, np.tile(db.load().predict(frame[:40]), 7500), atol=1e-6)


@pytest.mark.parametrize(
    ("target", "replaced"),
    [
        ("p", "P"),
        ("q WITH predict.output = class", "q_probability"),
        ("q", None),
        ("CLICKED", None),
    ],
)
def test_a_replaced_column_gets_a_notice_unless_it_is_the_label(db, target, replaced):
    db.events.clear()
    db.sql(f"SELECT *, 0 AS P, 0 AS q_probability FROM clicks LIMIT 2 TO PREDICT {target} USING m")
    told = re.findall(r"replaces the query's (.*?)\.", db.events.notices)
    assert told == ([replaced] if replaced else [])


def test_no_rows_give_an_empty_table(db):
    assert db.row("FROM clicks WHERE false TO PREDICT empty.p USING m")["rows"] == 0
    assert db.rows("DESCRIBE empty")[-1]["column_type"] == "DOUBLE"


def test_evaluate_into_a_table_in_a_schema(db):
    db.sql("CREATE SCHEMA reports")
    query = "SELECT * RENAME (clicked AS y) FROM clicks"
    row = db.row(f"{query} TO EVALUATE m LABEL y INTO reports.daily")
    assert list(row) == ["loss", "rows", "auc", "logloss", "calibration", "accuracy"]
    assert db.row("FROM reports.daily") == row


def test_a_temporary_table_of_that_name_is_the_one_replaced(db):
    db.sql("CREATE TEMP TABLE scratch AS SELECT 1 AS p; FROM clicks TO PREDICT scratch.p USING m")
    assert db.value("SELECT count(*) FROM scratch") == 2000


def test_stages_that_differ_in_an_early_number_end_differently(db, tmp_path):
    endings = set()
    for first in (0, -1):
        query = f"SELECT if(n = 0, {first}, n) AS x FROM range(50000) t(n)"
        endings.add(db.database.stage(query, tmp_path / "rows.parquet").path.read_bytes()[-1000:])
    assert len(endings) == 2
