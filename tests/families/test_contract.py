"""What every model of the catalog must do. tests/events adds what only lists have."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score

from parts import in_training
from sqlrec_runtime.catalog.loading import family_of, load_scorer
from sqlrec_runtime.catalog.models import all_models
from sqlrec_runtime.families.auto import declaration as auto
from sqlrec_runtime.families.network.family import Networks
from sqlrec_runtime.features.encoded import Encoded, Tally
from sqlrec_runtime.store.references import ModelRef
from sqlrec_runtime.store.store import open_store

# Items suit the users of their own half. The probes are held out, then unseen, then missing.
ROWS = """CREATE TABLE everything AS
SELECT n, n % 20 AS user_id, 'i' || hash(n) % 10 AS item, (user_id % 2)::VARCHAR || item AS pair,
       user_id % 2 = item[2]::INT % 2 AS y, y::INT + 0.1 * sin(n) AS amount, n % 3 = 0 AS other,
       if(n % 7 = 0, NULL, 100 * cos(n) ** 3) AS price, [n % 3, n % 5][:n % 3] AS tags,
       ['i' || n % 10, 'i' || n // 3 % 10][:n % 3] AS history, n % 4 || ':0.5,7:' || n % 3 AS weights,
       [sin(2 * n), cos(5 * n)] AS place, (n % 6)::INT AS slot,
       TIMESTAMP '2026-01-01' + to_hours(n) AS seen
FROM range(1800) t(n);
CREATE TABLE t AS FROM everything WHERE n >= 200;
CREATE TABLE probes AS FROM everything WHERE n < 200
UNION ALL BY NAME
SELECT * REPLACE (n + 5000 AS n, 99 + n AS user_id, 'new' || n AS item, 'x' AS pair, 1e9 * sin(n) AS price,
    [77, NULL] AS tags, ['new', NULL, 'i1', 'i2', 'i3'] AS history, '9:3' AS weights, -n AS slot)
FROM everything WHERE n < 20
UNION ALL BY NAME SELECT 9000 AS n ORDER BY n"""
EVERY_FUNCTION = """COLUMN EMBEDDING(user_id, 4, fallback_buckets = 3, dynamic_dim = [80]), item, pair,
    price, BUCKET(price, [0, 10]), DENSE(place, 2), EMBEDDING(tags, 4, mean), CATEGORY_ID(slot, 6),
    INDICATOR(slot), WEIGHTED_CATEGORY(SPARSE(weights)), CATEGORY_HASH(item, 30), seen,
    CROSS([slot, tags], 40), SEQUENCE(history, 3, share = item)"""
PLAIN_FUNCTIONS = EVERY_FUNCTION.replace(", fallback_buckets = 3, dynamic_dim = [80]", "")
SIDES = "COLUMN user_id, price FOR user COLUMN item FOR item"
EVENTS = "COLUMN user_id FOR user COLUMN item FOR item COLUMN seen FOR time"
MODELS = all_models()
NAMES = [model.name for model in MODELS]
NETWORKS = [model.name for model in MODELS if isinstance(family_of(model), Networks)]
OF_EVENTS = {
    "Popular": "",
    "ItemKNN": "",
    "EASE": "",
    "ALS": ", model.dim = 2, model.l2 = 1",
    "NextItem": "",
    "GraphFilter": ", model.rank = 2",
    "ChebyCF": ", model.rank = 2",
    "SASRec": ", train.epoch = 20, model.dim = 8",
    "Recommender": ", model.members = [ItemKNN]",
}
# These take no label, or only some columns. That they learn is tested beside this file.
OWN_STATEMENTS = {
    "kmeans": f"FROM t TO TRAIN {{}} {PLAIN_FUNCTIONS}",
    "OneClassSVM": f"FROM t TO TRAIN {{}} WITH train.ignore = n {PLAIN_FUNCTIONS}",
    "DeepEmbeddingClusterModel": f"""FROM t TO TRAIN {{}} WITH model.pretrain_epochs = 2,
        model.train_max_iters = 20, model.kmeans_init = 1 {PLAIN_FUNCTIONS}""",
    "ARIMAWithSTLDecomposition": """SELECT seen, amount FROM everything WHERE n < 150
        TO TRAIN {} LABEL amount""",
    "RNNBasedTimeSeriesModel": """SELECT price, place, slot, amount FROM t TO TRAIN {} WITH train.epoch = 1,
        model.n_in = 2, model.n_features = 2, model.stack_units = [4] LABEL amount""",
}

WITHOUT_TENSORFLOW = """
import json, sys
sys.modules.update(tensorflow=None, keras=None)
import pyarrow.parquet as pq, sqlrec
rows, found = pq.read_table("probes.parquet"), {}
for name, output in json.loads(sys.argv[2]).items():
    found[name] = sqlrec.load_model(name, sys.argv[1]).predict(rows, output).tolist()
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def db(shared_db):
    shared_db.sql(ROWS)
    for model in MODELS:
        if statement := OWN_STATEMENTS.get(model.name):
            shared_db.sql(f"{statement.format(model.name)} INTO {model.name}")
            continue
        if model.id_groups:
            options = f"model.repeat = true{OF_EVENTS[model.name]}"
            shared_db.sql(
                f"FROM t TO TRAIN {model.name} WITH {options} {EVENTS} LABEL y INTO {model.name}"
            )
            continue
        label = "amount" if model.purpose == "regressor" else "y"
        label += ", other" * model.takes_several_labels
        options = "train.num_boost_round = 10" + ", validation.group = user_id" * (
            "Rank" in model.name
        )
        if model.name in NETWORKS:
            options = "train.epoch = 5, train.batch_size = 64"
            options += ", embedding.dim = 8" * ("Linear" not in model.name and model.name != "LR")
        options = "train.seconds = 4" if model in auto.MODELS else options
        options = "model.pf_bin_size = 4" if model.name == "ScoreCard" else options
        takes_all = model.name in NETWORKS and len(model.groups) != 2
        columns = EVERY_FUNCTION if takes_all else PLAIN_FUNCTIONS
        columns = SIDES if "user" in model.groups else columns
        shared_db.sql(
            f"FROM t TO TRAIN {model.name} WITH {options} {columns} LABEL {label} INTO {model.name}"
        )
    return shared_db


def output_of(name):
    is_value = name.endswith(("Regressor", "Ranker")) or name in (
        "TwoTower",
        *OWN_STATEMENTS,
        *OF_EVENTS,
    )
    return None if is_value else "probability"


def predicted(db, name):
    option = "WITH predict.output = probability" * bool(output_of(name))
    table = db.sql(f"FROM probes TO PREDICT p {option} USING {name}").df()
    return table[["p_y", "p_other"]].to_numpy() if name == "MMoE" else table["p"].to_numpy()


@pytest.fixture(scope="module")
def elsewhere(db, tmp_path_factory):
    """Each model's scores from a new process, in which importing TensorFlow fails."""
    folder = tmp_path_factory.mktemp("elsewhere")
    pq.write_table(db.sql("FROM probes").arrow(), folder / "probes.parquet")
    outputs = json.dumps({name: output_of(name) for name in NAMES})
    command = [sys.executable, "-c", WITHOUT_TENSORFLOW, db.models, outputs]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("name", NAMES)
def test_it_learns_and_scores_unseen_and_missing_values(db, name):
    scores = predicted(db, name)
    if name in OF_EVENTS:  # A pair without an item is in no list, so it has no score.
        assert np.isnan(scores[-1])
        scores = scores[:-1]
    assert np.isfinite(scores).all()
    if name in (*OWN_STATEMENTS, "Popular"):
        assert len(np.unique(scores)) > 1
        return
    labels = db.sql("SELECT y FROM probes LIMIT 200").df()["y"]
    assert roc_auc_score(labels, scores.reshape(len(scores), -1)[:200, 0]) > 0.95


@pytest.mark.parametrize("name", NAMES)
def test_a_new_process_without_tensorflow_gives_the_same_scores(db, elsewhere, name):
    np.testing.assert_allclose(elsewhere[name], predicted(db, name), atol=1e-5)


@pytest.mark.parametrize("name", NAMES)
def test_one_row_scores_as_it_does_among_many(db, name):
    model, result, expected = db.load(name), db.sql("FROM probes"), predicted(db, name)
    frame, rows, output = result.df(), result.rows(), output_of(name)
    picked = [0, 1, 7, 200, 219, 220]
    forms = [
        lambda n: rows[n : n + 1],
        lambda n: frame[n : n + 1],
        lambda n: result.arrow()[n : n + 1],
    ]
    with ThreadPoolExecutor(3) as pool:
        for form in forms:
            alone = pool.map(lambda n, form=form: model.predict(form(n), output)[0], picked)
            np.testing.assert_allclose(list(alone), expected[picked], atol=1e-5)
    for many in (rows, rows * 9):
        np.testing.assert_allclose(model.predict(many, output)[: len(rows)], expected, atol=1e-5)
    assert len(model.predict([], output)) == 0


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_agrees_with_keras(db, name):
    stored = open_store(str(db.models)).open(ModelRef.parse(name))
    assert "network.onnx" in stored.manifest.files
    table, random = db.sql("FROM probes").arrow(), np.random.default_rng(0)
    # Each column is drawn alone, so that known, unseen and missing values meet in every way.
    weights = np.r_[np.ones(200), np.full(20, 3), 40]
    drawn = {
        k: random.choice(len(table), 500, p=weights / weights.sum()) for k in table.column_names
    }
    columns = {name: table[name].take(rows).combine_chunks() for name, rows in drawn.items()}
    found = []
    for scorer in (load_scorer(stored), in_training(stored)):
        outputs = scorer.outputs(Encoded.of(scorer.encoder.encode(columns, Tally())))
        found.append([part.predictions(outputs[:, own]) for part, own in scorer.objective.parts])
    np.testing.assert_allclose(*found, atol=1e-5)
