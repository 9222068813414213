"""Stored models, as statements and other processes see them."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import sqlrec
from sqlrec.display.table import table_lines
from support import CLICKS, QUICK, SQLREC, cli

TRAIN = f"FROM clicks TO TRAIN DeepFM WITH {QUICK}, validation.split = 0.2 LABEL clicked INTO M"


@pytest.fixture
def trained(db):
    db.sql(f"{CLICKS}; {TRAIN}")
    return db


def test_show_alias_and_drop(trained):
    trained.sql(f"{TRAIN}; ALTER MODEL m@1 SET ALIAS Prod")
    newest = trained.row("SHOW MODELS")
    assert list(newest)[:7] == ["model", "version", "aliases", "type", "created", "loss", "auc"]
    assert (newest["model"], newest["version"], newest["type"]) == ("m", 2, "DeepFM")
    versions = trained.rows("SHOW VERSIONS m")
    assert [(row["version"], row["aliases"]) for row in versions] == [(1, "prod"), (2, "")]
    *grid, footer = table_lines(trained.sql("SHOW VERSIONS m"), width=70)
    assert len(grid) == 6 and len(grid[0]) <= 70 and "more columns" in footer
    assert trained.row("SHOW TRAIN m@prod") == {"Model": "m", "Train Statement": TRAIN}
    assert trained.features()["user_id"] == {
        "column": "user_id", "kind": "category", "group": "feature_columns",
        "dim": 16, "ids": 40, "nulls": 0,
    }  # fmt: skip

    assert "CASCADE" in trained.error("DROP MODEL m@1")
    assert "has no alias prod" in trained.error("ALTER MODEL m@2 DROP ALIAS prod")
    trained.sql("ALTER MODEL m DROP ALIAS prod; DROP MODEL m@2")
    assert trained.row("SHOW MODELS")["version"] == 1
    trained.sql("DROP MODEL m; DROP MODEL IF EXISTS m")
    assert str(trained.models) in trained.error("DROP MODEL m")
    assert trained.row(TRAIN)["version"] == 3


def test_a_new_process_gives_the_same_scores_without_the_table(trained):
    expected = trained.scores("FROM clicks")
    trained.sql("COPY clicks TO 'rows.parquet'; DROP TABLE clicks")
    program = (
        "import sqlrec, pandas\n"
        "print(sqlrec.load_model('m').predict(pandas.read_parquet('rows.parquet')).tolist())"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stderr == "", "TensorFlow's log must stay quiet"
    np.testing.assert_allclose(json.loads(done.stdout), expected, atol=1e-6)


def test_versions_saved_by_other_processes_are_all_kept_and_used(trained):
    before = trained.scores("FROM clicks")
    retrain = TRAIN.replace("WITH", "WITH train.seed = 5,")
    racers = [
        subprocess.Popen([SQLREC, "-e", retrain], stdout=subprocess.DEVNULL) for _ in range(2)
    ]
    assert [racer.wait() for racer in racers] == [0, 0]
    assert not np.allclose(trained.scores("FROM clicks"), before)
    assert "Predicted with m@3." in trained.events.notices
    assert trained.row("FROM clicks TO PREDICT out.p USING m")["version"] == 3
    np.testing.assert_array_equal(trained.scores("FROM clicks", "m@1"), before)


def test_a_damaged_file_is_a_checksum_error(trained):
    (file,) = trained.models.glob("m/files/*/tables/000-00000.weights.npy")
    file.write_bytes(file.read_bytes()[:-1] + b"\x01")
    assert "does not match its checksum" in trained.error("FROM clicks TO PREDICT p USING m")
    with pytest.raises(sqlrec.Error, match="checksum"):
        trained.load()


@pytest.mark.parametrize("name", ["../x", "'../x'", "'/tmp/x'", "m@1"])
def test_a_bad_name_is_refused(db, name):
    assert "line 1" in db.error(f"SELECT 1 AS a, 1 AS y TO TRAIN DeepFM LABEL y INTO {name}")
    assert not db.settings.home.exists()


def test_a_store_that_cannot_be_written_fails_before_training(tmp_path):
    (tmp_path / "file").write_text("")
    done = cli("-m", "file/models", "-e", "FROM missing TO TRAIN DeepFM LABEL y INTO m")
    assert done.returncode == 1 and "model store" in done.stderr


def test_a_url_names_another_store(trained, tmp_path):
    url = (tmp_path / "other").as_uri()
    trained.sql(TRAIN.replace("INTO M", f"INTO '{url}/far'"))
    np.testing.assert_array_equal(
        trained.scores("FROM clicks", f"'{url}/far@1'"), trained.scores("FROM clicks")
    )
    assert sqlrec.load_model(f"{url}/far").metadata.name == "far"


def test_load_model(trained):
    model, frame = trained.load(), trained.sql("FROM clicks").df()
    assert (model.metadata.version, model.metadata.statement) == (1, TRAIN)
    assert "Embedding(Category(" in model.metadata.program
    assert model.predict(frame[:0]).shape == (0,)
    assert list(model.predict(frame, output="class")) == list(model.predict(frame) >= 0.5)
    with pytest.raises(sqlrec.Error, match="needs: item, price"):
        model.predict(pd.DataFrame({"user_id": [1]}))
    with pytest.raises(sqlrec.Error, match="not list"):
        model.predict([1])
