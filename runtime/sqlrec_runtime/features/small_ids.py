"""A histogram, for detecting drift, of the ids that are too rare for a bin each, such as 400 stores.

distributions.py puts all these small ids into one bin, inside which a shift would not show. Here
they are spread over a few buckets by their hash.

A burst is a number of rows of one id that come together, as those of one visit do.
"""

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, ConfigDict

from sqlrec_runtime.data.ids import canonical_ids, distinct_ids, hash_buckets

BUCKETS = 64  # The histogram's number of hash buckets
_PERIODS = 10  # The rows are cut into this many periods of time, to estimate the burst.
# The bounds on the estimated share of later rows that have new ids.
# Counts cannot show every newcomer, and an uneven but closed set of ids can look like newcomers.
LEAST_NEW_SHARE = 0.1
_MOST_NEW_SHARE = 0.5


class SmallIds(BaseModel):
    """The counts of a column's small ids by hash bucket, which are stored with a model.

    A bucket holds many ids, so a usual turnover of customers evens out within it.
    """

    model_config = ConfigDict(frozen=True, defer_build=True)

    counts: list[float]  # For each bucket
    # How many rows of an id come together, as those of one visit do. They are one piece of evidence.
    burst: float
    # The share of these ids' rows that new ids may take, as far as their counts alone show it
    new_share: float = _MOST_NEW_SHARE

    @classmethod
    def of(
        cls, ids: pa.Array, weights: np.ndarray | None = None, times: np.ndarray | None = None
    ) -> "SmallIds | None":
        """Builds the histogram, or returns None if there are no ids.

        `weights` say how often each of `ids` occurred, and `times` when.
        """
        buckets = buckets_of(ids)
        counts = np.bincount(buckets, weights, BUCKETS)
        if not counts.any():
            return None
        id_counts = np.bincount(distinct_ids(ids)[0], weights)
        burst = None if times is None else _burst_over_time(buckets, times)
        if burst is None:
            burst = _largest_burst(id_counts)
        return cls(counts=counts.tolist(), burst=max(burst, 1), new_share=_new_share(id_counts))

    @classmethod
    def evenly_spread(cls, id_count: float) -> "SmallIds":
        """Returns a flat histogram, for when only a lower bound on the number of ids is known."""
        return cls(counts=[id_count / BUCKETS] * BUCKETS, burst=float("inf"))


def buckets_of(ids: pa.Array, count: int = BUCKETS) -> np.ndarray:
    """Returns each id's hash bucket, from 0 to `count` - 1."""
    # The canonical form puts an id in the same bucket, whichever type a source gives it.
    codes, texts = distinct_ids(ids, canonical_ids)
    return hash_buckets(texts, count)[codes]


def _burst_over_time(buckets: np.ndarray, times: np.ndarray) -> float | None:
    """Estimates the burst as Pearson's χ² / df of the buckets' counts over periods of time.

    That is how much more the counts varied than independent rows would. It returns None if there
    are too few periods or buckets to tell.
    """
    is_timed = np.isfinite(times)
    if not is_timed.any():
        return None
    ends = np.quantile(times[is_timed], np.arange(1, _PERIODS) / _PERIODS)
    counts = np.zeros((_PERIODS, BUCKETS))
    np.add.at(counts, (np.searchsorted(ends, times[is_timed]), buckets[is_timed]), 1)
    counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
    if min(counts.shape) < 2:
        return None
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    freedom = (counts.shape[0] - 1) * (counts.shape[1] - 1)
    return float(((counts - expected) ** 2 / expected).sum() / freedom)


def _new_share(id_counts: np.ndarray) -> float:
    """Estimates from the ids' counts what share of later rows will have new ids.

    Good and Turing count only the ids that occurred once. But a newcomer returns, so this counts
    more.

    An id that arrived in the later half of the rows has at most half of the usual count, and all
    of its rows lie in that half.
    """
    counts = np.sort(id_counts)
    usual_count = counts[np.searchsorted(np.cumsum(counts), counts.sum() / 2)]  # The median row's
    late_share = 2 * counts[counts <= usual_count / 2].sum() / counts.sum()
    return float(np.clip(late_share, LEAST_NEW_SHARE, _MOST_NEW_SHARE))


def _largest_burst(id_counts: np.ndarray) -> float:
    """Returns an upper bound on the burst: the variance of the ids' counts over their mean.

    Bursts make the counts uneven, and so does any difference in popularity.
    """
    met = id_counts[id_counts > 0]
    return float(met.var() / met.mean())
