"""The guide to dbt and schedulers, followed in a new environment with the real dbt."""

import os
import re
import subprocess
from pathlib import Path

import duckdb
import pytest

from environments import UV, installed
from support import ROOT

pytestmark = pytest.mark.long
GUIDE = (ROOT / "docs/guides/scheduling.md").read_text()
# From 1.12 on, installing dbt downloads a program from outside the package index.
DBT = ["dbt-duckdb", "dbt-core<1.12"]


def query(sql):
    with duckdb.connect("shop.duckdb") as connection:
        return connection.execute(sql).fetchall()


def test_the_guide_runs(tmp_path):
    environment = installed(ROOT, tmp_path / "environment")
    subprocess.run([*UV, "pip", "install", "--python", environment, *DBT], check=True)
    settings = {name: value for name, value in os.environ.items() if not name.startswith("SQLREC_")}
    settings |= {"PATH": f"{environment}/bin:{os.environ['PATH']}", "DO_NOT_TRACK": "1"}

    def run(command, exit_code=0):
        done = subprocess.run(command, shell=True, env=settings, capture_output=True, text=True)
        assert done.returncode == exit_code, done.stdout + done.stderr
        return done.stdout + done.stderr

    for name, text in re.findall(r'```\w+ title="(.*?)"\n(.*?)```', GUIDE, re.DOTALL):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    run("sqlrec demo --csv")
    run(re.search(r"`(sqlrec import .*?)`", GUIDE)[1])
    build, night = re.findall(r"```sh\n(.*?)```", GUIDE, re.DOTALL)

    assert "PASS=3" in run(build)
    ((users,),) = query("SELECT count(DISTINCT user_id) FROM clicks WHERE clicked")
    assert query("SELECT count(*) FROM home_page") == [(5 * users,)]
    assert "Recommender" in run("sqlrec -e 'SHOW MODELS'")

    for command in (night, night.replace("13", "12"), night):
        run(command)
    days = "SELECT shown_at::DATE AS d, count(*) FROM {} WHERE day(d) IN (12, 13) GROUP BY d ORDER BY d"
    assert query(days.format("scores")) == query(days.format("clicks"))

    # A statement that fails reaches the scheduler, and dbt keeps the old lists.
    run("sh nightly.sh 1999-01-01", exit_code=1)
    query("UPDATE clicks SET clicked = false")
    assert "no rows" in run(build, exit_code=1)
    assert query("SELECT count(*) FROM home_page") == [(5 * users,)]
