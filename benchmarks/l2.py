"""L2 on a batch's rows alone, beside a dense DeepFM in plain Keras, on MovieLens.

Each trainer takes the strength that does best on the validation rows.
"""

import argparse
import os
import tempfile
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import sqlrec
from sqlrec_runtime.families.network.models import backend

RATINGS = """CREATE TABLE t AS SELECT userId, movieId, rating >= 4 AS y,
    (userId * 7 + movieId * 13 + timestamp) % 10 AS fold FROM '{{data}}/movielens/ratings.csv'"""
TEST, VALIDATION = 0, 1
IDS, DIM, UNITS, BATCH = ["userId", "movieId"], 16, [256, 128], 512
STRENGTHS = [0, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2]


def ours(session: sqlrec.Session, rows: str, l2: float) -> list[float]:
    session.sql(f"""SELECT * EXCLUDE fold FROM t WHERE fold > 1 TO TRAIN DeepFM WITH
        model.hidden_units = {UNITS}, train.batch_size = {BATCH}, embedding.dim = {DIM},
        embedding.l2 = {l2}, embedding.l2_rows = {rows},
        validation.select = 'FROM t WHERE fold = {VALIDATION}' LABEL y INTO m""")
    return [
        session.sql(f"FROM t WHERE fold = {fold} TO EVALUATE m").rows()[0]["auc"]
        for fold in (VALIDATION, TEST)
    ]


def dense(frame: pd.DataFrame, l2: float) -> list[float]:
    backend.load()
    import keras

    keras.utils.set_random_seed(0)
    training = frame["fold"].to_numpy() > 1
    known = [pd.Index(frame[name][training].unique()) for name in IDS]
    codes = [ids.get_indexer(frame[name]) + 1 for ids, name in zip(known, IDS, strict=True)]
    inputs = [keras.Input((), dtype="int32") for _ in IDS]

    def rows_of(width: int, strength: float) -> list:
        start, penalty = keras.initializers.RandomNormal(0, 0.01), keras.regularizers.L2(strength)
        tables = (keras.layers.Embedding(len(ids) + 1, width, start, penalty) for ids in known)
        return [table(each) for table, each in zip(tables, inputs, strict=True)]

    # Keras's penalty lacks the half of ours. As in ours, first-order weights get a tenth.
    (user, film), weights = rows_of(DIM, l2 / 2), rows_of(1, l2 / 20)
    deep = keras.ops.concatenate([user, film], 1)
    for size in UNITS:
        deep = keras.layers.Dense(size, "relu")(deep)
    logit = sum(weights) + keras.ops.sum(user * film, 1, True) + keras.layers.Dense(1)(deep)
    model = keras.Model(inputs, logit)
    model.compile(
        keras.optimizers.Adam(0.003),
        keras.losses.BinaryCrossentropy(from_logits=True),
        metrics=[keras.metrics.AUC(from_logits=True, name="auc")],
    )

    def part(rows: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        return [each[rows] for each in codes], frame["y"].to_numpy(np.float32)[rows]

    held_out = [part(frame["fold"].to_numpy() == fold) for fold in (VALIDATION, TEST)]
    watch = {"monitor": "val_auc", "mode": "max"}
    callbacks = [
        keras.callbacks.ReduceLROnPlateau(patience=1, **watch),
        keras.callbacks.EarlyStopping(patience=3, restore_best_weights=True, **watch),
    ]
    model.fit(*part(training), BATCH, 50, 0, callbacks, validation_data=held_out[0])
    return [roc_auc_score(y, model.predict(x, 8192, verbose=0)) for x, y in held_out]


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        sqlrec.connect(":memory:", folder, listener=lambda _: None) as session,
    ):
        session.sql(RATINGS, {"data": os.environ["SQLREC_TEST_DATA"]})
        trainers: dict[str, Callable[[float], list[float]]] = {
            "Dense, in plain Keras": partial(dense, session.sql("FROM t").df()),
            "`l2_rows = all`": partial(ours, session, "all"),
            "`l2_rows = batch`": partial(ours, session, "batch"),
        }
        print("| Trainer | Test AUC without L2 | Best L2 | Its test AUC |\n|---|--:|--:|--:|")
        for title, trainer in trainers.items():
            found = {l2: trainer(l2) for l2 in STRENGTHS}
            best = max(found, key=lambda l2: found[l2][0])
            print(f"| {title} | {found[0][1]:.4f} | {best:g} | {found[best][1]:.4f} |", flush=True)


if __name__ == "__main__":
    main()
