"""What is settled before a job exists: requests, refusals, keys, and a pod's part."""

import json
import re
import shlex
import sys
from pathlib import Path

import pytest

import fake_pai
from pai_jobs import PUBLIC, TRAIN, WHERE, try_submit
from sqlrec.jobs.record import JobFolder
from sqlrec.launch.kubernetes.target import KubernetesTarget
from sqlrec.launch.pai.api import Api
from sqlrec.launch.pai.target import PaiTarget
from sqlrec_runtime.cluster.peers import Peers
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.cluster import Member, Shape
from support import ROOT

PLAIN = TRAIN.format("LR", "train.epoch = 1")
SERVERS = TRAIN.format("LR", "train.num_workers = 2, train.num_ps = 1")
QUOTA = [*WHERE, "--quota", fake_pai.QUOTA]


def dry_run(script, *flags):
    done = try_submit(script, "--dry-run", *flags)
    assert done.exit_code == 0, done.exception
    (request,) = json.loads(done.stdout)
    return request


def refusal(script, *flags):
    done = try_submit(script, *flags)
    assert done.exit_code and JobFolder.all(Path(".sqlrec/jobs")) == []
    return f"{done.output}{done.exception}"


def test_the_stand_in_signs_the_documented_example():
    """The worked example of [Signature]; see fake_pai.py."""
    headers = {
        "authorization": "ACS3-HMAC-SHA256 SignedHeaders=host",
        "host": "ecs.cn-shanghai.aliyuncs.com",
        "x-acs-action": "RunInstances",
        "x-acs-content-sha256": "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855",
        "x-acs-date": "2023-10-26T10:22:32Z",
        "x-acs-signature-nonce": "3156853299f313e23d1673dc12e1703d",
        "x-acs-version": "2014-05-26",
    }
    query = {"RegionId": "cn-shanghai"}
    query["ImageId"] = "win2019_1809_x64_dtc_zh-cn_40G_alibase_20230811.vhd"
    request = fake_pai.canonical_request("POST", "/", query, headers, b"")
    signature = fake_pai.signature("YourAccessKeySecret", request)
    assert signature == "06563a9e1b43f5dfe96b81484da74bceab24a1d853912eee15083a6f0f3283c0"


def test_a_dry_run_prints_what_the_sdk_sends_and_no_key(pai, store):
    options = "train.num_workers = 3, train.num_ps = 2, train.worker_cpu = 250, "
    options += "train.worker_gpu = 100, train.worker_memory = 4096, "
    options += "train.ps_cpu = 100, train.ps_memory = 1500"
    models = "oss://bucket/a'; `b` \"c"
    request = dry_run(TRAIN.format("LR", options), *QUOTA, "-m", models)
    assert pai.requests == store.requests == [] and not Path(".sqlrec").exists()
    assert "dummy" not in json.dumps(request)
    assert [(each["Type"], each["PodCount"]) for each in request["JobSpecs"]] == [
        ("Chief", 1),
        ("Worker", 3),
        ("PS", 2),
    ]
    chief, worker, server = (each["ResourceConfig"] for each in request["JobSpecs"])
    assert chief == {"CPU": "3", "GPU": "0", "Memory": "4Gi"} and worker == chief | {"GPU": "1"}
    assert server == {"CPU": "1", "GPU": "0", "Memory": "2Gi"}
    assert request["Envs"]["SQLREC_JOB_PLACE"] == f"{models}/.jobs/dryrun/2"
    assert request["Envs"]["TF_NUM_INTRAOP_THREADS"] == "3"
    assert "bucket" not in request["UserCommand"] and request["Accessibility"] == "PRIVATE"

    target = PaiTarget.of_flags("a", fake_pai.WORKSPACE, fake_pai.ROLE, None, fake_pai.QUOTA, [])
    received = pai.fake.jobs[Api(target).create_job(request)].request
    # The SDK drops any field that it does not know, and adds empty lists.
    assert without_empty_lists(received) == request
    assert fake_pai.role_of(received) == fake_pai.ROLE


def without_empty_lists(value):
    if isinstance(value, list):
        return list(map(without_empty_lists, value))
    if isinstance(value, dict):
        return {key: without_empty_lists(each) for key, each in value.items() if each != []}
    return value


def test_the_documented_command_is_taken(monkeypatch):
    monkeypatch.delenv("OSS_ENDPOINT")  # A dry run calls nobody.
    (text,) = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/pai.md").read_text(), re.DOTALL)
    command = re.search(r"sqlrec submit -f train\.sql (.*)", text.replace("\\\n", ""))[1]
    request = dry_run(SERVERS, *shlex.split(command))
    types = [each["EcsSpec"] for each in request["JobSpecs"]]
    assert types == ["ecs.g6.xlarge", "ecs.g6.xlarge", "ecs.r7.xlarge"]
    assert request["Envs"]["OSS_ENDPOINT"] == "https://oss-cn-hangzhou-internal.aliyuncs.com"
    elsewhere = dry_run(SERVERS, *shlex.split(command), "--region", "cn-beijing")
    assert elsewhere["Envs"]["OSS_ENDPOINT"] == "https://oss-cn-hangzhou.aliyuncs.com"


@pytest.mark.parametrize(
    ("script", "flags", "message"),
    [
        (PLAIN, ["--workspace", "1"], "--workspace needs --on pai."),
        (PLAIN, ["--image", "a"], "--image needs --on kubernetes or --on pai."),
        (PLAIN, ["--on", "kubernetes", "--image", "a", "--quota", "q"], "--quota needs --on pai."),
        (PLAIN, [*PUBLIC, "--namespace", "ml"], "--namespace needs --on kubernetes."),
        (PLAIN, [*PUBLIC, "--pod-template", __file__], "--pod-template needs --on kubernetes."),
        (PLAIN, [*PUBLIC, "--secret", "hunter2"], "get their keys from --ram-role"),
        (PLAIN, WHERE[:4], "--on pai needs --workspace."),
        (PLAIN, WHERE[:6], "--on pai needs --ram-role."),
        (PLAIN, WHERE, "needs either --instance-type"),
        (PLAIN, [*PUBLIC, "--quota", "q"], "and not both"),
        (PLAIN, [*PUBLIC, "--ram-role", "hunter2"], "--ram-role takes an ARN"),
        (PLAIN, [*PUBLIC, "--region", "a.b/hunter2"], "--region takes a region's id"),
        (PLAIN, [*PUBLIC, "--image", "a; b"], "is not the name of an image"),
        (PLAIN, [*PUBLIC, "--instance-type", "ecs.a"], "is given twice"),
        (PLAIN, [*PUBLIC, "--instance-type", "server=ecs.a"], "only for chief, worker, ps"),
        (PLAIN, [*PUBLIC, "--instance-type", "ps=ecs.a"], "No training of the script has the role"),
        (SERVERS, [*WHERE, "--instance-type", "worker=ecs.a"], "Add --instance-type ps=TYPE"),
        (TRAIN.format("LR", "train.worker_cpu = 100"), PUBLIC, "train.worker_cpu has no effect"),
        (PLAIN, QUOTA, "Set train.worker_cpu and train.worker_memory"),
        (PLAIN, [*PUBLIC, "-m", "models"], "Pods cannot reach the folder"),
        (PLAIN, [*PUBLIC, "-m", "s3://bucket/m"], "get no keys for s3://bucket/m. Give --models"),
        (PLAIN, [*PUBLIC, "--stage", "s3://bucket/s"], "Give --stage a folder, or an oss://"),
        (PLAIN.replace("INTO m", "INTO 's3://bucket/m'"), PUBLIC, "Use an oss:// store"),
        (PLAIN, [*PUBLIC, "-m", "oss://bucket/$(HOME)"], "Use a prefix without one"),
        ("SELECT 1", PUBLIC, "Only TO TRAIN runs on PAI"),
    ],
)
def test_what_cannot_work_is_refused(script, flags, message):
    printed = refusal(script, "--dry-run", *flags)
    assert message in printed and "hunter2" not in printed


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("ALIBABA_CLOUD_ACCESS_KEY_ID", "", "There are no keys for PAI"),
        ("ALIBABA_CLOUD_ACCESS_KEY_ID", "dummy-other", "have expired (InvalidAccessKeyId"),
        ("ALIBABA_CLOUD_ACCESS_KEY_SECRET", "dummy-other", "have expired (SignatureDoesNotMatch)"),
        ("ALIBABA_CLOUD_SECURITY_TOKEN", "dummy-other", "have expired (InvalidSecurityToken"),
        ("SQLREC_PAI_ENDPOINT", "http://a:dummy@127.0.0.1", "SQLREC_PAI_ENDPOINT takes a host"),
    ],
)
def test_wrong_keys_are_found_at_submit_and_not_shown(monkeypatch, variable, value, message):
    monkeypatch.setenv(variable, value)
    printed = refusal(PLAIN, *PUBLIC)
    assert message in printed and "dummy" not in printed


def test_a_wrong_workspace_a_silent_pai_and_a_missing_sdk_are_found_at_submit(pai, monkeypatch):
    printed = refusal(PLAIN, *PUBLIC, "--workspace", "1")
    assert "*** is no member of the workspace. Check --workspace" in printed
    pai.fail("GET", "cut", 4)
    assert f"Cannot reach PAI at {pai.endpoint}" in refusal(PLAIN, *PUBLIC)
    monkeypatch.setitem(sys.modules, "alibabacloud_pai_dlc20201203", None)
    assert "pip install 'sqlrec[pai]'" in refusal(PLAIN, *PUBLIC)


def test_the_record_of_a_released_job_on_kubernetes_still_opens():
    record = {"script": "-e", "statements": 1, "directory": ".", "data_source": "a", "models": "b"}
    record["target"] = {"image": "a", "namespace": "ml", "secret": None, "context": "c"}
    record["target"]["pod_template"] = None
    Path("job.json").write_text(json.dumps(record))
    assert JobFolder(Path.cwd()).read().target == KubernetesTarget("a", "ml", context="c")


def test_a_pod_reads_its_part_from_the_documented_tf_config(monkeypatch):
    """In the form of [Variables] and [KubeDL]; see pai_pods.py."""
    hosts = [f"dlc1-worker-{index}.t1612285282502324.svc:2222" for index in range(2)]
    config = {"cluster": {"worker": hosts}, "environment": "cloud"}
    monkeypatch.setenv("TF_CONFIG", json.dumps(config | {"task": {"type": "worker", "index": 0}}))
    with pytest.raises(Error, match="describes 2 workers, and the job asked for 3 workers"):
        Peers.of_tf_config(Shape(3))
    peers = Peers.of_tf_config(Shape(2, 0, 1))
    monkeypatch.setenv("TF_CONFIG", peers.tf_config())
    member = Member.find([])
    assert peers.is_chief and member.has_launcher
    assert member.shape == Shape(2, 0, 1) and member.training_hosts == {"worker": hosts}
    monkeypatch.delenv("TF_CONFIG")
    with pytest.raises(Error, match="TF_CONFIG is not set"):
        Peers.of_tf_config(Shape(2))
