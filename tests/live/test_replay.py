"""Real sessions, replayed through the server, get the lists that TO EVALUATE measures."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from http_server import serving
from live_stores import items_of

DATA = """CREATE TABLE train AS FROM '{{data}}/train.parquet' WHERE session_id % {{step}} = 0;
CREATE TABLE given AS SELECT -1 - session_id AS session_id, item_id, position
FROM '{{data}}/test_given.parquet' WHERE session_id % {{test_step}} = 0;
CREATE TABLE test AS SELECT -1 - session_id AS session_id, item_id
FROM '{{data}}/test.parquet' WHERE session_id % {{test_step}} = 0"""


@pytest.mark.parametrize(
    ("model", "step", "test_step"),
    [
        ("ItemKNN WITH", 4, 100),
        pytest.param("NextItem WITH", 1, 1, marks=pytest.mark.long),
        pytest.param("Recommender WITH train.seconds = 100,", 1, 10, marks=pytest.mark.long),
    ],
)
def test_diginetica(db, real_data, model, step, test_step):
    db.sql(DATA, {"data": str(real_data / "diginetica"), "step": step, "test_step": test_step})
    db.sql(
        f"FROM train TO TRAIN {model} model.repeat = true "
        "COLUMN session_id FOR user COLUMN item_id FOR item COLUMN position FOR time INTO m"
    )
    measured = db.row(
        "FROM test TO EVALUATE m GIVEN (FROM given) WITH validation.metrics = 'hr@20'"
    )
    events = db.rows('SELECT session_id AS "user", item_id AS item FROM given ORDER BY position')
    with serving(db, "m", "--live") as server, ThreadPoolExecutor(2) as pool:
        for start in range(0, len(events), 1000):
            server.send(*events[start : start + 1000]).raise_for_status()

        def is_hit(row):
            return row["item_id"] in items_of(
                server.ask("m:recommend", user=row["session_id"], k=20)
            )

        hits = list(pool.map(is_hit, db.rows("FROM test")))
    print(f"{len(hits)} sessions: {sum(hits) / len(hits)} against {measured['hr@20']}")
    assert sum(hits) / len(hits) == pytest.approx(measured["hr@20"], abs=1e-9)
    assert measured["hr@20"] > 0.2
