"""Clusters around centers, for every model that finds some."""

import warnings
from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from sqlrec_runtime.errors import Error, count_of, listing
from sqlrec_runtime.features.encoded import Batch, Examples
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.points import Points, squared_distances
from sqlrec_runtime.metrics.objective import Objective
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.scoring.scorer import Scorer
from sqlrec_runtime.spec.events import Notice

CENTERS_FILE = "centers.npy"


@dataclass
class NearestCenter(Scorer):
    """A scorer whose outputs are the distances to the centers, negated."""

    encoder: Encoder
    objective: Objective
    centers: np.ndarray

    @abstractmethod
    def points(self, batch: Batch) -> Points:
        """The rows, in the centers' space."""

    def score(self, batch: Batch) -> np.ndarray:
        return -np.sqrt(squared_distances(self.points(batch), self.centers))

    def extra_output(self, outputs: np.ndarray) -> np.ndarray:
        return -outputs.max(axis=1)

    def number_by_size(self, examples: Examples) -> None:
        """Makes 0 the largest cluster, so that training again tends to keep the numbers."""
        nearest = self.in_batches(examples.data, lambda each: each.argmax(axis=1), examples.rows)
        sizes = np.bincount(np.concatenate(list(nearest)), minlength=len(self.centers))
        order = np.lexsort([self.centers[:, 0], -sizes])
        self.centers = self.centers[order]
        emit(Notice(f"The clusters have {listing((f'{n:,}' for n in sizes[order]), 20)} rows."))
        if empty := int(np.count_nonzero(sizes == 0)):
            emit(Notice(f"{count_of(empty, 'cluster')} got no row. Ask for fewer.", warning=True))


def require_rows_for(clusters: int, examples: Examples) -> None:
    if (rows := len(examples.rows)) < clusters:
        raise Error(
            f"{count_of(rows, 'row')} cannot make {clusters:,} clusters. Select more, or ask for fewer."
        )


def fit_centers(
    points: Points, count: int, starts: int, seed: int, weights: np.ndarray | None = None
) -> tuple[np.ndarray, int]:
    """The best of so many runs of k-means, and its iterations."""
    from sklearn.cluster import KMeans

    with warnings.catch_warnings(action="ignore"):  # Of empty clusters, which are reported later
        found = KMeans(count, n_init=starts, random_state=seed).fit(points, sample_weight=weights)
    return found.cluster_centers_, found.n_iter_
