import numpy as np
import pyarrow as pa
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.preprocessing import OneHotEncoder

from sqlrec_runtime.spec import events
from support import CLICKS, QUICK


@pytest.fixture
def clicks(db):
    db.sql(CLICKS)
    return db


def train(db, options, query="FROM clicks"):
    return db.row(f"{query} TO TRAIN DeepFM WITH {options} LABEL clicked INTO m")


def test_deepfm_learns_tastes_that_logistic_regression_cannot(db):
    random = np.random.default_rng(0)
    users, items = random.integers(100, size=(2, 20_000))
    tastes, traits = random.normal(size=(2, 100, 2))
    liked = (tastes[users] * traits[items]).sum(axis=1) > 0
    db.register("t", pa.table({"user_id": users, "item_id": items, "liked": liked}))
    db.sql("FROM t LIMIT 16000 TO TRAIN DeepFM WITH train.epoch = 10 LABEL liked INTO m")

    one_hot = OneHotEncoder().fit_transform(np.column_stack([users, items]))
    linear = LogisticRegression().fit(one_hot[:16_000], liked[:16_000])
    assert roc_auc_score(liked[16_000:], linear.decision_function(one_hot[16_000:])) < 0.65
    scores, measured = db.scores("FROM t OFFSET 16000"), db.row("FROM t OFFSET 16000 TO EVALUATE m")
    assert measured["auc"] == pytest.approx(roc_auc_score(liked[16_000:], scores))
    assert measured["loss"] == pytest.approx(log_loss(liked[16_000:], scores), rel=1e-4)
    assert measured["auc"] > 0.97


def test_a_seed_fixes_the_run_whatever_the_row_order(clicks):
    def scores(order, seed):
        options = (
            f"train.epoch = 2, model.dropout = 0.3, validation.split = 0.2, train.seed = {seed}"
        )
        assert train(clicks, options, f"FROM clicks ORDER BY {order}")["auc"] > 0.85
        return clicks.scores("FROM clicks")

    shuffled = scores("random()", 7)
    np.testing.assert_array_equal(scores("clicked", 7), shuffled)
    assert not np.allclose(scores("clicked", 8), shuffled)


@pytest.mark.parametrize(
    "options",
    [
        "model.optimizer = AdagradOptimizer, optimizer.learning_rate = 0.3",
        "model.optimizer = sgd, optimizer.momentum = 0.9",
        "embedding.optimizer = SGD, embedding.learning_rate = 1",
        "train.precision = bfloat16",
        "model.batch_norm = true, model.dropout = 0.1, model.activation_fn = tanh",
        "model.final_hidden_units = [8]",
        "model.hidden_units = []",
    ],
)
def test_variants_learn_and_load_as_they_were_measured(clicks, options):
    trained = train(clicks, f"train.epoch = 3, validation.select = 'FROM clicks', {options}")
    assert trained["auc"] > 0.85
    assert clicks.row("FROM clicks TO EVALUATE m")["loss"] == pytest.approx(
        trained["loss"], abs=1e-6
    )


def test_l2_shrinks_what_ids_can_say(clicks):
    spreads = []
    for l2 in (0, 100):
        train(clicks, f"train.epoch = 2, model.hidden_units = [], embedding.l2 = {l2}")
        tables = clicks.load()._scorer.tables
        spreads.append(np.abs(tables[0]._chunks[0][:, :16]).mean())
    assert spreads[1] < spreads[0] / 10


def test_weights(db):
    db.sql(
        "CREATE TABLE t AS SELECT 'a' AS g, n % 2 = 0 AS clicked, if(clicked, 9, 1) AS w "
        "FROM range(1000) t(n)"
    )
    for option in ("train.weight = w", "model.weight_column = W"):
        train(db, f"train.epoch = 2, train.batch_size = 100, {option}", "FROM t")
        assert list(db.features()) == ["g"]
        assert db.scores("SELECT 'a' AS g") == pytest.approx(0.9, abs=0.04)
    negative = "SELECT g, clicked, -w AS w FROM t TO TRAIN DeepFM WITH train.weight = w LABEL clicked INTO m"
    assert "negative or infinite in 1,000 rows" in db.error(negative)


def test_epochs_and_steps_run_to_the_first_limit_on_all_rows(clicks):
    for options, steps in [("train.epoch = 2", 14), ("train.epoch = 2, train.max_steps = 5", 5)]:
        row = train(clicks, f"{options}, train.batch_size = 300, train.log_every_n_iter = 5")
        assert list(row) == ["model", "version", "rows", "seconds"]
        assert (row["rows"], clicks.load().metadata.steps) == (2000, steps)
    assert "Step 10: loss 0." in clicks.events.notices
    last = [event for event in clicks.events.of(events.Progress) if event.phase == "Training"][-1]
    assert (last.done, last.total) == (1500, 1500)


def test_verbose_0_reports_notices_alone(clicks):
    train(clicks, f"{QUICK}, train.verbose = 0")
    assert {type(event) for event in clicks.events} == {events.Notice}


def test_early_stopping_keeps_the_best_weights(db):
    noisy = "SELECT n % 1000 AS user_id, n % 2 = 0 AS g, hash('y' || n) % 10 < 3 + 4 * g::INT AS clicked"
    row = train(db, "embedding.l2 = 0, train.start = random", f"{noisy} FROM range(5000) t(n)")
    losses = [check.loss for check in db.events.of(events.Validated)]
    assert row["rows"] == 4500
    assert row["loss"] == pytest.approx(min(losses), abs=2e-4)
    assert max(losses) > row["loss"] + 0.005
    assert db.events.of(events.Validated)[0].epoch < 1
    assert db.events.of(events.Validated)[-1].epoch < 20


def test_patience_stops_a_fixed_run_early(clicks):
    train(clicks, "train.epoch = 500, train.patience = 1")
    assert clicks.events.of(events.Validated)[-1].epoch < 20


def test_metrics_come_from_the_validation_rows_alone(clicks):
    flipped = "SELECT * REPLACE (NOT clicked AS clicked, 'new' AS item) FROM clicks"
    row = train(
        clicks, f'train.epoch = 2, validation.select = "{flipped}", validation.metrics = [AUC, f1]'
    )
    assert list(row)[4:] == ["loss", "AUC", "f1"]
    assert row["AUC"] < 0.15
    assert clicks.features()["item"]["ids"] == 10


def test_validation_by_time_and_refit(db):
    db.sql(
        """CREATE TABLE t AS SELECT DATE '2026-01-01' + (n // 200)::INT AS day,
            if(n >= 1800 AND n % 2 = 0, 'new', 'u' || n % 4) AS u, u IN ('new', 'u1') AS clicked
        FROM range(2000) t(n) ORDER BY random()"""
    )
    held_out = train(db, "validation.by = day, validation.refit = false", "FROM t")
    assert (held_out["rows"], list(db.features()), db.features()["u"]["ids"]) == (1800, ["u"], 4)
    refitted = train(db, "validation.by = day, train.epoch = 3", "FROM t")
    assert (refitted["rows"], db.features()["u"]["ids"]) == (2000, 5)
    assert db.scores("SELECT 'new' AS u") > 0.8
    once = "validation.by = day, validation.refit = false"
    unrefitted = train(db, f"{once}, train.epoch = 3", "FROM t ORDER BY random()")
    assert refitted["loss"] == unrefitted["loss"], "measured before the refit, in any order of rows"
    assert train(db, f"{QUICK}, {once}, validation.split = 0.33", "FROM t")["rows"] == 1400


def test_refit_after_early_stopping_on_a_validation_query(clicks):
    options = "validation.select = 'FROM clicks OFFSET 1000', validation.refit = true"
    options += ", train.start = random"  # A fitted start would itself be the best here.
    assert train(clicks, options, "FROM clicks LIMIT 1000")["rows"] == 2000
    best = [check for check in clicks.events.of(events.Validated) if check.best][-1]
    assert best.step < clicks.load().metadata.steps <= 2 * best.step


def test_a_nan_loss_saves_nothing_and_the_session_goes_on(clicks):
    options = "model.optimizer = SGD, optimizer.learning_rate = 1e30"
    for limit in ("train.epoch = 1", "train.max_steps = 1"):
        message = clicks.error(
            f"FROM clicks TO TRAIN DeepFM WITH {options}, {limit} LABEL clicked INTO m"
        )
        assert "NaN" in message and "optimizer.learning_rate" in message
    assert clicks.rows("SHOW MODELS") == []
    assert train(clicks, QUICK)["version"] == 1


def test_a_table_too_large_for_memory_is_refused_before_the_worker_runs(clicks):
    column = "EMBEDDING(CATEGORY_HASH(item, 2000000000), 512)"
    message = clicks.error(f"FROM clicks TO TRAIN DeepFM COLUMN {column} LABEL clicked INTO m")
    assert "11,466.4 GiB" in message and "CATEGORY_HASH" in message
    assert events.Started("Counting") not in clicks.events
