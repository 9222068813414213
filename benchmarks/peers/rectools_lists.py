"""RecTools' models, used directly: the best on held-out training events is then fitted on all.

It runs in an environment of its own, with the log's name as its argument.
"""

import json
import sys
import time
import warnings
from datetime import timedelta
from itertools import product
from pathlib import Path

import duckdb
from catboost import CatBoostClassifier
from implicit.als import AlternatingLeastSquares
from implicit.nearest_neighbours import BM25Recommender, CosineRecommender, TFIDFRecommender
from rectools import models
from rectools.dataset import Dataset
from rectools.model_selection import TimeRangeSplitter
from rectools.models import ranking

sys.path.append(str(Path(__file__).parents[1]))

from logs import LOGS
from plain_sql import list_length, measure

MOST_ITEMS_FOR_EASE = 13_000  # It inverts a dense matrix of all items.
JUDGED_USERS = 3000
LOG = LOGS[sys.argv[1]]
DATABASE = duckdb.connect(".sqlrec/data.duckdb")
HAS_TIME = "FOR time" in LOG.columns
IS_GOAL = f"kind = '{LOG.goal}'" if LOG.goal else "true"


def neighbours(kind, count):
    return models.ImplicitItemKNNWrapperModel(kind(K=count))


def factors(dim, penalty, confidence):
    options = {"factors": dim, "regularization": penalty, "alpha": confidence, "random_state": 0}
    return models.ImplicitALSWrapperModel(AlternatingLeastSquares(**options))


def best_sellers(days):
    return models.PopularModel("n_interactions", period=timedelta(days=days))


def two_stages():
    sources = [
        best_sellers(7),
        best_sellers(28),
        neighbours(TFIDFRecommender, 100),
        models.EASEModel(300),
    ]
    return ranking.CandidateRankingModel(
        [ranking.CandidateGenerator(each, 100, True, True, 0, 101) for each in sources],
        TimeRangeSplitter("7D", 1, filter_already_seen=not LOG.repeat),
        ranking.CatBoostReranker(
            CatBoostClassifier(300, verbose=False, random_state=0, allow_writing_files=False)
        ),
        ranking.PerUserNegativeSampler(100, random_state=0),
    )


def grid(item_count):
    makers = {
        f"{kind.__name__[:-11]} KNN, K = {count}": lambda k=kind, c=count: neighbours(k, c)
        for kind, count in product(
            (CosineRecommender, TFIDFRecommender, BM25Recommender), (20, 200)
        )
    }
    for settings in ((64, 30, 5), (128, 100, 20)):
        makers[f"iALS {settings}"] = lambda settings=settings: factors(*settings)
    for penalty in (100, 1000) if item_count <= MOST_ITEMS_FOR_EASE else ():
        makers[f"EASE, {penalty}"] = lambda penalty=penalty: models.EASEModel(penalty)
    if LOG.has_clock:
        makers["Popular, 7 days"] = lambda: best_sellers(7)
        makers["two stages with CatBoost"] = two_stages
    return makers


def lists_of(make, fade, events, wanted):
    """An event counts `fade` times less for each basket that follows it."""
    back = "dense_rank() OVER (PARTITION BY u ORDER BY t DESC) - 1" if HAS_TIME else "0"
    moment = "t" if LOG.has_clock else "TIMESTAMP '2000-01-01'"
    frame = DATABASE.sql(
        f"""SELECT u AS user_id, i AS item_id, {moment} AS datetime,
        greatest({fade} ** ({back}), 0.05) * if({IS_GOAL}, 2, 1) / 2 AS weight FROM ({events})"""
    ).df()
    dataset = Dataset.construct(frame)
    model = make()
    model.fit(dataset)
    users = DATABASE.sql(f"SELECT DISTINCT u FROM ({wanted}) SEMI JOIN ({events}) USING (u)").df()[
        "u"
    ]
    # With kinds, only bought items are left out, and RecTools can leave out only all or none.
    leaves_out_all = not LOG.repeat and not LOG.goal
    k = list_length(LOG)
    listed = model.recommend(users, dataset, 5 * k if LOG.goal else k, leaves_out_all)
    DATABASE.register("listed", listed.rename(columns={"user_id": "u", "item_id": "i"}))
    own = f"SELECT u, i FROM ({events}) WHERE {IS_GOAL} AND {not LOG.repeat}"
    return f"""SELECT u, i, row_number() OVER (PARTITION BY u ORDER BY listed.rank) AS rank
        FROM listed ANTI JOIN ({own}) USING (u, i)
        QUALIFY row_number() OVER (PARTITION BY u ORDER BY listed.rank) <= {k}"""


def hold_out():
    """As the test does: the last week, some users' last basket, or a part of their goal events."""
    is_judged = f"u IN (SELECT u FROM train GROUP BY u ORDER BY hash(u) LIMIT {JUDGED_USERS})"
    if LOG.has_clock:
        is_held = "t > (SELECT max(t) FROM train) - INTERVAL 7 DAY"
    elif HAS_TIME:
        is_held = f"{is_judged} AND t = max(t) OVER (PARTITION BY u)"
    else:
        is_held = f"{is_judged} AND {IS_GOAL} AND hash(u::BIGINT * 99991 + i) % 5 = 0"
    DATABASE.sql(f"CREATE TEMP TABLE marked AS SELECT *, {is_held} AS is_held FROM train")
    kept = "FROM marked WHERE NOT is_held"
    new = "" if LOG.repeat or LOG.goal else f"ANTI JOIN ({kept}) USING (u, i)"
    return kept, f"FROM marked SEMI JOIN ({kept}) USING (u) {new} WHERE is_held"


def main():
    started = time.time()
    kept, held = hold_out()
    makers = grid(DATABASE.sql("SELECT count(DISTINCT i) FROM train").fetchall()[0][0])

    def figure(name, fade):
        return measure(DATABASE, lists_of(makers[name], fade, kept, held), held, LOG)[1]

    figures = {(name, 1): figure(name, 1) for name in makers}
    for name, _ in sorted(figures, key=figures.get)[-3:] if HAS_TIME else ():
        figures |= {(name, fade): figure(name, fade) for fade in (0.9, 0.6)}
    name, fade = max(figures, key=figures.get)
    # It lists only for users that it was fitted on, so it learns from the given events too.
    events = "FROM train UNION ALL (FROM given EXCEPT ALL FROM train)"
    metrics = measure(DATABASE, lists_of(makers[name], fade, events, "FROM test"), "FROM test", LOG)
    title = f"{name}, fade {fade}, best of {len(figures)}"
    print(json.dumps({"name": title, "metrics": metrics, "seconds": time.time() - started}))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
