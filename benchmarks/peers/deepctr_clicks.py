"""One epoch of the `clicks` workload in DeepCTR. Runs in DeepCTR's own environment.

    python deepctr_clicks.py TRAIN.parquet TEST.parquet OUTPUT_FOLDER

Prints one JSON line. Scoring the test file comes after `saved_at`, so it is not timed.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import requests

# Importing DeepCTR asks the internet for its newest release, which a benchmark must not wait for.
del requests.get

from deepctr.feature_column import DenseFeat, SparseFeat  # noqa: E402
from deepctr.models import DeepFM  # noqa: E402

NUMBERS = [f"I{index}" for index in range(1, 14)]
CATEGORIES = [f"C{index}" for index in range(1, 27)]


def encode_numbers(frame: pd.DataFrame) -> dict[str, np.ndarray]:
    return {name: np.log1p(frame[name].fillna(0).to_numpy("float32")) for name in NUMBERS}


def main(train_file: str, test_file: str, output: str) -> None:
    train = pd.read_parquet(train_file, columns=["clicked", *NUMBERS, *CATEGORIES])
    inputs = encode_numbers(train)
    vocabularies = {}
    for name in CATEGORIES:
        # Ids seen twice or more get a row; row 0 is for the rest.
        codes, values = pd.factorize(train[name])
        kept = np.bincount(codes) >= 2
        vocabularies[name] = values[kept]
        inputs[name] = (np.cumsum(kept) * kept).astype("int32")[codes]

    columns = [SparseFeat(name, len(vocabularies[name]) + 1, 16) for name in CATEGORIES]
    columns += [DenseFeat(name, 1) for name in NUMBERS]
    model = DeepFM(columns, columns, dnn_hidden_units=(400, 400, 400))
    model.compile("adam", "binary_crossentropy")
    started = time.time()
    model.fit(inputs, train["clicked"].to_numpy(), batch_size=2048, epochs=1, verbose=0)
    training_seconds = time.time() - started
    model.save_weights(str(Path(output) / "deepctr.h5"))
    saved_at = time.time()

    test = pd.read_parquet(test_file)
    inputs = encode_numbers(test)
    inputs |= {name: vocabularies[name].get_indexer(test[name]) + 1 for name in CATEGORIES}
    np.save(Path(output) / "deepctr.npy", model.predict(inputs, batch_size=8192, verbose=0)[:, 0])
    print(json.dumps({"saved_at": saved_at, "rows_per_second": len(train) / training_seconds}))


if __name__ == "__main__":
    main(*sys.argv[1:])
