"""The classical models find what was planted, and agree with their libraries used directly."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score, roc_auc_score
from sklearn.svm import OneClassSVM
from statsmodels.tsa.arima.model import ARIMA
from statsmodels.tsa.seasonal import STL

import sqlrec
from http_server import serving
from support import run_here, underlined

TABLES = """
CREATE MACRO uniform(n, seed) AS hash(seed || n) % 1000000 / 1e6;
CREATE MACRO noise(n, seed) AS
    2 * (uniform(n, seed || 'a') + uniform(n, seed || 'b') + uniform(n, seed || 'c') - 1.5);
CREATE TABLE blobs AS
SELECT n, [0, 0, 0, 1, 1, 2][n % 6 + 1] AS blob, (10 * blob + noise(n, 'x'))::FLOAT AS x,
       (10 * (blob = 1)::INT + noise(n, 'y'))::FLOAT AS y, 'abc'[n % 7 % 3 + 1] AS kind
FROM range(300) t(n);
CREATE TABLE loans AS
SELECT n, uniform(n, 'd') + n * 1e-10 AS debt, 20 + 50 * uniform(n, 'a') + n * 1e-10 AS age,
       ['rent', 'own', NULL][n % 3 + 1] AS home,
       uniform(n, 'p') < 1 / (1 + exp(6 * debt - 4 - (n % 3 = 1)::INT)) AS paid
FROM range(2000) t(n);
CREATE TABLE sales AS
SELECT n, DATE '2026-01-05' + n::INT AS day,
       100 + n / 5 + [0, 2, 4, 6, 20, 40, -30][n % 7 + 1] + noise(n, 's') AS sold
FROM range(154) t(n)"""
ARIMA_OF = "TO TRAIN sqlflow_models.ARIMAWithSTLDecomposition WITH"
MODELS = {
    "km": """SELECT x, y, blob FROM blobs TO TRAIN kmeans
             WITH center_count = 3, excluded_columns = blob, idx_table_name = main.members""",
    "svm": "SELECT x, y FROM blobs TO TRAIN sqlflow_models.OneClassSVM WITH model.nu = 0.05",
    "card": "SELECT debt, age, home, paid FROM loans TO TRAIN sqlflow_models.ScoreCard LABEL paid",
    "arima": f"""SELECT day, sold FROM sales WHERE n < 140 ORDER BY hash(n) {ARIMA_OF}
                 model.order = [1, 1, 1], model.period = [7, 30], model.date_format = "%Y-%m-%d",
                 model.forecast_start = '2026-05-25', model.forecast_end = '2026-06-07' LABEL sold""",
}


@pytest.fixture(scope="module")
def shown(shared_db):
    shared_db.sql(TABLES)
    return {name: shared_db.sql(f"{text} INTO {name}").df() for name, text in MODELS.items()}


@pytest.fixture
def db(shared_db, shown):
    shared_db.events.clear()
    return shared_db


def test_kmeans_finds_the_clusters_that_scikit_learn_finds(db):
    found = db.sql("FROM members").df()
    assert list(found) == ["x", "y", "blob", "cluster_index", "distance"]
    assert (found.cluster_index == found.blob).all()  # Both are numbered by size.
    points = found[["x", "y"]].to_numpy(np.float64)
    peer = KMeans(3, n_init=10, random_state=0).fit(points)
    assert adjusted_rand_score(peer.labels_, found.cluster_index) == 1
    np.testing.assert_allclose(found.distance, peer.transform(points).min(axis=1), atol=1e-6)


def test_kmeans_takes_categories_weights_and_missing_numbers(db):
    db.sql("""SELECT if(n % 10 = 0, NULL, if(n = 1, 'inf', 0.1 * uniform(n, 'x'))) AS x, kind,
        1 + n % 2 AS w FROM blobs TO TRAIN kmeans WITH train.weight = w INTO m""")
    found = db.sql("SELECT NULL::DOUBLE AS x, kind FROM blobs TO PREDICT c USING m").df()
    assert adjusted_rand_score(found.kind, found.c) == 1
    db.sql("""FROM (VALUES (0, 3), (4, 1), (100, 1)) t(x, w) TO TRAIN kmeans
        WITH center_count = 2, train.weight = w INTO m""")
    assert db.row("SELECT 0 AS x TO PREDICT c WITH predict.extra_outputs = d USING m")["d"] == 1


def test_an_edited_program_finds_other_clusters(db, tmp_path):
    run = run_here(db, "SELECT x, y FROM blobs TO TRAIN kmeans INTO edited", tmp_path / "out")
    (program,) = (tmp_path / "out").rglob("program.py")
    program.write_text(program.read_text().replace('"center_count": 3', '"center_count": 4'))
    run()
    assert set(db.scores("FROM blobs", "edited")) == {0, 1, 2, 3}


def test_the_svm_finds_outliers(db):
    far = "FROM (VALUES (0, 0), (10, 10), (20, 0), (-15, 30), (10, -25), (60, 0)) t(x, y)"
    assert db.scores(far, "svm")[3:].tolist() == [-1, -1, -1]
    assert 0.92 < (db.scores("FROM blobs", "svm") == 1).mean() < 0.97


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ("x, y", {}),
        ("x, y", {"kernel": "linear", "nu": 0.9}),
        ("x, y", {"kernel": "poly", "degree": 2, "coef0": 1, "gamma": 0.01, "nu": 0.8}),
        ("x, y", {"kernel": "sigmoid", "gamma": 0.001}),
        ("x, y, kind", {"nu": 0.1}),
        ("x, y, kind", {"gamma": "auto", "shrinking": False}),
    ],
)
def test_the_svm_agrees_with_scikit_learn(db, columns, options):
    typed = ", ".join(f"model.{k} = {v}" for k, v in (options | {"tol": 1e-7}).items())
    db.sql(f"SELECT {columns} FROM blobs TO TRAIN OneClassSVM WITH {typed} INTO m")
    found = db.sql('FROM blobs TO PREDICT p WITH predict.extra_outputs = "score" USING m').df()
    points = pd.get_dummies(found[columns.split(", ")]).to_numpy(np.float64)
    points = np.pad(points, [(0, 0), (0, 2 * ("kind" in columns))])  # For NULL and unseen ids
    peer = OneClassSVM(tol=1e-7, **options).fit(points)
    expected = peer.decision_function(points)
    np.testing.assert_allclose(found.score, expected, atol=1e-4 * np.abs(expected).max())
    is_clear = np.abs(expected) > 1e-3 * np.abs(expected).max()
    assert (found.p == peer.predict(points))[is_clear].all()


def test_the_svm_says_when_it_samples_or_stops_short(db):
    options = "model.max_rows = 100, model.max_iter = 2, model.verbose = true, train.epoch = 3"
    assert (
        db.row(f"SELECT x, y FROM blobs TO TRAIN OneClassSVM WITH {options} INTO m")["rows"] == 100
    )
    for words in ("100 of the 300 rows", "reached model.max_iter", "train.epoch has no effect"):
        assert words in db.events.notices


def test_the_score_card_agrees_with_pandas_and_scikit_learn(db, shown):
    found = db.sql("FROM loans TO PREDICT p WITH predict.extra_outputs = points USING card").df()
    bins = {name: pd.qcut(found[name], 5, labels=False) for name in ("debt", "age")}
    bins["home"], overall = found.home.fillna("none"), found.paid.mean()
    rates = pd.DataFrame({k: found.paid.groupby(v).transform("mean") for k, v in bins.items()})
    evidence = np.log(rates / (1 - rates) * (1 - overall) / overall)
    expected = LogisticRegression().fit(evidence, found.paid).predict_proba(evidence)[:, 1]
    np.testing.assert_allclose(found.p_probability, expected, atol=1e-4)
    assert roc_auc_score(found.paid, found.p_probability) > 0.8
    odds = expected / (1 - expected)
    np.testing.assert_allclose(found.points, 600 + 20 * np.log2(odds / 20), atol=0.05)

    card = shown["card"].fillna({"bin": "none"}).set_index("column")
    assert card.loc["debt"].points.is_monotonic_decreasing and set(card.loc["debt"].rows) == {400}
    by_hand = sum(card.loc[name].points.to_numpy()[bins[name]] for name in ("debt", "age"))
    by_hand += bins["home"].map(card.loc["home"].set_index("bin").points)
    np.testing.assert_allclose(found.points, by_hand, atol=1e-3)


def test_a_score_card_takes_given_bins_and_is_validated(db):
    card = db.rows("""SELECT debt, paid OR debt < 0.1 AS paid FROM loans TO TRAIN ScoreCard
        WITH validation.split = 0.2 COLUMN BUCKET(debt, [0.1, 0.5]) LABEL paid INTO m""")
    assert [row["bin"] for row in card] == ["[-inf, 0.1)", "[0.1, 0.5)", "[0.5, inf)"]
    assert np.isfinite(card[0]["points"]) and "On the validation rows" in db.events.notices
    assert db.row("FROM loans TO EVALUATE m")["auc"] > 0.7


def test_the_forecast_has_the_season_and_agrees_with_statsmodels(db, shown):
    sales, forecast = db.sql("FROM sales ORDER BY n").df(), shown["arima"]
    assert forecast.time.tolist() == sales.day[140:].tolist()
    assert np.abs(forecast.prediction - sales.sold[140:].to_numpy()).max() < 4
    rest, seasons = sales.sold[:140].to_numpy(), 0
    for period in (7, 30):
        season = STL(rest, period=period).fit().seasonal
        rest, seasons = rest - season, seasons + np.tile(season[-period:], 2)[:14]
    expected = ARIMA(rest, order=(1, 1, 1), trend="t").fit().forecast(14) + seasons
    np.testing.assert_allclose(forecast.prediction, expected, atol=0.02)

    later = "FROM sales WHERE n >= 140 ORDER BY n"
    np.testing.assert_allclose(db.scores(later, "arima"), forecast.prediction)
    assert db.row(f"{later} TO EVALUATE arima")["r2"] > 0.98
    assert db.row("FROM sales WHERE n < 140 TO EVALUATE arima")["r2"] > 0.98


def test_a_forecast_without_seasons_or_differences_returns_to_the_mean(db):
    rows = "SELECT day, 50 + noise(n, 's') + noise(n + 1, 's') AS sold FROM sales ORDER BY n"
    shown = db.sql(
        f"{rows} {ARIMA_OF} model.order = [2, 0, 0], model.period = [] LABEL sold INTO m"
    )
    expected = ARIMA(db.sql(rows).df().sold.to_numpy(), order=(2, 0, 0)).fit().forecast(10)
    np.testing.assert_allclose(shown.df().prediction, expected, atol=0.01)


@pytest.mark.parametrize(
    ("date", "options", "following"),
    [
        ("DATE '2020-01-01' + to_months(n)", "", "2024-01-01"),
        ("last_day(DATE '2020-02-01' + to_months(n))", "", "2024-02-29"),
        ("TIMESTAMP '2026-01-01 00:00:07' + to_minutes(n)", "", "2026-01-01 00:48:07"),
        (
            "strftime(DATE '2026-01-01' + n, '%d/%m/%Y')",
            ", model.date_format = '%d/%m/%Y'",
            "2026-02-18",
        ),
        ("strftime(DATE '2026-01-01' + 7 * n, '%Y%m%d')::INT", "", "2026-12-03"),
    ],
)
def test_steps_of_any_size_with_a_gap(db, date, options, following):
    rows = f"""SELECT {date} AS t, [5, 6, 7, 1][n % 4 + 1] + noise(n, 'v') / 100 AS v
        FROM (SELECT range::INT AS n FROM range(52))"""
    shown = db.rows(
        f"{rows} WHERE n < 48 AND n != 9 {ARIMA_OF} model.period = 4{options} LABEL v INTO m"
    )
    assert str(shown[0]["time"]) == following and "lacks 1 date" in db.events.notices
    assert "different in every row" not in db.events.notices
    np.testing.assert_allclose([row["prediction"] for row in shown], [5, 6, 7, 1], atol=0.1)
    np.testing.assert_allclose(db.scores(f"{rows} WHERE n >= 48"), [5, 6, 7, 1], atol=0.1)


def test_other_statements_work_without_a_label(db):
    for model in ("km", "svm"):
        assert db.rows(f"FROM blobs TO EXPLAIN {model}")[0]["importance"] > 0
        moved = db.rows(f"SELECT x + 30 AS x, y FROM blobs TO MONITOR {model}")
        assert [row["status"] for row in moved] == ["drift", "ok", "drift"]
        assert {row["status"] for row in db.rows(f"FROM blobs TO MONITOR {model}")} == {"ok"}
    shares = db.sql("FROM members TO EXPLAIN km USING ShapExplainer").df().sum(axis=1)
    np.testing.assert_allclose(-shares, db.sql("FROM members").df().distance, atol=1e-6)


ROW = {"x": 10, "y": 10, "debt": 0.2, "age": None, "home": "boat", "day": "2026-05-25"}
ELSEWHERE = f"""
import json, sys
sys.modules.update(tensorflow=None, sklearn=None, statsmodels=None)
import sqlrec
print(json.dumps([sqlrec.load_model(n, sys.argv[1]).predictions([{ROW}]) for n in {list(MODELS)}]))
try:
    sqlrec.connect(":memory:").sql("SELECT 1 AS a {ARIMA_OF} model.period = 7 LABEL a INTO m")
except sqlrec.Error as error:
    print(error)
"""


def test_they_score_and_serve_without_their_libraries(db, shown):
    done = subprocess.run(
        [sys.executable, "-c", ELSEWHERE, db.models], capture_output=True, text=True
    )
    assert "pip install 'sqlrec[forecast]'" in done.stdout, done.stderr
    found = json.loads(done.stdout.splitlines()[0])
    (cluster,), (outlier,), (card,), forecast = found
    assert cluster["prediction"] == 1 and cluster["distance"] < 0.5
    assert set(outlier) == {"prediction", "score"} and card["prediction"] and card["points"] > 550
    assert forecast == pytest.approx([shown["arima"].prediction[0]])
    with serving(db, *MODELS) as server:
        for name, expected in zip(MODELS, found, strict=True):
            reply = server.http.post(f"v1/models/{name}:predict", json={"instances": [ROW]})
            assert reply.json()["predictions"] == expected


XY, SOLD = "SELECT x, y FROM blobs TO TRAIN", "SELECT day, sold FROM sales"


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("FROM blobs TO EVALUATE km LABEL blob", "nothing to measure it against"),
        ("FROM blobs TO PROMOTE svm AS prod", "nothing to measure it against"),
        ("FROM blobs TO EXPLAIN km WITH label_col = blob", "only a model with one label"),
        ("SELECT 1 AS x TO RECOMMEND 3 FROM (SELECT 2 AS y) USING km", "no score to rank"),
        ("FROM blobs TO PREDICT p WITH predict.output = probability USING km", "has no label"),
        ("FROM blobs TO PREDICT p WITH predict.extra_outputs = P USING svm", "P is the target"),
        ("EXPORT MODEL km TO 'out'", "no form to export"),
        (f"{XY} kmeans LABEL y INTO m", "learns without a label"),
        (f"{XY} kmeans USING km INTO m", "Leave USING out"),
        (f"{XY} kmeans WITH range.center_count = [2, 5] INTO m", "has no search"),
        (f"{XY} kmeans WITH center_count = 301 INTO m", "300 rows cannot make 301"),
        (f"{XY} kmeans WITH idx_table_name = blobs INTO m", "The query reads blobs"),
        (f"{XY} kmeans WITH excluded_columns = x, train.ignore = y INTO m", "Give one"),
        (f"{XY} OneClassSVM WITH model.gamma = wide INTO m", "scale"),
        (f"{XY} OneClassSVM WITH train.positive_label = 1 INTO m", "takes no train.positive_label"),
        ("FROM blobs TO TRAIN ScoreCard LABEL blob INTO m", "must have two values"),
        (f"FROM sales {ARIMA_OF} model.period = 7 LABEL sold INTO m", "one column of dates"),
        (f"{SOLD} {ARIMA_OF} model.period = 100 LABEL sold INTO m", "must occur twice"),
        (f"{SOLD} {ARIMA_OF} model.forecast_end = soon LABEL sold INTO m", "'soon' is no date"),
        (f"{SOLD} {ARIMA_OF} model.forecast_end = '2999-01-01' LABEL sold INTO m", "at most"),
        (f"{SOLD} {ARIMA_OF} model.forecast_start = '2020-01-01' LABEL sold INTO m", "starts at"),
        (f"{SOLD}, range(2) {ARIMA_OF} model.period = 7 LABEL sold INTO m", "GROUP BY day"),
        (f"{SOLD} WHERE n % 9 < 2 {ARIMA_OF} model.period = 7 LABEL sold INTO m", "evenly spaced"),
        (f"SELECT kind, x FROM blobs {ARIMA_OF} model.period = 7 LABEL x INTO m", "date_format"),
        ("SELECT DATE '2040-01-01' AS day TO PREDICT p USING arima", "later model.forecast_end"),
    ],
)
def test_refusals(db, statement, words):
    assert words in db.error(statement)


def test_the_table_of_clusters_replaces_only_its_like(db):
    with pytest.raises(sqlrec.Error, match="holds other data") as caught:
        db.sql(f"{XY} kmeans WITH idx_table_name = loans INTO never")
    assert underlined(caught.value) == "loans" and db.value("SELECT count(*) FROM loans") == 2000
    for count in (3, 2):
        db.sql(f"{XY} kmeans WITH center_count = {count}, idx_table_name = again INTO m")
        assert db.value("SELECT count(DISTINCT cluster_index) FROM again") == count
