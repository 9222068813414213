"""TO PROMOTE and TO EVALUATE on rows that a version has learned."""

import pytest

DATA = """CREATE TABLE orders AS SELECT u, (u % 5 * 20 + hash(u, day, n) % 20)::INT AS i, day,
    TIMESTAMP '2026-01-01' + to_days(day::INT) + to_minutes(u) AS t,
    hash(u, day, n, 1) % 3 = 0 AS liked, sin(u + 7 * day + n) AS price
FROM range(100) a(u), range(0, 28, 4) b(day), range(2) c(n)"""
EARLY = "FROM orders WHERE day < 24"
LATE = "FROM orders WHERE day >= 24"
EVENTS = "TO TRAIN {} WITH model.repeat = true{} COLUMN u FOR user COLUMN i FOR item {} INTO m"
TREES = "TO TRAIN XGBClassifier WITH train.num_boost_round = 5 LABEL liked INTO m"


@pytest.fixture
def db(db):
    db.sql(DATA)
    return db


def train_both(db, training, columns="*"):
    """m@prod has the early rows, and m@2 has the late ones too."""
    db.sql(f"""SELECT {columns} {EARLY} {training}; ALTER MODEL m SET ALIAS prod;
        SELECT {columns} FROM orders {training}""")
    db.events.clear()


@pytest.mark.parametrize(
    ("training", "columns", "time"),
    [
        (EVENTS.format("ItemKNN", "", "COLUMN t FOR time"), "*", "t"),
        (EVENTS.format("Popular", "", "COLUMN day FOR time"), "*", "day"),
        (EVENTS.format("TwoTower", ", train.epoch = 1", "COLUMN t FOR time"), "*", "t"),
        (TREES, "u, i, t, liked", "t"),
        (TREES.replace("LABEL", "COLUMN day FOR time LABEL"), "u, i, day, liked", "day"),
    ],
)
def test_a_candidate_that_has_learned_the_test_week_is_refused(db, training, columns, time):
    train_both(db, training, columns)
    message = db.error(f"{LATE} TO PROMOTE m AS prod")
    assert "m@2 has learned" in message and f"with the same {time}" in message
    assert db.load("m@prod").metadata.version == 1
    db.sql(f"{LATE} TO EVALUATE m@1")
    assert "learned" not in db.events.notices
    db.sql(f"{LATE} TO EVALUATE m@2")
    assert "m@2 has learned" in db.events.notices


def test_a_week_that_was_learned_in_part_is_refused_too(db):
    training = EVENTS.format("ItemKNN", "", "COLUMN t FOR time")
    db.sql(f"{EARLY} {training}; ALTER MODEL m SET ALIAS prod; {EARLY} OR u < 20 {training}")
    assert "learned 20% of these rows" in db.error(f"{LATE} TO PROMOTE m AS prod")


@pytest.mark.parametrize(
    ("training", "columns"),
    [(EVENTS.format("ItemKNN", "", ""), "u, i"), (TREES, "u, i, price, liked")],
)
def test_without_a_time_it_is_only_suspected(db, training, columns):
    train_both(db, training, columns)
    assert db.row(f"{LATE} TO PROMOTE m AS prod")["current"] is not None
    assert "m@2 may have learned 100%" in db.events.notices and "m@1 may" not in db.events.notices


def test_rows_of_few_values_recur_without_having_been_learned(db):
    train_both(db, TREES, "u % 5 AS region, i % 4 AS shelf, liked")
    db.sql(f"SELECT u % 5 AS region, i % 4 AS shelf, liked {LATE} TO PROMOTE m@1 AS other")
    assert "learned" not in db.events.notices


def test_other_users_of_the_same_days_are_new_rows(db):
    db.sql(f"""FROM orders WHERE u < 60 {TREES}; ALTER MODEL m SET ALIAS prod;
        FROM orders WHERE u < 80 {TREES}; FROM orders WHERE u >= 80 TO PROMOTE m AS prod""")
    assert "learned" not in db.events.notices


def test_a_first_version_and_the_current_one_only_get_a_warning(db):
    train_both(db, EVENTS.format("ItemKNN", "", "COLUMN t FOR time"))
    assert db.row(f"{LATE} TO PROMOTE m AS fresh")["promoted"]
    assert not db.row(f"{LATE} TO PROMOTE m@1 AS fresh")["promoted"]
    assert db.events.notices.count("m@2 has learned 100%") == 2


def test_a_sample_of_many_rows_shows_it(db):
    rows = "SELECT n % 997 AS u, TIMESTAMP '2026-01-01' + to_seconds(n) AS t, n % 3 = 0 AS liked"
    db.sql(f"""{rows} FROM range(145000) a(n) {TREES}; ALTER MODEL m SET ALIAS prod;
        {rows} FROM range(150000) a(n) {TREES}""")
    assert "m@2 has learned" in db.error(
        f"{rows} FROM range(145000, 150000) a(n) TO PROMOTE m AS prod"
    )


@pytest.mark.parametrize("time", ["t::DATE", "epoch(t)::BIGINT", "epoch_ms(t)", "t::TEXT"])
def test_the_time_may_come_in_another_form(db, time):
    train_both(db, EVENTS.format("ItemKNN", "", "COLUMN t FOR time"))
    assert "m@2 has learned 100%" in db.error(
        f"SELECT u, i, {time} AS t {LATE} TO PROMOTE m AS prod"
    )


def test_a_model_without_its_events_is_suspected_by_their_period(db):
    train_both(db, EVENTS.format("ItemKNN", ", model.keep_events = false", "COLUMN t FOR time"))
    db.sql(f"{LATE} TO PROMOTE m AS prod GIVEN ({EARLY})")
    assert "m@2 may have learned 100%" in db.events.notices and "m@1 may" not in db.events.notices
