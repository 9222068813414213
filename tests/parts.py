"""Builds the runtime's parts from small Arrow tables, in this process."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sqlrec_runtime.catalog.loading import family_of
from sqlrec_runtime.catalog.models import find_model
from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.labels import read_targets
from sqlrec_runtime.data.split import Rows
from sqlrec_runtime.families.base import Training
from sqlrec_runtime.families.network.embedding.lifecycle import initialize_new_rows
from sqlrec_runtime.families.network.training.feed import Feed
from sqlrec_runtime.families.network.training.learner import Learner
from sqlrec_runtime.families.network.training.step import LocalTrainer
from sqlrec_runtime.features import statistics
from sqlrec_runtime.features.encoded import Encoded, Examples, Tally
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.spec.models.reading import read_settings


def settings_of(options=None, model="DeepFM"):
    return read_settings(find_model(model), options or {})


def dataset_of(columns):
    pq.write_table(pa.table(columns), "data.parquet")
    return Dataset(Path("data.parquet"))


def fitted_encoder(columns, features, options=None):
    dataset, settings = dataset_of(columns), settings_of(options)
    encoder = Encoder(features, settings.for_column)
    statistics.fit(encoder, [(dataset, np.arange(dataset.rows))])
    return encoder


def fit(columns, features, label, options, model="DeepFM"):
    dataset = dataset_of(columns)
    rows = Rows(dataset, read_targets(dataset, label, None), np.arange(dataset.rows))
    settings = settings_of(options, model).suited_to(dataset.rows, features[:1])
    training, family = (
        Training(features, label, settings, Path.cwd()),
        family_of(settings.model_type),
    )
    return family.fit(training, family.prepare(training, [rows], None))


def in_training(stored):
    """A stored network as a warm start has it: in TensorFlow from its tables on."""
    metadata = stored.metadata
    settings = settings_of(metadata.options | {"train.precision": "float32"}, metadata.type)
    training = Training(metadata.features, metadata.label, settings, Path.cwd(), stored)
    return Learner(training, *training.new_encoder()).scorer()


def untrained(columns, features, label, options=None, model="DeepFM"):
    """A float32 model as a run starts with it, and its examples."""
    dataset = dataset_of(columns)
    options = {"train.precision": "float32"} | (options or {})
    settings = settings_of(options, model).suited_to(dataset.rows, features[:1])
    encoder, rows = Encoder(features, settings.for_column), np.arange(dataset.rows)
    statistics.fit(encoder, [(dataset, rows)])
    learner = Learner(Training(features, label, settings, Path.cwd()), encoder, None)
    learner.layout.allocate()
    data = Encoded.of(encoder.encode(columns, Tally()))
    examples = Examples(data, read_targets(dataset, label, settings.weight_column), rows)
    model = learner.new_model(examples.targets)
    initialize_new_rows(model.layout, model.tables, settings, 0)
    return model, examples


def take_steps(model, examples, batch_size, count, is_long=False):
    """Returns each step's loss."""
    trainer, steps = (
        LocalTrainer(model, batch_size, is_long),
        Feed(model, examples, batch_size, 0).steps(0),
    )
    return [trainer.train(next(steps)) for _ in range(count)]


def all_rows(table):
    return table.read(np.arange(table.capacity))


def all_weights(model):
    tables = [all_rows(table)[:, : table.kind.width] for table in model.tables]
    return np.concatenate([each.ravel() for each in (*tables, *model.network.get_weights())])
