"""Jobs against a real control plane, through the command line."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest

from control_plane import control_plane
from object_stores import s3_server
from pod_hosts import PodHosts
from sqlrec.jobs.record import JobFolder
from sqlrec_runtime.store.locations import open_blobs
from support import CLICKS, ROOT, cli, wait_until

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
    return cli("submit", "-e", f"{CLICKS}; {script}", *where, *flags)


def submit(namespace, script, *flags):
    done = try_submit(namespace, script, *flags)
    assert done.returncode == 0, done.stderr
    return JobFolder.find(Path(".sqlrec/jobs"), done.stdout.strip())


def staged(store):
    return [blob.key for blob in open_blobs(store.url).blobs(".jobs/")]


def new_pods(plane, namespace, job, count, old=()):
    def found():
        assert job.status().state == "running", job.log.read_text()
        names = {pod.metadata.name for pod in old}
        pods = [pod for pod in plane.pods(namespace) if pod.metadata.name not in names]
        return pods if len(pods) == count else None

    return wait_until(found, 40)


def test_separate_hosts_train_and_outlive_a_server(plane, namespace, store, tmp_path_factory):
    Path("mine").mkdir()
    shutil.copy(ROOT / "examples/own_function.py", "mine")
    options = "train.num_ps = 1, train.max_steps = 800, train.batch_size = 32, "
    options += "train.save_checkpoints_steps = 100"
    script = TRAIN.format("own_function.tower", options)
    script += "; FROM clicks TO EVALUATE m LABEL clicked"
    with PodHosts(plane, namespace, store, Path.cwd(), tmp_path_factory.mktemp("pods")) as hosts:
        keys = store.environment | {"AWS_ENDPOINT_URL": hosts.store_endpoint}
        secret = {"metadata": {"name": "keys"}, "stringData": keys}
        plane.core.create_namespaced_secret(namespace, secret)
        job = submit(namespace, script, "--secret", "keys", "--code", "mine", "--trust-code")
        shutil.rmtree("mine")

        def has_ended():
            hosts.tend()
            return job.status().state != "running"

        wait_until(lambda: has_ended() or any(key.endswith("state.json") for key in staged(store)))
        for name in [name for name in hosts.running if "-ps-0-" in name]:
            hosts.running[name].kill()
        wait_until(has_ended)

    log = cli("logs", job.id, "--format", "json")
    assert job.status().state == "succeeded", log.stderr
    assert "The cluster starts again (1 of 3)" in log.stderr
    assert "Going on from the checkpoint of step" in log.stderr
    *_, (trained,), (measured,) = map(json.loads, log.stdout.splitlines())
    assert trained["version"] == 1 and measured["auc"] > 0.85
    assert plane.objects(namespace) == [] and staged(store) == []


def test_scale_cancel_and_resume_also_after_the_driver_has_died(plane, namespace, store):
    options = "train.num_workers = 2, train.num_ps = 1, train.num_evaluator = 1, "
    options += "train.worker_cpu = 150, train.worker_gpu = 100, train.ps_memory = 512"
    job = submit(namespace, TRAIN.format("DeepFM", options))
    pods = new_pods(plane, namespace, job, 5)
    assert plane.objects(namespace) == ["Job"] * 4 + ["NetworkPolicy"] + ["Pod"] * 5 + ["Service"]
    assert "2 servers" in cli("scale", job.id, "--ps", 2).stderr
    new_pods(plane, namespace, job, 6, pods)
    assert cli("cancel", job.id).stdout == "cancelled\n"
    assert plane.objects(namespace) == [] and staged(store) == []

    assert cli("resume", job.id).returncode == 0
    new_pods(plane, namespace, job, 6)
    os.kill(job.read().pid, signal.SIGKILL)
    wait_until(lambda: job.status().state == "failed")
    assert plane.objects(namespace) and staged(store)
    assert cli("cancel", job.id).stdout == "cancelled\n"
    assert plane.objects(namespace) == [] and staged(store) == []


def test_restarts_are_counted_and_checkpoints_kept_until_removal(plane, namespace, store):
    job = submit(namespace, TRAIN.format("DeepFM", "train.max_restarts = 1"))
    pods = new_pods(plane, namespace, job, 1)
    checkpoint = f".jobs/{job.id}/2/checkpoints/fit/1/state.json"
    open_blobs(store.url).put(checkpoint, b"{}")
    plane.report(pods[0], "Failed", terminated={"exitCode": 75})
    (pod,) = new_pods(plane, namespace, job, 1, pods)
    plane.report(pod, "Failed", terminated={"exitCode": 137, "reason": "OOMKilled"})
    message = cli("wait", job.id, "--timeout", 30).stderr
    assert "(raise train.worker_memory), and train.max_restarts = 1 is used up" in message
    assert plane.objects(namespace) == [] and staged(store) == [checkpoint]
    assert (job.work(2) / "input.parquet").exists()
    assert cli("remove", job.id).returncode == 0 and staged(store) == []


def test_a_pod_that_cannot_start_fails_the_job(plane, namespace):
    job = submit(namespace, TRAIN.format("DeepFM", "train.peer_timeout_secs = 5"))
    (pod,) = new_pods(plane, namespace, job, 1)
    plane.report(pod, "Pending", waiting={"reason": "ImagePullBackOff", "message": "no such tag"})
    message = cli("wait", job.id, "--timeout", 30).stderr
    assert "cannot start (ImagePullBackOff): no such tag. Check --image" in message
    assert plane.objects(namespace) == []


def test_a_missing_secret_or_namespace_is_found_at_submit(plane, namespace):
    script = TRAIN.format("DeepFM", "train.epoch = 1")
    assert "has no Secret keys" in try_submit(namespace, script, "--secret", "keys").stderr
    assert "Check --namespace" in try_submit("absent", script).stderr
    assert plane.objects(namespace) == [] and JobFolder.all(Path(".sqlrec/jobs")) == []
