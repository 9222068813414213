"""Calls a SavedModel as its signature.json says, with nothing but TensorFlow.

    python saved_models.py FOLDER < rows.json

The rows are a list of objects, with times as microseconds. It prints the outputs as JSON.
"""

import json
import sys
from pathlib import Path

import tensorflow as tf


def call_saved_model(folder, rows, batched=False):
    """If `batched`, lists are lengthened as TensorFlow Serving does beside a longer request."""
    tensors = {}
    for name, about in json.loads(Path(folder, "signature.json").read_text())["inputs"].items():
        kind = {"string": str, "int64": int}.get(about["dtype"], float)

        def sent(value, about=about, kind=kind):
            return kind(about["null"] if value is None else value)

        values = [row[about["column"]] for row in rows]
        if "padding" in about:
            lists = [[None] if each is None else each for each in values]
            longest = max(map(len, lists))
            padding = [kind(about["padding"])]
            values = [
                [*padding, *map(sent, each), *padding * (longest - len(each))] for each in lists
            ]
            if batched:
                values = [[*each, values[0][0], values[0][0]] for each in values]
        tensors[name] = tf.constant(
            values if "padding" in about else [*map(sent, values)], about["dtype"]
        )
    model = tf.saved_model.load(str(folder))
    return {
        name: each.numpy().tolist()
        for name, each in model.signatures["serving_default"](**tensors).items()
    }


if __name__ == "__main__":
    print(json.dumps(call_saved_model(sys.argv[1], json.load(sys.stdin)), default=bytes.decode))
