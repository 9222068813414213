"""SQL, from end to end, on each kind of store."""

import json
import shutil
from dataclasses import replace

import pytest

import sqlrec
from stored_models import oss_only, remote_only
from support import CLICKS, QUICK, ROOT, Recorder, Workspace, cli

ROWS = "SELECT * FROM clicks LIMIT 20"
TRAIN = f"SELECT * FROM clicks TO TRAIN DeepFM WITH {QUICK}, train.keep_versions = 1 LABEL clicked"
TREES = "SELECT * FROM clicks TO TRAIN XGBClassifier WITH train.num_boost_round = 2"


@pytest.fixture
def session(db, location):
    """Its worker is older than the store's variables."""
    db.settings = replace(db.settings, models=location)
    db.sql(CLICKS)
    return db


def test_train_alias_prune_and_predict(session, location, server, tmp_path, warm_worker):
    session.sql(f"{TRAIN} INTO m; ALTER MODEL m@1 SET ALIAS prod")
    scores = session.scores(ROWS, "m@prod")
    for _ in range(2):
        session.sql(f"{TREES}, train.keep_versions = 1 LABEL clicked INTO m")
    assert "Dropped m@2, as train.keep_versions is 1." in session.events.notices
    versions = [(row["version"], row["aliases"]) for row in session.rows("SHOW VERSIONS m")]
    assert versions == [(1, "prod"), (3, "")]
    assert "CASCADE" in session.error("DROP MODEL m")

    url = location if server else f"file://{location}"
    with Workspace(tmp_path / "other", warm_worker, Recorder()) as other:
        other.sql(CLICKS)
        assert other.scores(ROWS, f"'{url}/m@prod'") == pytest.approx(scores, abs=1e-6)
        other.settings = replace(other.settings, models=location)
        assert other.scores(ROWS, "m@1") == pytest.approx(scores, abs=1e-6)
        other.sql(f"DROP MODEL '{url}/m' CASCADE")
    assert session.rows("SHOW MODELS") == []


@oss_only
def test_own_code_from_a_remote_store_needs_trust(session, location, tmp_path, monkeypatch):
    shutil.copy(ROOT / "examples/own_function.py", tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    train = "SELECT * FROM clicks TO TRAIN own_function.tower WITH train.epoch = 1 LABEL clicked"
    session.sql(f"{train} INTO m")
    for statement in (f"{ROWS} TO PREDICT p USING m", f"{train} USING m INTO m"):
        assert "--trust-code" in session.error(statement)
    with pytest.raises(sqlrec.Error, match="trust_code=True"):
        sqlrec.load_model("m", location)
    model = sqlrec.load_model("m", location, trust_code=True)
    assert model.predict(session.sql(ROWS).df()).shape == (20,)
    session.settings = replace(session.settings, trust_code=True)
    assert len(session.scores(ROWS)) == 20


@remote_only
def test_keys_reach_no_message_program_or_model(session, server, blobs, tmp_path):
    train = f"{TREES} LABEL clicked INTO m"
    session.sql(train)
    server.fail("PUT.*/files/", (403, "InvalidAccessKeyId"))
    texts = [session.error(train), repr(session.events)]
    assert "keys are wrong" in texts[0]
    texts += [blobs.get(blob.key).decode("latin-1") for blob in blobs.blobs("")]
    assert any("store=" in text for text in texts), "the program is there"
    assert not [text for text in texts + files_under(tmp_path) if "dummy-" in text]


@oss_only
def test_keys_reach_no_job_record_or_log(location, server, tmp_path):
    (tmp_path / "job.sql").write_text(f"{CLICKS}; {TREES} LABEL clicked INTO m")
    server.fail("PUT.*/files/", (403, "InvalidAccessKeyId"))
    job = cli("submit", "-f", "job.sql", "-m", location).stdout.strip()
    waited = cli("wait", job)
    record = json.loads((tmp_path / ".sqlrec/jobs" / job / "job.json").read_text())
    assert (waited.returncode, "keys are wrong" in record["error"]) == (1, True)
    assert not [text for text in [waited.stderr, *files_under(tmp_path)] if "dummy-" in text]


def files_under(folder):
    return [path.read_text("latin-1") for path in folder.rglob("*") if path.is_file()]
