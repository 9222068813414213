"""The Dockerfile's own commands, without a Docker engine."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from support import ROOT

LINES = (ROOT / "Dockerfile").read_text().splitlines()


def instructions(name):
    return [line.removeprefix(name).strip() for line in LINES if line.startswith(f"{name} ")]


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_what_is_copied_installs_under_the_lock_and_runs(tmp_path):
    allowed = (ROOT / ".dockerignore").read_text().splitlines()
    Path("src").mkdir()
    for *sources, target in map(str.split, instructions("COPY")):
        for source in sources:
            assert f"!{source}" in allowed
            if (ROOT / source).is_dir():
                shutil.copytree(ROOT / source, f".{target}")
            else:
                shutil.copy(ROOT / source, f".{target}")
    _, *install = shlex.split(instructions("RUN")[0].replace("/src", str(tmp_path / "src")))
    # With no index, pip must find every dependency here, in the version that the lock names.
    install = [sys.executable, *install, "--no-index", "--no-build-isolation"]
    assert "Would install sqlrec-" in output_of(*install, "--dry-run")
    output_of(*install, "--no-deps", "--no-compile", "--target", "site")

    # -S leaves out the editable install.
    path = os.pathsep.join([str(tmp_path / "site"), sysconfig.get_path("purelib")])
    python, variables = [sys.executable, "-S"], os.environ | {"PYTHONPATH": path}
    (entry,) = json.loads(*instructions("ENTRYPOINT"))
    assert "42" in output_of(*python, f"site/bin/{entry}", "-e", "SELECT 6 * 7", env=variables)
    assert "--shape" in output_of(*python, "-m", "sqlrec_runtime.cluster.pod", "-h", env=variables)


def test_the_user_is_a_number_and_not_root():
    assert re.fullmatch(r"[1-9]\d*:[1-9]\d*", instructions("USER")[-1])
