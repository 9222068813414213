"""Dates that are written as text, in training and in scoring."""

import pytest

import sqlrec

SIDES = "COLUMN user_id FOR user COLUMN item_id FOR item COLUMN day FOR time"


def chains(days):
    """Each user goes from one of the items 0 to 4 to the item 10 higher, and then 20 higher."""
    return f"""SELECT n // 3 AS user_id, n // 3 % 5 + 10 * (n % 3) AS item_id, {days}[1 + n % 3] AS day
        FROM range(300) t(n)"""


def test_ambiguous_dates_for_time_are_refused_and_the_named_fix_works(db):
    events = chains(["10/01/2026", "05/02/2026", "01/03/2026"])
    message = db.error(f"{events} TO TRAIN Popular {SIDES} INTO m")
    assert "may have the day or the month first" in message
    fix = "strptime(day, '%d/%m/%Y')"
    assert fix in message
    db.sql(f"SELECT * REPLACE ({fix} AS day) FROM ({events}) TO TRAIN Popular {SIDES} INTO m")
    assert db.load().metadata.rows == 300


def test_given_events_are_read_in_the_order_that_training_proved(db):
    db.sql(f"""{chains(["31/01/2026", "05/02/2026", "01/03/2026"])}
        TO TRAIN NextItem WITH validation.split = 0 {SIDES} INTO m""")

    def next_item(day_of_item_1, day_of_item_2):
        given = f"""FROM (VALUES (-1, 1, '{day_of_item_1}'), (-1, 2, '{day_of_item_2}'))
            t(user_id, item_id, day)"""
        return db.row(f"SELECT -1 AS user_id TO RECOMMEND 1 GIVEN ({given}) USING m")["item_id"]

    assert next_item("10/01/2026", "05/02/2026") == next_item("2026-01-10", "2026-02-05") == 12
    assert next_item("05/02/2026", "10/01/2026") == 11
    with pytest.raises(sqlrec.Error, match="'01/31/2026' does not have the day first"):
        next_item("01/31/2026", "05/02/2026")


def test_a_text_for_a_trained_date_is_clear_by_itself_or_refused(db):
    db.sql("""SELECT DATE '2026-01-01' + n::INT % 70 AS day, dayofweek(day) = 6 AS y FROM range(700) t(n)
        TO TRAIN XGBClassifier WITH n_estimators = 5 LABEL y INTO m""")

    def predicted(day):
        return db.row(f"SELECT {day} AS day TO PREDICT p USING m")["p"]

    saturdays = ["DATE '2026-01-31'", "'31/01/2026'", "'1/31/2026 9:00 PM'", "'31 Jan 2026'"]
    assert all(map(predicted, saturdays))
    assert not predicted("'30.01.2026'")
    message = db.error("SELECT '07/02/2026' AS day TO PREDICT p USING m")
    assert "column day" in message
    assert "may have the day or the month first" in message
