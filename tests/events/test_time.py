"""Clocks and orders, lengths of time, stray times, and baskets."""

import numpy as np
import pyarrow as pa
import pytest

from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.times import event_times, first_and_last
from sqlrec_runtime.spec.values.durations import seconds_in
from support import underlined

TIMED = "COLUMN u FOR user COLUMN i FOR item COLUMN t FOR time"
# Thirty users had the old item on 1 January, and ten had the new one 14 days later.
DATA = """CREATE TABLE sales AS SELECT u, if(u < 30, 'old', 'new') AS i,
    TIMESTAMP '2026-01-01' + to_days(if(u < 30, 0, 14)) AS t FROM range(40) a(u);
CREATE TABLE walks AS SELECT u, (7 * u + step) % 50 AS i, 'g' || i % 5 AS genre,
    DATE '2026-01-01' + step::INT AS shown_at FROM range(150) a(u), range(5) b(step)"""
CLOCKS = [
    "t",
    "t::DATE",
    "t::TEXT",
    "epoch(t)::BIGINT",
    "epoch_ms(t)",
    "epoch_us(t)",
    "epoch_ns(t)",
]


@pytest.fixture(scope="module")
def db(shared_db):
    shared_db.sql(DATA)
    return shared_db


def trends(db, query, half_life):
    db.sql(f"{query} TO TRAIN Popular WITH model.half_life = {half_life} {TIMED} INTO m")
    return {row["i"]: row["score"] for row in db.rows("SELECT -1 AS u TO RECOMMEND 9 USING m")}


@pytest.mark.parametrize("time", [*CLOCKS, "epoch(t)::BIGINT::TEXT"])
def test_a_length_of_time_means_the_same_on_every_clock(db, time):
    query = f"SELECT u, i, {time} AS t FROM sales"
    assert trends(db, query, "'1 week'") == pytest.approx({"new": 10, "old": 7.5})


def test_a_bare_number_is_in_days_or_in_the_columns_own_units(db):
    for time, number in (("t", 7), ("epoch(t)", 604800), ("day(t)", 7), ("t", "'7'")):
        query = f"SELECT u, i, {time} AS t FROM sales"
        assert trends(db, query, number) == pytest.approx({"new": 10, "old": 7.5})


@pytest.mark.parametrize(
    ("time", "option", "words"),
    [
        (
            "epoch(t)",
            "model.half_life = 7",
            "7 seconds. Write the unit, as in model.half_life = '7 days'",
        ),
        ("epoch_ms(t)", "model.half_life = 3600", "3600 milliseconds"),
        ("epoch(t)", "validation.last = 7", "validation.last = '7 days'"),
        ("day(t)", "model.half_life = '7 days'", "holds no dates"),
        ("day(t)", "validation.last = 2", "validation.split"),
        ("t", "model.half_life = '7 fortnights'", "such as '7 days'"),
        ("t", "model.half_life = '0 days'", "above 0"),
        ("t", "validation.last = '30 days'", "Most events must lie before"),
        ("t", "validation.last = 1, validation.split = 0.5", "not both"),
    ],
)
def test_lengths_that_are_refused(db, time, option, words):
    query = f"SELECT u, i, {time} AS t FROM sales"
    assert words in db.error(f"{query} TO TRAIN Popular WITH {option} {TIMED} INTO m")


def test_options_in_seconds_take_text_too(db):
    assert seconds_in("1 day 1.5 hours") == 86_400 + 5400
    options = "train.seconds = '2 minutes', model.members = [ItemKNN]"
    db.sql(f"FROM sales TO TRAIN Recommender WITH {options} {TIMED} INTO m")
    assert db.load().metadata.options["train.seconds"] == 120


@pytest.mark.parametrize("time", ["t", "epoch_ms(t)"])
@pytest.mark.parametrize(
    "odd", ["'2099-01-01'", "'9999-12-31'", "'2027-01-01'", "'1970-01-01'", "NULL"]
)
def test_a_stray_or_missing_time_distorts_no_trend(db, time, odd):
    db.events.clear()
    query = (
        f"SELECT u, i, {time} AS t FROM (FROM sales UNION ALL SELECT 99, 'odd', {odd}::TIMESTAMP)"
    )
    assert trends(db, query, "'7 days'") == pytest.approx({"new": 10, "old": 7.5, "odd": 0})
    assert "1970" in odd or "in 1 row" in db.events.notices


def test_a_quiet_season_and_a_slow_start_are_no_strays():
    seasons = np.concatenate([np.arange(100), 300 + np.arange(100), [600]]) + 20_000.0
    assert first_and_last(seasons, 1.0) == (20_000, 20_600)
    placeholders = np.concatenate([np.arange(80) + 20_000.0, np.full(20, 2_932_896)])
    assert first_and_last(placeholders, 1.0) == (20_000, 20_079)


@pytest.mark.parametrize("kind", [pa.int64(), pa.timestamp("ns")])
def test_times_that_differ_by_a_nanosecond_keep_their_order(kind):
    steps = np.array([3, 0, 1, 1, 2])
    times, day = event_times("t", pa.array(1_767_225_600 * 10**9 + steps, kind), None)
    assert np.unique(times, return_inverse=True)[1].tolist() == steps.tolist()
    assert times // day == pytest.approx(20_454)


def test_steps_are_counted_in_baskets():
    rows = np.array([0, 0, 0, 0, 0, 0, 2, 2])
    items = np.array([5, 5, 5, 6, 7, 7, 1, 2])
    histories = Histories.of(rows, items, 3, times=np.array([1, 2, 3, 3, 4, 4, 4, 4.0]))
    assert histories.steps_back.tolist() == [3, 2, 1, 1, 0, 0, 0, 0]
    assert histories.latest(1).items.tolist() == [7, 7, 1, 2]
    merged = histories.without_runs()
    assert merged.items.tolist() == [5, 5, 6, 7, 1, 2]
    assert merged.weights.tolist() == [2, 1, 1, 2, 1, 1]


@pytest.mark.parametrize("model", ["NextItem", "Recommender WITH model.members = [NextItem, EASE]"])
def test_a_basket_of_random_items_is_held_out_whole(db, model):
    """Each order is one of 40 bundles of five items, so a part of it would give the rest away."""
    trained = db.row(f"""SELECT u, 5 * (hash(u, t) % 40) + n AS i, t
        FROM range(300) a(u), range(3) b(t), range(5) c(n) TO TRAIN {model} {TIMED} INTO m""")
    assert trained["recall@10"] < 0.15


def test_nothing_orders_the_items_of_a_basket(db):
    """The same baskets at other times are sorted in another way, and must give the same scores."""
    scores = []
    for shift in (0, 1000):
        db.sql(f"""SELECT u, (7 * u + step) % 50 AS i, step // 3 + {shift} AS t
            FROM range(100) a(u), range(9) b(step)
            TO TRAIN NextItem WITH validation.split = 0, model.length = 4 {TIMED} INTO m""")
        scores.append(db.scores("SELECT 3 AS u, i FROM range(50) a(i)"))
    np.testing.assert_allclose(*scores, atol=1e-5)
    assert scores[0].max() > 0.01


def test_sasrec_learns_from_one_basket_to_the_next():
    from sqlrec_runtime.families.network.training.sequences import _packed

    items = np.tile(np.arange(9), 20)
    histories = Histories.of(np.arange(20).repeat(9), items, 20, times=items // 3 * 1.0)
    ((read, _, following, _),) = _packed(histories, 6, 20, np.random.default_rng(0))
    assert (following // 3 == read // 3 + 1).all()
    assert len({tuple(row) for row in read}) > 5


def test_given_with_its_time_under_another_name_is_refused(db):
    db.sql("""FROM walks TO TRAIN NextItem
        COLUMN u FOR user COLUMN i FOR item COLUMN shown_at FOR time INTO walker""")
    statement = (
        "SELECT 1 AS u TO RECOMMEND 1 GIVEN (SELECT u, i, {} FROM walks ORDER BY {}) USING walker"
    )
    for name in ("shownat", "clicked_on"):
        message = db.error(statement.format(f"shown_at AS {name}", "shown_at DESC"))
        assert f"Write {name} AS shown_at" in message
    assert db.row(statement.format("shown_at", "shown_at DESC"))["i"] == 12
    assert db.row(statement.format("shown_at AS clicked_on", "shown_at"))["i"] == 12


@pytest.mark.parametrize(
    ("columns", "first"),
    [
        ("u FOR user COLUMN genre, item_id FOR item", "genre"),
        ("u FOR user COLUMN genre, title FOR item", "genre"),
        ("country, u FOR user COLUMN item_id FOR item", "country"),
    ],
)
def test_a_group_that_stands_before_the_id_is_refused(db, columns, first):
    query = "SELECT u, u % 3 AS country, i AS item_id, 'film ' || i AS title, genre FROM walks"
    message = db.error(f"{query} TO TRAIN ItemKNN COLUMN {columns} INTO m")
    assert "first or, if" in message and underlined(message) == first


def test_a_column_that_differs_in_each_row_is_no_better_id(db):
    query = "SELECT u, i, md5(u || '-' || i) AS review, 100 * i + u % 4 AS price FROM walks"
    db.sql(f"{query} TO TRAIN ItemKNN COLUMN u FOR user COLUMN i, review, price FOR item INTO m")
    assert db.features()["i"]["ids"] == 50


def test_odd_times_in_given(db):
    db.sql("""FROM walks TO TRAIN NextItem
        COLUMN u FOR user COLUMN i FOR item COLUMN shown_at FOR time INTO walker""")
    statement = "SELECT 1 AS u TO RECOMMEND 1 GIVEN ({}) USING walker"
    for time in ("epoch(shown_at)", "shown_at::TEXT"):
        given = f"SELECT u, i, {time} AS moment FROM walks ORDER BY shown_at DESC"
        assert "moment AS shown_at" in db.error(statement.format(given))
    db.events.clear()
    stray = "SELECT u, i, shown_at FROM walks UNION ALL SELECT 1, 30, DATE '2099-01-01'"
    assert db.row(statement.format(stray))["i"] == 12 and "stray" in db.events.notices


def test_a_date_and_an_hour_in_digits_are_no_unix_time(db):
    query = "SELECT u, i, strftime(t, '%Y%m%d%H')::BIGINT AS t FROM sales"
    statement = f"{query} TO TRAIN Popular WITH model.half_life = '7 days' {TIMED} INTO m"
    assert "holds no dates" in db.error(statement)
