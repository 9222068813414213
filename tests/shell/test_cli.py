import csv
import io
import json
import os
import signal
import socket
import subprocess
import sys

import pytest

import sqlrec
from support import CLICKS, SQLREC, children_of, cli, is_running, wait_until

ENDLESS = """FROM clicks TO TRAIN DeepFM
WITH train.epoch = 100000, train.log_every_n_iter = 10 LABEL clicked INTO m"""


def test_json_is_a_line_for_each_statement_that_returns_rows():
    script = """CREATE TABLE t AS SELECT 2::HUGEINT << 100 AS big, 0.10 AS d, 'nan'::DOUBLE AS x,
        DATE '2026-01-31' AS day, ['点'] AS l, {'a': NULL} AS s; FROM t; FROM t WHERE false"""
    first, second = cli("--format", "json", "-c", script).stdout.splitlines()
    assert json.loads(first) == [
        {"big": 2**101, "d": 0.1, "x": None, "day": "2026-01-31", "l": ["点"], "s": {"a": None}}
    ]
    assert second == "[]"


def test_csv_is_exact_and_excel_is_safe():
    script = """SELECT NULL AS "a,b", '' AS e, 'x"y\nz' AS q, '=1+1' AS f, -1.5 AS n,
        0.1::DOUBLE + 0.2 AS d"""
    exact, excel = (cli("run", "--format", name, "-e", script) for name in ("csv", "excel"))
    assert exact.stdout == '"a,b",e,q,f,n,d\n,"","x""y\nz",=1+1,-1.5,0.30000000000000004\n'
    assert "formula" in exact.stderr and excel.stderr == ""
    assert list(csv.reader(io.StringIO(excel.stdout)))[1][3:5] == ["'=1+1", "-1.5"]


def test_a_piped_table_has_no_colour_and_shows_escapes_as_text():
    done = cli(
        input="SELECT chr(27) || '[31m' AS 点击, 12 AS n", env=os.environ | {"FORCE_COLOR": "1"}
    )
    assert done.stdout.splitlines() == [
        "┌──────────┬────┐",
        "│ 点击     │  n │",
        "├──────────┼────┤",
        "│ \\x1b[31m │ 12 │",
        "└──────────┴────┘",
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_script_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "s.sql").write_bytes("SELECT '{{a}}' AS é;\r\nSELECT {{b}} AS n".encode(encoding))
    done = cli(
        "--var", "a=x=y", "-d", ":memory:", "run", "-f", "s.sql", "--var", "b=2", "--format", "csv"
    )
    assert done.stdout == "é\nx=y\nn\n2\n"
    assert not (tmp_path / ".sqlrec").exists()


@pytest.mark.parametrize(
    ("arguments", "code", "says"),
    [
        (["-e", "FROM nothing"], 1, "does not exist"),
        (["-f", "absent.sql"], 1, "Cannot read absent.sql"),
        (["-d", "/dev/null/x.duckdb", "-e", "SELECT 1"], 1, "Cannot create"),
        (["--var", "oops", "-e", "SELECT 1"], 2, "NAME=VALUE"),
        (["-e", "SELECT 1", "-f", "x.sql"], 2, "not both"),
        (["SELECT 1"], 2, "after -e"),
        (["postgresql://me:hunter2@127.0.0.1/db"], 2, "No such command"),
        (["check", "-e", "FROM t TO TRAIN DeepMF LABEL y INTO m"], 1, "Did you mean DeepFM?"),
        (["check", "-e", "FROM t TO TRAIN DeepFM LABEL y INTO m; FROM u"], 0, "2 statements"),
    ],
)
def test_exit_codes(arguments, code, says):
    done = cli(*arguments)
    assert (done.returncode, done.stdout) == (code, "")
    assert says in done.stderr
    assert "Traceback" not in done.stderr and "hunter2" not in done.stderr


SLOW_FOR_PLAIN_SQL = {
    "jinja2", "pandas", "prompt_toolkit", "pyarrow.compute", "pyarrow.parquet", "pydantic",
    "rich.console", "scipy", "sqlalchemy", "sqlglot", "ssl",
}  # fmt: skip


@pytest.mark.parametrize(
    ("script", "unneeded"),
    [
        ("CREATE TABLE t AS SELECT 1 AS n; SELECT n FROM t", SLOW_FOR_PLAIN_SQL),
        ("FROM t TO TRAIN DeepFM WITH train.epochs = 1 LABEL y INTO m", {"duckdb", "pyarrow"}),
    ],
)
def test_quick_answers_load_nothing_heavy(script, unneeded):
    command = [sys.executable, "-X", "importtime", "-m", "sqlrec", "-e", script]
    log = subprocess.run(command, capture_output=True, text=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert {"sqlglot", "duckdb"} - unneeded <= imported
    assert not imported & {"tensorflow", "keras", "sklearn", *unneeded}


def test_a_missing_table_is_not_taken_for_one_of_duckdbs_own():
    assert "Did you mean" not in cli("-e", "FROM clicks").stderr
    assert 'mean "clicks"' in cli("-e", "CREATE TABLE clicks (a INT); FROM click").stderr


def test_a_closed_pipe_is_no_error():
    done = subprocess.run(
        f"{SQLREC} --format csv -e 'FROM range(1000000)' | head -1", shell=True, capture_output=True
    )
    assert (done.stdout, done.stderr) == (b"range\n", b"")


@pytest.mark.parametrize(("sent", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_stopped_training_leaves_no_worker_and_no_version(db, sent, code):
    db.sql(CLICKS)
    secret = os.environ | {"SQLREC_DATASOURCE": db.settings.data_source}
    with subprocess.Popen(
        [SQLREC, "-e", ENDLESS], stderr=subprocess.PIPE, text=True, env=secret
    ) as front:
        assert any(line.startswith("Step") for line in front.stderr)
        (worker,) = children_of(front.pid)
        with open(f"/proc/{worker}/environ") as environment:  # noqa: PTH123
            assert "SQLREC_DATASOURCE" not in environment.read()
        front.send_signal(sent)
        assert "Traceback" not in front.stderr.read()
        assert front.wait() == code
    wait_until(lambda: not is_running(worker))
    assert db.rows("SHOW MODELS") == []


@pytest.mark.parametrize("flag", ["-f", "-d", "-m"])
def test_a_tilde_that_names_no_user_is_part_of_the_path(flag, tmp_path):
    if flag == "-f":
        (tmp_path / "~draft").write_text("SELECT 1")
    done = cli(flag, "~draft", input="SELECT 1; SHOW MODELS")
    assert (done.returncode, done.stderr) == (0, "")


def test_a_bucket_with_too_short_a_name_is_told_so():
    with pytest.raises(sqlrec.Error, match="name has 3 or more"):
        sqlrec.connect(models="s3://b/m")


def test_a_long_password_in_a_mistyped_address_is_not_shown():
    with pytest.raises(sqlrec.Error, match="mistyped address") as caught:
        sqlrec.connect(f"user:{'点' * 100}@host")
    assert "点" not in str(caught.value)


def test_a_job_finds_its_password_again_in_postgresqls_keywords(monkeypatch):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        keywords = f"host=127.0.0.1 port={refusing.getsockname()[1]} user=u password=hunter2"
        monkeypatch.setenv("SQLREC_DATASOURCE", keywords)
        job = cli("submit", "-e", "SELECT 1").stdout.strip()
        assert "Cannot connect" in cli("wait", job).stderr
        assert cli("resume", job).stdout.strip() == job
        assert "Cannot connect" in cli("wait", job).stderr
