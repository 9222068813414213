"""What a user does with lists: each model of events, a blend, two stages and rules."""

import sqlrec

# A user walks along the items, keeps to one genre, or takes a best seller. So each member of a
# blend knows something that the others do not. Nobody has seen the last four products.
TABLES = """
CREATE TABLE products AS
SELECT n AS item_id, 'sku-' || n AS sku, ['news', 'sport', 'film', 'música'][1 + n % 4] AS genre,
       ['t' || n % 3, 'u' || n % 5] AS topics, round(12 + 10 * sin(5 * n), 2) AS cost,
       n % 7 > 0 AS in_stock
FROM range(64) t(n);
CREATE TABLE people AS SELECT n AS user_id, 8 + n % 15 AS budget FROM range(150) t(n);
CREATE TABLE all_views AS
SELECT * FROM (
    SELECT n % 150 AS user_id, n // 150 AS step,
           CASE WHEN hash(n) % 10 < 4 THEN (7 * user_id + step) % 60
                WHEN hash(n) % 10 < 8 THEN 4 * (hash(-n) % 15)::INT + user_id % 4
                ELSE (hash(-n) % 8)::INT END AS item_id,
           TIMESTAMP '2026-03-01' + to_minutes(10 * n) AS seen_at,
           1 + n % 7 / 2 AS minutes, n % 11 > 0 AS liked
    FROM range(3000) t(n)
) JOIN products USING (item_id) JOIN people USING (user_id) ORDER BY seen_at;
CREATE TABLE views AS FROM all_views WHERE step < 17;
CREATE TABLE later AS FROM all_views WHERE step >= 17;

-- Known users, one whose events are given instead, a guest with given events and one without
CREATE TABLE askers AS
FROM people WHERE user_id < 12 UNION ALL FROM (VALUES (900, 15), (901, 20)) ORDER BY user_id;
CREATE TABLE given AS
SELECT user_id, item_id, 'sku-' || item_id AS sku, TIMESTAMP '2026-04-01' + to_days(day) AS seen_at
FROM (VALUES (3, 9, 2), (3, 21, 1), (900, 30, 1), (900, 32, 3), (900, 31, 2), (900, 999, 4))
     t(user_id, item_id, day);
COPY products TO 'products.parquet';
COPY people TO 'people.parquet';
"""

_IDS = "COLUMN user_id FOR user COLUMN item_id FOR item"
_TIMED = f"{_IDS} COLUMN seen_at FOR time"
_DESCRIBED = "COLUMN user_id FOR user COLUMN item_id, genre, topics, cost FOR item"
_DESCRIBED_AND_TIMED = f"{_DESCRIBED} COLUMN seen_at FOR time"
_RANKED = """COLUMN user_id, budget FOR user COLUMN item_id, genre, cost FOR item
    COLUMN seen_at FOR time"""

# Each name's statement, without its INTO
EVENT_MODELS = {
    "trending": f"FROM views TO TRAIN Popular WITH model.half_life = 3 {_TIMED}",
    "knn": f"FROM views TO TRAIN ItemKNN WITH model.neighbors = 20, model.shrink = 2 {_DESCRIBED}",
    "ease": f"""FROM views TO TRAIN EASE WITH model.l2 = 20, train.weight = minutes
        {_IDS} LABEL liked""",
    "ease_blocks": """FROM views TO TRAIN EASE WITH model.block_items = 24
        COLUMN user_id FOR user COLUMN sku FOR item""",
    "graph": f"FROM views TO TRAIN GraphFilter WITH model.rank = 8, model.sharpen = 1.5 {_IDS}",
    "als": f"FROM views TO TRAIN ALS WITH model.dim = 8, model.l2 = 5 {_IDS}",
    "next_item": f"FROM views TO TRAIN NextItem WITH model.l2 = 10 {_TIMED}",
    "sasrec": f"""FROM views TO TRAIN SASRec WITH model.dim = 8, model.length = 10, train.epoch = 3,
        validation.refit = false {_DESCRIBED_AND_TIMED}""",
    "blend": f"""FROM views TO TRAIN Recommender
        WITH model.members = [ItemKNN, Attributes, NextItem, EASE, GraphFilter, ALS]
        {_DESCRIBED_AND_TIMED}""",
    "by_attributes": f"""FROM views TO TRAIN Recommender WITH model.members = [Attributes]
        {_DESCRIBED}""",
}
OF_INTEGER_IDS = [name for name in EVENT_MODELS if name != "ease_blocks"]
MODELS = EVENT_MODELS | {
    "forgetful": f"FROM views TO TRAIN ItemKNN WITH model.keep_events = false {_IDS}",
    "tuned_ease": f"FROM views TO TRAIN EASE WITH range.model.l2 = [1, 500], tune.trials = 3 {_IDS}",
    "ranker": f"""FROM views TO TRAIN DeepFM WITH train.negatives = 2, train.epoch = 1,
        model.hidden_units = [8] {_RANKED}""",
    "second_stage": f"""FROM views TO TRAIN xgboost.gbtree WITH train.negatives = 5,
        train.negatives_from = next_item, train.num_boost_round = 20, max_depth = 4 {_RANKED}""",
}

_USERS = "SELECT user_id FROM askers"
_PRODUCTS = "FROM (FROM products)"
_TWO_STAGES = f"""FROM askers TO RECOMMEND 5 {_PRODUCTS} GIVEN (FROM given)
    WITH recommend.candidates = 15, recommend.where = "in_stock AND cost <= budget",
    recommend.max_per = [genre, 2] USING next_item THEN second_stage"""
_LIST_METRICS = "hr@5,recall@5,precision@5,ndcg@5,map@5,mrr@5,novelty@5,coverage@5"

_OF_EACH_MODEL = [
    f"{_USERS} TO RECOMMEND 8 USING {{}}",
    f"{_USERS} TO RECOMMEND 8 GIVEN (FROM given) WITH recommend.repeat = true USING {{}}",
    "SELECT item_id, sku FROM products WHERE item_id % 9 = 0 TO RECOMMEND 5 SIMILAR USING {}",
    "SELECT user_id, item_id, sku FROM later WHERE user_id < 20 TO PREDICT p USING {}",
    f"FROM later TO EVALUATE {{}} WITH validation.metrics = '{_LIST_METRICS}'",
]
QUESTIONS = [
    *(question.format(name) for name in EVENT_MODELS for question in _OF_EACH_MODEL),
    # Items that are new in FROM are scored by their attributes.
    *(
        f"""{_USERS} TO RECOMMEND 12 FROM (FROM products WHERE item_id >= 48)
            EXCEPT (SELECT user_id, item_id FROM later) USING {name}"""
        for name in ("knn", "sasrec", "blend")
    ),
    f"{_USERS} TO RECOMMEND 5 GIVEN (SELECT user_id, item_id FROM given) USING next_item",
    f"{_USERS} TO RECOMMEND 5 GIVEN (FROM given) USING forgetful",
    f"{_USERS} TO RECOMMEND 5 USING tuned_ease",
    f"{_USERS} TO RECOMMEND 5 USING towers",
    f"{_USERS} TO RECOMMEND 5 GIVEN (SELECT 900 AS user_id, 'item4' AS item) USING towers",
    "SELECT 'item4' AS item TO RECOMMEND 5 SIMILAR USING towers",
    # Two stages, and rules
    _TWO_STAGES,
    f"FROM askers TO RECOMMEND 5 {_PRODUCTS} USING blend THEN ranker",
    f"FROM askers TO RECOMMEND 5 {_PRODUCTS} WITH recommend.repeat = true USING ranker",
    f"FROM later TO EVALUATE next_item THEN second_stage {_PRODUCTS}",
    f'FROM askers TO RECOMMEND 5 {_PRODUCTS} WITH recommend.score = "score / cost" USING knn',
    f"FROM askers TO RECOMMEND 5 {_PRODUCTS} WITH recommend.max_per = [topics, 2] USING blend",
    f"{_USERS} TO RECOMMEND 5 WITH recommend.diversity = 0.4 USING als",
    # Vectors
    *(f"{_USERS} TO EMBED v USING {name}" for name in ("als", "sasrec", "blend", "towers")),
    *(f"SELECT item_id FROM products TO EMBED v USING {name}" for name in ("als", "sasrec")),
    "SHOW TRIALS blend",
    "SHOW TRIALS tuned_ease",
    "SHOW TRAIN tuned_ease",
    "SHOW FEATURES blend",
    # A table that a release wrote is known as ours, so it is replaced with no copy.
    f"""{_USERS} TO RECOMMEND 3 USING als INTO lists;
        {_USERS} TO RECOMMEND 3 USING knn INTO lists;
        SELECT table_name FROM duckdb_tables() WHERE table_name LIKE 'lists%'""",
]

PROGRAMS = {
    "two_stages": _TWO_STAGES,
    "embed": f"{_USERS} TO EMBED v USING als",
    "evaluate_lists": "FROM later TO EVALUATE knn, blend THEN ranker FROM (FROM products)",
}
OUTPUTS = [
    "two_stages/1/users_out",
    "two_stages/1/items_out",
    "two_stages/1/scores",
    "embed/1/output",
]


def loaded_lists(session):
    """What each call of the Python API returns."""
    products = session.sql("FROM products").arrow()
    people = session.sql("FROM people").arrow()
    answers = {}
    for name in OF_INTEGER_IDS:
        model = sqlrec.load_model(name)
        answers[name] = {
            "user": model.recommend(7, k=5),
            "guest": model.recommend(900, k=5),
            "history": model.recommend(history=[4, 8, 12], exclude=[16], items=range(40)),
            "similar": model.similar(8, k=5),
            "pairs": model.predict([{"user_id": 7, "item_id": n} for n in range(5)]).tolist(),
        }
    model = sqlrec.load_model("next_item", items=products, users=people)
    rules = {"where": "cost <= budget", "max_per": ["genre", 2]}
    answers["two stages"] = {
        "user": model.recommend(7, then="second_stage", options=rules, columns=True),
        "guest": model.recommend(history=[4, 8], then="ranker", context={"budget": 12}),
    }
    return answers
