"""Full disks, damage, leftovers, expiring keys, and models that change under a statement."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

import fake_oss
import sqlrec
from sqlrec.statements.context import Context
from sqlrec_runtime.spec.events import Started
from sqlrec_runtime.store.references import ModelRef
from sqlrec_runtime.store.store import open_store
from stored_models import data_files, oss_only, read, save
from support import CLICKS, ROOT, SQLREC

TREES = "FROM clicks TO TRAIN XGBClassifier WITH train.num_boost_round = 2 LABEL clicked"


def on_a_small_disk(script):
    """Runs a shell script with 1 MB in ./small, which only it can see."""
    Path("small").mkdir()
    script = f"mount -t tmpfs -o size=1m none small\n{script}"
    environment = os.environ | {"SQLREC": SQLREC, "PYTHON": sys.executable}
    environment["PYTHONPATH"] = os.pathsep.join([*sys.path, str(ROOT / "tests")])
    command = ["unshare", "-rm", "sh", "-ec", script]
    return subprocess.run(command, capture_output=True, text=True, env=environment)


def test_a_drop_frees_a_full_disk():
    store = open_store("models")
    for _ in range(3):
        save(store, bytes(200_000))
    store.aliases("m").point("prod", 1)
    done = on_a_small_disk("""cp -r models small/
        for statement in "DROP MODEL m@1 CASCADE" "DROP MODEL m@2"; do
            cat /dev/zero >> small/rest || true
            $SQLREC -m small/models -e "$statement"
        done
        head -c 150000 /dev/zero > small/room; cp -r small/models after""")
    assert done.returncode == 0, done.stderr
    after = open_store("after")
    assert (after.versions("m"), after.aliases("m").current()) == ([3], {})
    assert read(after, "m") == bytes(200_000)


@pytest.mark.parametrize("variable", ["SQLREC_HOME", "TMPDIR"])
def test_a_full_scratch_disk_is_named(variable):
    Path("big.csv").write_text(
        "title\n\nid;price\n" + "".join(f"{n};{n},5\n" for n in range(300_000))
    )
    statement = "FROM 'big.csv' TO TRAIN XGBRegressor LABEL price INTO m"
    done = on_a_small_disk(f'{variable}=$PWD/small $SQLREC -d :memory: -m models -e "{statement}"')
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert str(Path("small").absolute()) in done.stderr and f"set {variable}" in done.stderr


def test_what_a_kill_left_is_cleared_later(db, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    hold = "from sqlrec_runtime.scratch import *\nwith locked_scratch_folder(Path('{}'), '{}'): os._exit(9)"
    Path("out").mkdir()
    for place in ((".", "sqlrec-scratch-"), ("out", ".draft-")):
        subprocess.run([sys.executable, "-c", hold.format(*place)])
    left = [*Path().glob("sqlrec-scratch-*"), *Path("out").iterdir()]
    for folder in left:
        os.utime(folder, (0, 0))
    Path("a.csv").write_text("a\n1\n")
    db.sql(f"FROM 'a.csv'; {CLICKS}; {TREES} INTO m; EXPORT MODEL m TO 'out'")
    assert len(left) == 2 and not any(map(Path.exists, left))


def test_a_damaged_alias_file_hides_no_model_and_a_drop_then_needs_cascade(db):
    store = open_store(str(db.models))
    for name in ("m", "m", "m", "other"):
        save(store, name=name)
    for version in (1, 2):
        store.aliases("m").point("prod", version)
    (db.models / "m/aliases/00000002.json").write_text("{")
    assert [row["model"] for row in db.rows("SHOW MODELS")] == ["m", "other"]
    assert "aliases/00000002.json" in db.events.notices
    for model in ("m@1", "m@2", "m"):  # Only the damaged entry says that prod names m@2.
        assert "needs CASCADE" in db.error(f"DROP MODEL {model}")
    assert store.versions("m") == [1, 2, 3]
    db.sql("DROP MODEL m@2 CASCADE")
    assert store.versions("m") == [1, 3] and "damaged" in db.error("SHOW TRAIN m@prod")
    db.sql("DROP MODEL m CASCADE")
    assert not list((db.models / "m").glob("files/*"))
    save(store)
    assert store.aliases("m").current() == {}


def test_a_damaged_manifest_stops_no_drop_and_keeps_its_files(store, blobs):
    for data in (b"one", b"two", b"three"):
        save(store, data)
    key, warnings = "m/versions/00000002.json", []
    backup = blobs.get(key)
    blobs.put(key, b"garbage")
    store.drop(ModelRef("m", 1), False, warnings.append)
    assert len(data_files(blobs)) == 2 and "m@2" in warnings[0]
    blobs.put(key, backup)
    assert read(store, "m@2") == b"two"


@pytest.mark.parametrize(
    "statement", ["TO PREDICT p USING m", "TO EVALUATE m", "TO PROMOTE m AS a"]
)
def test_a_version_dropped_under_a_statement_gives_way_to_the_newest(db, statement, monkeypatch):
    db.sql(f"{CLICKS}; {TREES} INTO m")
    store = open_store(str(db.models))

    columns_of = Context.columns_of

    def retrain_meanwhile(*arguments):
        if store.versions("m") == [1]:
            old = store.open(ModelRef("m"))
            with store.upload("m") as upload:
                for file in old.files(""):
                    upload.add(file, old.read(file))
                store.commit("m", upload, old.metadata, "job")
            store.keep_newest("m", 1)
        return columns_of(*arguments)

    monkeypatch.setattr(Context, "columns_of", retrain_meanwhile)  # After the name is resolved
    db.events.clear()
    db.sql(f"FROM clicks {statement}")
    assert "m@2" in db.events.notices
    assert db.events.count(Started("Running the query")) == 1
    assert "no m@1" in db.error("FROM clicks TO PREDICT p USING m@1")


def test_a_secret_variable_reaches_no_model_or_message(db):
    secret, query = (
        "hunter2'x",
        "SELECT * FROM clicks WHERE item != '{{api_token}}' AND price < {{top}}",
    )
    db.sql(CLICKS)
    db.sql(TREES.replace("FROM clicks", query) + " INTO m", {"api_token": secret, "top": 9})
    assert "item != '***' AND price < 9" in db.row("SHOW TRAIN m")["Train Statement"]
    texts = [path.read_text("latin-1") for path in db.models.rglob("*") if path.is_file()]
    for mistake in (
        "SELECT '{{api_token}}'::INT",
        "SELECT '{{api_token}}' TO TRAIN Nothing INTO m",
    ):
        texts.append(db.error(mistake, api_token=secret))
    assert not [text for text in texts if "hunter2" in text]


@pytest.mark.parametrize("kind", ["s3", "oss", "minio"])
def test_unfinished_multipart_uploads_are_cleared(blobs):
    bucket = blobs._bucket
    keys = [f"{blobs._prefix}m/files/{upload}/big" for upload in ("dead", "live")]
    uploads = [(key, bucket.begin(key, {})) for key in keys]
    blobs.discard_unfinished("m/files/dead/")
    assert [key for key in keys if bucket.unfinished(key)] == keys[1:]
    bucket.abort(*uploads[1])


@oss_only
def test_a_custom_domain_stands_for_the_bucket(server, location, monkeypatch):
    monkeypatch.setenv("OSS_ENDPOINT", f"http://localhost:{server.server_port}")
    monkeypatch.setenv("OSS_CNAME", "true")
    monkeypatch.setattr("oss2.utils.is_ip_or_localhost", lambda _: False)  # It stands for a domain.
    store = open_store(location)
    save(store)
    assert read(store, "m") == b"weights"
    assert not [line for line in server.requests if "/bucket/" in line]
    server.fail("GET", (403, "PublicEndpointForbidden"))
    with pytest.raises(sqlrec.Error, match="OSS_CNAME=true"):
        read(store, "m")


@oss_only
def test_a_roles_keys_are_renewed_when_they_expire(server, location, monkeypatch):
    class Keys(BaseHTTPRequestHandler):
        def do_GET(self):
            expiry = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 900))
            keys = {"AccessKeyId": fake_oss.KEY_ID, "AccessKeySecret": fake_oss.SECRET}
            self.send_response_only(200)
            self.end_headers()
            reply = keys | {"Code": "Success", "SecurityToken": "token", "Expiration": expiry}
            self.wfile.write(json.dumps(reply).encode())

    with HTTPServer(("127.0.0.1", 0), Keys) as issuer:
        threading.Thread(target=issuer.serve_forever, args=(0.02,), daemon=True).start()
        monkeypatch.delenv("OSS_ACCESS_KEY_ID")
        monkeypatch.setenv(
            "ALIBABA_CLOUD_CREDENTIALS_URI", f"http://127.0.0.1:{issuer.server_port}/"
        )
        store = open_store(location)
        with store.upload("m") as upload:
            monkeypatch.setattr(fake_oss, "KEY_ID", "dummy-later-key-id")
            time.sleep(1.1)  # Keys are renewed a quarter of an hour before their end.
            upload.add("file", b"weights")
        assert save(store) == 1
        issuer.shutdown()
