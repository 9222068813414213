"""A new model needs only its own module and one line in the catalog."""

import os
import shutil
from pathlib import Path

import pytest

from support import CLICKS, ROOT, cli


def run_with_toy(module, entry, script):
    """Runs a script on a copy of the runtime that has one more module, and its entry in the table."""
    runtime = Path(shutil.copytree(ROOT / "runtime/sqlrec_runtime", "code/sqlrec_runtime"))
    shutil.copy(Path(__file__).with_name("toy") / f"{module}.py", runtime / "families")
    table = runtime / "catalog/table.py"
    added = f"from sqlrec_runtime.families import {module}\nTABLE = [\n    {entry},"
    table.write_text(table.read_text().replace("TABLE = [", added))
    path = os.pathsep.join([str(runtime.absolute().parent), str(ROOT)])
    done = cli("--format", "csv", "-e", script, env=os.environ | {"PYTHONPATH": path})
    assert done.returncode == 0, done.stderr
    return done


def test_a_source_of_lists_is_one_module_and_one_line():
    script = """CREATE TABLE views AS SELECT u, (u % 3 * 10 + hash(u, n) % 10)::INT AS i
            FROM range(60) a(u), range(4) b(n) GROUP BY ALL;
        FROM views TO TRAIN Together WITH choice.model.power = [2]
            COLUMN u FOR user COLUMN i FOR item INTO m;
        SELECT DISTINCT u FROM views TO RECOMMEND 2 USING m INTO lists;
        WITH pairs AS (SELECT a.i AS had, b.i, count(*) ** 2 AS weight
                FROM views a JOIN views b USING (u) GROUP BY ALL),
            scores AS (SELECT u, pairs.i, sum(weight) AS expected
                FROM views JOIN pairs ON views.i = had GROUP BY ALL),
            best AS (SELECT *, row_number() OVER (PARTITION BY u ORDER BY expected DESC) AS rank
                FROM scores ANTI JOIN views USING (u, i))
        SELECT count(*), max(abs(score - coalesce(expected, 0)))
        FROM lists LEFT JOIN best USING (u, rank)"""
    done = run_with_toy("together", "Entry([together.TOGETHER], lambda: together.FAMILY)", script)
    assert "the best sellers get" in done.stderr
    count, gap = map(float, done.stdout.split()[-1].split(","))
    assert count == 120 and gap == pytest.approx(0, abs=1e-3)


def test_a_family_of_rows_is_one_module_and_one_line():
    train = "SELECT user_id, clicked FROM clicks TO TRAIN Means WITH model.smoothing = {}"
    script = f"""{CLICKS}; {train.format(500)} LABEL clicked INTO m; ALTER MODEL m SET ALIAS prod;
        {train.format(1)}, validation.split = 0.1, validation.refit = true LABEL clicked INTO m;
        FROM clicks TO PROMOTE m AS prod WITH promote.metric = logloss;
        FROM clicks TO EVALUATE m@prod INTO report; FROM clicks TO PREDICT scored.p USING m@prod;
        SELECT (FROM report SELECT auc), max(abs(p - mean)) FROM (SELECT any_value(p) AS p,
            (sum(clicked::INT) + 1) / (count(*) + 2) AS mean FROM scored GROUP BY user_id)"""
    done = run_with_toy("means", "Entry([means.MEANS], means.Means)", script)
    assert "m@prod is now m@2" in done.stderr, done.stderr
    auc, gap = map(float, done.stdout.split()[-1].split(","))
    assert auc > 0.88 and gap == pytest.approx(0, abs=1e-6)
