"""What the clustering models share: k-means, and a scorer that assigns rows to the nearest center."""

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
    centers: np.ndarray  # (clusters, dimensions)

    @abstractmethod
    def points(self, batch: Batch) -> Points:
        """Returns the rows as points in the centers' space."""

    def score(self, batch: Batch) -> np.ndarray:
        return -np.sqrt(squared_distances(self.points(batch), self.centers))

    def extra_output(self, outputs: np.ndarray) -> np.ndarray:
        """Returns each row's distance to its nearest center."""
        return -outputs.max(axis=1)

    def number_by_size(self, examples: Examples) -> None:
        """Renumbers the clusters from the largest to the smallest, and reports their sizes.

        Training again then tends to give the same numbers.
        """
        nearest = self.in_batches(
            examples.data, lambda outputs: outputs.argmax(axis=1), examples.rows
        )
        sizes = np.bincount(np.concatenate(list(nearest)), minlength=len(self.centers))
        order = np.lexsort([self.centers[:, 0], -sizes])  # The first coordinate breaks ties.
        self.centers = self.centers[order]
        emit(
            Notice(f"The clusters have {listing((f'{n:,}' for n in sizes[order]), limit=20)} rows.")
        )
        if empty := int(np.count_nonzero(sizes == 0)):
            emit(Notice(f"{count_of(empty, 'cluster')} got no row. Ask for fewer.", warning=True))


def require_rows_for(clusters: int, examples: Examples) -> None:
    """Refuses to make more clusters than there are rows."""
    rows = len(examples.rows)
    if rows < clusters:
        raise Error(
            f"{count_of(rows, 'row')} cannot make {clusters:,} clusters. Select more, or ask for fewer."
        )


def fit_centers(
    points: Points, count: int, starts: int, seed: int, weights: np.ndarray | None = None
) -> tuple[np.ndarray, int]:
    """Runs k-means `starts` times, and returns the best run's `count` centers and its iterations."""
    from sklearn.cluster import KMeans

    with warnings.catch_warnings(action="ignore"):  # Empty clusters are reported later.
        kmeans = KMeans(count, n_init=starts, random_state=seed).fit(points, sample_weight=weights)
    return kmeans.cluster_centers_, kmeans.n_iter_
