"""Saves and loads a whole model. Nothing stored is ever run as code.

encoder.json        bin boundaries, scales, the fields' shapes, and the runs and steps so far
vocabularies.arrow  the ids of the categories that have no table
background.arrow    typical values of each column, for explanations
network.weights.h5  the dense weights, in Keras's format
optimizer.npz       the dense optimizers' state
tables/…, pending/… see tables.py and pending.py
xgboost.json        instead of a network, a tree model in XGBoost's format
"""

import io
import json
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pyarrow as pa

from sqlrec_runtime.errors import Error
from sqlrec_runtime.families.network.embedding.table import Table
from sqlrec_runtime.families.network.models.network import Network, build_network
from sqlrec_runtime.families.network.training.deltas import save_layer
from sqlrec_runtime.families.network.training.model import Model, NeuralModel
from sqlrec_runtime.families.network.training.table_files import (
    Chunks,
    load_keys,
    load_rows,
    save_vocabularies,
)
from sqlrec_runtime.families.rows import Fitted
from sqlrec_runtime.families.trees.scorer import BOOSTER_FILE, TreeModel, load_booster
from sqlrec_runtime.features.buckets import IndexBuckets, NumberBuckets
from sqlrec_runtime.features.categories import learned_bins
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.numbers import Scaler
from sqlrec_runtime.features.pending import load_pending
from sqlrec_runtime.features.vocabulary import Vocabulary
from sqlrec_runtime.metrics.multitask import Several
from sqlrec_runtime.metrics.objective import Objective
from sqlrec_runtime.scratch import scratch_folder
from sqlrec_runtime.spec.catalog import find_model
from sqlrec_runtime.spec.columns import Label
from sqlrec_runtime.spec.losses import LossOptions
from sqlrec_runtime.spec.settings import TrainSettings
from sqlrec_runtime.store.store import StoredModel, Upload

_WEIGHTS = "network.weights.h5"


def save_model(upload: Upload, fitted: Fitted, previous: StoredModel | None) -> None:
    """The tables may be written as a delta on `previous`, an earlier save of the same ones."""
    model = fitted.model
    layers = save_layer(upload, model.encoder, getattr(model, "tables", []), previous)
    upload.add("encoder.json", json.dumps(_statistics(model) | {"layers": layers}).encode())
    save_vocabularies(upload, model.encoder)
    sink, background = io.BytesIO(), fitted.prepared.background
    with pa.ipc.new_stream(sink, background.schema) as writer:
        writer.write_table(background)
    upload.add("background.arrow", sink.getbuffer())
    if isinstance(model, TreeModel):
        upload.add(BOOSTER_FILE, bytes(model.booster.save_raw("json")))
        return
    assert isinstance(model, NeuralModel)
    with scratch_folder() as folder:
        model.network.save_weights(Path(folder, _WEIGHTS))
        upload.add(_WEIGHTS, Path(folder, _WEIGHTS).read_bytes())
    sink = io.BytesIO()
    np.savez(sink, *fitted.optimizer_state, allow_pickle=False)
    upload.add("optimizer.npz", sink.getbuffer())


def load_model(stored: StoredModel) -> Model:
    """The model as scoring needs it: in float32, without optimizer state."""
    metadata, label = stored.metadata, stored.metadata.label
    settings = TrainSettings.read(find_model(metadata.type), metadata.options)
    encoder = Encoder(metadata.features, settings, label.outputs)
    chunks = restore_encoder(stored, encoder)
    encoder.allocate()
    objective = restore_objective(stored, label, settings)
    if settings.model_type.trees:
        return TreeModel(encoder, objective, load_booster(stored))
    tables = [Table(layout.kind, layout.capacity, trainable=False) for layout in encoder.layouts]
    load_rows(stored, chunks, tables, with_slots=False)
    network = build_network(encoder, objective)
    restore_network(stored, network)
    return NeuralModel(encoder, objective, tables, network)


def load_background(stored: StoredModel) -> pa.Table:
    return pa.ipc.open_stream(stored.read("background.arrow")).read_all()


def restore_encoder(stored: StoredModel, encoder: Encoder, to_train: bool = False) -> Chunks:
    statistics = json.loads(stored.read("encoder.json"))
    encoder.scalers = [Scaler.from_json(state) for state in statistics["scalers"]]
    for name, buckets in _learned_bins(encoder):
        buckets.cut_at(np.array(statistics["boundaries"][name]))
    encoder.run, encoder.clock = statistics["run"], statistics["clock"]
    if to_train:
        load_pending(stored, encoder)
    return load_keys(stored, encoder)


def restore_objective(stored: StoredModel, label: Label, settings: TrainSettings) -> Objective:
    scales = json.loads(stored.read("encoder.json"))["labels"]
    arguments = settings.group(LossOptions).model_dump()
    parts = [
        Objective(part, **own, loss=settings.loss, arguments=arguments)
        for part, own in zip(label.parts, scales, strict=True)
    ]
    return Several(label, each=tuple(parts)) if label.task == "several" else parts[0]


def restore_network(stored: StoredModel, network: Network) -> None:
    with scratch_folder() as folder, warnings.catch_warnings(action="ignore"):
        Path(folder, _WEIGHTS).write_bytes(stored.read(_WEIGHTS))
        try:
            network.load_weights(Path(folder, _WEIGHTS))
        except ValueError as error:
            layers = str(error).partition("could not be loaded:")[2] or str(error)
            raise Error(
                f"The weights of {stored} do not fit {network.kind.name} as it is now: its code or "
                f"its model.* options have changed. Restore them, or train anew. {layers.strip()[:300]}"
            ) from None


def restore_optimizers(stored: StoredModel, variables: list[keras.Variable]) -> None:
    with np.load(io.BytesIO(stored.read("optimizer.npz")), allow_pickle=False) as file:
        values = [file[f"arr_{index}"] for index in range(len(file.files))]
    if [value.shape for value in values] != [tuple(variable.shape) for variable in variables]:
        raise Error(f"The optimizer state of {stored} does not fit its model's code as it is now.")
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


def _learned_bins(encoder: Encoder) -> Iterator[tuple[str, NumberBuckets]]:
    for each in encoder.fields:
        for number, (_, buckets) in enumerate(learned_bins(each.feature.category, each.indexer)):
            yield each.name + (f"#{number + 1}" if number else ""), buckets


def _shapes(encoder: Encoder) -> Iterator[tuple[str, dict[str, Any]]]:
    """What a reader of the tables needs to know, without an encoder."""
    for layout in encoder.layouts:
        for each in layout.fields:
            indexer = each.source.indexer
            counted = isinstance(indexer, Vocabulary)
            yield (
                each.name,
                {
                    "column": each.source.feature.column,
                    "owner": each.source.name,
                    "dim": layout.kind.dim,
                    "linear": layout.kind.linear,
                    "counted": counted,
                    "first_shared": 1
                    if counted
                    else indexer.size - isinstance(indexer, IndexBuckets),
                },
            )


def _statistics(model: Model) -> dict[str, Any]:
    return {
        "run": model.encoder.run,
        "clock": model.encoder.clock,
        "fields": dict(_shapes(model.encoder)),
        "scalers": [scaler.to_json() for scaler in model.encoder.scalers],
        "boundaries": {
            name: each.boundaries.tolist() for name, each in _learned_bins(model.encoder)
        },
        "labels": [
            {"center": each.center, "spread": each.spread, "link": each.link, "shift": each.shift}
            for each, _ in model.objective.parts
        ],
    }
