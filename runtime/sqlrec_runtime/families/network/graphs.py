"""The dense part of a stored network, as a function from named arrays to arrays.

Its inputs are table_0, table_1 and so on, then numbers. network.onnx gives `outputs`, and for two
towers also `user` and `item`. losses.onnx, of a model with a loss of its own, takes `labels` too.
"""

from collections.abc import Callable, Sequence

import numpy as np

OUTPUTS_FILE = "network.onnx"
LOSSES_FILE = "losses.onnx"

Graph = Callable[[Sequence[np.ndarray]], Sequence[np.ndarray]]


def input_names(tables: int) -> list[str]:
    return [*(f"table_{number}" for number in range(tables)), "numbers", "labels"]


def onnx_graph(model: bytes, tables: int) -> Graph:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # Small batches on threads of our own stay in the cache, and their gathers run side by side too.
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    # A graph leaves out the inputs that it does not use.
    used = {each.name: input_names(tables).index(each.name) for each in session.get_inputs()}
    return lambda inputs: session.run(None, {name: inputs[place] for name, place in used.items()})
