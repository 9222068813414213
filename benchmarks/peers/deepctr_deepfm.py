"""DeepFM in DeepCTR. Runs in DeepCTR's own environment, in the folder of the data.

    python deepctr_deepfm.py WORKLOAD_JSON

Prints one JSON line. Scoring comes after `saved_at`, and is timed by itself.
"""

import json
import sys
import time

import numpy as np
import pandas as pd
import requests

# Importing DeepCTR asks the internet for its newest release, which a benchmark must not wait for.
del requests.get

import tensorflow as tf  # noqa: E402
from deepctr.feature_column import DenseFeat, SparseFeat  # noqa: E402
from deepctr.models import DeepFM  # noqa: E402

NUMBERS = [f"I{index}" for index in range(1, 14)]
CATEGORIES = [f"C{index}" for index in range(1, 27)]
BATCH = 2048


def encode_numbers(frame: pd.DataFrame) -> dict[str, np.ndarray]:
    return {name: np.log1p(frame[name].fillna(0).to_numpy("float32")) for name in NUMBERS}


def main(workload: dict) -> dict:
    train = pd.read_parquet(workload["file"], columns=["clicked", *NUMBERS, *CATEGORIES])
    train = train[: workload["deepctr_steps"] and workload["deepctr_steps"] * BATCH]
    inputs, vocabularies, sizes = encode_numbers(train), {}, workload["buckets"] or []
    for name, size in zip(CATEGORIES, sizes, strict=False):
        inputs[name] = (pd.util.hash_array(train[name].to_numpy()) % size).astype("int32")
    for name in () if sizes else CATEGORIES:
        # Ids seen twice or more get a row; row 0 is for the rest.
        codes, values = pd.factorize(train[name])
        kept = np.bincount(codes) >= 2
        vocabularies[name] = values[kept]
        inputs[name] = (np.cumsum(kept) * kept).astype("int32")[codes]
    sizes = sizes or [len(ids) + 1 for ids in vocabularies.values()]

    columns = [
        SparseFeat(name, size, workload["dim"])
        for name, size in zip(CATEGORIES, sizes, strict=True)
    ]
    columns += [DenseFeat(name, 1) for name in NUMBERS]
    model = DeepFM(columns, columns, dnn_hidden_units=tuple(workload["units"]))
    model.compile("adam", "binary_crossentropy")
    ends = []
    clock = tf.keras.callbacks.LambdaCallback(
        on_batch_end=lambda *_, **__: ends.append(time.time())
    )
    model.fit(inputs, train["clicked"].to_numpy(), batch_size=BATCH, verbose=0, callbacks=[clock])
    ends = ends[len(ends) // 4 :]
    found = {"rows_per_second": (len(ends) - 1) * BATCH / (ends[-1] - ends[0])}
    if not vocabularies:
        return found
    model.save_weights("deepctr.h5")
    found["saved_at"] = time.time()

    test = pd.read_parquet("test.parquet")
    ids = {name: vocabularies[name].get_indexer(test[name]) + 1 for name in CATEGORIES}
    scores = model.predict(encode_numbers(test) | ids, batch_size=8192, verbose=0)
    np.save("deepctr.npy", scores[:, 0])
    return found


if __name__ == "__main__":
    print(json.dumps(main(json.loads(sys.argv[1]))))
