"""Scripts in SQLFlow's style, on scikit-learn's iris and diabetes data and on Adult."""

import json

import numpy as np
import pyarrow as pa
import pytest
import xgboost
from sklearn import datasets, metrics

from sqlrec_runtime.spec import events
from support import underlined

FAMILIES = {
    "DNN": "model.hidden_units = [32, 16], train.epoch = {epochs}",
    "Linear": "train.epoch = {epochs}",
    "DNNLinearCombined": "model.dnn_hidden_units = [32], train.epoch = {epochs}",
    "BoostedTrees": "model.n_batches_per_layer = 1, model.n_trees = 50, model.max_depth = 3",
}
XGBOOST = "objective = '{objective}', train.num_boost_round = 40, eta = 0.1, max_depth = 3"


@pytest.fixture(scope="module")
def db(shared_db):
    iris, diabetes = datasets.load_iris(), datasets.load_diabetes(scaled=False)
    flowers = ["sepal_length", "sepal_width", "petal_length", "petal_width", "class"]
    for name, table in {
        "iris": pa.table([*iris.data.T, iris.target], flowers),
        "diabetes": pa.table(
            [*diabetes.data.T, diabetes.target.astype(int)], [*diabetes.feature_names, "target"]
        ),
    }.items():
        shared_db.sql(f"CREATE SCHEMA {name}")
        for part, is_test in (("train", False), ("test", True)):
            shared_db.register("part", table.filter((np.arange(len(table)) % 5 == 0) == is_test))
            shared_db.sql(f"CREATE TABLE {name}.{part} AS FROM part")
    return shared_db


def whole_script(db, data, model, options, label, metric):
    """Returns the metric, the predictions and the columns by importance."""
    _, written, measured, explained = db.run(
        db.check(f"""
        SELECT * FROM {data}.train TO TRAIN {model} WITH {options} LABEL {label}
        INTO sqlflow_models.my_model;
        SELECT *, {label} AS truth FROM {data}.test TO PREDICT {data}.predict.{label}
        USING sqlflow_models.my_model;
        SELECT * FROM {data}.test TO EVALUATE sqlflow_models.my_model
        WITH validation.metrics = "{metric}" LABEL {label} INTO {data}.evaluation;
        SELECT * FROM {data}.test LIMIT 2000 TO EXPLAIN sqlflow_models.my_model
        WITH summary.plot_type = "bar", summary.alpha = 1, summary.sort = True""")
    )
    assert written.rows()[0]["table"] == f"{data}.predict"
    predictions = db.sql(f"FROM {data}.predict").df()
    return measured.rows()[0][metric], predictions, [row["feature"] for row in explained.rows()]


def cases(purpose, objective, epochs):
    premade = [(name + purpose, text.format(epochs=epochs)) for name, text in FAMILIES.items()]
    every = [*premade, ("xgboost.gbtree", XGBOOST.format(objective=objective))]
    return pytest.mark.parametrize(("model", "options"), every, ids=[name for name, _ in every])


@cases("Classifier", "multi:softprob", 30)
def test_iris(db, model, options):
    accuracy, found, ranked = whole_script(db, "iris", model, options, "class", "Accuracy")
    assert accuracy == pytest.approx(metrics.accuracy_score(found["truth"], found["class"]))
    assert accuracy >= 0.9 and ranked[0].startswith("petal")
    assert found["class_probability"].between(1 / 3, 1).all()


@cases("Regressor", "reg:squarederror", 4)
@pytest.mark.long
def test_diabetes(db, model, options):
    r2, found, ranked = whole_script(db, "diabetes", model, options, "target", "r2_score")
    assert r2 == pytest.approx(metrics.r2_score(found["truth"], found["target"]))
    assert r2 > 0.35 and {"bmi", "s5"} & set(ranked[:2])


@pytest.mark.long
@cases("Classifier", "binary:logistic", 2)
def test_adult(db, real_data, model, options):
    db.sql("CREATE SCHEMA IF NOT EXISTS adult")
    for part in ("train", "test"):
        db.sql(f"CREATE OR REPLACE TABLE adult.{part} AS FROM '{real_data}/adult/{part}.csv'")
    auc, found, ranked = whole_script(db, "adult", model, options, "income_gt_50k", "AUC")
    chances = found["income_gt_50k_probability"]
    assert auc == pytest.approx(metrics.roc_auc_score(found["truth"], chances))
    assert list(found["income_gt_50k"]) == list(chances >= 0.5)
    assert auc > 0.9 and "fnlwgt" not in ranked[:5]


@pytest.mark.parametrize("seed", ["", ", train.seed = 1", ", train.seed = 2"])
def test_the_defaults_suit_120_rows(db, seed):
    db.sql(f"""SELECT * FROM iris.train TO TRAIN DNNClassifier
        WITH model.n_classes = 3, model.hidden_units = [10, 10], train.epoch = 10 {seed}
        LABEL class INTO m""")
    assert db.row("FROM iris.test TO EVALUATE m")["accuracy"] >= 0.9


def test_the_two_parts_have_their_own_columns_and_optimizers(db):
    db.events.clear()
    row = db.row("""SELECT * FROM iris.train TO TRAIN sqlflow_models.DNNLinearCombinedClassifier
        WITH model.dnn_hidden_units = [8], train.max_steps = 100, validation.steps = 1,
             model.dnn_optimizer = "RMSPropOptimizer", dnn_optimizer.learning_rate = 0.01,
             linear_optimizer.l1_regularization_strength = 1000, validation.throttle_secs = 600,
             validation.start_delay_secs = 600, validation.select = "SELECT * FROM iris.test"
        COLUMN BUCKET(sepal_length, [5, 6]), sepal_width FOR linear_feature_columns
        COLUMN DENSE(petal_length), NUMERIC(petal_width, 1) FOR dnn_feature_columns
        LABEL class INTO m""")
    assert "limits the rows to 8 of 30" in db.events.notices and row["accuracy"] > 0.6
    assert [each.step for each in db.events.of(events.Validated)] == [100], "none before the delay"
    model = db.load()
    assert model.metadata.steps == 100
    # Ftrl's L1 zeroes the linear part alone.
    assert not model._scorer.keras_network.network.arrange.kernel.numpy().any()
    assert not any(chunk.any() for table in model._scorer.tables for chunk in table._chunks)


def test_a_booster_is_xgboosts_own_with_categories_and_missing_values(db):
    query = """SELECT nullif(n % 7, 0)::DOUBLE AS x, 'c' || n % 11 AS c,
        n % 7 = 0 OR n % 11 IN (2, 5, 9) AS y FROM range(2000) t(n)"""
    db.sql(f"{query} TO TRAIN XGBClassifier WITH n_estimators = 20, max_depth = 2 LABEL y INTO own")
    assert db.row(f"{query} TO EVALUATE own")["accuracy"] == 1
    (file,) = db.models.glob("own/files/*/xgboost.json")
    assert xgboost.Booster(model_file=file).feature_types == ["q", "c"]
    assert json.loads(file.read_text())["learner"]["objective"]["name"] == "binary:logistic"


@pytest.mark.parametrize(
    "model",
    [
        "xgboost.dart WITH train.num_boost_round = 10, rate_drop = 0.1, validation.select = ''",
        "xgboost.gblinear WITH eval_metric = accuracy_score, train.batch_size = 20",
        "xgboost.XGBRFClassifier WITH n_estimators = 10, train.num_workers = 2",
        "XGBClassifier WITH early_stopping_rounds = 2, eval_metric = 'merror,f1', validation.refit = true",
    ],
)
def test_other_boosters(db, model):
    db.sql(f"FROM iris.train TO TRAIN {model} LABEL class INTO m")
    assert db.row("FROM iris.test TO EVALUATE m")["accuracy"] >= 0.85


def test_a_ranker_orders_each_group(db):
    query = "SELECT n // 10 AS q, sin(n) AS x, (sin(n) > 0.5)::INT AS y FROM range(1000) t(n)"
    row = db.row(f"""{query} TO TRAIN XGBRanker WITH validation.group = q, validation.split = 0.2,
        validation.metrics = 'ndcg@3', n_estimators = 5 LABEL y INTO m""")
    assert row["ndcg@3"] > 0.99 and list(db.features()) == ["x"]


def test_a_vector_label(db):
    query = "SELECT sin(n) AS x, [3 * sin(n), 10 - sin(n)] AS y FROM range(500) t(n)"
    db.sql(f"""{query} TO TRAIN LinearRegressor WITH model.label_dimension = 2, train.epoch = 20,
        model.loss = Huber, loss.delta = 2 LABEL y INTO m""")
    np.testing.assert_allclose(db.scores("SELECT 0.5 AS x"), [[1.5, 9.5]], atol=0.2)


def test_an_option_without_meaning_gets_a_notice(db):
    db.check("""FROM t TO TRAIN BoostedTreesClassifier WITH model.center_bias = True,
        train.epoch = 3 LABEL y INTO m; FROM t TO EVALUATE m WITH predict.num_workers = 2;
        FROM t TO TRAIN xgboost.gbtree WITH silent = True, importance_type = gain LABEL y INTO m""")
    names = "model.center_bias train.epoch predict.num_workers silent importance_type"
    for name in names.split():
        assert f"{name} has no effect" in db.events.notices


@pytest.mark.parametrize(
    ("clause", "place", "words"),
    [
        ("xgboost.gbtree WITH max_dept = 2", "max_dept", "Did you mean max_depth?"),
        ("DNNClassifier WITH model.loss = Poisson", "Poisson", "does not suit"),
        ("XGBRegressor WITH objective = 'multi:softmax'", "'multi:softmax'", "does not suit"),
        ("xgboost.gbtree WITH objective = binary:logistic", "binary:logistic", "3 classes"),
        (
            "LR WITH validation.select = 'DELETE FROM iris.test'",
            "'DELETE FROM iris.test'",
            "a query",
        ),
        ("LR WITH validation.select = ';'", "';'", "a query"),
        ("LR WITH validation.select = '/* */'", "'/* */'", "a query"),
        ("sqlflow_models.GCN", "sqlflow_models.GCN", "not supported"),
        ("sqlflow_models.Mine", "sqlflow_models.Mine", "a package of another name"),
        ("DNNEstimator", "DNNEstimator", "DNNClassifier or DNNRegressor"),
        ("LSTMBasedTimeSeriesModel", "LSTMBasedTimeSeriesModel", "model.model_type = lstm"),
        ("zoo/models:v1/DNNClassifier", "zoo/models:v1/DNNClassifier", "alone: DNNClassifier."),
        ("xgboost.gbtree WITH missing = 0.0", "missing", "NULL in the query"),
        ("DNNClassifier WITH model.warm_start_from = m", "model.warm_start_from", "USING"),
        ("DNNClassifier WITH train.max_steps = 0", "0", "or be left out"),
        ("DNNClassifier WITH optimizer.rho = 0.9", "optimizer.rho", "it: Adadelta, RMSprop."),
        ("xgboost.gbtree WITH validation.metrics = aucpr", "aucpr", "Write pr_auc."),
        ("xgboost.gbtree WITH validation.metrics = map", "map", "as in map@10"),
        ("randomforests WITH tree_num = 2, n_estimators = 3", "tree_num", "Give one"),
    ],
)
def test_refusals(db, clause, place, words):
    message = db.error(f"FROM iris.train TO TRAIN {clause} LABEL class INTO m")
    assert words in message and underlined(message) == place


def test_other_names_of_our_models(db):
    db.sql("FROM iris.train TO TRAIN randomforests WITH tree_num = 3 LABEL class INTO m")
    booster = xgboost.Booster(model_file=bytearray(db.load().stored.read("xgboost.json")))
    assert (db.load().metadata.type, len(booster.get_dump())) == ("XGBRFClassifier", 3 * 3)
    renamed = "SELECT * RENAME (class AS kind) FROM iris.test"
    explained = db.rows(f"{renamed} TO EXPLAIN m WITH label_column = kind")
    assert explained == db.rows("FROM iris.test TO EXPLAIN m")

    db.check("FROM iris.train TO TRAIN sqlflow_models.RawDNNClassifier LABEL class INTO m")
    db.sql("""FROM iris.train TO TRAIN sqlflow_models.dnnclassifier_functional_model
        WITH model.n_classes = 3, model.hidden_units = [8], model.learning_rate = 0.02,
        train.epoch = 5, validation.metrics = "CategoricalAccuracy" LABEL class INTO m""")
    saved = db.load().metadata
    assert (saved.type, saved.options["optimizer.learning_rate"]) == ("DNNClassifier", 0.02)
    assert saved.metrics["CategoricalAccuracy"] > 0.7


def test_the_options_of_adanet_get_a_notice(db):
    given = {"layer_size": 20, "optimizer": "Adagrad", "complexity_penalty": 0.1}
    options = ", ".join(f"model.{name} = {value}" for name, value in given.items())
    db.sql(f"""FROM iris.train TO TRAIN sqlflow_models.AutoClassifier
        WITH model.n_classes = 3, model.members = linear, {options} LABEL class INTO m""")
    for name in given:
        assert f"model.{name} has no effect here: it is AdaNet's" in db.events.notices
