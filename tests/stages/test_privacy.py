"""Users who share a stage's folder cannot read each other's rows."""

import os
import stat
from pathlib import Path

import sqlrec
from sqlrec.statements.stage_area import StageArea

TRAIN = """SELECT n % 9 AS user_id, n % 7 AS item_id FROM range(40) t(n)
    TO TRAIN Popular COLUMN user_id FOR user COLUMN item_id FOR item INTO m"""


def test_only_its_owner_can_reach_the_staged_rows(tmp_path):
    stage = tmp_path / "stage"
    modes = set()

    def look(_event):
        for area in stage.glob("sqlrec-*"):
            if any(area.rglob("*.parquet")):
                modes.add(stat.S_IMODE(area.stat().st_mode))

    with sqlrec.connect(":memory:", stage=stage, listener=look) as session:
        session.sql(TRAIN)
    assert modes == {0o700}


def test_a_place_that_other_machines_write_keeps_the_usual_permissions(tmp_path):
    usual = tmp_path / "usual"
    usual.mkdir()
    with StageArea(str(tmp_path / "stage"), None, print).held(tmp_path, lambda: False) as area:
        place = Path(area.new_place("input", is_private=False))
        assert place.parent.stat().st_mode == usual.stat().st_mode


def test_the_dead_rows_of_another_user_are_left_to_that_user(tmp_path, monkeypatch):
    lease = tmp_path / "stage" / f"sqlrec-{'0' * 32}" / "lease/statement"
    lease.parent.mkdir(parents=True)
    lease.touch()
    os.utime(lease, (0, 0))
    owner = lease.stat().st_uid
    warnings = []
    for user, is_left in ((owner + 1, True), (owner, False)):
        monkeypatch.setattr(os, "geteuid", lambda user=user: user)
        area = StageArea(str(tmp_path / "stage"), None, warnings.append)
        with area.held(tmp_path, lambda: False):
            assert lease.exists() == is_left
    assert warnings == []
