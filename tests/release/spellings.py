"""One table with its values as their own types, and as text."""

ROWS = """SELECT n % 2 = 0 AS flag, n % 5 AS shop, DATE '2026-03-01' + (n % 3)::INT AS day,
    ('k' || n % 7)::BLOB AS key, (n % 2 + n % 5 + n % 3 + n % 7) % 3 = 0 AS y FROM range(420) t(n)"""
AS_TEXT = f"""SELECT if(flag, 'yes', 'no') AS flag, shop || '.0' AS shop, day::TEXT AS day,
    decode(key) AS key, y FROM ({ROWS})"""
_NAMES = ("flag", "shop", "day", "key")
# Each model's query and columns
MODELS = {
    f"{kind}_{source}": (query, ", ".join(function.format(name) for name in _NAMES))
    for source, query in {"typed": ROWS, "text": AS_TEXT}.items()
    for kind, function in {"ids": "CATEGORY({})", "hashed": "CATEGORY_HASH({}, 997)"}.items()
}


def train(session):
    for name, (query, columns) in MODELS.items():
        session.sql(f"""{query} TO TRAIN FM WITH train.epoch = 4, train.batch_size = 32,
            optimizer.learning_rate = 0.05 COLUMN {columns} LABEL y INTO {name}""")
    return {name: scores(session, name, query) for name, (query, _) in MODELS.items()}


def scores(session, model, query):
    return session.sql(f"{query} TO PREDICT p USING {model}").arrow()["p"].to_pylist()
