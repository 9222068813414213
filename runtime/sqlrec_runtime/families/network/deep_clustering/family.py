"""Fits, saves and loads DeepEmbeddingClusterModel. training/dec.py has the algorithm.

An autoencoder compresses each row to a short vector, its code, and the row belongs to the cluster
with the nearest center. The model is stored as the encoding half of the autoencoder, in ONNX, and
the centers.
"""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from sqlrec_runtime.families.base import Fitted, RowFamily, Training
from sqlrec_runtime.families.centers import CENTERS_FILE, NearestCenter, require_rows_for
from sqlrec_runtime.families.network.graphs import OUTPUTS_FILE, onnx_graph
from sqlrec_runtime.families.network.models import backend
from sqlrec_runtime.families.network.options import DeepClusteringOptions
from sqlrec_runtime.features.encoded import Batch
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.points import as_array, points_of
from sqlrec_runtime.features.preparing import Prepared
from sqlrec_runtime.features.saving import Chunks
from sqlrec_runtime.metrics.objective import Objective
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.store.arrays import add_array, map_array
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.store.upload import Upload

# Refining the clusters scores all rows again and again, so a large data set is sampled.
_MAX_ROWS = 200_000
_MAX_CELLS = 2**27  # Limits the sampled rows times the sum of their inputs and the clusters


@dataclass
class CodeScorer(NearestCenter):
    """Assigns each row to the center that is nearest to its code. `graph` is the ONNX model."""

    graph: bytes

    def __post_init__(self) -> None:
        self._encode = onnx_graph(self.graph, tables=0)

    @property
    def floats_per_row(self) -> int:
        return _width(self.encoder) + len(self.centers)

    def points(self, batch: Batch) -> np.ndarray:
        """Returns the rows' codes, as (rows, code width)."""
        return self._encode([as_array(points_of(self.encoder, batch))])[0].astype(np.float64)


class DeepClustering(RowFamily):
    def warm_up(self) -> None:
        backend.load()
        from sqlrec_runtime.families.network.training import dec  # noqa: F401

    def fit(self, training: Training, prepared: Prepared, refit_schedule: Any = None) -> Fitted:
        backend.load()
        from sqlrec_runtime.families.network.training.dec import fit_clusters

        encoder = prepared.encoder
        examples = prepared.training
        settings = training.settings
        cluster_count = training.label.outputs
        require_rows_for(cluster_count, examples)
        most_rows = min(_MAX_ROWS, _MAX_CELLS // (_width(encoder) + cluster_count))
        rows = examples.rows[: max(most_rows, cluster_count)]  # The rows are in a random order.
        if len(rows) < len(examples.rows):
            emit(
                Notice(
                    f"Fitting {len(rows):,} of the {len(examples.rows):,} rows, chosen at random."
                )
            )
        graph, centers, steps = fit_clusters(
            as_array(points_of(encoder, examples.data.take(rows))),
            settings.group(DeepClusteringOptions),
            settings.train,
        )
        scorer = CodeScorer(encoder, Objective(training.label), centers, graph)
        scorer.number_by_size(examples)
        return Fitted(scorer, prepared, len(rows), steps)

    def save_model(self, upload: Upload, fitted: Fitted) -> None:
        scorer = cast(CodeScorer, fitted.scorer)
        upload.add(OUTPUTS_FILE, scorer.graph)
        add_array(upload, CENTERS_FILE, scorer.centers)

    def load_model(
        self, stored: StoredModel, encoder: Encoder, objective: Objective, chunks: Chunks
    ) -> CodeScorer:
        centers = map_array(stored, CENTERS_FILE)
        return CodeScorer(encoder, objective, centers, stored.read(OUTPUTS_FILE))


def _width(encoder: Encoder) -> int:
    """Returns the number of the autoencoder's inputs."""
    return sum(encoder.number_widths) + encoder.indicator_width
