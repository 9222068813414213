"""Converts a network to ONNX, and holds the result against Keras. The only user of tf2onnx."""

import logging
import re
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import keras
import numpy as np
import tensorflow as tf

from sqlrec_runtime.families.network.graphs import input_names, onnx_graph
from sqlrec_runtime.families.network.models.network import Network

if TYPE_CHECKING:
    from onnx import ModelProto
    from tf2onnx.graph import Graph, Node

_OPSET = 18
_TOLERANCE = 5e-5  # Of the largest output, or of 1
# Operations of common losses and activations that tf2onnx lacks, as two steps on x and 1
_REWRITES = {
    "Log1p": (("Add", "x", "one"), ("Log", "step")),
    "Expm1": (("Exp", "x"), ("Sub", "step", "one")),
    "Erfc": (("Erf", "x"), ("Sub", "one", "step")),
}


class NotConvertible(Exception):
    pass


class Converter:
    """The graph is made once, with the weights as inputs. Each `convert` fills in their values."""

    def __init__(self, network: Network, with_labels: bool) -> None:
        self._network = network
        self._with_labels = with_labels
        self._weights = [each for each in network.variables if each.dtype == "float32"]
        self._template: ModelProto | None = None

    def convert(self, sample: Sequence[np.ndarray]) -> bytes:
        """`sample` holds a few rows of each input."""
        if self._template is not None:
            try:
                return self._checked(sample)
            except NotConvertible:  # The user's code may have variables that Keras does not know.
                pass
        self._template = self._traced()
        return self._checked(sample)

    def _traced(self) -> "ModelProto":
        specs = self._network.input_specs(self._with_labels)
        count = len(specs)
        names = input_names(len(specs) - 1 - self._with_labels)
        specs = [
            tf.TensorSpec(each.shape, each.dtype, n) for each, n in zip(specs, names, strict=False)
        ]
        specs += [
            tf.TensorSpec(w.shape, w.dtype, f"weight_{n}") for n, w in enumerate(self._weights)
        ]

        def function(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
            with keras.StatelessScope(list(zip(self._weights, tensors[count:], strict=True))):
                return self._network.named_outputs(tensors[:count], self._with_labels)

        model = _converted(function, specs)
        order = ["outputs", "user", "item", "losses"]
        model.graph.output.sort(key=lambda each: order.index(each.name))
        return model

    def _checked(self, sample: Sequence[np.ndarray]) -> bytes:
        from onnx import ModelProto, numpy_helper

        model = ModelProto()
        model.CopyFrom(self._template)
        for each in [each for each in model.graph.input if each.name.startswith("weight_")]:
            values = self._weights[int(each.name.removeprefix("weight_"))].numpy()
            model.graph.initializer.append(numpy_helper.from_array(values, each.name))
            model.graph.input.remove(each)
        try:
            data = model.SerializeToString()
            graph = onnx_graph(data, len(sample) - 1 - self._with_labels)
            # Another number of rows shows a graph in which that number has become a constant.
            trials = [(rows, graph(rows)) for rows in (sample, [each[:1] for each in sample])]
        except Exception as error:
            raise NotConvertible(_first_line(error)) from None
        for rows, found in trials:
            expected = self._network.named_outputs(list(map(tf.constant, rows)), self._with_labels)
            _compare(found, list(expected.values()))
        return data


def convert_function(
    function: Callable[..., tf.Tensor], specs: list[tf.TensorSpec], sample: list[np.ndarray]
) -> bytes:
    """Converts and checks a function of our own, with one output and final weights."""
    names = input_names(len(specs) - 1)
    named = [
        tf.TensorSpec(each.shape, each.dtype, n) for each, n in zip(specs, names, strict=False)
    ]
    data = _converted(function, named).SerializeToString()
    _compare(onnx_graph(data, len(specs) - 1)(sample), [function(*map(tf.constant, sample))])
    return data


def _converted(function: Callable[..., object], specs: list[tf.TensorSpec]) -> "ModelProto":
    import tf2onnx

    handlers: dict[str, object] = {name: (_rewrite, []) for name in _REWRITES}
    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            traced = tf.function(function, autograph=False)
            return tf2onnx.convert.from_function(
                traced, specs, opset=_OPSET, custom_op_handlers=handlers
            )[0]
    except Exception as error:
        raise NotConvertible(_first_line(error)) from None


def _compare(found: Sequence[np.ndarray], expected: Sequence[tf.Tensor]) -> None:
    for ours, theirs in zip(found, map(np.asarray, expected), strict=True):
        limit = _TOLERANCE * max(1.0, float(np.nan_to_num(np.abs(theirs)).max(initial=0)))
        if ours.shape != theirs.shape or not np.allclose(ours, theirs, 0, limit, True):
            raise NotConvertible("its outputs differ from Keras's")


def _rewrite(graph: "Graph", node: "Node", *_: object) -> None:
    (first, *first_inputs), (second, *second_inputs) = _REWRITES[node.type]
    one = graph.make_const(f"{node.name}_one", np.ones((), np.float32))
    values = {"x": node.input[0], "one": one.output[0]}
    values["step"] = graph.make_node(first, [values[each] for each in first_inputs]).output[0]
    node.type = second
    graph.replace_inputs(node, [values[each] for each in second_inputs])


def _first_line(error: Exception) -> str:
    unknown = re.search(r"No Op registered for (\w+)", str(error))
    return f"ONNX lacks {unknown[1]}" if unknown else str(error).strip().partition("\n")[0][:200]
