"""What needs no control plane: manifests, refusals, the job's folder, and reading a pod's fate."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from sqlrec.launch.code import Code
from sqlrec.launch.kubernetes.health import Health
from sqlrec.shell.job_commands import submit
from sqlrec_runtime.cluster import pod
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.cluster import Shape
from sqlrec_runtime.store.locations import open_blobs
from support import Recorder

TRAIN = "FROM t TO TRAIN DeepFM WITH {} LABEL y INTO m"
PLAIN = TRAIN.format("train.epoch = 1")
WHERE = ["--on", "kubernetes", "--image", "sqlrec:1", "-m", "s3://bucket/models"]


def dry_run(script, *flags):
    return CliRunner().invoke(submit, ["-e", script, "--dry-run", *flags])


def test_a_dry_run_prints_resources_and_no_key(monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    monkeypatch.setenv("KUBECONFIG", os.devnull)
    options = "train.num_workers = 3, train.num_ps = 2, train.worker_cpu = 250, "
    options += "train.worker_gpu = 100, train.ps_memory = 4096"
    store = "s3://bucket/a: {b} $(AWS_SECRET_ACCESS_KEY)"
    text = dry_run(TRAIN.format(options), *WHERE, "--secret", "keys", "-m", store).stdout
    policy, service, *jobs = yaml.safe_load_all(text)
    assert "hunter2" not in text and not Path(".sqlrec").exists()
    assert [job["spec"]["completions"] for job in jobs] == [1, 3, 2]
    pods = [job["spec"]["template"] for job in jobs]
    chief, worker, server = (each["spec"]["containers"][0] for each in pods)
    assert chief["resources"]["limits"] == {"cpu": "2500m"}
    assert worker["resources"]["limits"] == {"cpu": "2500m", "nvidia.com/gpu": "1"}
    assert server["resources"]["requests"] == {"memory": "4096Mi"}
    assert server["envFrom"] == [{"secretRef": {"name": "keys"}}]
    assert server["env"][1]["value"] == store.replace("$", "$$") + "/.jobs/dryrun/1"
    own = policy["spec"]["podSelector"]
    assert policy["spec"]["ingress"] == [{"from": [{"podSelector": own}]}]
    assert service["spec"]["selector"] == own["matchLabels"]
    assert all(own["matchLabels"].items() <= each["metadata"]["labels"].items() for each in pods)


@pytest.mark.parametrize(
    ("script", "flags", "message"),
    [
        (PLAIN, ["--secret", "keys"], "--secret needs --on kubernetes"),
        (PLAIN, WHERE[:2], "needs --image"),
        (PLAIN, WHERE[:4], "Pods cannot reach the folder"),
        (PLAIN, [*WHERE, "--namespace", "My_Team"], "--namespace takes a Kubernetes name"),
        (PLAIN, [*WHERE, "--image", "a\nb: c"], "is no image's name"),
        (PLAIN, [*WHERE, "--code", "."], "has no .py file"),
        ("SELECT 1", WHERE, "the script has none"),
        (TRAIN.format("train.tensorboard = 'logs'"), WHERE, "would write to a pod's disk"),
    ],
)
def test_what_cannot_work_is_refused(script, flags, message):
    done = dry_run(script, *flags)
    assert done.exit_code and message in f"{done.output}{done.exception}"


def test_code_leaves_out_hidden_files_and_hides_no_library():
    for name in ("__init__.py", "nets/deep.py", ".env", "env/pyvenv.cfg", "env/keras.py"):
        Path("mine", name).parent.mkdir(parents=True, exist_ok=True)
        Path("mine", name).touch()
    Code.at(Path("mine")).copy_to(Path("copy"))
    copied = sorted(str(path) for path in Path("copy").rglob("*") if path.is_file())
    assert copied == ["copy/mine/__init__.py", "copy/mine/nets/deep.py"]
    with pytest.raises(Error, match="would hide the library keras"):
        Code.at(Path("mine/env/keras.py"))


def test_a_folder_travels_in_parts_and_servers_skip_the_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(pod, "_PART_BYTES", 4)
    Path("file").write_bytes(b"0123456789")
    place = open_blobs("place")
    pod.put_folder(place, dict.fromkeys(("input.parquet", "code/a.py"), Path("file")))
    assert len(place.blobs("folder/0/")) == 3
    pod.fetch_folder(place, tmp_path / "chief", with_rows=True)
    pod.fetch_folder(place, tmp_path / "server", with_rows=False)
    assert Path("chief/input.parquet").read_bytes() == b"0123456789"
    assert list(Path("server").iterdir()) == [Path("server/code")]


def test_a_pod_reports_a_users_error_and_asks_for_no_restart(tmp_path):
    Path("bad.py").write_text("from sqlrec_runtime.errors import Error\nraise Error('Bad label.')")
    place = open_blobs(str(tmp_path / "place"))
    pod.put_folder(place, {"program.py": Path("bad.py")})
    variables = os.environ | {"SQLREC_JOB_PLACE": place.location, "JOB_COMPLETION_INDEX": "0"}
    command = [sys.executable, "-m", pod.__name__, "start", "worker"]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert place.get("reports/start/failure") == b"Bad label."
    ending = {"exitCode": done.returncode, "message": done.stderr}
    with pytest.raises(Error, match=r"^Bad label\.$"):
        Health(Shape(), 600, Recorder(), str).loss([{}], [pod_of("worker", "Failed", ending)])


def pod_of(role, phase, ending=None, **status):
    metadata = {"name": role, "labels": {"sqlrec/role": role}}
    metadata["annotations"] = {"batch.kubernetes.io/job-completion-index": "0"}
    containers = [{"name": "sqlrec", "state": {"terminated": ending}}] if ending else []
    status |= {"phase": phase, "containerStatuses": containers}
    return {"metadata": metadata, "status": status}


def test_a_worker_is_dispensable_only_beside_servers():
    heard, pods = Recorder(), [pod_of("worker", "Failed", {"exitCode": 137})]
    assert Health(Shape(2, 1), 600, heard, str).loss([{}] * 3, pods) is None
    assert "training goes on" in heard.notices
    assert Health(Shape(2), 600, heard, str).loss([{}], pods) == "The worker 0 ended with code 137"


def test_pods_that_find_no_node_or_are_never_made_are_given_up():
    jobs = [{"metadata": {"name": "job"}}]
    stuck = {"type": "PodScheduled", "status": "False", "message": "Insufficient memory"}
    with pytest.raises(Error, match=r"Insufficient memory\. Ask for less"):
        Health(Shape(), 0, Recorder(), str).loss(
            jobs, [pod_of("worker", "Pending", conditions=[stuck])]
        )
    with pytest.raises(Error, match="exceeded quota"):
        Health(Shape(), 0, Recorder(), lambda _: "exceeded quota").loss(jobs, [])
