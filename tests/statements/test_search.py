"""range., choice., tune. and SHOW TRIALS."""

import signal
import subprocess
import sys

import numpy as np
import pytest

from sqlrec_runtime.errors import Error
from sqlrec_runtime.search.proposals import Proposals, is_poor
from sqlrec_runtime.search.trials import Trial
from sqlrec_runtime.spec.events import Features
from sqlrec_runtime.spec.options.search import read_space
from support import SQLREC

# The label is the parity of three columns, which no tree of two levels can tell.
PARITY = """CREATE TABLE t AS SELECT hash(n) % 7 < 3 AS p, hash(n + 9000) % 5 < 2 AS q,
    hash(n + 20000) % 9 < 4 AS r, p::INT + 0.0 AS a, q::INT + 0.0 AS b, r::INT + 0.0 AS c,
    (a + b + c) % 2 = 1 AS y FROM range(1500) t(n);
CREATE VIEW parity AS SELECT a, b, c, y FROM t;
CREATE TABLE views AS SELECT n % 60 AS u, (n % 60 % 3) * 20 + hash(n) % 20 AS i FROM range(900) t(n)"""
TREES = "FROM parity TO TRAIN xgboost.gbtree WITH train.num_boost_round = 20, {} LABEL y INTO {}"
SIDES = "COLUMN u FOR user COLUMN i FOR item"


@pytest.fixture(scope="module")
def db(shared_db):
    shared_db.sql(PARITY)
    return shared_db


def trials(db, name):
    return db.sql(f"SHOW TRIALS {name}").df()


def retrained(db, name):
    (shown,) = db.sql(f"SHOW TRAIN {name}").rows()
    statement = shown["Train Statement"]
    assert not any(word in statement for word in ("range.", "choice.", "tune."))
    return db.sql(statement).rows()[0]


def test_it_finds_what_the_problem_needs_and_saves_one_version(db):
    search = "range.max_depth = [1, 3], range.eta = [0.003, 0.3], tune.trials = 12"
    (result,) = db.sql(TREES.format(search, "m")).rows()
    found = trials(db, "m")
    assert list(found) == ["trial", "state", "seconds", "best", "loss", "max_depth", "eta"]
    (best,) = found[found["best"]].to_dict("records")
    assert best["max_depth"] == 3 and best["loss"] == found["loss"].min() == result["loss"]
    assert result["accuracy"] == 1 and len(found) == 12 and found["eta"][0] == 0.3
    assert len(db.sql("SHOW VERSIONS m").rows()) == 1
    assert retrained(db, "m")["loss"] == result["loss"]

    db.sql(TREES.format(search, "same"))
    db.sql(TREES.format(f"{search}, train.seed = 1", "other"))
    assert trials(db, "same").drop(columns="seconds").equals(found.drop(columns="seconds"))
    assert not trials(db, "other")["eta"].equals(found["eta"])


def test_a_network_searches_on_one_encoding(db):
    db.events.clear()
    (result,) = (
        db.sql("""SELECT p, q, r, y FROM t TO TRAIN DeepFM WITH train.epoch = 12, tune.metric = auc,
        choice.model.hidden_units = [[], [32, 16]], choice.embedding.dim = [3], embedding.l2 = 0
        COLUMN EMBEDDING(p, 16) LABEL y INTO net""").rows()
    )
    found = trials(db, "net")
    assert found[found["best"]]["model.hidden_units"].tolist() == ["[32, 16]"] and len(found) == 2
    assert [row["dim"] for row in db.sql("SHOW FEATURES net").rows()] == [16, 3, 3]
    assert len(db.events.of(Features)) == 1
    assert retrained(db, "net")["loss"] == pytest.approx(result["loss"], rel=1e-5)


def test_a_model_of_events_searches_its_own_space(db):
    (result,) = db.sql(f"FROM views TO TRAIN EASE WITH tune.trials = 4 {SIDES} INTO ease").rows()
    found = trials(db, "ease")
    assert found["model.l2"][0] == 200 and found["ndcg@10"].max() == result["ndcg@10"]
    assert retrained(db, "ease")["ndcg@10"] == result["ndcg@10"]


def test_a_recommender_shows_its_trials(db):
    db.sql(
        f"FROM views TO TRAIN Recommender WITH tune.trials = 5, tune.metric = 'hr@5' {SIDES} INTO rec"
    )
    found = trials(db, "rec")
    assert len(found) == 5 and found["model"][0] == "Popular"
    assert found["best"][found["hr@5"].idxmax()]


def test_a_failed_trial_does_not_end_the_search(db):
    search = "choice.base_score = [7, 0.5]"
    db.sql(TREES.format(search, "partly"))
    found = trials(db, "partly").sort_values("base_score")
    assert found["state"].tolist() == ["complete", "failed"]
    with pytest.raises(Error, match=r"No trial succeeded.*base_score"):
        db.sql(TREES.format("choice.base_score = [7, 8]", "never"))


def test_a_failed_trial_does_not_say_that_nothing_was_saved(db):
    db.sql("""FROM parity TO TRAIN DeepFM WITH train.epoch = 1, model.hidden_units = [4],
        choice.optimizer.learning_rate = [1e30, 0.01] LABEL y INTO blown""")
    assert "NaN or infinite" in db.events.notices
    assert "no version was saved" not in db.events.notices


def test_the_best_trials_statement_keeps_validation_select(db):
    search = "validation.select = 'FROM parity LIMIT 99', choice.max_depth = [1, 3]"
    assert db.row(TREES.format(search, "selected"))["loss"] == retrained(db, "selected")["loss"]


def test_tune_seconds_ends_it(db):
    db.sql(TREES.format("tune.seconds = 0.001", "brief"))
    assert trials(db, "brief")["state"].tolist() == ["complete"]


@pytest.mark.parametrize("shown", ["MODELS", "VERSIONS s", "TRAIN s", "FEATURES s", "TRIALS s"])
def test_every_show_writes_a_table(db, shown):
    db.sql(TREES.format("tune.trials = 2", "s"))
    table = f"of_{shown.split()[0]}"
    for _ in range(2):
        db.sql(f"SHOW {shown} INTO {table}")
    assert db.sql(f"FROM {table}").rows() == db.sql(f"SHOW {shown}").rows()
    assert not db.sql("FROM duckdb_tables() WHERE table_name LIKE '%replaced%'").rows()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("range.eta = [0.3, 0.1]", "the lower first"),
        ("range.eta = [0, 0.1]", "eta cannot be 0"),
        ("range.max_depth = [2.0, 8.0]", "should be an integer"),
        ("range.max_dept = [2, 8]", "Did you mean max_depth"),
        ("eta = 0.1, range.eta = [0.1, 0.2]", "both set and searched"),
        ("choice.eta = []", "at least one"),
        ("choice.validation.split = [0.1, 0.2]", "all trials must share it"),
        ("range.train.epoch = [1, 2]", "has no effect here"),
        ("tune.metric = r2d2", "no metric r2d2"),
        ("tune.metric = mape", "does not suit a binary label"),
        ("tune.trials = 2, validation.split = 0", "leaves no rows"),
        ("choice.objective = ['binary:logistic', 'binary:hinge']", "cannot be compared"),
    ],
)
def test_mistakes(db, options, message):
    with pytest.raises(Error, match=message):
        db.sql(TREES.format(options, "bad"))


def test_ranges_are_whole_or_logarithmic_as_typed():
    space = read_space({"range.a": [1, 9], "range.b": [0.0003, 0.03], "range.c": [0.01, 0.9]})
    drawn = [Proposals(space, seed, True).after([]) for seed in range(200)]
    a, b, c = (np.array([each[name] for each in drawn]) for name in "abc")
    assert a.dtype.kind == "i" and 0.3 < np.mean(b < 0.003) < 0.7 and np.mean(c < 0.095) < 0.25


def test_a_slow_starter_is_not_pruned():
    done = [Trial({}, losses=[0.6, 0.5, 0.45, 0.4 + n / 100]) for n in range(3)]
    assert is_poor([0.7, 0.69, 0.69, 0.69], done)
    assert not is_poor([0.9, 0.8, 0.7, 0.58], done) and not is_poor([0.7, 0.69, 0.69], done[:2])


def test_ctrl_c_keeps_the_best_so_far(tmp_path):
    script = f"{PARITY}; {TREES.format('tune.trials = 1000', 'm')}; DROP MODEL m"
    command = [SQLREC, "-d", ":memory:", "--models", tmp_path / "models", "-e"]
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*command, script], text=True, **pipes) as process:
        assert any(line.startswith("Trial 3,") for line in process.stderr)
        process.send_signal(signal.SIGINT)
        said = process.communicate()[1]
    assert process.returncode == 130 and "Saved m@1" in said and "Traceback" not in said
    shown = subprocess.run([*command, "SHOW TRIALS m"], capture_output=True, text=True)
    assert "complete" in shown.stdout


KILLED_AFTER_TRIAL_8 = """
import runpy, signal, sys
sys.stderr.write = lambda text: text.startswith("Trial 8,") and signal.raise_signal(signal.SIGKILL)
runpy.run_path(sys.argv[1], run_name="__main__")
"""


def test_a_killed_search_goes_on_where_it_was(db, tmp_path):
    db.sql(TREES.format("tune.trials = 14, n_jobs = 1", "unbroken"))
    (program,) = db.compile(TREES.format("tune.trials = 14, n_jobs = 1", "killed"), tmp_path)
    done = subprocess.run([sys.executable, "-c", KILLED_AFTER_TRIAL_8, program])
    assert done.returncode == -signal.SIGKILL
    again = subprocess.run([sys.executable, program], capture_output=True, text=True)
    assert "Going on after 8" in again.stderr and "Trial 8," not in again.stderr
    killed, unbroken = (trials(db, name).drop(columns="seconds") for name in ("killed", "unbroken"))
    assert killed.equals(unbroken)
