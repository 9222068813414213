import os
import re
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from project_file import EXTRAS
from support import CLICKS, QUICK, ROOT


@pytest.mark.long
def test_a_wheel_built_from_the_sdist_trains_from_another_folder(tmp_path):
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall("site")
        tops = {name.partition("/")[0] for name in wheel.namelist() if ".dist-info" not in name}
        assert tops == {"sqlrec", "sqlrec_runtime"}
        assert {"sqlrec/py.typed", "sqlrec_runtime/py.typed"} <= set(wheel.namelist())
        assert "sqlrec_runtime/serving/console/page/core/dom.js" in wheel.namelist()

    # The libraries are borrowed by path, which leaves out the editable install.
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "bare"], check=True)
    path = os.pathsep.join([str(tmp_path / "site"), sysconfig.get_path("purelib")])
    for shadow in ("runtime.py", "templates.py", "keras.py"):
        Path(shadow).write_text("raise SystemExit('shadowed')")
    script = f"{CLICKS}; FROM clicks TO TRAIN DeepFM WITH {QUICK} LABEL clicked INTO m"
    done = subprocess.run(
        [tmp_path / "bare/bin/python", "-m", "sqlrec", "--format", "csv", "-e", script],
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert "m,1,2000," in done.stdout, done.stderr


def test_every_extra_has_a_smoke_test_for_its_lowest_versions():
    smoke_tests = "".join(file.read_text() for file in ROOT.glob("tests/lowest/test_extras*.py"))
    assert set(re.findall(r"^def test_(\w+)", smoke_tests, re.MULTILINE)) == set(EXTRAS)


def test_no_clickhouse_connect_that_repeats_a_statement_is_allowed():
    (requirement,) = map(Requirement, EXTRAS["clickhouse"])
    assert "0.15" not in requirement.specifier and "1.9" not in requirement.specifier
