"""recommend.where, score, max_per and diversity."""

from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sqlrec
from shop import open_shop

# Each rule, and the same in Python
FILTERS = {
    "price <= budget": lambda item, budget: item["price"] <= budget,
    "item % 23 = 0": lambda item, _: item["item"] % 23 == 0,
    "list_contains(tags, 1) AND department != 'd3'": lambda item, _: (
        1 in item["tags"] and item["department"] != "d3"
    ),
    "nullif(item % 2, 0) = 1": lambda item, _: item["item"] % 2,
    "price > 1000": lambda *_: False,
}
ITEMS = "SELECT *, [item % 3, 3 + item % 5][:item % 3] AS tags FROM items"


@pytest.fixture(scope="module")
def db(shared_db):
    return open_shop(shared_db)


@pytest.fixture(scope="module")
def model(db):
    return sqlrec.load_model(
        "rec", db.models, items=db.sql(ITEMS).arrow(), users=db.sql("FROM users").df()
    )


@pytest.fixture(scope="module")
def items(db):
    return {row["item"]: row for row in db.rows(ITEMS)}


@settings(max_examples=150)
@given(
    user=st.integers(0, 310),
    k=st.integers(1, 60),
    budget=st.integers(0, 45),
    then=st.sampled_from([None, "ranker"]),
    options=st.fixed_dictionaries(
        {},
        optional={
            "where": st.sampled_from(list(FILTERS)),
            "score": st.sampled_from(["score * price", "-price", "nullif(price, 5.5)"]),
            "max_per": st.tuples(
                st.sampled_from(["department", "tags", "price"]), st.integers(1, 6)
            ),
            "diversity": st.sampled_from([0.3, 1.0]),
            "candidates": st.integers(1, 40),
        },
    ),
)
def test_every_list_obeys_its_rules_and_is_short_only_when_it_must_be(
    model, items, user, k, budget, then, options
):
    if not (then or {"score", "diversity"} & options.keys()):
        options.pop("candidates", None)
    found = model.recommend(user, k, then=then, context={"budget": budget}, options=options)
    listed, keeps = (
        [each["item"] for each in found],
        FILTERS.get(options.get("where"), lambda *_: True),
    )
    allowed = {
        each["item"] for each in model.recommend(user, 1000) if keeps(items[each["item"]], budget)
    }
    column, limit = options.get("max_per", ("item", 1))

    def values(item):
        return set(value) if isinstance(value := items[item][column], list) else {value}

    counts = Counter(value for item in listed for value in values(item))
    assert len(set(listed)) == len(listed) <= k and set(listed) <= allowed
    assert max(counts.values(), default=0) <= limit
    if len(listed) < k:
        assert all(
            any(counts[value] == limit for value in values(item)) for item in allowed - set(listed)
        )
    if "diversity" not in options:
        scores = [-1e9 if each["score"] is None else each["score"] for each in found]
        assert scores == sorted(scores, reverse=True)


def test_a_statements_rules_are_those_of_plain_sql(db):
    db.sql("FROM users TO RECOMMEND 999 FROM (FROM items) USING rec INTO everything_ranked")
    expected = db.sql(
        """SELECT shopper, item, (score + 0.01) * (1 + price) + item / 1e6 AS boosted FROM
        everything_ranked WHERE price <= budget
        QUALIFY row_number() OVER (PARTITION BY shopper, department ORDER BY boosted DESC) <= 2"""
    ).df()
    expected = (
        expected.sort_values(["shopper", "boosted"], ascending=[True, False])
        .groupby("shopper")
        .head(5)
    )
    found = db.sql(
        """FROM users ORDER BY shopper TO RECOMMEND 5 FROM (FROM items) WITH recommend.where =
        "price <= budget",
        recommend.score = "(score + 0.01) * (1 + price) + item / 1e6", recommend.max_per =
        [department, 2] USING rec"""
    ).df()
    assert [*found["item"]] == [*expected["item"]] and [*found["score"]] == pytest.approx(
        [*expected["boosted"]]
    )


def test_diversity_mixes_the_departments(model, items):
    def departments(diversity):
        found = model.recommend(history=[0, 4, 8, 12, 1], k=6, options={"diversity": diversity})
        return found[0], len({items[each["item"]]["department"] for each in found})

    (first, few), (same, many) = departments(0), departments(0.8)
    assert first == same and few < many


def test_similar_items_take_rules_too(db):
    rows = db.sql(
        """FROM items WHERE item < 8 TO RECOMMEND 3 SIMILAR FROM (FROM items)
        WITH recommend.where = "similar_price < price" USING rec"""
    ).df()
    assert len(rows) > 15 and (rows["similar_price"] < rows["price"]).all()


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("item IN (SELECT item FROM items)", "cannot hold a query"),
        ("EXISTS (FROM read_text('secret.txt'))", "cannot hold a query"),
        ("getenv('HOME') != ''", "getenv"),
        ("true; COPY (SELECT 1) TO 'made.csv'", "recommend.where"),
        ("true FROM read_text('secret.txt')", "recommend.where"),
        ("sum(price) > 1", "recommend.where"),
        ("prize < 3", "price"),
        ("title::INT > 1", "Thing"),
    ],
)
def test_a_rule_sees_one_pair_and_nothing_else(db, rule, words):
    Path("secret.txt").write_text("hidden")
    message = db.error(
        f'FROM users TO RECOMMEND 5 FROM (FROM items) WITH recommend.where = "{rule}" USING rec'
    )
    assert words in message and "hidden" not in message and not Path("made.csv").exists()
