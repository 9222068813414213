import json
import re
import subprocess
import sys
import sysconfig
from datetime import UTC, date, datetime
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import xgboost

from saved_models import call_saved_model
from support import ROOT

ROWS = """SELECT nullif(9007199254740992 + n % {m}, 9007199254740993) AS "userId", 'i' ||
    nullif(n % {m}, 2) AS "点 击",
    nullif(n % 7, 3) / 10 AS ratio, (n % 5 * 1.25)::DECIMAL(6, 2) AS price, nullif(n % 3, 2) = 1 AS flag,
    TIMESTAMP '1969-11-01' + to_hours(nullif(n, 4) * 31) AS seen, DATE '2024-02-27' + (n % 5)::INT AS day,
    if(n % 9 = 0, NULL, [n % 4, NULL, n % {m}][:n % 4]) AS tags, [nullif(sin(n), 0), cos(n)] AS vector,
    if(n % 8 = 0, NULL, 'k' || n % {m} || ':0.5; j:' || n % 3 || ';z') AS pairs, n % {m} AS slot,
    (n % 3) || ',' || (n % 2) AS text_vector, n % 2 AS y FROM range({count}) t(n)"""
COLUMNS = """COLUMN *, EMBEDDING("userId", 4, dynamic_dim = [30], fallback_buckets = 3, max_ids
    = 4), CATEGORY(day),
    CATEGORY_HASH(ratio, 50), CATEGORY(price), INDICATOR(flag), EMBEDDING(tags, 4, sqrtn),
    CATEGORY_ID(slot, 6),
    EMBEDDING(SPARSE(pairs, none, ';', string, ':'), 4, mean), BUCKET(vector, count = 3), vector,
    CROSS([tags, ratio, BUCKET(price, [2]), CATEGORY_HASH("点 击", 4)], 99), SEQUENCE(tags, 2)"""


def sendable(row):
    def value(each):
        if isinstance(each, date):
            moment = (
                each if isinstance(each, datetime) else datetime(each.year, each.month, each.day)
            )
            return round(moment.replace(tzinfo=UTC).timestamp() * 1e6)
        return float(each) if type(each).__name__ == "Decimal" else each

    return {name: value(each) for name, each in row.items()}


def test_with_tensorflow_alone_it_matches_predict(db, tmp_path):
    db.sql(
        f"{ROWS.format(m=6, count=400)} TO TRAIN DeepFM WITH train.epoch = 2, embedding.dim = "
        f"4, optimizer.learning_rate = 0.03 {COLUMNS} LABEL y INTO m"
    )
    folder, new = db.row("EXPORT MODEL m TO 'out'")["path"], ROWS.format(m=11, count=150)
    assert folder == str(tmp_path / "out/1")
    # The libraries are borrowed by path, which leaves out the editable install.
    script = (
        (ROOT / "tests/saved_models.py")
        .read_text()
        .replace("import json", "import importlib.util, json")
    )
    script += "\nassert not importlib.util.find_spec('sqlrec_runtime')"
    done = subprocess.run(
        [sys.executable, "-S", "-c", script, folder],
        input=json.dumps([*map(sendable, db.rows(new))]),
        env={"PYTHONPATH": sysconfig.get_path("purelib")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    np.testing.assert_allclose(json.loads(done.stdout)["prediction"], db.scores(new), atol=1e-5)


@pytest.mark.parametrize(
    ("model", "label"), [("DNNClassifier", "'c' || n % 3"), ("LinearRegressor", "n % 3 * 1e6")]
)
def test_classes_and_values(db, model, label):
    query = f"SELECT n % 3 AS a_id, MAP {{'k': n % 2}} AS m, {label} AS y FROM range(90) t(n)"
    db.sql(f"{query} TO TRAIN {model} WITH train.epoch = 3 LABEL y INTO m")
    rows = [row | {"m": [f"k:{dict(row['m'])['k']}"]} for row in db.rows(query)]
    served = call_saved_model(db.row("EXPORT MODEL m TO 'out'")["path"], rows)["prediction"]
    expected = db.scores(query)
    assert served == (
        list(np.char.encode(expected)) if "Class" in model else pytest.approx(expected, abs=10)
    )


def test_the_documented_request_outlasts_tensorflow_servings_padding(db):
    db.sql("""SELECT n % 9 AS user_id, nullif(n % 4, 3) * 1.5 AS price, ['Oslo', 'Rome'][n % 3] AS city,
        [['jazz', 'live'], ['rock'], ['jazz']][1 + n % 3] AS tags, n % 3 = 1 AS y FROM range(90) t(n)
        TO TRAIN LR WITH train.epoch = 3 LABEL y INTO m""")
    folder = db.row("EXPORT MODEL m TO 'out'")["path"]
    model = tf.saved_model.load(folder)
    signature = model.signatures["serving_default"]
    (request,) = re.findall(r"```json\n(.*?)```", (ROOT / "docs/production.md").read_text(), re.S)
    rows = json.loads(request)["instances"]

    def scores(lists):
        """Serving batches it with a longer request."""
        columns = {name: [row[name] for row in rows] for name in rows[0]}
        columns["tags"] = [[*each, lists[0][0], lists[0][0]] for each in lists]
        specs = signature.structured_input_signature[1]
        return signature(**{k: tf.constant(v, specs[k].dtype) for k, v in columns.items()})[
            "prediction"
        ]

    expected = db.scores("""FROM (VALUES (7, 2.5, 'Oslo', ['jazz', 'live']), (8, NULL, NULL, ['rock']))
        t(user_id, price, city, tags)""")
    np.testing.assert_allclose(scores([row["tags"] for row in rows]), expected, atol=1e-5)
    assert abs(scores([row["tags"][1:] for row in rows])[1] - expected[1]) > 1e-3

    assert "Begin every row with one `padding`" in Path(folder, "signature.json").read_text()
    unpadded = [row | {"tags": [tag for tag in row["tags"] if tag != "\\P"]} for row in rows]
    served = call_saved_model(folder, unpadded, batched=True)["prediction"]
    np.testing.assert_allclose(served, expected, atol=1e-5)


def test_a_booster_exports_in_its_own_format(db):
    query = "SELECT sin(n) AS x, 'c' || n % 3 AS c, n % 3 + x AS y FROM range(90) t(n)"
    folder = Path(
        db.row(f"{query} TO TRAIN xgboost.gbtree LABEL y INTO m; EXPORT MODEL m TO 'out'")["path"]
    )
    ids = json.loads((folder / "signature.json").read_text())["inputs"][1]["ids"]
    matrix = [[row["x"], 2 + ids.index(row["c"])] for row in db.rows(query)]
    rows = xgboost.DMatrix(np.array(matrix), feature_types=["q", "c"], enable_categorical=True)
    np.testing.assert_allclose(
        xgboost.Booster(model_file=folder / "model.json").predict(rows), db.scores(query), atol=1e-6
    )
