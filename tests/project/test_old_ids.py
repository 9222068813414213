"""Models of format 2 keep their rule for equal ids, under which 'Yes' is 'True' and spaces count.

Release 0.2.0 trained both models on such ids, and gave the rows that old_ids.json records.
"""

import json

import pytest

from support import ROOT

FIXTURES = ROOT / "tests/fixtures"
RECORDED = json.loads((FIXTURES / "old_ids.json").read_text())


def url_of(name):
    return f"'{(FIXTURES / 'models' / name).as_uri()}'"


@pytest.mark.parametrize("case", RECORDED)
def test_it_scores_and_lists_as_it_did(shared_db, case):
    recorded = RECORDED[case]
    rows = shared_db.rows(f"{recorded['statement']} USING {url_of(recorded['model'])}")
    assert [row[recorded["id"]] for row in rows] == recorded["ids"]
    scores = [row[recorded["score"]] for row in rows]
    assert scores == pytest.approx(recorded["scores"], abs=1e-5)


@pytest.mark.parametrize("option", ["train.epoch = 1", "train.online_by = day"])
def test_a_version_that_goes_on_from_it_keeps_the_rule(db, option):
    rows = """SELECT ['Yes', 'True', 'red hat', 'red hat '][1 + n % 4] AS plain, plain AS hashed,
        plain AS crossed, 'a' AS shop, [plain] AS tags, n % 2 = 0 AS y{} FROM range({}) t(n)"""
    day = ", n // 20 AS day" if "day" in option else ""
    db.sql(f"""{rows.format(day, 40)} TO TRAIN FM WITH {option}
        LABEL y USING {url_of("format2_ids_fm")} INTO m""")
    yes, true, tidy, spaced = db.load().predict(db.rows(rows.format("", 4)), "probability")
    assert yes == pytest.approx(true, abs=1e-7)
    assert tidy != pytest.approx(spaced, abs=1e-4)
