import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from support import CLICKS, ROOT, variants

EXAMPLES = {
    "own_subclass.Residual": "model.units = 8",
    "own_function.tower": "model.sizes = [8, 4]",
    "own_estimator.Costly": "model.miss_cost = 9",
}


@pytest.fixture(autouse=True)
def own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.parametrize("model", variants(EXAMPLES, quick=["own_subclass.Residual"]))
def test_an_example_trains_and_loads_like_a_built_in(db, model):
    file = Path(shutil.copy(ROOT / "examples" / f"{model.partition('.')[0]}.py", "."))
    assert len(file.read_text().splitlines()) < 30
    row = db.row(f"""{CLICKS}; FROM clicks TO TRAIN {model} WITH {EXAMPLES[model]}, train.epoch = 3,
        validation.select = 'FROM clicks' LABEL clicked INTO m""")
    assert row["auc"] > 0.88
    assert (row["calibration"] > 1.3) == model.endswith("Costly"), "an estimator owns its loss"
    scores = db.load().predict(db.sql("FROM clicks").arrow())
    assert 2 * scores.mean() == pytest.approx(row["calibration"], rel=0.05)
    if model.endswith("Costly"):
        np.testing.assert_allclose(db.scores("FROM clicks"), scores, atol=1e-6)
        file.unlink()
        assert db.row("FROM clicks TO EVALUATE m")["loss"] == pytest.approx(row["loss"], abs=1e-5)
        assert "needs the Python module own_estimator" in db.error("EXPORT MODEL m TO 'x'")


def test_faults_name_the_line_and_an_edit_is_read_anew(db):
    script = "FROM clicks TO TRAIN mine.net WITH model.unit = 2 LABEL clicked INTO m"
    assert "needs the Python module mine" in db.error(f"{CLICKS}; {script}")
    Path("mine.py").write_text("def net(outputs, units): pass")
    assert "Did you mean model.units?" in db.error(f"{CLICKS}; {script}")
    Path("mine.py").write_text("def net(outputs, unit):\n    return outputs / 0")
    assert "mine.py, line 2: ZeroDivisionError" in db.error(script)


def test_an_infinite_option_reaches_the_model(db):
    Path("capped.py").write_text("def net(outputs, cap):\n    raise ValueError(f'cap is {cap}')")
    script = "FROM clicks TO TRAIN capped.net WITH model.cap = -1e999 LABEL clicked INTO m"
    assert "cap is -inf" in db.error(f"{CLICKS}; {script}")
