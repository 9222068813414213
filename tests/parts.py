"""Builds the runtime's parts from small Arrow tables, in this process."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sqlrec_runtime.features import statistics
from sqlrec_runtime.features.dataset import Dataset
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.labels import read_targets
from sqlrec_runtime.models.catalog import find_model
from sqlrec_runtime.spec.settings import TrainSettings
from sqlrec_runtime.training.fit import Fitter, Rows


def settings_of(options=None, model="DeepFM"):
    return TrainSettings.read(find_model(model), options or {})


def dataset_of(columns):
    pq.write_table(pa.table(columns), "data.parquet")
    return Dataset(Path("data.parquet"))


def fitted_encoder(columns, features, options=None):
    dataset, settings = dataset_of(columns), settings_of(options)
    encoder = Encoder(features, settings, 1)
    statistics.fit(encoder, [(dataset, np.arange(dataset.rows))], settings, 1)
    return encoder


def fit(columns, features, label, options, model="DeepFM"):
    dataset = dataset_of(columns)
    rows = Rows(dataset, read_targets(dataset, label, None), np.arange(dataset.rows))
    return Fitter(
        features, label, settings_of(options, model).suited_to(dataset.rows, 1), Path.cwd()
    ).fit([rows], None)
