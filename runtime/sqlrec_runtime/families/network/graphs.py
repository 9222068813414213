"""Runs the dense part of a stored network in ONNX Runtime, as a function from arrays to arrays.

The dense part is everything but the embedding tables, whose rows NumPy gathers beforehand. Its
inputs are table_0, table_1 and so on, each (rows, cells, width), and then `numbers`. network.onnx
gives `outputs`, and for two towers also `user` and `item`. A model with a loss of its own also has
losses.onnx, which takes `labels` too.
"""

from collections.abc import Callable, Sequence

import numpy as np

OUTPUTS_FILE = "network.onnx"
LOSSES_FILE = "losses.onnx"

Graph = Callable[[Sequence[np.ndarray]], Sequence[np.ndarray]]


def input_names(tables: int) -> list[str]:
    """Returns the names of a graph's possible inputs, in the order in which they are passed."""
    return [*(f"table_{number}" for number in range(tables)), "numbers", "labels"]


def onnx_graph(model: bytes, tables: int) -> Graph:
    """Loads a serialized ONNX model with `tables` table inputs, and returns a function to run it."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # The scorer runs small batches on its own threads. Those stay in the processor's cache, and
    # their embeddings are gathered in parallel too.
    options.intra_op_num_threads = 1
    options.log_severity_level = 4  # Only fatal errors
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    # A graph leaves out the inputs that it does not use.
    places = {each.name: input_names(tables).index(each.name) for each in session.get_inputs()}
    return lambda inputs: session.run(None, {name: inputs[place] for name, place in places.items()})
