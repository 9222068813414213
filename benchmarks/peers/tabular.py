"""Fits one peer on train.parquet, and writes its predictions for test.parquet to predicted.npy.

    python tabular.py (linear | lightgbm | catboost) METRIC

Each holds out a tenth of the rows, to choose its L2 or to stop early.
"""

import sys
import warnings

import numpy as np
import pandas as pd

PATIENCE, ROUNDS = 100, 10_000


def linear(parts: list[pd.DataFrame], labels: list[pd.Series], regresses: bool) -> np.ndarray:
    """On one-hot ids and binned numbers, with the scaled numbers beside them."""
    from scipy import sparse
    from sklearn import linear_model, metrics, preprocessing

    numbers = parts[0].select_dtypes("number").columns
    bins = np.linspace(0, 1, min(64, len(parts[0]) // 50) + 1)[1:-1]
    cuts = {name: parts[0][name].quantile(bins).unique() for name in numbers}

    def codes(part: pd.DataFrame) -> np.ndarray:
        return np.column_stack(
            [
                np.where(values.isna(), -1, np.searchsorted(cuts[name], values))
                if name in cuts
                else values.cat.codes
                for name, values in part.items()
            ]
        )

    one_hot = preprocessing.OneHotEncoder(handle_unknown="ignore").fit(codes(parts[0]))
    center, spread = parts[0][numbers].mean(), parts[0][numbers].std() + 1e-9
    train, held, test = (
        sparse.hstack(
            [one_hot.transform(codes(part)), ((part[numbers] - center) / spread).fillna(0).values],
            "csr",
        )
        for part in parts
    )
    model = linear_model.LogisticRegression(max_iter=500, warm_start=True)
    least, best = np.inf, None
    for l2 in 10.0 ** np.arange(3, -3.1, -0.5):
        if regresses:
            predict = linear_model.Ridge(l2).fit(train, labels[0]).predict
            loss = metrics.mean_squared_error(labels[1], predict(held))
        else:
            predict = model.set_params(C=1 / l2).fit(train, labels[0]).predict_proba
            loss = metrics.log_loss(labels[1], predict(held))
        if loss > least:
            break
        least, best = loss, predict(test)
    return best


def lightgbm(parts: list[pd.DataFrame], labels: list[pd.Series], regresses: bool) -> np.ndarray:
    import lightgbm as lgb

    model = (lgb.LGBMRegressor if regresses else lgb.LGBMClassifier)(
        n_estimators=ROUNDS, learning_rate=0.05, verbose=-1, n_jobs=-1
    )
    stop = lgb.early_stopping(PATIENCE, verbose=False)
    model.fit(parts[0], labels[0], eval_set=[(parts[1], labels[1])], callbacks=[stop])
    return (model.predict if regresses else model.predict_proba)(parts[2])


def catboost(parts: list[pd.DataFrame], labels: list[pd.Series], regresses: bool) -> np.ndarray:
    import catboost as cb

    ids = list(parts[0].select_dtypes("category"))
    train, held, test = (part.assign(**{n: part[n].cat.codes for n in ids}) for part in parts)
    model = (cb.CatBoostRegressor if regresses else cb.CatBoostClassifier)(
        cat_features=ids, early_stopping_rounds=PATIENCE, verbose=0, allow_writing_files=False
    )
    model.fit(train, labels[0], eval_set=(held, labels[1]))
    return (model.predict if regresses else model.predict_proba)(test)


def main(peer: str, metric: str) -> None:
    rows, test = pd.read_parquet("train.parquet"), pd.read_parquet("test.parquet")
    for name in rows:
        if name.lower().endswith("id") or not pd.api.types.is_numeric_dtype(rows[name]):
            rows[name] = rows[name].astype("category")
            test[name] = test[name].astype(rows[name].dtype)
    is_held = np.random.default_rng(0).permutation(len(rows)) < len(rows) // 10
    parts = [rows[~is_held], rows[is_held], test]
    labels = [part.pop("y") for part in parts]
    fit = {"linear": linear, "lightgbm": lightgbm, "catboost": catboost}[peer]
    np.save("predicted.npy", fit(parts, labels, metric == "r2"))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(*sys.argv[1:])
