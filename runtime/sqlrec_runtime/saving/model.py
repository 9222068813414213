"""Saves and loads a whole model. Nothing stored is ever run as code.

encoder.json       bin boundaries, and the scales of numbers and of the label
network.weights.h5 the dense weights, in Keras's format
optimizer.npz      the dense optimizer's state
tables/…           see tables.py
"""

import io
import json
import tempfile
from pathlib import Path
from typing import Any

import keras
import numpy as np

from sqlrec_runtime.embedding.table import Table
from sqlrec_runtime.features.buckets import NumberBuckets
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.numbers import Scaler
from sqlrec_runtime.models.catalog import find_model
from sqlrec_runtime.saving.tables import load_keys, load_rows, save_tables
from sqlrec_runtime.spec.settings import TrainSettings
from sqlrec_runtime.store.store import StoredModel, Upload
from sqlrec_runtime.training.model import NeuralModel
from sqlrec_runtime.training.network import build_network
from sqlrec_runtime.training.objective import Objective

_WEIGHTS = "network.weights.h5"


def save_model(upload: Upload, model: NeuralModel, optimizer: keras.Optimizer) -> None:
    upload.add("encoder.json", json.dumps(_statistics(model)).encode())
    with tempfile.TemporaryDirectory() as folder:
        model.network.save_weights(Path(folder, _WEIGHTS))
        upload.add(_WEIGHTS, Path(folder, _WEIGHTS).read_bytes())
    sink = io.BytesIO()
    np.savez(sink, *(variable.numpy() for variable in optimizer.variables), allow_pickle=False)
    upload.add("optimizer.npz", sink.getbuffer())
    save_tables(upload, model.encoder, model.tables)


def load_model(stored: StoredModel) -> NeuralModel:
    """The model as scoring needs it: in float32, without optimizer state."""
    metadata, label = stored.metadata, stored.metadata.labels[0]
    settings = TrainSettings.read(find_model(metadata.type), metadata.options)
    statistics = json.loads(stored.read("encoder.json"))
    encoder = Encoder(metadata.features, settings, label.outputs)
    encoder.scalers = [Scaler.from_json(state) for state in statistics["scalers"]]
    for each in encoder.fields:
        if each.name in statistics["boundaries"]:
            each.indexer = NumberBuckets(np.array(statistics["boundaries"][each.name]))
    chunks = load_keys(stored, encoder)
    for layout in encoder.layouts:
        layout.allocate()
    tables = [Table(layout.kind, layout.capacity, trainable=False) for layout in encoder.layouts]
    load_rows(stored, chunks, tables)

    network = build_network(encoder, settings, label.outputs)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, _WEIGHTS).write_bytes(stored.read(_WEIGHTS))
        network.load_weights(Path(folder, _WEIGHTS))
    return NeuralModel(encoder, tables, network, Objective(label, **statistics["labels"][0]))


def _statistics(model: NeuralModel) -> dict[str, Any]:
    return {
        "scalers": [scaler.to_json() for scaler in model.encoder.scalers],
        "boundaries": {
            each.name: each.indexer.boundaries.tolist()
            for each in model.encoder.fields
            if isinstance(each.indexer, NumberBuckets)
        },
        "labels": [{"center": model.objective.center, "spread": model.objective.spread}],
    }
