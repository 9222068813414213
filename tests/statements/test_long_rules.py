"""Rules, formulas and queries that are very long, or that hold variables."""

import pytest

import sqlrec
from support import cli

ITEMS = """FROM (VALUES (1, 1, 'Levi''s'), (2, 2, 'Lee'), (3, 3, 'Levi''s'), (4, 4, 'Gap'))
    t(item, price, brand)"""
# Each holds for the items 1 and 2.
LONG_RULES = {
    "sum": " + ".join(["price"] * 400) + " <= 800",
    "or": " OR ".join(f"price = {2 - n}" for n in range(2000)),
    "and": " AND ".join(f"price != {3 + n}" for n in range(2000)),
    "brackets": "(" * 900 + "price <= 2" + ")" * 900,
    "functions": "abs(" * 400 + "price" + ")" * 400 + " <= 2",
    "not": "NOT " * 900 + "price <= 2",
}
TOO_DEEP = {
    "sum": " + ".join(["price"] * 1000) + " <= 800",
    "brackets": "(" * 5000 + "price <= 2" + ")" * 5000,
}


@pytest.fixture(scope="module")
def db(shared_db):
    shared_db.sql("""SELECT n // 2 AS user, n % 4 + 1 AS item FROM range(40) t(n)
        TO TRAIN Popular COLUMN user FOR user COLUMN item FOR item INTO m""")
    return shared_db


@pytest.fixture(scope="module")
def model(db):
    return sqlrec.load_model("m", db.models, items=db.sql(ITEMS).arrow())


def recommend(options):
    return f"SELECT 99 AS user TO RECOMMEND 4 FROM ({ITEMS}) WITH {options} USING m"


def listed(db, options, **variables):
    return [row["item"] for row in db.rows(recommend(options), **variables)]


@pytest.mark.parametrize(("brand", "items"), [("Levi's", [1, 3]), ("x' OR 'a'='a", [])])
def test_a_variable_in_a_rule_is_compared_as_text(db, brand, items):
    assert sorted(listed(db, """recommend.where = "brand = '{{b}}'" """, b=brand)) == items


@pytest.mark.parametrize(
    ("rule", "value", "items"),
    [
        ("brand NOT IN ({{b}})", "'Lee','Levi''s'", [4]),
        ("brand IN {{b}}", ["Lee Kids", "Gap"], [4]),
        ("item IN {{b}}", [1, 2, 3], [1, 2, 3]),
        ("item NOT IN {{b}}", [], [1, 2, 3, 4]),
    ],
)
def test_a_variable_in_a_rule_may_hold_a_list(db, rule, value, items):
    assert sorted(listed(db, f'recommend.where = "{rule}"', b=value)) == items


@pytest.mark.parametrize("name", LONG_RULES)
def test_a_long_rule_works(db, model, name):
    rule = LONG_RULES[name]
    assert sorted(listed(db, f'recommend.where = "{rule}"')) == [1, 2]
    assert sorted(row["item"] for row in model.recommend(99, options={"where": rule})) == [1, 2]


def test_a_long_score_works(db):
    assert listed(db, f'recommend.score = "{" + ".join(["price"] * 400)}"') == [4, 3, 2, 1]


def test_a_query_cannot_hide_deep_in_a_rule(db):
    rule = "(SELECT 1)" + " + price" * 400 + " > 0"
    assert "cannot hold a query" in db.error(recommend(f'recommend.where = "{rule}"'))


@pytest.mark.parametrize("name", TOO_DEEP)
def test_a_rule_beyond_the_limit_is_refused(db, model, name):
    assert "limit of 1,000 levels" in db.error(recommend(f'recommend.where = "{TOO_DEEP[name]}"'))
    with pytest.raises(sqlrec.Error, match="limit of 1,000 levels"):
        model.recommend(99, options={"where": TOO_DEEP[name]})


def test_the_server_refuses_a_rule_beyond_the_limit(db):
    done = cli("serve", "m", "-m", db.models, "--where", TOO_DEEP["sum"])
    assert done.returncode == 1 and "limit of 1,000 levels" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("rule", "best"),
    [
        (" + ".join(["x"] * 498) + " <= 996", 2),
        ("SUM(" + " + ".join(["x"] * 490) + ") <= 1470", 3),
        ("x" + " * 1" * 498 + " <= 4", 4),
        ("x <= " + " + ".join(["item"] * 498), 498),
    ],
    ids=["sum", "inside SUM", "product", "limit"],
)
def test_a_formula_of_the_greatest_length_is_solved(db, rule, best):
    row = db.row(f"""SELECT 1 AS item TO MAXIMIZE SUM(x) CONSTRAINT {rule}
        WITH variables = 'x(item)', var_type = Integers""")
    assert row["x"] == best


@pytest.mark.parametrize(
    "query",
    [
        "SELECT " + " + ".join(["1"] * 400) + " AS user",
        "SELECT user + 1 AS user FROM (" * 300 + "SELECT 99 AS user" + " LIMIT 1)" * 300,
    ],
    ids=["sum", "subqueries"],
)
def test_a_deep_query_can_replace_a_table(db, query):
    db.sql("CREATE OR REPLACE TABLE lists (user INT)")
    assert db.row(f"{query} TO RECOMMEND 2 USING m INTO lists")["rows"] == 2
