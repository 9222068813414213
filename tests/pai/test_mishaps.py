"""The launcher and the real SDK, when PAI or a pod fails. The tests play the pods' parts."""

import json
import time
from dataclasses import replace
from pathlib import Path

import pytest

import fake_pai
from fake_pai import Refusal
from pai_jobs import staged
from sqlrec.launch.pai import health
from sqlrec.launch.pai.platform import Pai
from sqlrec.launch.pai.target import PaiTarget
from sqlrec.launch.pods.launcher import launch
from sqlrec.launch.pods.training import Training
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec import events
from sqlrec_runtime.spec.cluster import Shape
from sqlrec_runtime.spec.options.shared import ClusterOptions
from sqlrec_runtime.store.locations import open_blobs
from support import Recorder

THROTTLED = Refusal(400, "Throttling.User", "Too many requests.")
SHAPE = Shape(2, 1)


def target():
    return PaiTarget.of_flags("sqlrec:1", fake_pai.WORKSPACE, fake_pai.ROLE, None, None, ["ecs.a"])


def training(job="job", **options):
    options = ClusterOptions(num_workers=2, num_ps=1).model_copy(update=options)
    return Training("oss://bucket/models", job, 1, options)


def start(heard=None, job="job", **options):
    planned = training(job, **options)
    listener = Recorder() if heard is None else heard
    return Pai(target()).start(planned, planned.name("0000"), SHAPE, listener)


def loss(started):
    started.refresh()
    return started.loss()


def fail(job, name, code, last_message="A line."):
    job.pod(name).log += ["An earlier line.", last_message, f"sqlrec: exit code {code}"]
    job.end_pod(job.pod(name), succeeded=False)


def run(pai, *plays, **options):
    """Each of `plays` gets one start's job, once it runs. Returns the result, and the notices."""
    heard, plays = Recorder(), list(plays)

    def listen(event):
        heard(event)
        if isinstance(event, events.Notice) and event.text.startswith("Starting"):
            pai.fake.created[-1].run()
            plays.pop(0)(pai.fake.created[-1])

    Path("work").mkdir(exist_ok=True)
    Path("work/program.py").touch()
    result = launch(Pai(target()), training(**options), Path("work"), Path("code"), listen)
    return result, heard.notices


def finish(job):
    place = open_blobs(job.request["Envs"]["SQLREC_JOB_PLACE"])
    finished = events.to_json(events.Finished({"version": 1}))
    place.put(f"reports/{job.request['DisplayName']}/0", finished.encode())
    job.end_pod(job.pod("chief-0"), succeeded=True)


def test_a_lost_server_starts_a_new_job_until_the_restarts_are_used_up(pai, store):
    def lose_the_server(job):
        fail(job, "ps-0", 137)
        fail(job, "chief-0", 75)

    checkpoint = ".jobs/job/1/checkpoints/fit/1/state.json"
    open_blobs(store.url).put(checkpoint, b"{}")
    with pytest.raises(
        Error, match=r"server 0 was killed .*ps_memory.*max_restarts = 1 is used up"
    ):
        run(pai, lose_the_server, lose_the_server, max_restarts=1)
    assert staged(store) == [checkpoint]
    result, notices = run(pai, lose_the_server, finish)
    assert result == {"version": 1} and "The cluster starts again (1 of 3)" in notices
    assert [job.status for job in pai.fake.created] == ["Failed"] * 3 + ["Succeeded"]
    assert staged(store) == []


@pytest.mark.parametrize(
    ("play", "message"),
    [
        (lambda job: job.stop(), r"was stopped on PAI \(Job is stopped by user\)"),
        (lambda job: fail(job, "chief-0", 78, "Bad label."), r"^Bad label\.$"),
        (lambda job: fail(job, "ps-0", 127, "python: not found"), "The image cannot run sqlrec"),
        (
            lambda job: fail(job, "ps-0", 1, "No module named 'sqlrec_runtime'"),
            "The image cannot run sqlrec",
        ),
    ],
)
def test_what_a_restart_would_not_mend_fails_the_job(pai, store, play, message):
    with pytest.raises(Error, match=message):
        run(pai, play)
    (job,) = pai.fake.created
    assert job.status in fake_pai.ENDED and staged(store) == []


def test_a_job_that_is_stopping_is_judged_by_how_it_ends(pai):
    """[Guide] has Stopping before Failed too; see fake_pai.py."""
    started = start()
    (job,) = pai.fake.created
    job.run()
    fail(job, "chief-0", 75)
    job.status = "Stopping"
    assert loss(started) is None
    job.status = "Failed"
    assert loss(started) == "The chief lost a peer"


def test_a_deleted_job_fails_the_job(pai):
    with pytest.raises(Error, match="Someone has deleted the job dlc"):
        run(pai, lambda job: pai.fake.jobs.clear())


def test_the_front_outwaits_an_outage_of_pai(pai):
    def finish_unseen(job):
        pai.fake.refusals["GetJob"] = [THROTTLED] * 6
        pai.fail("GET", "cut", 5)
        finish(job)

    result, notices = run(pai, finish_unseen)
    assert result == {"version": 1} and "Trying again" in notices
    assert len(pai.fake.created) == 1 and pai.fake.refusals["GetJob"] == []


@pytest.mark.parametrize("fault", ["lost", "cut", "half", THROTTLED, Refusal(503, "Busy", "Busy.")])
def test_a_create_that_is_sent_again_makes_one_job(pai, fault):
    if isinstance(fault, Refusal):
        pai.fake.refusals["CreateJob"] = [fault, fault]
    else:
        pai.fail("POST", fault)
    started = start()
    (job,) = pai.fake.created
    assert job.id in started.where


def test_a_twin_that_the_list_did_not_show_in_time_is_stopped(pai):
    def hide_new_jobs(*request):
        reply = pai.fake(*request)
        pai.fake.unlisted |= pai.fake.jobs.keys()
        return reply

    pai.backend = hide_new_jobs
    pai.fail("POST", "lost")
    started = start()
    pai.backend = pai.fake
    pai.fake.unlisted.clear()
    assert loss(started) is None
    twin, job = pai.fake.created
    assert (twin.status, job.status) == ("Stopped", "Queuing") and job.id in started.where


def test_a_refusal_is_not_sent_again_and_an_outage_not_for_ever(pai):
    pai.fake.refusals["CreateJob"] = [Refusal(400, "InvalidParameter", "No such type.")]
    with pytest.raises(Error, match=r"CreateJob \(InvalidParameter\): No such type\. Check the"):
        start()
    pai.fake.refusals["CreateJob"] = [THROTTLED] * 4
    with pytest.raises(Error, match=r"Too many requests\. Try again later"):
        start()
    assert pai.fake.created == []


def test_removal_finds_old_jobs_on_any_page_and_spares_those_of_others(pai):
    for name in ("job", "job", "job", "job", "job2", "a-sqlrec-job"):
        start(job=name)
    old, preparing, ended, _, *others = pai.fake.created
    month_ago = time.time() - 30 * 24 * 3600
    old.created = fake_pai.timestamp(month_ago)
    preparing.status = "EnvPreparing"  # StopJob is refused in this state.
    ended.status = "Failed"
    pai.page_size = 2
    Pai(replace(target(), submitted=month_ago)).remove("job")
    states = [job.status for job in pai.fake.jobs.values()]
    assert states == ["Stopped", "Failed", "Stopped"] + ["Queuing"] * len(others)
    assert preparing.id not in pai.fake.jobs


def test_a_job_that_is_not_listed_yet_is_stopped_too(pai):
    platform = Pai(target())
    platform.start(training(), training().name("0000"), SHAPE, Recorder())
    pai.fake.unlisted |= pai.fake.jobs.keys()
    platform.remove("job")
    assert pai.fake.created[0].status == "Stopped"


def test_a_worker_beside_servers_is_replaced_alone(pai):
    heard = Recorder()
    started = start(heard)
    (job,) = pai.fake.created
    job.run()
    fail(job, "worker-1", 137)
    assert loss(started) is None
    assert "The worker 1 was lost. It starts again, and training goes on." in heard.notices
    job.pod("chief-0").uid = "another"
    assert loss(started) == "The chief was replaced by PAI"


def test_the_first_pod_to_end_is_blamed_once_its_log_has_come(pai, monkeypatch):
    started = start()
    (job,) = pai.fake.created
    job.run()
    fail(job, "chief-0", 137)
    job.end_pod(server := job.pod("ps-0"), succeeded=False)
    server.finished = fake_pai.timestamp(0)
    assert loss(started) is None
    monkeypatch.setattr(health, "_LOG_SECONDS", 0)
    assert loss(started).startswith("The server 0 was lost (dlc")
    server.log = ["No answer.", "sqlrec: exit code 77"]
    assert loss(started) == "The server 0 lost the store (No answer.)"
    server.sub_status = "Evicted"
    assert loss(started) == "The server 0 was evicted"


def test_a_job_that_never_starts_is_given_up_with_pais_reason(pai):
    heard = Recorder()
    started = start(heard, peer_timeout_secs=0)
    (job,) = pai.fake.created
    job.events = ["Created.", "The quota is used up."]
    with pytest.raises(Error, match=r"Queuing \(The quota is used up\)\. Check --image, ask"):
        loss(started)
    assert "PAI's job is in the state Queuing." in heard.notices
    job.pod("chief-0").events = ["Failed to pull the image."]
    with pytest.raises(Error, match="Failed to pull the image"):
        loss(started)
    job.status = "Failed"
    job.reason = {"ReasonCode": "InvalidParameter"}
    with pytest.raises(Error, match=r"could not start the job dlc\w+ \(InvalidParameter\)"):
        loss(started)


def test_the_front_can_take_its_keys_from_a_role(pai, monkeypatch):
    keys = {"Code": "Success", "AccessKeyId": fake_pai.KEY_ID, "AccessKeySecret": fake_pai.SECRET}
    keys |= {"SecurityToken": fake_pai.TOKEN, "Expiration": "2999-01-01T00:00:00Z"}

    statuses = [503]  # The first request for keys fails, and must be tried again.

    def issue_keys(method, path, *rest):
        if path.startswith("/keys") and statuses:
            return statuses.pop(), {}, b""
        if path.startswith("/keys"):
            return 200, {}, json.dumps(keys).encode()
        return pai.fake(method, path, *rest)

    pai.backend = issue_keys
    monkeypatch.delenv("ALIBABA_CLOUD_ACCESS_KEY_ID")
    monkeypatch.setenv("ALIBABA_CLOUD_CREDENTIALS_URI", f"{pai.endpoint}/keys")
    assert pai.fake.created == [] and start().where.startswith("PAI, as dlc")
    keys["Code"] = "Expired"  # The library's error quotes this reply.
    with pytest.raises(Error, match="through ALIBABA_CLOUD_CREDENTIALS_URI") as caught:
        start()
    assert fake_pai.SECRET not in str(caught.value)
