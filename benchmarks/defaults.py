"""DeepFM with no WITH clause beside XGBoost with early stopping, on tables of other shapes."""

import os
import sys
import tempfile

import numpy as np
import pyarrow as pa
from sklearn import datasets

import sqlrec
from make_clicks import CARDINALITY, query

# Each query has a column `fold`. Small tables are tested on several folds in turn.
RATINGS = """SELECT userId AS a, movieId AS b, rating >= 4 AS y, (userId * 7 + movieId * 13 +
    timestamp) % 10 AS fold
FROM '{{data}}/movielens/ratings.csv'"""
CLICKS = (
    "SELECT * EXCLUDE (p, clicked), clicked AS y, (row_number() OVER () <= 1000000)::INT "
    f"AS fold FROM ({query(1_200_000, 0, 0, max(CARDINALITY))})"
)
TABLES = {
    "cancer": ("Breast cancer, 569 x 30", datasets.load_breast_cancer, "auc", 4),
    "digits": ("Digits, 1,797 x 64", datasets.load_digits, "accuracy", 2),
    "diabetes": ("Diabetes, 442 x 10", datasets.load_diabetes, "r2", 4),
    "ratings": ("MovieLens, with ids named `a` and `b`", RATINGS, "auc", 1),
    "clicks": ("`clicks`", CLICKS, "auc", 1),
}
MODELS = ["DeepFM", "xgboost.gbtree WITH early_stopping_rounds = 10, eta = 0.2"]


def main(names: list[str], models: list[str]) -> None:
    print("| Data | Metric | DeepFM | XGBoost |\n|---|---|--:|--:|")
    with (
        tempfile.TemporaryDirectory() as folder,
        sqlrec.connect(":memory:", folder, listener=lambda _: None) as session,
    ):
        for title, source, metric, folds in map(TABLES.__getitem__, names):
            if not isinstance(source, str):
                x, y = source(return_X_y=True)
                columns = {f"x{index}": values for index, values in enumerate(x.T)}
                session.register(
                    "frame", pa.table(columns | {"y": y, "fold": np.arange(len(y)) % 4})
                )
                source = "FROM frame"
            session.sql(
                f"CREATE OR REPLACE TABLE t AS {source}", {"data": os.environ["SQLREC_TEST_DATA"]}
            )
            means = []
            for model in models:
                script = f"""SELECT * EXCLUDE fold FROM t WHERE fold != {{{{k}}}} TO TRAIN
                    {model} LABEL y INTO m;
                    FROM t WHERE fold = {{{{k}}}} TO EVALUATE m"""
                means.append(
                    np.mean([session.sql(script, {"k": k}).rows()[0][metric] for k in range(folds)])
                )
            print(
                f"| {title} | `{metric}` | {' | '.join(f'{mean:.4f}' for mean in means)} |",
                flush=True,
            )


if __name__ == "__main__":
    main(sys.argv[1:] or list(TABLES), MODELS)
