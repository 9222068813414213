"""The scorer's promises beyond the contract."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pyarrow.parquet as pq
import pytest

from parts import dataset_of, settings_of
from sqlrec_runtime.catalog.loading import family_of
from sqlrec_runtime.data.labels import read_targets
from sqlrec_runtime.data.split import Rows
from sqlrec_runtime.families.base import Training
from sqlrec_runtime.families.network.training import table_files
from sqlrec_runtime.features.encoded import Encoded
from sqlrec_runtime.recommending.top_k import top_k
from sqlrec_runtime.spec.columns import Category, Embedding, Label, Number
from sqlrec_runtime.spec.models import reading
from sqlrec_runtime.store import stored
from support import CLICKS, QUICK, ROOT, cli, run_here

TRAIN = f"FROM clicks TO TRAIN DeepFM WITH {QUICK} LABEL clicked INTO m"


def test_statements_run_where_tensorflow_cannot_be_imported(db):
    db.sql(f"""{CLICKS}; {TRAIN}; SELECT user_id, item FROM clicks TO TRAIN TwoTower
        WITH train.epoch = 1 COLUMN user_id FOR user COLUMN item FOR item INTO towers""")
    Path("blocked").mkdir()
    Path("blocked/tensorflow.py").write_text("raise ImportError")
    lists = "SELECT 1 AS user_id, 0.5 AS price TO RECOMMEND 2 FROM (SELECT item FROM clicks) USING"
    script = f"""FROM clicks TO TRAIN XGBClassifier WITH train.tensorboard = 'b' LABEL clicked INTO t;
        FROM clicks TO PREDICT a.p USING m; FROM clicks TO EVALUATE towers; {lists} m; {lists} towers;
        FROM clicks TO EXPLAIN m; FROM clicks TO PROMOTE t AS prod; EXPORT MODEL t TO 'x';
        EXPORT MODEL m TO 'y' WITH export.format = onnx"""
    path = os.pathsep.join([str(Path("blocked").absolute()), os.environ.get("PYTHONPATH", "")])
    done = cli("-e", script, env=os.environ | {"PYTHONPATH": path})
    assert done.returncode == 0, done.stderr


def test_tables_are_mapped_from_copies_and_outlast_a_drop(db, monkeypatch, tmp_path):
    monkeypatch.setattr(table_files, "CHUNK_BYTES", 4000)
    db.sql(f"{CLICKS}; {TRAIN.replace('INTO m', 'INTO whole')}")
    run_here(db, TRAIN, "out")()
    rows = db.sql("FROM clicks").arrow()
    monkeypatch.setattr(stored, "_WORTH_A_COPY_BYTES", 1)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "out"))
    model = db.load()
    mapped = Path("/proc/self/maps").read_text()
    assert mapped.count(f"{tmp_path}/out/") > 3 and f"{db.models}/m/files" not in mapped
    db.sql("DROP MODEL m")
    np.testing.assert_allclose(model.predict(rows), db.scores("FROM clicks", "whole"), atol=1e-6)


def test_loading_checks_no_training_option(db, monkeypatch):
    monkeypatch.setattr(reading, "read_group", None)
    for name in ("format1_deepfm", "format1_trees", "format2_deepfm"):
        model = db.load(f"{(ROOT / 'tests/fixtures/models' / name).as_uri()}")
        assert len(model.predict([dict.fromkeys(model.metadata.columns)])) == 1


@pytest.mark.long
def test_a_model_that_does_not_convert_scores_through_tensorflow(db, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("odd.py").write_text("""
import keras, tensorflow as tf
class Net(keras.Model):
    def call(self, inputs):
        return inputs["linear"] + tf.math.bessel_i1e(inputs["linear"])
""")
    trained = db.row(f"""{CLICKS}; FROM clicks TO TRAIN odd.Net WITH train.epoch = 2,
        validation.select = 'FROM clicks' LABEL clicked INTO m""")
    assert "does not convert to ONNX" in db.events.notices and "TensorFlow" in db.events.notices
    assert db.row("FROM clicks TO EVALUATE m")["loss"] == pytest.approx(trained["loss"], abs=1e-5)
    assert "as a SavedModel" in db.error("EXPORT MODEL m TO 'x' WITH export.format = onnx")
    Path("odd.py").unlink()
    assert "needs the Python module odd" in db.error("FROM clicks TO EVALUATE m")


@pytest.mark.long
def test_operations_that_the_converter_lacks_are_rewritten(db, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("smooth.py").write_text("""
import keras, tensorflow as tf
class Net(keras.Model):
    def call(self, inputs):
        x = inputs["linear"]
        return tf.math.log1p(x * x) + tf.math.expm1(x / 4) - tf.math.erfc(x)
""")
    trained = db.row(f"""{CLICKS}; FROM clicks TO TRAIN smooth.Net WITH train.epoch = 2,
        validation.select = 'FROM clicks' LABEL clicked INTO m""")
    Path("smooth.py").unlink()
    assert db.row("FROM clicks TO EVALUATE m")["loss"] == pytest.approx(trained["loss"], abs=1e-5)


def test_an_onnx_export_scores_by_its_signature_alone(db):
    db.sql(f"{CLICKS}; {TRAIN}")
    statement = "EXPORT MODEL m TO 'out' WITH export.format = onnx, export.if_exists = skip"
    first = db.row(statement)
    assert db.row(statement) == first and "not exported again" in db.events.notices
    db.sql("FROM clicks TO TRAIN xgboost.gbtree LABEL clicked INTO other")
    assert "holds m@1, not other@1" in db.error(statement.replace("MODEL m", "MODEL other"))
    folder, row = Path(first["path"]), db.row("FROM clicks LIMIT 1 OFFSET 5")
    signature, vectors = json.loads((folder / "signature.json").read_text()), []
    for field in signature["inputs"]["table_0"]:
        table, value = (
            pq.read_table(folder / field["file"]).to_pydict(),
            row[field["category"]["column"]],
        )
        is_binned = field["category"]["type"] == "bins"
        place = (
            np.digitize(value, field["boundaries"][0]) + 1
            if is_binned
            else table["id"].index(str(value))
        )
        vectors.append(table["vector"][place])
    numbers = [
        3 * np.arcsinh((row[each["column"]] - each["center"][0]) / each["spread"][0] / 3)
        for each in signature["inputs"]["numbers"]["numbers"]
    ]
    inputs = {"table_0": np.float32([vectors]), "numbers": np.float32([numbers])}
    (logit,) = onnxruntime.InferenceSession(folder / "model.onnx").run(["outputs"], inputs)
    score = 1 / (1 + np.exp(-logit[0, 0] - signature["labels"][0]["shift"]))
    assert score == pytest.approx(db.scores("FROM clicks")[5], abs=1e-5)


def test_several_fits_share_one_encoding():
    random, label = np.random.default_rng(0), Label("y", "binary", [0, 1])
    dataset = dataset_of(
        {k: random.integers(n, size=300) for k, n in {"u": 30, "x": 9, "y": 2}.items()}
    )
    rows = Rows(dataset, read_targets(dataset, label, None), np.arange(300))
    features = [
        Embedding(Category("u"), 4),
        Embedding(Category("x"), 4, options={"l2": 0.1}),
        Number("x"),
    ]
    plans = [("DeepFM", 0.1), ("DCNv2", 0.01), ("FM", 0.3)]
    settings = [settings_of({"train.epoch": 1, "embedding.l2": l2}, name) for name, l2 in plans]
    first = Training(features, label, settings[0].suited_to(300, features), Path.cwd())
    family = family_of(first.settings.model_type)
    shared = family.prepare(first, [rows], None)
    for each in settings:
        training = replace(first, settings=each.suited_to(300, features))
        fits = [family.fit(training, p) for p in (shared, family.prepare(training, [rows], None))]
        np.testing.assert_array_equal(*(fit.scorer.outputs(shared.training.data) for fit in fits))
    assert isinstance(shared.training.data, Encoded)


@pytest.mark.long
def test_very_many_classes_are_scored_in_little_memory(db):
    db.sql("""CREATE TABLE t AS SELECT n % 7 AS user_id, 'c' || n % 10000 AS y FROM range(20000) t(n);
        FROM t TO TRAIN DNNClassifier WITH train.max_steps = 1, model.hidden_units = [4],
            model.n_classes = 10000 LABEL y INTO m""")
    (program,) = db.compile("FROM t TO PREDICT p USING m", "out")
    measured = (
        f"import runpy; runpy.run_path({str(program)!r}); print(open('/proc/self/status').read())"
    )
    done = subprocess.run([sys.executable, "-c", measured], capture_output=True, text=True)
    assert int(done.stdout.partition("VmHWM:")[2].split()[0]) < 500_000, "kB"


@pytest.mark.parametrize(("width", "k"), [(1, 1), (5, 9), (300, 10), (5000, 3), (70, 70)])
def test_top_k_equals_a_stable_sort(width, k):
    random = np.random.default_rng(width)
    scores = random.integers(40, size=(50, width)).astype(np.float32)
    scores[random.random(scores.shape) < np.linspace(0, 1, 50)[:, None]] = -np.inf
    order = np.argsort(-scores, axis=1, kind="stable")[:, :k]
    values, columns = top_k(scores, k)
    np.testing.assert_array_equal(values, np.take_along_axis(scores, order, 1))
    np.testing.assert_array_equal(columns[values > -np.inf], order[values > -np.inf])
