"""Fits, saves and loads the k-means model. Numbers are clustered as they are, without scaling."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from sqlrec_runtime.families.base import Fitted, RowFamily, Training
from sqlrec_runtime.families.centers import (
    CENTERS_FILE,
    NearestCenter,
    fit_centers,
    require_rows_for,
)
from sqlrec_runtime.features.encoded import Batch
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.points import Points, known_means, points_of
from sqlrec_runtime.features.preparing import Prepared
from sqlrec_runtime.features.saving import Chunks
from sqlrec_runtime.metrics.objective import Objective
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.events import Started
from sqlrec_runtime.store.arrays import add_array, map_array
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.store.upload import Upload

_STARTS = 10  # How many random starts are tried


@dataclass
class KMeansScorer(NearestCenter):
    means: np.ndarray  # Of each numeric input in training. They stand in for missing values.

    def points(self, batch: Batch) -> Points:
        return points_of(self.encoder, batch, self.means)


class KMeans(RowFamily):
    def scales_numbers(self, training: Training) -> bool:
        return False

    def fit(self, training: Training, prepared: Prepared, refit_schedule: Any = None) -> Fitted:
        encoder = prepared.encoder
        examples = prepared.training
        count = training.label.outputs  # The clusters stand in for the classes of a label.
        require_rows_for(count, examples)
        emit(Started("Training"))
        batch = examples.data.take(examples.rows)
        weights = examples.targets.take(examples.rows).weights
        means = known_means(batch.numbers)
        seed = training.settings.train.seed
        centers, steps = fit_centers(
            points_of(encoder, batch, means), count, _STARTS, seed, weights
        )
        scorer = KMeansScorer(encoder, Objective(training.label), centers, means)
        scorer.number_by_size(examples)
        return Fitted(scorer, prepared, len(examples.rows), steps)

    def save_model(self, upload: Upload, fitted: Fitted) -> None:
        scorer = cast(KMeansScorer, fitted.scorer)
        add_array(upload, CENTERS_FILE, scorer.centers)
        add_array(upload, "means.npy", scorer.means)

    def load_model(
        self, stored: StoredModel, encoder: Encoder, objective: Objective, chunks: Chunks
    ) -> KMeansScorer:
        centers = map_array(stored, CENTERS_FILE)
        means = map_array(stored, "means.npy")
        return KMeansScorer(encoder, objective, centers, means)
