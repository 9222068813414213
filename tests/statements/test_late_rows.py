"""Online training leaves no row out, however late it comes, and repeats as few as it can."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sqlrec_runtime.data import learned_rows
from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.learned_rows import LearnedRows, RowHashes
from sqlrec_runtime.data.slice_plan import pending_slices
from sqlrec_runtime.data.slices import datasets, find_slices
from sqlrec_runtime.families.network.training.learner import Learner
from sqlrec_runtime.spec.columns import Label
from support import Killed, run_here

LABEL = Label("y", "binary", [0, 1])


def day(number, ids, **others):
    return [{"day": number, "id": n, "y": n % 2, "price": 1} | others for n in ids]


def staged(rows):
    pq.write_table(pa.Table.from_pylist(rows), "rows.parquet", row_group_size=7)
    return Dataset(Path("rows.parquet"))


def learn(learned, rows, only_whole=False, keeps_hashes=True):
    """The ids that a run would train on, by slice."""
    dataset = staged(rows)
    pending = pending_slices(dataset, LABEL, find_slices(dataset, "day"), learned, only_whole)
    for each in pending:
        learned.add(each.name, each.slice_size, each.digest, each.hashes if keeps_hashes else None)
    return {int(each.name): sorted(rows[row]["id"] for row in each.rows) for each in pending}


@pytest.fixture
def learned():
    learned = LearnedRows("day")
    learn(learned, day(2, range(100)) + day(4, range(10)))
    return learned


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        pytest.param(day(4, range(400)), {4: range(10, 400)}, id="the last slice grows"),
        pytest.param(
            day(4, range(10)) + day(2, range(103)), {2: range(100, 103)}, id="an older one"
        ),
        pytest.param(day(2, range(100, 103)), {2: range(100, 103)}, id="only the late rows"),
        pytest.param(day(3, range(5)) + day(4, range(10)), {3: range(5)}, id="a late slice"),
        pytest.param(day(4, [*range(10), 3, 3]), {4: [3, 3]}, id="rows that equal learned ones"),
        pytest.param(day(4, range(1, 12)), {4: [10, 11]}, id="some rows go and others come"),
        pytest.param(day(4, range(1, 10)) + day(4, [0], y=1), {4: [0]}, id="a label changes"),
        pytest.param(day(4, range(10)) + day(4, [10], y=None), {}, id="a label is missing"),
        pytest.param(day(2, range(80, 100)), {}, id="a window cuts the slice"),
        pytest.param(
            day(2, range(100), price=2) + day(4, range(10), price=2), {}, id="a join changes"
        ),
        pytest.param(day(2, range(100), price=2), {2: range(100)}, id="one slice cannot tell"),
        pytest.param(day(2, range(100, 200)), {2: range(100, 200)}, id="as many new rows"),
        pytest.param(
            day(2, range(100, 200)) + day(4, range(10, 20)),
            {2: range(100, 200), 4: range(10, 20)},
            id="as many new rows in every slice",
        ),
        pytest.param(day(2, [7, *range(100, 120)]), {2: [7, *range(100, 120)]}, id="one recurs"),
        pytest.param(
            day(2, range(100)) + day(2, range(100, 140), y=1), {2: range(140)}, id="late purchases"
        ),
    ],
)
def test_which_rows_are_learned(learned, rows, expected):
    assert learn(learned, rows) == {name: list(ids) for name, ids in expected.items()}
    assert learn(learned, rows[::-1]) == {}


@pytest.mark.parametrize("keeps_hashes", [True, False])
@pytest.mark.parametrize("size", [200, 500, 700])
def test_late_rows_that_look_like_learned_ones_are_learned(size, keeps_hashes):
    learned = LearnedRows("day")
    random = np.random.default_rng(0)
    for count in (500, size):
        ids = random.integers(3, size=count).tolist()
        assert learn(learned, day(1, ids), keeps_hashes=keeps_hashes) == {1: sorted(ids)}
        assert learn(learned, day(1, ids[::-1]), keeps_hashes=keeps_hashes) == {}


def test_a_fixed_number_of_steps_takes_the_whole_slice(learned):
    assert learn(learned, day(4, range(11)), only_whole=True) == {4: list(range(11))}


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (day(2, range(100)) + day(4, range(400)), {4: list(range(400))}),
        (day(2, range(100, 103)), {2: [100, 101, 102]}),
        (day(2, range(100, 200)), {2: list(range(100, 200))}),
        (day(2, [100]) + day(4, range(10, 18)), {2: [100], 4: list(range(10, 18))}),
        (day(2, range(90, 100)) + day(4, range(10)), {}),
    ],
)
def test_without_hashes_the_counts_decide(rows, expected):
    assert learn(LearnedRows("day", {"2": 100, "4": 10}), rows) == expected


def test_only_the_latest_hashes_are_kept(monkeypatch):
    monkeypatch.setattr(learned_rows, "_MAX_HASHES", 25)
    learned = LearnedRows("day")
    for name in "abac":
        learned.add(name, 10, 0, RowHashes(np.arange(10, dtype=np.uint64), []))
    assert list(learned.hashes) == ["a", "c"] and set(learned.counts) == {"a", "b", "c"}


def test_each_slices_file_holds_its_rows_in_their_order(tmp_path):
    count = 300_000  # More than DuckDB reads at once
    days = np.random.default_rng(0).integers(3, size=count)
    pq.write_table(pa.table({"place": np.arange(count), "day": days}), "rows.parquet", 50_000)
    dataset = Dataset(Path("rows.parquet"))
    parts = datasets(dataset, find_slices(dataset, "day")[1:], tmp_path)
    for number, part in zip((1, 2), parts, strict=True):
        np.testing.assert_array_equal(part.table()["place"], np.flatnonzero(days == number))


def online(*sizes):
    """Each day has its own ad, whose stored count shows how many of its rows were learned."""
    rows = " UNION ALL ".join(
        f"SELECT {number} AS day, {number} AS ad_id, n % 2 AS y FROM range({size}) t(n)"
        for number, size in enumerate(sizes)
    )
    return f"""{rows} TO TRAIN FM WITH train.online_by = day, train.save_checkpoints_steps = 1
        LABEL y USING IF EXISTS m INTO m"""


def test_every_row_is_learned_once_through_a_warm_start_and_a_killed_job(db, monkeypatch):
    run_here(db, online(50, 0, 10), "first")()
    warm = "SELECT 9 AS ad_id, n % 2 AS y FROM range(8) t(n) TO TRAIN FM WITH train.epoch = 1"
    run_here(db, f"{warm} USING m INTO m", "warm")()

    real_run, runs = Learner.run, []

    def dying(*arguments):
        runs.append(1)
        if len(runs) == 2:
            raise Killed
        return real_run(*arguments)

    monkeypatch.setattr(Learner, "run", dying)
    run = run_here(db, online(56, 30, 400), "second")
    with pytest.raises(Killed):
        run()
    run()
    assert len(runs) == 4
    counts = {row["id"]: row["count"] for row in db.rows("SHOW EMBEDDINGS m COLUMN ad_id")}
    assert counts == {0: 56, 1: 30, 2: 400, 9: 8}
    assert db.rows(online(56, 30, 400)) == []
