"""Jobs that are submitted to a real control plane."""

from pathlib import Path

import pytest
from click.testing import CliRunner

from control_plane import control_plane
from object_stores import s3_server
from sqlrec.jobs.record import JobFolder
from sqlrec.shell import job_commands
from sqlrec_runtime.store.locations import open_blobs
from support import CLICKS, cli

TRAIN = "FROM clicks TO TRAIN {} WITH {} LABEL clicked INTO m"


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("plane")) as plane:
        yield plane


@pytest.fixture
def store(monkeypatch):
    with s3_server() as server:
        for name, value in (server.environment | {"SQLREC_MODELS": server.url}).items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def namespace(plane, store, monkeypatch, tmp_path):
    monkeypatch.setenv("KUBECONFIG", str(plane.kubeconfig))
    yield plane.new_namespace()
    for job in JobFolder.all(tmp_path / ".sqlrec/jobs"):
        if job.status().state == "running":
            cli("cancel", job.id, cwd=tmp_path)


def try_submit(namespace, script, *flags):
    where = ["--on", "kubernetes", "--image", "sqlrec:test", "--namespace", namespace]
    # In this process, which has the libraries loaded. The job's driver is a process of its own.
    return CliRunner().invoke(job_commands.submit, ["-e", f"{CLICKS}; {script}", *where, *flags])


def submit(namespace, script, *flags):
    done = try_submit(namespace, script, *flags)
    assert done.exit_code == 0, done.exception
    return JobFolder.find(Path(".sqlrec/jobs"), done.stdout.strip())


def staged(store):
    return [blob.key for blob in open_blobs(store.url).blobs(".jobs/")]
