"""What a user does: first with a release, and then again with today's code."""

import json
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq

import sqlrec

TABLES = """
CREATE TABLE clicks AS
SELECT *, CASE WHEN clicked THEN price > 20 END AS bought,
       ['low', 'middle', 'high'][1 + user_id % 3] AS tier, 3 * user_id + price AS spend
FROM (
    SELECT n, n % 60 AS user_id, 'item' || (n * n + n // 7) % 23 AS item,
           CASE WHEN n % 17 > 0 THEN 20 + 15 * sin(n) END AS price,
           ['red', 'green', 'blue', 'émeraude', NULL][1 + n // 3 % 5] AS colour,
           'a' || n % 4 || '|b' || n % 7 AS tags, n % 5 || ':0.5,' || 5 + n % 3 || ':2' AS weights,
           ['item' || n % 23, 'item' || n // 2 % 23, 'item' || n // 5 % 23][:n % 4] AS history,
           [sin(2 * n), cos(3 * n)] AS position, (n % 9)::INT AS slot, n % 11 = 0 AS mobile,
           TIMESTAMP '2026-03-01' + to_minutes(3 * n) AS shown_at, n // 480 AS day,
           (n % 60 * 7 % 11 < 5) != (n * 31 % 97 < 10) AS clicked
    FROM range(1920) t(n)
);
-- Rows that the models know, then unseen values, then missing ones
CREATE TABLE probes AS
FROM clicks WHERE n % 13 = 0
UNION ALL BY NAME
SELECT * REPLACE (n + 2000 AS n, user_id + 1000 AS user_id, 'new' || item AS item, 'pink' AS colour,
                  1e6 AS price, 'z|a1' AS tags, ['new', 'item1'] AS history, 99 AS slot)
FROM clicks WHERE n < 8
UNION ALL BY NAME
SELECT 3000 AS n, [0.0, 0.0] AS position, true AS clicked, 'low' AS tier, 1.0 AS spend
ORDER BY n;
"""

_FEW = "SELECT user_id, item, price, clicked FROM clicks"
_QUICK = "train.epoch = 4, train.batch_size = 64, optimizer.learning_rate = 0.01"
_SMALL = f"{_QUICK}, model.hidden_units = [8]"

# Each name's query, model, options, and columns with the label
MODELS = {
    "network": (
        "SELECT user_id, item, price, colour, history, position, mobile, shown_at, clicked FROM clicks",
        "DeepFM",
        f"{_SMALL}, model.batch_norm = true",
        "LABEL clicked",
    ),
    "tables": (
        "SELECT user_id, item, price, colour, tags, weights, slot, clicked FROM clicks",
        "DCNv2",
        _SMALL,
        """COLUMN EMBEDDING(CATEGORY_HASH(user_id, 500), 4), CROSS([colour, slot], 50),
            EMBEDDING(item, 8, max_ids = 12, fallback_buckets = 3, dynamic_dim = true),
            EMBEDDING(SPARSE(tags, none, '|'), 4, mean), WEIGHTED_CATEGORY(SPARSE(weights)),
            CATEGORY_ID(slot, 9), INDICATOR(colour), BUCKET(price, [10, 20, 30]) LABEL clicked""",
    ),
    "classes": (
        "SELECT user_id, price, tier FROM clicks",
        "DNNLinearCombinedClassifier",
        "train.epoch = 4, train.batch_size = 64, model.dnn_hidden_units = [8]",
        "LABEL tier",
    ),
    "amounts": ("SELECT user_id, price, spend FROM clicks", "FM", _QUICK, "LABEL spend"),
    "mmoe": (
        "SELECT user_id, price, clicked, bought FROM clicks",
        "MMoE",
        f"{_SMALL}, model.num_experts = 2, model.tower_hidden_units = [4]",
        "LABEL clicked, bought",
    ),
    "din": (
        "SELECT user_id, item, history, clicked FROM clicks",
        "DIN",
        _SMALL,
        "COLUMN SEQUENCE(history, 3, share = item) LABEL clicked",
    ),
    "towers": (
        "SELECT user_id, item FROM clicks WHERE clicked",
        "TwoTower",
        f"{_QUICK}, embedding.dim = 8",
        "COLUMN user_id FOR user COLUMN item FOR item",
    ),
    "trees": (
        "SELECT user_id, item, price, colour, history, clicked FROM clicks",
        "xgboost.gbtree",
        "max_depth = 3, train.num_boost_round = 20",
        "LABEL clicked",
    ),
    "subclass": (_FEW, "own_subclass.Residual", f"{_QUICK}, model.units = 8", "LABEL clicked"),
    "function": (_FEW, "own_function.tower", f"{_QUICK}, model.sizes = [8]", "LABEL clicked"),
    "estimator": (_FEW, "own_estimator.Costly", "train.epoch = 4", "LABEL clicked"),
    # Versions 2 to 4 are deltas, which add and evict ids.
    "online": (
        "SELECT user_id, item || day // 2 AS item, price, day, clicked FROM clicks",
        "DeepFM",
        f"""{_SMALL}, train.online_by = day, train.save_model_every = 1,
            embedding.evict_after_steps = 40""",
        "LABEL clicked",
    ),
}
ALIASES = "ALTER MODEL online@2 SET ALIAS prod; ALTER MODEL network SET ALIAS prod"
OTHER_VERSIONS = ["online@1", "online@prod", "network@prod"]

_USERS = "SELECT DISTINCT user_id FROM probes ORDER BY ALL"
_LISTS = """TO RECOMMEND 3 FROM (SELECT DISTINCT item FROM clicks ORDER BY ALL)
    EXCEPT (SELECT user_id, item FROM clicks WHERE n < 100) USING towers"""
QUESTIONS = [
    "SHOW MODELS",
    "SHOW VERSIONS online",
    "SHOW TRAIN tables",
    "SHOW FEATURES tables",
    "SHOW EMBEDDINGS tables COLUMN item",
    "SHOW EMBEDDINGS online COLUMN item",
    "FROM probes TO EVALUATE network",
    "FROM probes TO EVALUATE mmoe",
    "FROM probes TO EVALUATE trees WITH validation.metrics = 'auc,f1'",
    "FROM clicks WHERE clicked TO EVALUATE towers",
    "FROM probes LIMIT 5 TO EXPLAIN trees USING TreeExplainer",
    f"{_USERS} {_LISTS}",
]

# The name of each program's folder, and its statement
PROGRAMS = {
    "predict": "FROM probes TO PREDICT p USING network@prod",
    "evaluate": "FROM probes TO EVALUATE tables",
    "explain": "FROM probes LIMIT 5 TO EXPLAIN trees USING TreeExplainer",
    "recommend": f"{_USERS} {_LISTS}",
    "promote": "FROM probes TO PROMOTE online AS prod",
    "export": "EXPORT MODEL din TO 'serving'",
}
OUTPUTS = [
    "predict/1/output",
    "explain/1/output",
    "recommend/1/users_out",
    "recommend/1/items_out",
    "recommend/1/scores",
]

# Every setting that shapes the training is given, since defaults may improve.
JOB = f"""CREATE TABLE steps AS SELECT 1 AS step;
{_FEW} TO TRAIN DeepFM WITH train.max_steps = 600, train.batch_size = 16, train.precision = float32,
    model.hidden_units = [8], model.dropout = 0.2, model.optimizer = Adam, embedding.l2 = 0,
    optimizer.learning_rate = 0.001, train.save_checkpoints_steps = 20
LABEL clicked INTO resumed;
INSERT INTO steps VALUES (2)"""


def training(name):
    """Its statement, without the INTO."""
    query, model, options, columns = MODELS[name]
    return f"{query} TO TRAIN {model} WITH {options} {columns}"


def plain(table):
    """Columns as JSON holds them."""
    return json.loads(json.dumps(table.to_pydict(), default=str))


def predicted(session, model):
    table = session.sql(f"FROM probes TO PREDICT p USING {model}").arrow()
    added = [name for name in table.column_names if name == "p" or name.startswith("p_")]
    return plain(table.select(added))


def loaded_scores(session, model):
    return sqlrec.load_model(model).predict(session.sql("FROM probes").arrow()).tolist()


def command(*arguments):
    program = Path(sys.executable).with_name("sqlrec")
    done = subprocess.run([program, *arguments], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_programs(names):
    """As `python program.py` would, but in one process, which starts only once."""
    run = "import runpy, sys\nfor path in sys.argv[1:]: runpy.run_path(path, run_name='__main__')"
    paths = [f"programs/{name}/1/program.py" for name in names]
    done = subprocess.run([sys.executable, "-c", run, *paths], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def program_outputs(outputs):
    return {name: plain(pq.read_table(f"programs/{name}.parquet")) for name in outputs}
