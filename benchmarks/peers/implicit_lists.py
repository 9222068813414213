"""One of implicit's models, used directly: tuned on held-out training events, then fitted on all."""

import json
import sys
import time

import duckdb
import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from implicit.cpu.bpr import BayesianPersonalizedRanking
from implicit.nearest_neighbours import BM25Recommender, CosineRecommender
from scipy import sparse
from threadpoolctl import threadpool_limits

GRIDS = {
    "als": [
        (
            AlternatingLeastSquares,
            {"factors": f, "regularization": r, "alpha": a, "random_state": 0},
        )
        for f, r, a in ((32, 10, 5), (128, 30, 5), (128, 100, 20), (256, 100, 20), (256, 200, 50))
    ],
    "bpr": [
        (
            BayesianPersonalizedRanking,
            {"factors": 128, "regularization": r, "learning_rate": rate, "iterations": 200},
        )
        for r, rate in ((0.002, 0.05), (0.01, 0.05), (0.01, 0.01), (0.04, 0.05))
    ],
    "knn": [
        (kind, {"K": k}) for kind in (CosineRecommender, BM25Recommender) for k in (20, 100, 500)
    ],
}


def measure(model, given, wanted, k, limit=None):
    """Recall, which with one held-out event is the hit rate, and NDCG."""
    users = np.random.default_rng(0).permutation(np.flatnonzero(np.diff(wanted.indptr)))[:limit]
    solves = isinstance(model, AlternatingLeastSquares)  # It can then read the given events.
    lists = model.recommend(users, given[users], N=k, recalculate_user=solves)[0]
    hits = np.array(
        [np.isin(row, wanted[user].indices) for user, row in zip(users, lists, strict=True)]
    )
    counts, gains = np.diff(wanted.indptr)[users], 1 / np.log2(np.arange(k) + 2)
    return (hits.sum(1) / counts).mean(), (
        hits @ gains / gains.cumsum()[np.minimum(counts, k) - 1]
    ).mean()


def main(name, *metrics):
    k, database = int(metrics[0].partition("@")[2]), duckdb.connect(".sqlrec/data.duckdb")
    shape = database.sql(
        "SELECT max(u) + 1, max(i) + 1 FROM (SELECT u, i FROM given UNION SELECT u, i FROM test)"
    ).fetchall()[0]

    def matrix(query):
        pairs = database.sql(f"SELECT DISTINCT u::INT u, i::INT i FROM ({query})").fetchnumpy()
        return sparse.csr_matrix(
            (np.ones(len(pairs["u"]), np.float32), (pairs["u"], pairs["i"])), shape
        )

    def fitted(kind, options, events):
        model = kind(**options)
        model.fit(events, show_progress=False)
        return model

    has_time = "t" in database.table("train").columns
    is_held = (
        "row_number() OVER (PARTITION BY u ORDER BY t DESC, i) = 1"
        if has_time
        else "hash(u::BIGINT * 99991 + i) % 10 = 0"
    )
    kept, held = (
        matrix(f"FROM (SELECT *, {is_held} AS h FROM train) WHERE h = {h}") for h in (False, True)
    )
    started = time.time()
    kind, options = max(
        GRIDS[name], key=lambda each: measure(fitted(*each, kept), kept, held, k, 5000)[1]
    )
    model, seconds = fitted(kind, options, matrix("FROM train")), time.time() - started
    found = measure(model, matrix("FROM given"), matrix("FROM test"), k)
    print(
        json.dumps(
            {"name": f"{name}, best of {len(GRIDS[name])}", "metrics": found, "seconds": seconds}
        )
    )


if __name__ == "__main__":
    with threadpool_limits(1, "blas"):
        main(*sys.argv[1:])
