"""What needs no control plane: manifests, refusals, the job's folder, and reading a pod's fate."""

import os
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta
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
from support import ROOT, Recorder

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
        (PLAIN, [*WHERE, "--image", "a\nb: c"], "is not the name of an image"),
        (PLAIN, [*WHERE, "--code", "."], "has no .py file"),
        (PLAIN, ["--pod-template", __file__], "--pod-template needs --on kubernetes"),
        (TRAIN.format("train.max_ps = 2"), WHERE, "Set train.ps_memory to 800 or more"),
        ("SELECT 1", WHERE, "the script has none"),
        (TRAIN.format("train.tensorboard = 'logs'"), WHERE, "would write to a pod's disk"),
    ],
)
def test_what_cannot_work_is_refused(script, flags, message):
    done = dry_run(script, *flags)
    assert done.exit_code and message in f"{done.output}{done.exception}"


def test_gpus_that_nothing_would_use_get_a_warning():
    options = "train.num_ps = 1, train.worker_gpu = 200, train.ps_gpu = 100"
    warnings = dry_run(TRAIN.format(options), *WHERE).stderr
    assert "asks for 2 GPUs in a pod, and a process uses only one" in warnings
    assert "Leave train.ps_gpu out" in warnings
    assert "GPU" not in dry_run(TRAIN.format("train.worker_gpu = 100"), *WHERE).stderr


def test_a_template_is_merged_into_every_pod():
    Path("pod.yaml").write_text("""
        apiVersion: v1
        kind: Pod
        metadata: {name: any, labels: {team: ads}, annotations: {since: 2026-01-01}}
        spec:
          restartPolicy: Never
          tolerations: [{key: gpu, operator: Exists}]
          securityContext: {runAsUser: null, fsGroup: 7}
          volumes: [{name: job, ephemeral: {}}, {name: certs, configMap: {name: certs}}]
          containers:
          - {name: proxy, image: "proxy:1"}
          - name: sqlrec
            env: [{name: HOME, value: /tmp}, {name: NOTE, value: "a: {b}"}]
            envFrom: [{configMapRef: {name: site}}]
            volumeMounts: [{name: certs, mountPath: /certs}]
            resources: {limits: {memory: 1Gi, ephemeral-storage: 9Gi}}""")
    script, flags = (
        TRAIN.format("train.num_ps = 1, train.ps_memory = 4096"),
        [*WHERE, "--secret", "k"],
    )
    plain, merged = (
        [
            job["spec"]["template"]
            for job in [*yaml.safe_load_all(dry_run(script, *each).stdout)][2:]
        ]
        for each in (flags, [*flags, "--pod-template", "pod.yaml"])
    )
    for before, after, memory in zip(plain, merged, ("1Gi", "1Gi", "4096Mi"), strict=True):
        spec = before["spec"]
        (own,) = spec["containers"]
        before["metadata"]["labels"]["team"] = "ads"
        before["metadata"]["annotations"] = {"since": "2026-01-01"}
        spec["tolerations"] = [{"key": "gpu", "operator": "Exists"}]
        del spec["securityContext"]["runAsUser"]
        spec["securityContext"]["fsGroup"] = 7
        spec["volumes"][0] = {"name": "job", "ephemeral": {}}
        spec["volumes"].append({"name": "certs", "configMap": {"name": "certs"}})
        spec["containers"].append({"name": "proxy", "image": "proxy:1"})
        own["env"][2:] = [{"name": "HOME", "value": "/tmp"}, {"name": "NOTE", "value": "a: {b}"}]
        own["envFrom"].append({"configMapRef": {"name": "site"}})
        own["volumeMounts"].append({"name": "certs", "mountPath": "/certs"})
        own["resources"]["limits"] = {"memory": memory, "ephemeral-storage": "9Gi"}
        assert after == before


def test_the_documented_template_is_taken():
    (text,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/kubernetes.md").read_text(), re.S)
    Path("pod.yaml").write_text(text)
    assert "sizeLimit: 500Gi" in dry_run(PLAIN, *WHERE, "--pod-template", "pod.yaml").stdout


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("", "is not a pod"),
        ("[1]", "is not a pod"),
        ("kind: Deployment", "is not a pod"),
        ("spec: {containers: [a]}", "is not a pod"),
        ("a: 1\nb: {hunter2", "is not one YAML document. See line 2"),
        ("nodeSelector: {a: b}", "has nodeSelector at its top"),
        ("metadata: {namespace: a}", "Give it with --namespace"),
        ("metadata: {labels: {sqlrec/job: a}}", "sets the label sqlrec/job"),
        ("spec: {restartPolicy: Always}", "Use train.max_restarts"),
        ("spec: {hostNetwork: true}", "sets hostNetwork"),
        ("spec: {subdomain: null}", "sets subdomain"),
        ("spec: {volumes: [{emptyDir: {}}]}", "must give each of its volumes a name"),
        ("{kind: PodTemplate, template: {spec: {containers: [{image: a}]}}}", "--image sets it"),
        ("spec: {containers: [{name: main, env: []}]}", "name it sqlrec"),
        ("spec: {containers: [{env: [{name: SQLREC_JOB_PLACE}]}]}", "sets SQLREC_JOB_PLACE"),
        ("spec: {containers: [{env: [{name: DB_PASSWORD, value: hunter2}]}]}", "use valueFrom"),
    ],
)
def test_a_template_that_would_break_the_job_is_refused(template, message):
    Path("pod.yaml").write_text(template)
    error = dry_run(PLAIN, *WHERE, "--pod-template", "pod.yaml").exception
    assert isinstance(error, Error) and message in str(error) and "hunter2" not in str(error)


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


def test_a_pod_that_never_ends_on_a_lost_node_is_a_loss():
    def loss(role, seconds):
        pod = pod_of(role, "Running")
        due = datetime.now(UTC) - timedelta(seconds=seconds)
        pod["metadata"]["deletionTimestamp"] = due.isoformat()
        return Health(Shape(2, 1), 600, Recorder(), str).loss([{}] * 3, [pod])

    assert loss("ps", -5) == "The server 0 was deleted, or its node was lost"
    assert loss("worker", -5) is None, "Kubernetes replaces it, once it has ended"
    assert loss("worker", 60) == "The worker 0 was deleted, or its node was lost"


def test_a_sidecar_does_not_hide_the_end_of_our_container():
    def loss(role, code, sidecar="running"):
        both = pod_of(role, "Running", {"exitCode": code, "message": "Bad label."})
        both["status"]["containerStatuses"].insert(0, {"name": "proxy", "state": {sidecar: {}}})
        return Health(Shape(2, 1), 600, Recorder(), str).loss([{}] * 3, [both])

    assert loss("ps", 137).startswith("The server 0 ended with code 137")
    assert loss("worker", 137).startswith("The worker 0 ended with code 137")
    assert loss("worker", 137, "terminated") is None and loss("worker", 0) is None
    with pytest.raises(Error, match="Bad label"):
        loss("chief", pod.GAVE_UP)


def test_pods_that_find_no_node_or_are_never_made_are_given_up():
    jobs = [{"metadata": {"name": "job"}}]
    stuck = {"type": "PodScheduled", "status": "False", "message": "Insufficient memory"}
    with pytest.raises(Error, match=r"Insufficient memory\. Ask for less"):
        Health(Shape(), 0, Recorder(), str).loss(
            jobs, [pod_of("worker", "Pending", conditions=[stuck])]
        )
    with pytest.raises(Error, match="exceeded quota"):
        Health(Shape(), 0, Recorder(), lambda _: "exceeded quota").loss(jobs, [])
