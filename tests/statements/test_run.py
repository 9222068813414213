"""TO RUN."""

import json
import os
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import sqlrec
from sqlrec.launch.worker import Worker
from sqlrec_runtime.spec import events
from support import Recorder, Workspace, cli, is_running, underlined, wait_until

BINNING = 'TO RUN local CMD "binning.py"'
OPENING = """import json, os, shutil, subprocess, sys, time
source, outputs = os.environ["SQLREC_INPUT"], json.loads(os.environ["SQLREC_OUTPUTS"])
"""
COPY = "for path in outputs: shutil.copy(source, path)\n"
# One child stays in the program's group, and one leaves it as a daemon does.
CHILDREN = """pids = [subprocess.Popen(["sleep", "99"], start_new_session=n).pid for n in (0, 1)]
print(os.getpid(), *pids)
"""


@pytest.fixture(scope="module")
def sales(shared_db):
    shared_db.sql("""CREATE TABLE sales AS SELECT exp(3 * sin(n)) AS price,
        CASE WHEN n % 50 > 0 THEN n * n % 37 END AS age FROM range(500) t(n)""")
    return shared_db.sql("FROM sales").df().astype(float)


@pytest.fixture
def db(shared_db, sales):
    shared_db.events.clear()
    return shared_db


def numbers(text):
    return [float(each) for each in text.split(",")]


def own_program(code):
    Path("own.py").write_text(OPENING + code)
    return 'TO RUN local CMD "own.py"'


def exists(db, table):
    return db.database.table_columns((table,)) is not None


def test_binning_agrees_with_pandas(db, sales):
    db.sql("""SELECT * FROM sales TO RUN sqlflow/runnable:v0.0.1 CMD "binning.py", "--dbname=shop",
        "--columns=AGE,price", "--bin_method=bucket,log_bucket", "--bin_num=10,5" INTO stats""")
    assert "--dbname has no effect" in db.events.notices and "runnable:v0.0.1" in db.events.notices
    age, price = db.rows("FROM stats")
    assert " ".join(age) == "name min max mean median std bin_boundaries bin_prob bin_cumsum_prob"
    for row, count, there, back in (
        (age, 10, np.positive, np.positive),
        (price, 5, np.log, np.exp),
    ):
        column = sales[row["name"]]
        bins, edges = pd.cut(there(column), count, retbins=True)
        shares = bins.value_counts(normalize=True, sort=False)
        expected = [*column.agg(["min", "max", "mean", "median"]), column.std(ddof=0)]
        assert list(row.values())[1:6] == pytest.approx(expected)
        assert numbers(row["bin_boundaries"]) == pytest.approx(back(edges))
        assert numbers(row["bin_prob"]) == pytest.approx(list(shares))
        assert numbers(row["bin_cumsum_prob"]) == pytest.approx(list(shares.cumsum()))


def test_a_binning_worked_by_hand(db):
    row = db.row(f"""SELECT unnest([0, 1, 2, 8, NULL]) AS v {BINNING}, "--columns", "v",
        "--bin_num=4", "--reverse_cumsum=True" """)
    assert numbers(row["bin_boundaries"]) == [-0.008, 2, 4, 6, 8]
    assert (row["bin_prob"], row["bin_cumsum_prob"]) == ("0.75,0.0,0.0,0.25", "1.0,0.25,0.25,0.25")


def test_stored_boundaries_give_the_same_bins_again(db):
    query = f'SELECT pow(5, n) AS v FROM range(8) t(n) {BINNING}, "--columns=v"'
    db.sql(f'{query}, "--bin_method=log_bucket", "--bin_num=7" INTO powers')
    assert db.row(f'{query}, "--bin_input_table=main.powers"') == db.row("FROM powers")


@pytest.mark.parametrize("order", [1, -1])
def test_two_dimensions_agree_with_pandas(db, sales, order):
    written = db.rows(f"""FROM sales TO RUN local CMD "two_dim_binning.py", "--columns=age,price",
        "--bin_num=4,3", "--reverse_cumsum={order < 0}" INTO two, joint, running""")
    assert [tuple(row.values()) for row in written] == [("two", 2), ("joint", 4), ("running", 4)]
    expected = pd.crosstab(pd.cut(sales.age, 4), pd.cut(sales.price, 3), normalize=True)
    joint, running = (db.sql(f"FROM {table}").df() for table in ("joint", "running"))
    assert list(joint) == list(running) == ["0", "1", "2"]
    np.testing.assert_allclose(joint, expected)
    sums = expected.iloc[::order, ::order].cumsum().cumsum(axis=1).iloc[::order, ::order]
    np.testing.assert_allclose(running, sums)


def test_psi_between_two_binnings(db):
    db.sql(f"""SELECT unnest([0, 1, 5, 9]) AS v {BINNING}, "--columns=v", "--bin_num=3" INTO old;
        SELECT unnest([1, 8, 8, 9, 50]) AS v {BINNING}, "--columns=v", "--bin_input_table=old" INTO new""")
    assert "beyond its bins in 1 row" in db.events.notices
    psi = 'TO RUN local CMD "psi.py", "--refer_stats_table=old"'
    expected = 0.3 * np.log(2.5) + 0.249 * np.log(250) + 0.55 * np.log(3.2)
    assert db.row(f"FROM new {psi}") == {"name": "v", "psi": pytest.approx(expected)}
    running = db.row(f'FROM new {psi}, "--bin_prob_column=bin_cumsum_prob"')
    assert running["psi"] == pytest.approx(0.3 * np.log(2.5) + 0.55 * np.log(3.75))
    assert "has 2 bins, and 3 in old" in db.error(f"SELECT 'v' AS name, '1,0' AS bin_prob {psi}")
    assert "has no column name" in db.error(f"FROM sales {psi}")


@pytest.mark.parametrize(("moved", "end"), [("v * 10", -1), ("v / 10", 0), ("-v", 0)])
def test_values_beyond_earlier_bins_count_in_the_end_bins(db, moved, end):
    prices = "FROM (SELECT 10 + n AS v FROM range(40) t(n))"
    psi = 'TO RUN local CMD "psi.py", "--refer_stats_table=before"'
    binned = f'SELECT {moved} AS v {prices} {BINNING}, "--columns=v"'
    db.sql(f"""{prices} {BINNING}, "--columns=v", "--bin_num=4" INTO before;
        {binned}, "--bin_input_table=before" INTO after""")
    assert numbers(db.value("SELECT bin_prob FROM after"))[end] == 1
    expected = 0.75 * np.log(4) + 3 * 0.249 * np.log(250)
    assert db.row(f"FROM after {psi}")["psi"] == pytest.approx(expected)
    # Bins of their own would hold the same shares as before, and hide the move.
    db.sql(f'{binned}, "--bin_num=4" INTO after')
    assert "other bin_boundaries" in db.error(f"FROM after {psi}")


def test_joint_shares_count_values_beyond_earlier_bins(db):
    program = 'TO RUN local CMD "two_dim_binning.py", "--columns=a,b"'
    db.sql(f"""FROM (VALUES (0, 0), (4, 4)) t(a, b) {program}, "--bin_num=2" INTO ab, ab1, ab2;
        FROM (VALUES (1, 1), (-9, 9), (-9, 99), (9, 9), (9, NULL)) t(a, b)
        {program}, "--bin_input_table=ab" INTO later, ab1, ab2""")
    assert db.rows("FROM ab1") == [{"0": 0.25, "1": 0.5}, {"0": 0, "1": 0.25}]


@pytest.mark.parametrize(
    ("command", "at", "says"),
    [
        ("'binning.py'", "'binning.py'", "needs an argument"),
        ("'bining.py'", "'bining.py'", "Did you mean binning.py?"),
        ("'binning.py', '--colums=age'", "'--colums=age'", "Did you mean --columns?"),
        ("'binning.py', '--columns=aeg'", "'--columns=aeg'", "Did you mean age?"),
        ("'binning.py', '--columns=age', '--bin_num=0'", "'--bin_num=0'", "from 1 to"),
        ("'binning.py', '--columns=age', '--bin_num=2,3'", "'--bin_num=2,3'", "one for each"),
        ("'binning.py', '--columns=age', '--bin_method=log'", "'--bin_method=log'", "log_bucket"),
        (
            "'binning.py', '--columns=age', '--reverse_cumsum=off'",
            "'--reverse_cumsum=off'",
            "true or false",
        ),
        ("'two_dim_binning.py', '--columns=age,price' INTO a, b", "b", "writes 3 tables"),
        (
            "'psi.py', '--refer_stats_table=x; SELECT 1'",
            "'--refer_stats_table=x; SELECT 1'",
            "not exist",
        ),
        ("'echo hello'", "'echo hello'", "quotes of its own"),
        ("'true' INTO a, A", "A", "named twice"),
        ("'true' INTO a, sales", "sales", "The query reads sales"),
    ],
)
def test_a_mistake_is_pointed_at(db, command, at, says):
    message = db.error(f"FROM sales TO RUN local CMD {command}")
    assert says in message and underlined(message) == at


@pytest.mark.parametrize(
    ("value", "says"),
    [("0", "above 0"), ("NULL::INT", "no values"), ("'a'", "hold numbers"), ("'inf'::FLOAT", "infinity")],
)  # fmt: skip
def test_values_that_cannot_be_binned(db, value, says):
    assert says in db.error(f'SELECT {value} v {BINNING}, "--columns=v", "--bin_method=log_bucket"')


def test_an_executable_gets_its_arguments_as_they_are(db):
    result = db.sql("""SELECT 1 TO RUN local CMD "echo", "$HOME; *", '{{v}}'""", {"v": "it's"})
    assert (result.message, db.events.notices) == ("Done.", "$HOME; * it's")


def test_a_program_reads_one_file_and_writes_tables(db):
    for n in (1, 2):
        pd.DataFrame({"n": [n]}).to_parquet(f"{n}.parquet")
    db.sql(f"SELECT * FROM '{Path.cwd()}/*.parquet' {own_program(COPY)} INTO one, other")
    assert db.rows("FROM one") == db.rows("FROM other") == [{"n": 1}, {"n": 2}]
    db.sql(f"SELECT sum(n) AS total FROM other {own_program(COPY)} INTO one")
    assert db.row("FROM one") == {"total": 3}


def test_a_module_runs_and_a_file_comes_before_a_built_in_program(db):
    Path("tools").mkdir()
    Path("tools/report.py").write_text("print(__spec__.name)")
    Path("psi.py").write_text("print('mine')")
    db.sql("SELECT 1 TO RUN local CMD 'tools.report.py'; SELECT 1 TO RUN local CMD 'psi.py'")
    assert db.events.notices == "tools.report\nmine"


@pytest.mark.parametrize(
    ("ending", "says"),
    [
        ("print(*range(3000), sep='\\n'); 1 / 0", "exit code 1.*  2999\n.*ZeroDivisionError"),
        ("os.kill(os.getpid(), 9)", "ended by SIGKILL"),
        ("os.remove(outputs[1])", r"OUTPUTS\[1\] is missing"),
        ("open(outputs[1], 'w').write('a,b')", r"OUTPUTS\[1\] cannot be read"),
    ],
)
def test_a_failure_publishes_nothing(db, ending, says):
    db.sql("CREATE OR REPLACE TABLE kept AS SELECT 7 AS n")
    with pytest.raises(sqlrec.Error, match=f"(?s){says}") as caught:
        db.sql(f"FROM sales {own_program(COPY + ending)} INTO kept, fresh")
    assert db.row("FROM kept") == {"n": 7} and not exists(db, "fresh")
    assert str(caught.value).count("\n") <= 20 and len(db.events) < 1100


def test_children_end_with_the_program(db):
    db.sql(f"SELECT 1 {own_program(CHILDREN)}")
    assert [is_running(int(pid)) for pid in db.events.notices.split()] == [False] * 3


def test_secrets_do_not_reach_a_program(tmp_path, monkeypatch):
    for name in ("AWS_SECRET_ACCESS_KEY", "OSS_ACCESS_KEY_SECRET", "SQLREC_MODELS", "ANY_NAME"):
        monkeypatch.setenv(name, "hunter22")
    worker = Worker()
    with Workspace(tmp_path, worker, Recorder()) as db:
        db.sql("SELECT 1 TO RUN local CMD 'env'")
        worker.stop()
        assert "hunter22" not in db.events.notices
        assert f"PATH={os.environ['PATH']}" in db.events.notices
        message = db.error("SELECT 1 TO RUN local CMD 'echo', '{{token}}'", token="hunter22")
        assert "cannot hold a secret" in message and "hunter22" not in message


def test_a_compiled_program_runs_from_any_folder(db, tmp_path, monkeypatch):
    (program,) = db.compile(f"FROM sales {own_program(COPY)} INTO copied", tmp_path / "out")
    monkeypatch.chdir(program.parent)
    runpy.run_path(str(program))
    assert len(pq.read_table("output-1.parquet")) == 500 and not exists(db, "copied")


def test_a_job_runs_programs_and_solves_problems():
    script = f"""SELECT 4 AS n {own_program(COPY)} INTO a; FROM a TO MAXIMIZE SUM(x) CONSTRAINT x <= n
        WITH variables = 'x(n)', var_type = Integers INTO b"""
    job = cli("submit", "-e", script).stdout.strip()
    record = Path(".sqlrec/jobs", job, "job.json")
    wait_until(lambda: json.loads(record.read_text())["state"] != "running")
    with sqlrec.connect() as session:
        assert session.sql("FROM b").rows() == [{"n": 4, "x": 4}]


def test_ctrl_c_ends_every_process_and_publishes_nothing(db, monkeypatch):
    pids = []

    def listener(event):
        if isinstance(event, events.Notice):
            pids.extend(map(int, event.text.split()))
            raise KeyboardInterrupt

    monkeypatch.setattr(db, "listener", listener)
    with pytest.raises(KeyboardInterrupt):
        db.sql(f"FROM sales {own_program(COPY + CHILDREN + 'time.sleep(99)')} INTO early, late")
    assert len(pids) == 3 and wait_until(lambda: not any(map(is_running, pids)))
    assert not exists(db, "early")


def test_a_program_that_pauses_shows_where_it_stands(db, monkeypatch):
    def listener(event):
        if isinstance(event, events.Notice) and event.text == "2999":
            raise KeyboardInterrupt

    monkeypatch.setattr(db, "listener", listener)
    program = own_program(COPY + "print(*range(3000), sep='\\n'); import time; time.sleep(60)")
    with pytest.raises(KeyboardInterrupt):
        db.sql(f"FROM sales {program} INTO paused")


def test_long_and_unfinished_lines_are_shown_whole(db):
    db.sql(f"""SELECT 1 {own_program("print('x' * 9000, 'end', end='')")}""")
    assert db.events.notices.split("\n") == ["x" * 4000, "x" * 4000, "x" * 1000 + " end"]
