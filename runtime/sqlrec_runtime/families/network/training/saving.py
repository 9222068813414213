"""Saves a network's own files, and restores its optimizers for a warm start. No file is run as code.

network.onnx, losses.onnx  the dense part for scoring: see graphs.py
network.weights.h5         the same weights, in Keras's format
optimizer.npz              the dense optimizers' state
tables.json                each embedded field's shape, the stored layers' sizes, the steps so far
tables/…, pending/…        see table_files.py and features/pending.py

The dense part is everything but the embedding tables. A field is a categorical feature. A layer is
a full save of the tables, or the changes since the save before: see deltas.py.
"""

import json
from collections.abc import Collection, Iterator

import keras
import numpy as np

from sqlrec_runtime.errors import Error
from sqlrec_runtime.families.base import Fitted
from sqlrec_runtime.families.network.graphs import LOSSES_FILE, OUTPUTS_FILE
from sqlrec_runtime.families.network.models.stored_network import WEIGHTS_FILE
from sqlrec_runtime.families.network.models.to_onnx import NotConvertible
from sqlrec_runtime.families.network.stored_rows import FieldShape
from sqlrec_runtime.families.network.training.deltas import save_layer
from sqlrec_runtime.families.network.training.model import NeuralModel
from sqlrec_runtime.features.encoded import Tally
from sqlrec_runtime.features.fields import Field
from sqlrec_runtime.features.kinds.vocabulary import Vocabulary
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.scratch import scratch_folder
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.store.arrays import packed, unpacked
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.store.upload import Upload


def save_state(upload: Upload, fitted: Fitted, previous: StoredModel | None) -> Collection[Field]:
    """Saves the weights that a warm start needs, and returns the fields whose ids lie with them.

    The tables may be written as a delta on `previous`, an earlier save of the same ones.
    """
    model = fitted.scorer
    assert isinstance(model, NeuralModel)
    state = {
        "layers": save_layer(upload, model.layout, model.tables, previous),
        "fields": dict(_shapes(model)),
        "clock": model.clock,
        "own_loss": model.network.has_own_loss,
    }
    upload.add("tables.json", json.dumps(state).encode())
    with scratch_folder() as folder:
        model.network.save_weights(folder / WEIGHTS_FILE)
        upload.add(WEIGHTS_FILE, (folder / WEIGHTS_FILE).read_bytes())
    upload.add("optimizer.npz", packed(model.optimizer_state))
    return model.layout.table_of


def save_graphs(upload: Upload, fitted: Fitted) -> None:
    """Converts the network to ONNX, for scoring without TensorFlow.

    Each graph is compared with Keras on typical rows. One that does not agree is left out, with a
    notice.
    """
    model = fitted.scorer
    assert isinstance(model, NeuralModel)
    typical = fitted.prepared.background
    columns = dict(zip(typical.column_names, typical.columns, strict=True))
    sample = model.inputs(model.encoder.encode(columns, Tally()))
    # For each file: the inputs to check it on, and what to tell the user if it fails
    graphs = {OUTPUTS_FILE: (sample, "It will score")}
    if model.network.has_own_loss:
        labels = _some_labels(model, len(typical))
        graphs[LOSSES_FILE] = ([*sample, labels], "TO EVALUATE will run it")
    for file, (inputs, consequence) in graphs.items():
        converter = model.converters[1 if file == LOSSES_FILE else 0]
        try:
            upload.add(file, converter.convert(inputs))
        except NotConvertible as error:
            text = (
                f"{model.network.kind.name} does not convert to ONNX: {error}. {consequence} "
                "through TensorFlow and its own code, which is slower to start."
            )
            emit(Notice(text))
            return


def restore_optimizers(stored: StoredModel, variables: list[keras.Variable]) -> None:
    values = unpacked(stored.read("optimizer.npz"))
    if [value.shape for value in values] != [tuple(variable.shape) for variable in variables]:
        raise Error(
            f"The optimizer state of {stored} does not fit its model's code as it is now. "
            "Restore the code, or train without USING."
        )
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


def _some_labels(model: NeuralModel, count: int) -> np.ndarray:
    """Returns made-up labels of the right shape, on which to check a graph of losses."""
    label = model.objective.label
    values = (np.arange(count * label.width) % max(len(label.classes), 2)).astype(np.float32)
    return values.reshape(count, label.width) if label.width > 1 else values


def _shapes(model: NeuralModel) -> Iterator[tuple[str, FieldShape]]:
    """Yields each field's name and what a reader of the tables needs to know without an encoder."""
    for number, table in enumerate(model.layout.tables):
        for field in table.fields:
            source = field.source
            shape = FieldShape(
                table=number,
                dim=table.kind.dim,
                linear=table.kind.linear,
                column=source.feature.column,
                owner=source.name,
                counted=isinstance(source.indexer, Vocabulary),
                first_shared=source.indexer.first_shared,
            )
            yield field.name, shape
