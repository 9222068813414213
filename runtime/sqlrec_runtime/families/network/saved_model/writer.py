"""Writes a network as a TensorFlow SavedModel that takes raw columns and gives predictions.

It then loads the export, and checks that it scores some trial rows as sqlrec does.
"""

import re
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import tensorflow as tf

from sqlrec_runtime.data.values import is_list, is_text, plain
from sqlrec_runtime.errors import Error
from sqlrec_runtime.families.network.declaration import find_network
from sqlrec_runtime.families.network.saved_model.encoding import Encoding, Tensors
from sqlrec_runtime.families.network.saved_model.signature import Input, inputs_of
from sqlrec_runtime.families.network.scorer import NetworkScorer
from sqlrec_runtime.families.signatures import write_signature
from sqlrec_runtime.features.encoded import Encoded, Tally
from sqlrec_runtime.features.saving import load_background
from sqlrec_runtime.metrics.objective import Objective
from sqlrec_runtime.scoring.outputs import prediction_columns
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.spec.outputs import outputs_of

_TOLERANCE = 1e-5  # How far the export's predictions may be from sqlrec's, relative to their scale
# Instructions for a client, which are written into the export's description
_NOTES = [
    "A list is a row of a matrix. Begin every row with one `padding`, and fill short rows up with "
    "more. TensorFlow Serving's batching lengthens a request's rows with its first value.",
    "`padding` is dropped wherever it stands. A NULL list is one `null`.",
    "Text that the model splits is sent whole.",
]


def write_saved_model(model: NetworkScorer, folder: Path) -> None:
    metadata = model.stored.metadata
    typical = load_background(model.stored)
    network = model.keras_network.network
    inputs = inputs_of(model.encoder, typical.schema)
    names = _tensor_names([column_input.column for column_input in inputs])
    module = Encoding(model, inputs)
    # A SavedModel holds only the variables that its module refers to.
    module.network_weights = [variable.value for variable in network.variables]

    def serve(*tensors: tf.Tensor) -> Tensors:
        embedded, numbers = module.encode(
            {
                column_input.column: tensor
                for column_input, tensor in zip(inputs, tensors, strict=True)
            }
        )
        predictions = _predictions(
            model.objective, metadata, network.call(embedded, numbers).outputs
        )
        if metadata.label.task == "retrieval":
            predictions["user_embedding"], predictions["item_embedding"] = network.vectors(
                embedded, numbers
            )
        return predictions

    specs = [
        tf.TensorSpec(column_input.spec.shape, column_input.dtype, name)
        for column_input, name in zip(inputs, names, strict=True)
    ]
    signature = tf.function(serve, input_signature=specs, autograph=False).get_concrete_function()
    with warnings.catch_warnings(action="ignore"):
        tf.saved_model.save(module, str(folder), {"serving_default": signature})
    described = {
        "model": metadata.title,
        "signature": "serving_default",
        "inputs": {
            name: {"column": column_input.column, **column_input.described()}
            for column_input, name in zip(inputs, names, strict=True)
        },
        "outputs": {
            name: output.dtype.name for name, output in signature.structured_outputs.items()
        },
        "notes": _NOTES,
    }
    write_signature(folder, described)
    _check(model, metadata, dict(zip(names, inputs, strict=True)), _trial_rows(typical), folder)


def _tensor_names(columns: list[str]) -> list[str]:
    """Returns a unique name for each input: the column's own, where TensorFlow allows it."""
    names: list[str] = []
    for number, column in enumerate(columns):
        name = column if re.fullmatch(r"[A-Za-z]\w*", column, re.ASCII) else f"column_{number}"
        while name.lower() in map(str.lower, names) or (name != column and name in columns):
            name += "_"
        names.append(name)
    return names


def _predictions(objective: Objective, metadata: ModelMetadata, outputs: tf.Tensor) -> Tensors:
    """Turns raw outputs into the columns that TO PREDICT would write for a target named `prediction`.

    With several labels, the key `prediction` repeats the first label's column.
    """
    predictions: Tensors = {}
    kinds = outputs_of(find_network(metadata.type), metadata, asked=None, column="prediction")
    for (part, columns), (name, kind) in zip(objective.parts, kinds.items(), strict=True):
        values = tf.cast(outputs[:, columns], tf.float64) + part.shift
        task = part.label.task
        is_log = part.link == "log"
        values = tf.exp(values) * part.spread if is_log else values * part.spread + part.center
        if task == "multiclass":
            classes = tf.argmax(values, axis=1)
            values = tf.reduce_max(tf.nn.softmax(values), axis=1)
        elif task == "binary":
            classes = tf.cast(values[:, 0] >= 0, tf.int64)
            values = tf.sigmoid(values[:, 0])
        elif part.label.size == 1:
            values = values[:, 0]
        if kind == "class":
            class_labels = np.array(part.label.classes)
            predictions |= {name: tf.gather(class_labels, classes), f"{name}_probability": values}
        else:
            predictions[name] = values
    return {"prediction": tf.identity(next(iter(predictions.values())))} | predictions


def _trial_rows(typical: pa.Table) -> dict[str, pa.Array]:
    """Returns rows to check on: typical ones, the same with some NULLs, all NULLs, and unseen values."""
    random = np.random.default_rng(0)
    count = len(typical)
    columns = {}
    for name in typical.column_names:
        array = plain(typical[name])
        holes = array.take(pa.array(np.arange(count), mask=random.random(count) < 0.3))
        columns[name] = pa.concat_arrays([array, holes, pa.nulls(1, array.type), _unseen(array)])
    return columns


def _unseen(array: pa.Array) -> pa.Array:
    """Returns one value of the column's type that training is unlikely to have met."""
    kind = array.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        # An arbitrary large number that fits the type
        return pa.array([2 ** min(kind.bit_width - 1, 40) - 3]).cast(kind, safe=False)
    if is_text(kind) and array.null_count < len(array):
        text = array.drop_null()[0].as_py()
        if not re.match(r"\d{4}-\d\d-\d\d", text):  # A date must stay valid.
            # Doubling runs of digits, and of letters but an exponent's e, keeps a number a number.
            text = re.sub(r"\d+|[a-df-z]+", lambda match: match[0] * 2, text)
        return pa.array([text], kind)
    if is_list(kind) and not pa.types.is_fixed_size_list(kind):
        return pa.array([[]], kind)
    return array[:1]


def _check(
    model: NetworkScorer,
    metadata: ModelMetadata,
    inputs: dict[str, Input],
    rows: dict[str, pa.Array],
    folder: Path,
) -> None:
    """Raises unless the export in `folder` gives the model's own predictions for these rows."""
    outputs = model.outputs(Encoded.of(model.encoder.encode(rows, Tally())))
    expected = prediction_columns(
        model.objective,
        outputs,
        outputs_of(find_network(metadata.type), metadata, asked=None, column="prediction"),
    )
    loaded = tf.saved_model.load(str(folder))
    served = loaded.signatures["serving_default"](
        **{name: each.tensor(rows[each.column]) for name, each in inputs.items()}
    )
    scale = max(part.spread for part, _ in model.objective.parts)
    for name, array in expected.items():
        if f"{name}_probability" in expected:  # A class is checked by its probability.
            continue
        expected_values = np.array(array.to_pylist(), float)
        if not np.allclose(served[name], expected_values, rtol=_TOLERANCE, atol=_TOLERANCE * scale):
            gap = np.abs(served[name] - expected_values).max()
            raise Error(
                f"The exported model's {name} is off by up to {gap:.3g}, so nothing was written. "
                "If ids are floats near 0, cast them to text and train again."
            )
