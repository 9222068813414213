"""Python, the server and statements give the same list, which equals a brute-force one."""

from collections import Counter
from contextlib import ExitStack

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sqlrec
from http_server import serving
from shop import TABLES, table_flags

SIDES = "COLUMN shopper FOR user COLUMN item FOR item COLUMN step FOR time"
MODELS = {
    "Popular": "",
    "ItemKNN": "WITH model.neighbors = 5",  # So that popular items must fill the lists
    "EASE": "",
    "ALS": "WITH model.dim = 8",
    "NextItem": "",
    "Recommender": "WITH model.members = [ItemKNN, NextItem], tune.trials = 3",
    "TwoTower": "WITH train.epoch = 2, embedding.dim = 8",
}
# Each rule, and the same in Python
FILTERS = {
    "price <= budget": lambda item, budget: item["price"] <= budget,
    "item % 23 = 0": lambda item, _: item["item"] % 23 == 0,
}
SCORES = {"(score + 100) * price": lambda score, item: (score + 100) * item["price"]}
SQL_RULES = [
    {},
    {"where": "price <= budget"},
    {"where": "item % 23 = 0", "score": "(score + 100) * price"},
]
CLOSE = {"rel": 1e-4, "abs": 1e-5}


@pytest.fixture(scope="module")
def db(shared_db):
    shared_db.sql(TABLES)
    for name, options in MODELS.items():
        shared_db.sql(f"FROM sales TO TRAIN {name} {options} {SIDES} INTO {name}")
    return shared_db


@pytest.fixture(scope="module")
def servers(db):
    """One for each set of SQL rules, since a request cannot bring SQL."""
    with ExitStack() as stack:
        flags = [[part for k, v in rules.items() for part in (f"--{k}", v)] for rules in SQL_RULES]
        yield [stack.enter_context(serving(db, *table_flags(db), *each)) for each in flags]


@pytest.fixture(scope="module")
def loaded(db):
    tables = {name: db.sql(f"FROM {name}").arrow() for name in ("items", "users")}
    return {name: sqlrec.load_model(name, db.models, **tables) for name in MODELS}


@pytest.fixture(scope="module")
def facts(db):
    """The items by id, and each shopper's budget and purchases."""
    items = {row["item"]: row for row in db.rows("FROM items")}
    budgets = {row["shopper"]: row["budget"] for row in db.rows("FROM users")}
    own = db.rows("SELECT shopper, list(item ORDER BY step) AS items FROM sales GROUP BY 1")
    return items, budgets, {row["shopper"]: row["items"] for row in own}


def brute_force(scores, items, budget, own, k, options):
    """Applies the rules to every item's score. Returns the allowed items' scores, and the list."""
    repeat = options.get("repeat", False)
    keeps = FILTERS.get(options.get("where"), lambda *_: True)
    rescored = SCORES.get(options.get("score"), lambda score, _: score)
    allowed = {
        item: rescored(score, items[item])
        for item, score in scores.items()
        if keeps(items[item], budget) and (repeat is True or (item in own) == (repeat == "only"))
    }
    column, limit = options.get("max_per", ("item", 1))
    counts = Counter()
    listed = []
    for item in sorted(allowed, key=lambda each: -allowed[each]):
        counts[items[item][column]] += 1
        if counts[items[item][column]] <= limit:
            listed.append(item)
    return allowed, listed[:k]


def as_sql(value):
    if isinstance(value, tuple):
        return f"[{value[0]}, {value[1]}]"
    return f'"{value}"' if isinstance(value, str) else str(value).lower()


@settings(max_examples=100)
@given(
    name=st.sampled_from(list(MODELS)),
    user=st.integers(0, 299),
    k=st.sampled_from([1, 10, 70]),
    history=st.none() | st.lists(st.integers(0, 159), min_size=1, max_size=6),
    rules=st.sampled_from(SQL_RULES),
    asked=st.fixed_dictionaries(
        {},
        optional={
            "max_per": st.tuples(st.just("department"), st.integers(1, 6)),
            "repeat": st.sampled_from([True, False, "only"]),
        },
    ),
)
def test_every_interface_gives_the_brute_force_list(
    db, servers, loaded, facts, name, user, k, history, rules, asked
):
    items, budgets, own = facts
    model = loaded[name]
    options = rules | asked
    in_python = model.recommend(user, k, history=history, options=options)
    listed = [each["item"] for each in in_python]
    scores = [each["score"] for each in in_python]
    server = servers[SQL_RULES.index(rules)]
    reply = server.ask(f"{name}:recommend", user=user, k=k, history=history, options=asked)
    assert [each["item"] for each in reply["items"]] == listed
    assert [each["score"] for each in reply["items"]] == scores

    clauses = "FROM (FROM items)"
    if history:
        clauses += f""" GIVEN (SELECT {user} AS shopper, unnest({history}) AS item,
            unnest(range({len(history)})) AS step)"""
    if options:
        clauses += " WITH " + ", ".join(f"recommend.{k} = {as_sql(v)}" for k, v in options.items())
    batches = []
    for users in (f"shopper = {user}", f"shopper % 9 = {user % 9}"):
        rows = db.rows(f"FROM users WHERE {users} TO RECOMMEND {k} {clauses} USING {name}")
        rows = [row for row in rows if row["shopper"] == user]
        for row, item, score in zip(rows, listed, scores, strict=True):
            # A batch's matrix product rounds in another way, which may swap two equal scores.
            is_a_tie = name in ("ALS", "TwoTower") and row["score"] == pytest.approx(
                score, rel=1e-6, abs=1e-6
            )
            assert row["item"] == item or is_a_tie
        assert [row["score"] for row in rows] == pytest.approx(scores, **CLOSE)
        batches.append([row["item"] for row in rows])

    if history is None:  # TO PREDICT scores pairs, with no search and no rule.
        pairs = [{"shopper": user, "item": item} for item in items]
        every_score = dict(zip(items, model.predict(pairs).tolist(), strict=True))
    else:
        everything = model.recommend(user, 999, history=history, options={"repeat": True})
        every_score = {each["item"]: each["score"] for each in everything}
    had = history or own.get(user, [])
    allowed, expected = brute_force(every_score, items, budgets[user], had, k, options)
    for each in (listed, *batches, expected):
        assert [allowed[item] for item in each] == pytest.approx(scores, **CLOSE)
