"""The smallest complete family of models that learn from rows. It predicts each id's mean label.

test_new_family.py adds it to a copy of the runtime. It is also an example to start a family from.
"""

from dataclasses import dataclass

import numpy as np

from sqlrec_runtime.families.base import Fitted, RowFamily
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.metrics.objective import Objective
from sqlrec_runtime.scoring.scorer import Scorer
from sqlrec_runtime.spec.models.types import ModelType
from sqlrec_runtime.spec.options.declaration import OptionGroup, Positive, option


class MeansOptions(OptionGroup):
    smoothing: Positive = option(1.0, "Rows of each class that every id starts with.")


MEANS = ModelType("Means", MeansOptions, "The mean label of each id of the first column.")


@dataclass
class MeansScorer(Scorer):
    encoder: Encoder
    objective: Objective
    logits: np.ndarray

    def score(self, batch):
        return self.logits[batch.ids.single[:, :1]]


class Means(RowFamily):
    def fit(self, training, prepared, refit_schedule=None):
        data, targets, rows = prepared.training[:3]
        ids = data.take(rows).ids.single[:, 0]
        size = prepared.encoder.single[0].indexer.size
        counts = [np.bincount(ids, targets.labels[rows] == value, size) for value in (0, 1)]
        log_negatives, log_positives = np.log(
            np.array(counts) + training.settings.keywords["smoothing"]
        )
        logits = log_positives - log_negatives
        scorer = MeansScorer(prepared.encoder, Objective(training.label), logits)
        return Fitted(scorer, prepared, len(rows), steps=1)

    def save_model(self, upload, fitted):
        upload.add("logits", fitted.scorer.logits.tobytes())

    def load_model(self, stored, encoder, objective, chunks):
        return MeansScorer(encoder, objective, np.frombuffer(stored.read("logits")))
