"""What a user does with Auto models, a search, the classical models and the other verbs."""

TABLES = """
CREATE TABLE shapes AS
SELECT n, n % 3 + sin(n) / 4 AS x, n % 2 + cos(3 * n) / 4 AS y, sin(7 * n) AS z FROM range(240) t(n);
CREATE TABLE sales AS
SELECT DATE '2026-01-01' + n::INT AS day, 100 + n + 10 * (n % 7) + sin(n * n) AS sold
FROM range(90) t(n);
CREATE TABLE wishes AS
FROM (VALUES ('ann', 'lamp', 0.9, 1), ('ann', 'rug', 0.8, 5), ('bob', 'lamp', 0.7, 1),
             ('bob', 'rug', 0.1, 5)) t(user_id, item_id, score, stock);
"""

_CLICKS = "SELECT user_id, item, price, colour, clicked FROM clicks"
_POINTS = "SELECT x, y, z FROM shapes"

# Each name's statement, without its INTO
MODELS = {
    "auto": f"""{_CLICKS} WHERE n < 1400 TO TRAIN AutoClassifier
        WITH tune.trials = 3, validation.select = '{_CLICKS} WHERE n >= 1400' LABEL clicked""",
    "auto_amounts": """SELECT user_id, price, colour, spend FROM clicks TO TRAIN AutoRegressor
        WITH model.members = [linear, trees], tune.trials = 2 LABEL spend""",
    "searched": f"""{_CLICKS} TO TRAIN xgboost.gbtree WITH range.eta = [0.05, 0.5],
        choice.max_depth = [2, 4], train.num_boost_round = 10, tune.trials = 3 LABEL clicked""",
    "card": "SELECT user_id, price, colour, clicked FROM clicks TO TRAIN ScoreCard LABEL clicked",
    "segments": f"{_POINTS} TO TRAIN kmeans WITH center_count = 4",
    "usual": f"{_POINTS} TO TRAIN OneClassSVM WITH model.nu = 0.1",
    "codes": f"""{_POINTS} TO TRAIN DeepEmbeddingClusterModel WITH model.n_clusters = 3,
        model.pretrain_dims = [8, 2], model.pretrain_epochs = 2, model.kmeans_init = 1,
        model.train_max_iters = 10""",
    "demand": """FROM sales TO TRAIN ARIMAWithSTLDecomposition
        WITH model.order = [1, 1, 0], model.period = [7] LABEL sold""",
    "recurrent": """SELECT history, price, tier FROM clicks TO TRAIN StackedBiLSTMClassifier
        WITH model.stack_units = [4], model.hidden_size = 4, train.max_steps = 5
        COLUMN SEQUENCE(history, 3) LABEL tier""",
    "ahead": """SELECT x, y, z, [x + y, y + z] AS next FROM shapes TO TRAIN RNNBasedTimeSeriesModel
        WITH model.n_in = 3, model.n_out = 2, model.stack_units = [4], train.max_steps = 5
        LABEL next""",
}

_SOME_POINTS = f"{_POINTS} WHERE n < 40 UNION ALL SELECT 9, NULL, -9"
_SOME_CLICKS = "SELECT user_id, item, price, colour, history FROM probes"
_OFFERS = """FROM wishes TO MAXIMIZE SUM(score * pick)
    CONSTRAINT SUM(pick) <= 1 GROUP BY user_id, SUM(pick) <= stock GROUP BY item_id
    WITH variables = "pick(user_id, item_id)", var_type = Binary"""
_BINS = 'FROM shapes TO RUN local CMD "binning.py", "--columns=x", "--bin_num=4"'

QUESTIONS = [
    *(
        f"{_SOME_CLICKS} TO PREDICT p USING {name}"
        for name in ("auto", "auto_amounts", "searched", "recurrent")
    ),
    f"{_SOME_CLICKS} TO PREDICT p WITH predict.extra_outputs = points USING card",
    *(
        f"{_SOME_POINTS} TO PREDICT p WITH predict.extra_outputs = more USING {name}"
        for name in ("segments", "usual", "codes")
    ),
    f"{_SOME_POINTS} TO PREDICT p USING ahead",
    "SELECT DATE '2026-03-20' + n::INT AS day FROM range(40) t(n) TO PREDICT sold USING demand",
    "FROM probes TO EVALUATE auto",
    "FROM probes TO EVALUATE estimator",  # Its own loss is stored as a graph.
    "SHOW TRIALS auto",
    "SHOW TRIALS searched",
    "SHOW TRAIN searched",
    # How drift is judged may improve. What the version recorded of its training rows stays.
    """FROM probes TO MONITOR auto INTO drift;
        SELECT * EXCLUDE (psi, status) FROM drift""",
    _OFFERS,
    _BINS,
]

PROGRAMS = {"monitor": "FROM probes TO MONITOR auto", "optimize": _OFFERS, "run": _BINS}
OUTPUTS = ["optimize/1/output"]
