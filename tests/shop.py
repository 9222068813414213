"""A small shop, whose models need no TensorFlow."""

# A user buys in one department of four, and mostly what they can afford.
TABLES = """CREATE TABLE items AS
SELECT n::INT AS item, if(n = 1, '<img src=x onerror=alert(1)>', 'Thing ' || n) AS title,
    'd' || n % 4 AS department, (0.5 + hash('p' || n) % 40)::DOUBLE AS price FROM range(160) t(n);
CREATE TABLE users AS
SELECT n::INT AS shopper, (10.25 + hash('b' || n) % 30)::DOUBLE AS budget FROM range(300) t(n);
CREATE TABLE everything AS
SELECT *, row_number() OVER (PARTITION BY shopper ORDER BY hash(shopper || '/' || item)) AS step
FROM users, items
WHERE shopper % 4 = item % 4 AND hash(shopper || '-' || item) % 100 < if(price <= budget, 60, 2);
CREATE TABLE sales AS FROM everything WHERE step > 2;
CREATE TABLE later AS FROM everything WHERE step <= 2"""
REC = "FROM sales TO TRAIN ItemKNN {} COLUMN shopper FOR user COLUMN item FOR item INTO rec"
RANKER = """FROM sales TO TRAIN xgboost.gbtree
WITH objective = 'binary:logistic', train.num_boost_round = 30,
    train.negatives = 8, train.negatives_from = rec
COLUMN budget FOR user COLUMN price FOR item INTO ranker"""


def open_shop(db):
    """Creates the tables, and trains the models `rec` and `ranker`."""
    db.sql(f"{TABLES}; {REC.format('')}; {RANKER}")
    return db


def table_flags(db):
    """Writes the items and the users to files, and returns the server's flags that read them."""
    flags = []
    for name in ("items", "users"):
        file = db.models.parent / f"{name}.parquet"
        db.sql(f"COPY {name} TO '{file}'")
        flags += [f"--{name}", f"FROM '{file}'"]
    return flags
