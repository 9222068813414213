"""predict.num_workers changes neither a row nor a notice."""

import os
import signal

import pytest

from sqlrec_runtime.spec.events import Started
from support import children_of, is_running, wait_until

# Three parts, with users that the model does not know
MANY = "SELECT n, n % 45 AS user_id, 'x' || n % 10 AS item, cos(n) AS price FROM range(400000) t(n)"
# Three blocks, with repeated users and mostly new ones
USERS = "SELECT (n % 9000)::INT AS shopper, 20.0::DOUBLE AS budget FROM range(9500) t(n)"


@pytest.mark.parametrize(
    ("statement", "notice"),
    [
        (f"{MANY} TO PREDICT p WITH {{}} USING m", "almost none of the values in item"),
        (f"{USERS} TO RECOMMEND 3 EXCEPT (FROM later) WITH {{}} USING rec", "of the 9,000 users"),
        (
            f"{USERS} TO RECOMMEND 2 FROM (FROM items) WITH recommend.candidates = 5, "
            "recommend.where = 'price < budget', {} USING rec THEN ranker",
            "get popular items",
        ),
        ("SELECT shopper FROM users WHERE false TO RECOMMEND 3 WITH {} USING rec", "Recommended"),
    ],
    ids=["predict", "except", "ranker", "no users"],
)
def test_the_same_as_one_process(db, statement, notice):
    found = []
    for workers in (1, 3):
        db.events.clear()
        result = db.sql(statement.format(f"predict.num_workers = {workers}"))
        found.append((result.arrow(), db.events.notices))
    assert found[0] == found[1]
    assert notice in db.events.notices and "no effect" not in db.events.notices


def test_a_fault_or_a_death_in_one_leaves_the_old_table(db, warm_worker, monkeypatch):
    db.sql("FROM clicks TO PREDICT kept.p USING m")
    statement = "TO PREDICT kept.p WITH predict.num_workers = 2 USING m"
    bad = f"SELECT * REPLACE (if(n = 399999, 'x', '1') AS price) FROM ({MANY})"
    assert "price must hold numbers" in db.error(f"{bad} {statement}")
    worker, scorers = warm_worker._process._child.pid, []
    assert children_of(worker) == []

    def kill_one(event):
        if event == Started("Running the query"):
            wait_until(lambda: len(children_of(worker)) == min(2, os.cpu_count()))
            scorers.extend(children_of(worker))
            os.kill(scorers[0], signal.SIGKILL)

    monkeypatch.setattr(db, "listener", kill_one)
    assert "A scoring process ended with code -9" in db.error(f"{MANY} {statement}")
    assert db.value("SELECT count(*) FROM kept") == 2000
    assert not any(map(is_running, scorers))
