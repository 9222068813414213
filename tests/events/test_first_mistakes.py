"""What a new user is told after the slips that come first with a real shop's table."""

import pytest

ORDERS = """CREATE TABLE orders AS SELECT n % 300 AS "Customer ID", hash(n) % 40 AS "Stock Code",
    DATE '2026-01-01' + (n // 300)::INT AS day, if(n % 7 = 0, 'Refund', 'sale') AS event
FROM range(12000) t(n)"""
IDS = 'COLUMN "Customer ID" FOR user COLUMN "Stock Code" FOR item'


@pytest.fixture
def shop(db):
    db.sql(ORDERS)
    return db


def test_advice_quotes_a_name_that_has_a_space(shop):
    training = "FROM orders TO TRAIN Popular COLUMN {} FOR user COLUMN day FOR item INTO m"
    assert 'one name: "Customer ID"' in shop.error(training.format("Customer ID"))
    assert 'Did you mean "Customer ID"?' in shop.error(training.format("CustomerID"))
    shop.sql(f"FROM orders TO TRAIN Popular {IDS} INTO m")
    assert 'customer AS "Customer ID"?' in shop.error("SELECT 1 AS customer TO RECOMMEND 3 USING m")
    assert "add SIMILAR" in shop.error('SELECT 1 AS "Stock Code" TO RECOMMEND 3 USING m')


def test_a_week_of_dates_has_seven_days(shop):
    shop.sql(
        f"FROM orders TO TRAIN Popular WITH model.repeat = true {IDS} COLUMN day FOR time INTO m"
    )
    assert "runs from 2026-02-03 to 2026-02-09" in shop.events.notices


@pytest.mark.parametrize("undo", ["", ", model.undo = 'Refund'"])
def test_a_refund_that_counts_as_interest_is_pointed_out(shop, undo):
    shop.sql(f"""FROM orders TO TRAIN Popular WITH model.goal = 'sale'{undo}
        {IDS} COLUMN event FOR kind INTO m""")
    assert ("add model.undo = 'Refund'" in shop.events.notices) == (not undo)


def test_a_recommender_that_had_no_time_does_not_claim_that_models_lost(shop):
    shop.sql(f"FROM orders TO TRAIN Recommender WITH train.seconds = 0.01 {IDS} INTO m")
    assert "There was no time to try any model" in shop.events.notices
    assert "does better" not in shop.events.notices and "beats" not in shop.events.notices
