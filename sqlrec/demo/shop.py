"""Trains the demo shop's models, with the statements that an analyst would type."""

from collections.abc import Iterator

from sqlrec.demo.shoppers import Shoppers
from sqlrec.session import Session

BEST_SELLERS = "home@1"  # The version that Popular trains
PERSONAL = "home@3"  # The version that Recommender trains
SERVED = ("home@prod", "will_buy")  # The models that the demo's server offers
# What `sqlrec serve` would get as --items and --users
QUERIES = {"items": "FROM products", "users": "FROM shoppers"}

_LIST_MODEL = """FROM events JOIN products USING (product_id)
TO TRAIN {model}
WITH model.goal = 'purchase'{options}
COLUMN shopper_id FOR user
COLUMN product_id, title, department, line, price FOR item
COLUMN happened_at FOR time
COLUMN event FOR kind
INTO home"""
_RANKER = """SELECT budget, department, line, price, bought
FROM views JOIN products USING (product_id) JOIN shoppers USING (shopper_id)
TO TRAIN xgboost.gbtree
WITH objective = 'binary:logistic', max_depth = 4,
    train.num_boost_round = 40, validation.split = 0.2
LABEL bought
INTO will_buy"""
# Each purchase, and for each three products that are drawn at random and count as not bought
_VIEWS = """CREATE TABLE views AS
SELECT shopper_id, product_id, true AS bought FROM events WHERE event = 'purchase'
UNION ALL
SELECT shopper_id, (hash(shopper_id, product_id, n) % (SELECT count(*) FROM products))::BIGINT, false
FROM events, range(3) draws(n) WHERE event = 'purchase'"""
_TRAININGS = {
    "Popular": _LIST_MODEL.format(model="Popular", options=""),
    "ItemKNN": _LIST_MODEL.format(model="ItemKNN", options=""),
    "Recommender": _LIST_MODEL.format(
        model="Recommender", options=",\n    model.members = [ItemKNN, EASE], train.seconds = 10"
    ),
    "a ranker": _RANKER,
}


def train_models(session: Session, shoppers: Shoppers, until: int) -> Iterator[str]:
    """Makes the shop's tables, with events up to the time `until`, and trains its models.

    Before each training it yields the model's title, for the caller to show.
    """
    session.warm_up(session.check(_TRAININGS["Popular"]))
    tables = {
        "products": shoppers.products,
        "shoppers": shoppers.table(),
        "events": shoppers.browsing_until(until),
    }
    for name, rows in tables.items():
        session.register("generated", rows)
        session.sql(f"CREATE TABLE {name} AS FROM generated")
    session.sql(_VIEWS)
    for title, statement in _TRAININGS.items():
        yield title
        session.sql(statement)
    session.sql(
        f"ALTER MODEL {PERSONAL} SET ALIAS prod; ALTER MODEL {BEST_SELLERS} SET ALIAS fallback"
    )
