"""Builds the runtime's parts from small Arrow tables, in this process."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.labels import read_targets
from sqlrec_runtime.families.network.embedding.lifecycle import open_rows
from sqlrec_runtime.families.network.training.feed import Examples, Feed
from sqlrec_runtime.families.network.training.learner import Learner, NetworkFitter
from sqlrec_runtime.families.network.training.step import Trainer
from sqlrec_runtime.families.rows import Rows
from sqlrec_runtime.features import statistics
from sqlrec_runtime.features.encoded import Encoded, Tally
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.spec.catalog import find_model
from sqlrec_runtime.spec.settings import TrainSettings


def settings_of(options=None, model="DeepFM"):
    return TrainSettings.read(find_model(model), options or {})


def dataset_of(columns):
    pq.write_table(pa.table(columns), "data.parquet")
    return Dataset(Path("data.parquet"))


def fitted_encoder(columns, features, options=None):
    dataset, settings = dataset_of(columns), settings_of(options)
    encoder = Encoder(features, settings, 1)
    statistics.fit(encoder, [(dataset, np.arange(dataset.rows))], 1)
    return encoder


def fit(columns, features, label, options, model="DeepFM"):
    dataset = dataset_of(columns)
    rows = Rows(dataset, read_targets(dataset, label, None), np.arange(dataset.rows))
    settings = settings_of(options, model).suited_to(dataset.rows, 1)
    return NetworkFitter(features, label, settings, Path.cwd()).fit([rows], None)


def untrained(columns, features, label, options=None, model="DeepFM"):
    """A float32 model as a run starts with it, and its examples."""
    dataset = dataset_of(columns)
    options = {"train.precision": "float32"} | (options or {})
    settings = settings_of(options, model).suited_to(dataset.rows, 1)
    learner = Learner(NetworkFitter(features, label, settings, Path.cwd()))
    encoder, rows = learner.encoder, np.arange(dataset.rows)
    statistics.fit(encoder, [(dataset, rows)], label.outputs)
    data = Encoded.of(encoder.encode(columns, Tally()))
    examples = Examples(data, read_targets(dataset, label, settings.weight_column), rows)
    model = learner.new_model(examples)
    open_rows(encoder, model.tables)
    return model, examples


def take_steps(model, examples, batch_size, count, xla=False):
    """Returns each step's loss."""
    trainer, steps = Trainer(model, batch_size, xla), Feed(model, examples, batch_size, 0).steps(0)
    return [trainer.train(next(steps)) for _ in range(count)]


def all_rows(table):
    return table.read(np.arange(table.capacity))


def all_weights(model):
    tables = [all_rows(table)[:, : table.kind.width] for table in model.tables]
    return np.concatenate([each.ravel() for each in (*tables, *model.network.get_weights())])
