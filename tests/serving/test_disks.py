"""A loaded model outlasts what happens to its files, and the server a full disk."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

import sqlrec
from http_server import serving, without_request_id
from servers import unavailable
from sqlrec_runtime.store import stored
from support import ROOT, SQLREC, children_of, wait_until

# Large enough that its files are mapped
TRAIN = """SELECT n % 3000 AS shopper, hash(n) % 3000 AS item FROM range(90000) t(n)
TO TRAIN ItemKNN COLUMN shopper FOR user COLUMN item FOR item INTO rec"""
FIXTURES = ROOT / "tests/fixtures"


def files_of(folder):
    files = [file for file in folder.rglob("*") if file.is_file()]
    for file in files:
        file.chmod(0o644)
    return files


def overwrite(folder):
    for file in files_of(folder):
        with file.open("r+b") as opened:
            opened.write(b"\x7f" * file.stat().st_size)


def truncate(folder):
    for file in files_of(folder):
        file.write_bytes(b"")


def mapped_copies(pid):
    """Each as its inode and name."""
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    return {tuple(line.split()[4:]) for line in lines if ".copy" in line}


def workers_of(server):
    children = children_of(server.process.pid)
    return [pid for pid in children if "spawn_main" in Path(f"/proc/{pid}/cmdline").read_text()]


def answers(server):
    with server.client() as http:
        lists = [http.post("/v1/models/rec:recommend", json={"user": n}) for n in range(5)]
        others = [
            http.post("/v1/models/rec:similar", json={"item": 3}),
            http.post("/v1/models/rec:predict", json={"instances": [{"shopper": 1, "item": 3}]}),
        ]
    return [without_request_id(reply.raise_for_status().json()) for reply in lists + others]


def test_workers_share_copies_that_outlast_the_stores_files_and_go_with_their_version(db):
    db.sql(f"{TRAIN}; {TRAIN}; ALTER MODEL rec@1 SET ALIAS prod")
    with serving(db, "rec@prod", "--workers", "2", "--poll-seconds", "0.05") as server:
        first, second = map(mapped_copies, workers_of(server))
        assert first and first == second
        db.sql(f"{TRAIN.replace('hash(n)', 'hash(n + 1)')}; ALTER MODEL rec@3 SET ALIAS prod")
        wait_until(lambda: server.log.count("is now rec@3") == 2)
        wait_until(lambda: not all(Path(name).exists() for _, name in first))
        expected = answers(server)
        for damage in (overwrite, truncate):
            damage(db.models)
            assert answers(server) == expected
        assert "A worker ended" not in server.log


@pytest.mark.parametrize("name", sorted(json.loads((FIXTURES / "scores.json").read_text())))
def test_a_model_in_python_outlasts_its_files(db, monkeypatch, name):
    monkeypatch.setattr(stored, "_WORTH_A_COPY_BYTES", 1)
    shutil.copytree(FIXTURES / "models" / name, Path("store", name))
    query = json.loads((FIXTURES / "scores.json").read_text())[name]["query"]
    rows = db.sql(query).arrow()
    expected = sqlrec.load_model(name, FIXTURES / "models").predictions(rows)
    model = sqlrec.load_model(name, "store")
    model.warm_up()
    overwrite(Path("store"))
    assert model.predictions(rows) == expected


def test_workers_answer_count_and_load_while_the_temporary_disk_is_full(db, tmp_path):
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        unavailable("this user cannot make a mount namespace")
    db.sql(TRAIN)
    small = tmp_path / "small"
    small.mkdir()
    program = tmp_path / "on-a-small-disk"
    mounted = f'mount -t tmpfs -o size=200k none {small} && TMPDIR={small} exec {SQLREC} "$@"'
    program.write_text(f"#!/bin/sh\nexec unshare -rm sh -c '{mounted}' sh \"$@\"\n")
    program.chmod(0o755)
    with serving(db, "--workers", "2", program=program) as server:
        filler = Path(f"/proc/{server.process.pid}/root{small}/filler")
        with pytest.raises(OSError, match="No space"):
            filler.write_bytes(bytes(300_000))
        found = [answers(server) for _ in range(4)]
        assert all(each == found[0] for each in found)
        assert found[0][0]["items"] == db.load("rec").recommend(0)
        counted = 'endpoint="recommend",model="rec",status="200",version="1"} 20.0'
        assert counted in server.http.get("/metrics").text
        assert "A worker ended" not in server.log
