"""Converts the dense part of a network to ONNX, and checks that the result agrees with Keras.

A model with such a graph scores without TensorFlow. This is the only module that uses tf2onnx.
"""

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

_OPSET = 18  # The version of ONNX's set of operators
# How far ONNX's outputs may be from Keras's: relative to the largest, or to 1 if that is larger
_TOLERANCE = 5e-5
# Operations of common losses and activations that tf2onnx lacks. Each becomes two ONNX operations,
# whose inputs are the argument "x", the constant "one", or the first operation's result, "step".
_REWRITES = {
    "Log1p": (("Add", "x", "one"), ("Log", "step")),
    "Expm1": (("Exp", "x"), ("Sub", "step", "one")),
    "Erfc": (("Erf", "x"), ("Sub", "one", "step")),
}


class NotConvertible(Exception):
    """The conversion failed, or its result differs from Keras's. The message says why."""


class Converter:
    """Converts one network, repeatedly as it trains.

    The slow conversion runs once and gives a template, in which the weights are inputs. Each
    `convert` fills in their current values.
    """

    def __init__(self, network: Network, with_labels: bool) -> None:
        self._network = network
        self._with_labels = with_labels
        self._weights = [each for each in network.variables if each.dtype == "float32"]
        self._template: ModelProto | None = None

    def convert(self, sample: Sequence[np.ndarray]) -> bytes:
        """Returns the serialized ONNX model. `sample` holds a few rows of each input, for the check."""
        if self._template is not None:
            try:
                return self._checked(sample)
            except NotConvertible:  # The user's code may have variables that Keras does not know.
                pass
        self._template = self._traced()
        return self._checked(sample)

    def _traced(self) -> "ModelProto":
        """Converts the network into a template that takes its weights as further inputs."""
        specs = self._network.input_specs(self._with_labels)
        input_count = len(specs)
        specs = _named(specs, input_names(self._table_count(specs)))
        specs += [
            tf.TensorSpec(weight.shape, weight.dtype, f"weight_{number}")
            for number, weight in enumerate(self._weights)
        ]

        def function(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
            with keras.StatelessScope(list(zip(self._weights, tensors[input_count:], strict=True))):
                return self._network.named_outputs(tensors[:input_count], self._with_labels)

        model = _converted(function, specs)
        order = ["outputs", "user", "item", "losses"]
        model.graph.output.sort(key=lambda each: order.index(each.name))
        return model

    def _table_count(self, inputs: Sequence[object]) -> int:
        """Returns how many of the inputs are tables. After them come the numbers and any labels."""
        return len(inputs) - (2 if self._with_labels else 1)

    def _checked(self, sample: Sequence[np.ndarray]) -> bytes:
        """Fills the current weights into the template, and compares the result with Keras."""
        from onnx import ModelProto, numpy_helper

        model = ModelProto()
        model.CopyFrom(self._template)
        weight_inputs = [each for each in model.graph.input if each.name.startswith("weight_")]
        for weight in weight_inputs:
            values = self._weights[int(weight.name.removeprefix("weight_"))].numpy()
            model.graph.initializer.append(numpy_helper.from_array(values, weight.name))
            model.graph.input.remove(weight)
        try:
            data = model.SerializeToString()
            graph = onnx_graph(data, self._table_count(sample))
            # Trying two numbers of rows catches a graph in which that number has become a constant.
            trials = [(rows, graph(rows)) for rows in (sample, [each[:1] for each in sample])]
        except Exception as error:
            raise NotConvertible(_first_line(error)) from None
        for rows, actual in trials:
            expected = self._network.named_outputs(list(map(tf.constant, rows)), self._with_labels)
            _compare(actual, list(expected.values()))
        return data


def convert_function(
    function: Callable[..., tf.Tensor], specs: list[tf.TensorSpec], sample: list[np.ndarray]
) -> bytes:
    """Converts and checks a function of our own, with one output and final weights."""
    named = _named(specs, input_names(len(specs) - 1))
    data = _converted(function, named).SerializeToString()
    _compare(onnx_graph(data, len(specs) - 1)(sample), [function(*map(tf.constant, sample))])
    return data


def _named(specs: list[tf.TensorSpec], names: list[str]) -> list[tf.TensorSpec]:
    return [
        tf.TensorSpec(spec.shape, spec.dtype, name)
        for spec, name in zip(specs, names, strict=False)
    ]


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


def _compare(actual: Sequence[np.ndarray], expected: Sequence[tf.Tensor]) -> None:
    for from_onnx, from_keras in zip(actual, map(np.asarray, expected), strict=True):
        limit = _TOLERANCE * max(1.0, float(np.nan_to_num(np.abs(from_keras)).max(initial=0)))
        if from_onnx.shape != from_keras.shape or not np.allclose(
            from_onnx, from_keras, rtol=0, atol=limit, equal_nan=True
        ):
            raise NotConvertible("its outputs differ from Keras's")


def _rewrite(graph: "Graph", node: "Node", *_: object) -> None:
    """A handler for tf2onnx that replaces a node by its two operations in `_REWRITES`."""
    (first, *first_inputs), (second, *second_inputs) = _REWRITES[node.type]
    one = graph.make_const(f"{node.name}_one", np.ones((), np.float32))
    values = {"x": node.input[0], "one": one.output[0]}
    values["step"] = graph.make_node(first, [values[each] for each in first_inputs]).output[0]
    node.type = second
    graph.replace_inputs(node, [values[each] for each in second_inputs])


def _first_line(error: Exception) -> str:
    unknown = re.search(r"No Op registered for (\w+)", str(error))
    return f"ONNX lacks {unknown[1]}" if unknown else str(error).strip().partition("\n")[0][:200]
