"""Today's code, against what earlier releases made. Run by `make test-release`.

Each release is installed from this repository's history, and runs make_work.py once. These tests
use only what users can: SQL, the command line, the Python API and generated programs.
"""

import fcntl
import hashlib
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

import sqlrec
from releases import RELEASES, Plan

pytest.register_assert_rewrite("comparing")

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
CACHE = Path(os.environ.get("SQLREC_TEST_RELEASES") or ROOT / "build/releases").absolute()
RUN_BY_A_RELEASE = [
    "make_work.py",
    "other_models.py",
    "recommenders.py",
    "releases.py",
    "scenario.py",
    "server.py",
    "spellings.py",
    "surface.py",
]


@dataclass
class Release:
    plan: Plan
    work: Path  # Its user's folder: the database, models, programs and jobs
    record: dict  # What it answered there


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Runs each release's tests together, and in the files' order, since the last move an alias."""
    commits = list(RELEASES)
    items.sort(key=lambda item: (commits.index(item.callspec.params["release"]), item.location[:2]))


@pytest.fixture(scope="session", params=list(RELEASES))
def release(request):
    """The release's folder as it left it, as the working folder."""
    folder = CACHE / request.param
    folder.mkdir(parents=True, exist_ok=True)
    # Programs and jobs hold absolute paths, so runs take turns at one place.
    with (folder / "lock").open("w") as lock, pytest.MonkeyPatch.context() as patch:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for name in list(os.environ):
            if name.startswith(("SQLREC_", "SQLFLOW_", "PYTHONPATH")):
                patch.delenv(name)
        install(request.param, folder)
        make_work(folder)
        shutil.rmtree(folder / "work", ignore_errors=True)
        work = shutil.copytree(folder / "kept", folder / "work")
        patch.chdir(work)
        record = json.loads((folder / "record.json").read_text())
        yield Release(RELEASES[request.param], work, record)


@pytest.fixture(scope="session")
def session(release):
    with sqlrec.connect() as session:
        yield session


def install(commit, folder):
    source, env = folder / "source", folder / "env"
    if (env / ".ready").exists():
        return
    shutil.rmtree(source, ignore_errors=True)
    source.mkdir()
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, stdout=subprocess.PIPE)
    assert archive.returncode == 0, f"{commit} is not in this clone. Try: git fetch --unshallow"
    subprocess.run(["tar", "-x", "-C", source], input=archive.stdout, check=True)
    uv = [Path(sys.executable).with_name("uv"), "--quiet"]
    subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, env], check=True)
    # uv links the packages from its cache, which today's environment has filled.
    add = [*uv, "pip", "install", "--python", env]
    subprocess.run([*add, "--requirement", source / "requirements.lock"], check=True)
    subprocess.run([*add, "--no-deps", source], check=True)
    (env / ".ready").touch()


def make_work(folder):
    recipe = b"".join((HERE / name).read_bytes() for name in RUN_BY_A_RELEASE)
    digest, stamp = hashlib.sha256(bytes(folder) + recipe).hexdigest(), folder / "made-by"
    if stamp.exists() and stamp.read_text() == digest:
        return
    stamp.unlink(missing_ok=True)
    for name in ("work", "kept"):
        shutil.rmtree(folder / name, ignore_errors=True)
    (folder / "work").mkdir()
    command = [folder / "env/bin/python", HERE / "make_work.py", folder]
    subprocess.run(command, cwd=folder / "work", check=True)
    stamp.write_text(digest)
