"""The recurrent networks learn an order and a season, and the deep clustering finds clusters."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from parts import in_training
from sqlrec_runtime.catalog.loading import load_scorer
from sqlrec_runtime.features.encoded import Encoded, Tally

# Every text has the words 1 and 2 once. Only their order tells its class.
TABLES = """
CREATE TABLE texts AS
SELECT n, array_to_string(words, ',') AS content,
       (list_position(words, 1) < list_position(words, 2))::INT AS class
FROM (SELECT n, list(word ORDER BY hash(n || ' ' || word)) AS words
      FROM range(1200) t(n), range(8) w(word) WHERE word < 3 + n % 6 GROUP BY n);
CREATE MACRO wave(n) AS 50 + 20 * sin(n * 2 * pi() / 11.3);
CREATE TABLE windows AS
SELECT n, wave(n) AS c, if(n % 97 = 0, NULL, wave(n + 1)) AS a, wave(n + 2) AS d, wave(n + 3) AS b,
       concat(wave(n + 4), ',', wave(n + 5)) AS class
FROM range(600) t(n);
CREATE TABLE curves AS
SELECT n, n % 3 AS shape,
       [sin(i / 3 + 2 * shape) + hash(n || ' ' || i) % 1000 / 1000 FOR i IN range(24)] AS curve
FROM range(450) t(n)"""
WORDS = "COLUMN EMBEDDING(SEQ_CATEGORY_ID(content, 100, COMMA), 8, mean) LABEL class"
QUICK = "train.batch_size = 50, optimizer.learning_rate = 0.02"


@pytest.fixture(scope="module")
def db(shared_db):
    shared_db.sql(TABLES)
    return shared_db


@pytest.mark.parametrize(
    "model",
    [
        "StackedRNNClassifier WITH model.stack_units = [8, 8], model.model_type = 'gru'",
        "StackedBiLSTMClassifier WITH model.stack_units = [8], model.hidden_size = 8",
    ],
    ids=["gru", "lstm"],
)
def test_a_classifier_learns_an_order(db, model):
    db.sql(f"""SELECT content, class FROM texts WHERE n < 1000 TO TRAIN sqlflow_models.{model},
        model.n_classes = 2, train.epoch = 8, {QUICK} {WORDS} INTO m""")
    assert db.row("FROM texts WHERE n >= 1000 TO EVALUATE m")["accuracy"] > 0.97
    stored = db.load().stored
    assert "network.onnx" in stored.manifest.files
    odd = db.sql("FROM (VALUES (NULL), (''), ('2'), ('1,2,999'), (repeat('2,1,', 9))) t(content)")
    scorers = load_scorer(stored), in_training(stored)
    columns = {"content": odd.arrow()["content"].combine_chunks()}
    found = [each.outputs(Encoded.of(each.encoder.encode(columns, Tally()))) for each in scorers]
    np.testing.assert_allclose(*found, atol=1e-4)


def test_a_window_learns_a_season(db):
    db.sql(f"""SELECT c, a, d, b, class FROM windows WHERE n < 500
        TO TRAIN sqlflow_models.RNNBasedTimeSeriesModel
        WITH model.n_in = 4, model.stack_units = [24], model.n_out = 2, model.model_type = "lstm",
        validation.metrics = "MeanAbsoluteError,MeanSquaredError", train.epoch = 20, {QUICK}
        LABEL class INTO m""")
    found = db.scores("FROM windows WHERE n BETWEEN 500 AND 570 ORDER BY n")
    wanted = 50 + 20 * np.sin((np.arange(500, 571)[:, None] + [4, 5]) * 2 * np.pi / 11.3)
    assert np.abs(found - wanted).mean() < 2  # The last value as a forecast is off by 10.
    assert "network.onnx" in db.load().stored.manifest.files


def test_deep_clustering_finds_the_shapes(db):
    db.sql("""SELECT curve FROM curves TO TRAIN sqlflow_models.DeepEmbeddingClusterModel
        WITH model.n_clusters = 3, model.pretrain_epochs = 5, model.pretrain_lr = 1, model.loss = kld,
        model.pretrain_cbreduce_factor = 0.1, model.train_max_iters = 800, train.batch_size = 32 INTO m""")
    found = db.sql("FROM curves TO PREDICT class WITH predict.extra_outputs = far USING m").df()
    assert adjusted_rand_score(found["shape"], found["class"]) > 0.99
    for words in ("lowered to 0.01", "model.loss has no effect", "cbreduce_factor has no effect"):
        assert words in db.events.notices
    refined = db.load().metadata.steps - 5 * (450 // 32)
    assert 0 < refined < 800

    db.sql("""SELECT curve FROM curves TO TRAIN DeepEmbeddingClusterModel WITH model.n_clusters = 3,
        model.pretrain_epochs = 5, model.pretrain_lr = 1, model.train_max_iters = 0,
        train.batch_size = 32 INTO m""")
    before = db.sql("FROM curves TO PREDICT class WITH predict.extra_outputs = far USING m").df()
    assert found.far.mean() < before.far.mean()


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("SELECT content, class FROM texts TO TRAIN StackedRNNClassifier", "needs a sequence"),
        ("SELECT n, class FROM texts TO TRAIN RNNBasedTimeSeriesModel", "a row has 1 beside"),
        ("SELECT n > 1 AS b, class FROM texts TO TRAIN RNNBasedTimeSeriesModel", "only numbers"),
        ("FROM texts TO TRAIN DeepEmbeddingClusterModel", "learns without a label"),
    ],
)
def test_refusals(db, statement, words):
    assert words in db.error(f"{statement} LABEL class INTO m")
