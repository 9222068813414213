import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import sqlrec
from object_stores import oss_server
from support import CLICKS, ROOT

TAGGED = "SELECT *, [user_id % 3, user_id % 7][:user_id % 3] AS tags FROM clicks"
STRATEGIES = {
    "collective": "train.num_workers = 2",
    "servers": "train.num_workers = 2, train.num_ps = 2",
}
REFITTED = """DNNLinearCombinedClassifier WITH model.batch_norm = true, model.dnn_hidden_units = [4],
    train.patience = 1, train.max_steps = 70, validation.refit = true"""


def test_two_workers_match_one_process_with_the_doubled_batch(db):
    train = f"""{TAGGED} TO TRAIN DeepFM WITH model.hidden_units = [8], train.max_steps = 20,
        train.precision = float32, train.batch_size ="""
    db.sql(f"""{CLICKS}; {train} 128 LABEL clicked INTO one;
        {train} 64, train.num_workers = 2 LABEL clicked INTO two""")
    np.testing.assert_allclose(db.scores(TAGGED, "two"), db.scores(TAGGED, "one"), atol=1e-5)


@pytest.fixture
def bucket(monkeypatch, tmp_path):
    with oss_server() as server:
        for name, value in (server.environment | {"SQLREC_CACHE": str(tmp_path / "cache")}).items():
            monkeypatch.setenv(name, value)
        yield server.url


@pytest.mark.long
@pytest.mark.parametrize("strategy", ["servers", "collective"])
def test_an_own_estimator_goes_on_warm_in_oss_with_the_embedding_options(db, bucket, strategy):
    shutil.copy(ROOT / "examples/own_estimator.py", ".")
    db.settings = replace(db.settings, trust_code=True)
    later, model = TAGGED.replace("*", "* REPLACE (user_id + 20 AS user_id)", 1), f"'{bucket}/m'"
    row = db.row(f"""{CLICKS}; {TAGGED} TO TRAIN own_estimator.Costly WITH train.max_steps = 5,
            embedding.dynamic_dim = [70], embedding.fallback_buckets = 3, embedding.admission = bloom
        LABEL clicked INTO {model};
        {TAGGED} TO TRAIN own_estimator.Costly WITH train.max_steps = 1 USING {model} INTO {model};
        {later} TO TRAIN own_estimator.Costly WITH {STRATEGIES[strategy]}, train.num_evaluator = 1,
            train.max_steps = 150, embedding.evict_after_steps = 90, train.batch_size = 32,
            validation.split = 0.1, train.keep_versions = 2
        USING '{bucket}/m@1' INTO {model}""")
    assert row["version"] == 3 and row["auc"] > 0.85
    assert "The evaluator at step" in db.events.notices and members_left() == []
    assert min(each["id"] for each in db.rows(f"SHOW EMBEDDINGS {model} COLUMN user_id")) == 20
    assert db.features(model)["user_id"]["ids"] == 40
    with sqlrec.connect(":memory:", bucket, trust_code=True) as session:
        assert [each["version"] for each in session.sql("SHOW VERSIONS m").rows()] == [2, 3]
        assert session.sql(f"{CLICKS}; {later} TO EVALUATE m").rows()[0]["auc"] > 0.85


def test_collective_workers_train_a_large_table_whose_batches_differ_in_their_rows(db):
    """A small table is updated whole, so only a large one makes the all-reduce change its size."""
    row = db.row(f"""{CLICKS}; FROM clicks TO TRAIN FM WITH train.num_workers = 2, train.epoch = 3,
        train.batch_size = 16, train.max_restarts = 0, validation.split = 0.2
        COLUMN EMBEDDING(CATEGORY_HASH(user_id, 500000), 4) LABEL clicked INTO m""")
    assert row["auc"] > 0.8


@pytest.mark.long
def test_fewer_rows_than_a_batch_for_each_worker_and_an_uneven_last_one(db):
    db.sql(f"""{CLICKS}; FROM clicks LIMIT 23 TO TRAIN {REFITTED}, train.num_workers = 3,
        train.batch_size = 9 LABEL clicked INTO m""")
    assert np.isfinite(db.scores("FROM clicks")).all()
    assert members_left() == []


def members_left():
    names = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # It has ended.
            if (process / "cwd").readlink() == Path.cwd():
                names.append((process / "comm").read_text())
    return [name for name in names if name.startswith("sqlrec-")]


BY_HAND = """
hosts="--worker_hosts localhost:2222,localhost:2223 --ps_hosts localhost:2224"
ip link set lo up
$0 out/1/program.py $hosts --job_name ps & server=$!
$0 out/1/program.py $hosts --task_index 1 & worker=$!
$0 out/1/program.py $hosts && wait $server && wait $worker
"""


@pytest.mark.long
def test_hosts_started_by_hand_all_end_with_fewer_rows_than_a_batch_for_each(db):
    db.sql(CLICKS)
    train = f"FROM clicks TO TRAIN {REFITTED}, train.batch_size = 1100 LABEL clicked INTO m"
    db.compile(train, "out")
    command = ["unshare", "-rnpf", "--kill-child", "sh", "-c", BY_HAND, sys.executable]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0 and "version: 1" in done.stdout, done.stderr
    assert db.row("FROM clicks TO EVALUATE m")["auc"] > 0.85
    assert db.load().metadata.options["train.average"] is False
