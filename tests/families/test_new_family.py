import os
import shutil
from pathlib import Path

import pytest

from support import CLICKS, ROOT, cli


def test_a_family_is_one_folder_and_one_line():
    runtime = Path(shutil.copytree(ROOT / "runtime/sqlrec_runtime", "code/sqlrec_runtime"))
    shutil.copytree(Path(__file__).with_name("toy"), "code/toy")
    catalog = runtime / "spec/catalog.py"
    catalog.write_text(catalog.read_text().replace("FAMILIES = [", 'FAMILIES = [\n    "toy",'))
    train = "SELECT user_id, clicked FROM clicks TO TRAIN Means WITH model.smoothing = {}"
    script = f"""{CLICKS}; {train.format(500)} LABEL clicked INTO m; ALTER MODEL m SET ALIAS prod;
        {train.format(1)}, validation.split = 0.1, validation.refit = true LABEL clicked INTO m;
        FROM clicks TO PROMOTE m AS prod WITH promote.metric = logloss;
        FROM clicks TO EVALUATE m@prod INTO report; FROM clicks TO PREDICT scored.p USING m@prod;
        SELECT (FROM report SELECT auc), max(abs(p - mean)) FROM (SELECT any_value(p) AS p,
            (sum(clicked::INT) + 1) / (count(*) + 2) AS mean FROM scored GROUP BY user_id)"""
    path = os.pathsep.join([str(runtime.absolute().parent), str(ROOT)])
    done = cli("--format", "csv", "-e", script, env=os.environ | {"PYTHONPATH": path})
    assert "m@prod is now m@2" in done.stderr, done.stderr
    auc, gap = map(float, done.stdout.split()[-1].split(","))
    assert auc > 0.88 and gap == pytest.approx(0, abs=1e-6)
