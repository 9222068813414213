"""A histogram of the ids that are too small for a bin each, such as those of 400 stores."""

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, ConfigDict

from sqlrec_runtime.data.ids import canonical_ids, distinct_ids, hash_buckets

BUCKETS = 64
_PERIODS = 10
# Counts cannot show every newcomer, and an uneven but closed set of ids can look like newcomers.
LEAST_NEW_SHARE = 0.1
_MOST_NEW_SHARE = 0.5


class SmallIds(BaseModel):
    """Ids share buckets by their hash, so a usual turnover of customers evens out within each."""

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
        """`weights` say how often each of `ids` occurred, and `times` when."""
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
        """For when nothing is known but that there were at least so many ids."""
        return cls(counts=[id_count / BUCKETS] * BUCKETS, burst=float("inf"))


def buckets_of(ids: pa.Array, count: int = BUCKETS) -> np.ndarray:
    # The canonical form puts an id in the same bucket, whichever type a source gives it.
    codes, texts = distinct_ids(ids, canonical_ids)
    return hash_buckets(texts, count)[codes]


def _burst_over_time(buckets: np.ndarray, times: np.ndarray) -> float | None:
    """How much more the buckets varied between periods than single rows would: Pearson's χ² / df."""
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
    """Good and Turing count the ids that were met once. A newcomer returns, so this counts more.

    An id that arrived in the later half of the rows has at most half of the usual count, and all
    of its rows lie in that half.
    """
    counts = np.sort(id_counts)
    usual_count = counts[np.searchsorted(np.cumsum(counts), counts.sum() / 2)]  # The median row's
    late_share = 2 * counts[counts <= usual_count / 2].sum() / counts.sum()
    return float(np.clip(late_share, LEAST_NEW_SHARE, _MOST_NEW_SHARE))


def _largest_burst(id_counts: np.ndarray) -> float:
    """Bursts make the ids' counts uneven, so the counts' variance over their mean bounds them."""
    met = id_counts[id_counts > 0]
    return float(met.var() / met.mean())
