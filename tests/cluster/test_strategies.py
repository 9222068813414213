import shutil
import subprocess
import sys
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


def test_two_workers_match_one_process_with_the_doubled_batch(db):
    train = f"""{TAGGED} TO TRAIN DeepFM WITH model.hidden_units = [8], train.max_steps = 20,
        train.precision = float32, train.batch_size ="""
    db.sql(f"""{CLICKS}; {train} 128 LABEL clicked INTO one;
        {train} 64, train.num_workers = 2 LABEL clicked INTO two""")
    np.testing.assert_allclose(db.scores(TAGGED, "two"), db.scores(TAGGED, "one"), atol=1e-5)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_an_own_estimator_goes_on_warm_with_the_embedding_options(db, strategy):
    shutil.copy(ROOT / "examples/own_estimator.py", ".")
    later = TAGGED.replace("*", "* REPLACE (user_id + 20 AS user_id)", 1)
    row = db.row(f"""{CLICKS}; {TAGGED} TO TRAIN own_estimator.Costly WITH train.max_steps = 5,
            embedding.dynamic_dim = [70], embedding.fallback_buckets = 3, embedding.admission = bloom
        LABEL clicked INTO m;
        {later} TO TRAIN own_estimator.Costly WITH {STRATEGIES[strategy]}, train.num_evaluator = 1,
            train.epoch = 3, embedding.evict_after_steps = 90, train.batch_size = 16, validation.refit = false
        USING m INTO m""")
    assert row["auc"] > 0.85 and "The evaluator at step" in db.events.notices
    assert [
        each["id"] for each in db.rows("SHOW EMBEDDINGS m COLUMN user_id") if each["id"] < 20
    ] == []
    assert db.features()["user_id"]["ids"] == 40
    assert db.row(f"{later} TO EVALUATE m")["auc"] > 0.85


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_fewer_rows_than_a_batch_for_each_worker_and_an_uneven_last_one(db, strategy):
    db.sql(f"""{CLICKS}; FROM clicks LIMIT 23 TO TRAIN DNNLinearCombinedClassifier
        WITH {STRATEGIES[strategy].replace("workers = 2", "workers = 3")}, train.batch_size =
        9, model.batch_norm = true,
             model.dnn_hidden_units = [4], train.patience = 1, train.max_steps = 70, validation.refit = true
        LABEL clicked INTO m""")
    assert np.isfinite(db.scores("FROM clicks")).all()
    names = (file.read_text() for file in Path("/proc").glob("[0-9]*/comm") if is_ours(file.parent))
    assert not [name for name in names if name.startswith("sqlrec-")]


def is_ours(process):
    try:
        return (process / "cwd").resolve() == Path.cwd()
    except OSError:
        return False


def test_two_workers_train_into_oss_and_a_new_session_predicts(db, monkeypatch, tmp_path):
    with oss_server() as server:
        for name, value in (server.environment | {"SQLREC_CACHE": str(tmp_path / "cache")}).items():
            monkeypatch.setenv(name, value)
        model = f"'{server.url}/m'"
        train = "FROM clicks TO TRAIN DeepFM WITH model.hidden_units = [8], train.epoch = 1"
        row = db.row(f"""{CLICKS}; {train} LABEL clicked INTO {model}; {train} LABEL clicked INTO {model};
            {train}, train.num_workers = 2, train.keep_versions = 2 USING '{server.url}/m@1' INTO {model}""")
        assert row["version"] == 3
        with sqlrec.connect(":memory:", server.url) as session:
            assert [each["version"] for each in session.sql("SHOW VERSIONS m").rows()] == [2, 3]
            assert session.sql(f"{CLICKS}; FROM clicks TO EVALUATE m").rows()[0]["auc"] > 0.85


BY_HAND = """
hosts="--worker_hosts localhost:2222,localhost:2223 --ps_hosts localhost:2224"
ip link set lo up
$0 out/1/program.py $hosts --job_name ps & server=$!
$0 out/1/program.py $hosts --task_index 1 & worker=$!
$0 out/1/program.py $hosts && wait $server && wait $worker
"""


def test_hosts_started_by_hand_all_end(db):
    db.sql(CLICKS)
    db.compile("FROM clicks TO TRAIN DeepFM WITH train.epoch = 2 LABEL clicked INTO m", "out")
    command = ["unshare", "-rnpf", "--kill-child", "sh", "-c", BY_HAND, sys.executable]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0 and "version: 1" in done.stdout, done.stderr
    assert db.row("FROM clicks TO EVALUATE m")["auc"] > 0.85


def test_what_cannot_be_distributed_is_refused_at_the_check(db):
    with pytest.raises(sqlrec.Error, match="Online training runs in one process"):
        db.check("FROM t TO TRAIN DeepFM WITH train.online_by = d, train.num_ps = 1 LABEL y INTO m")
