"""Statistics for TO MONITOR: how far one histogram is from another, and whether chance explains it.

A histogram is an array of counts. `trained` is that of the training rows, and `observed` that of
the new rows. Rows with one id often come in bursts, which makes counts vary more than independent
draws would. `burst` is the factor by which their variance is greater.
"""

import numpy as np

_LEAST_SHARE = 1e-4  # Stands in for an empty bin, whose logarithm has no value.
# The p-value for drift. It is low, as a report has many columns and runs every night.
_CHANCE = 1e-5
_FEWEST_DRAWS = 50  # However bursty, this many rows count in full, or a collapse could not show.
_DRAWS_PER_BUCKET = 20  # With fewer, chance alone would give a high PSI.
# `as_draws` halves the number of buckets down to this. If there are then under 2 draws for each
# bucket, it merges them all into one.
_FEWEST_BUCKETS = 8
_DEVIATIONS = 3  # A count may exceed its expectation by this many standard deviations.


def psi(trained: np.ndarray, observed: np.ndarray) -> float:
    """Returns the population stability index: Σ (p - q) ln(p / q) over the bins' shares."""
    p, q = (np.maximum(counts / counts.sum(), _LEAST_SHARE) for counts in (observed, trained))
    return float((p - q) @ np.log(p / q))


def differ(trained: np.ndarray, observed: np.ndarray) -> bool:
    """Whether the histograms differ beyond chance, by the G-test of two samples.

    PSI alone cannot tell, since a small sample has a high PSI by chance.
    """
    from scipy.special import chdtrc, xlogy

    counts = np.stack([trained, observed])[:, trained + observed > 0]
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    statistic = 2 * xlogy(counts, counts / expected).sum()
    return counts.shape[1] > 1 and chdtrc(counts.shape[1] - 1, statistic) < _CHANCE


def with_share(counts: np.ndarray, place: int, share: float) -> np.ndarray:
    """Returns the counts rescaled so that the bin at index `place` has `share` of the same total.

    The other bins keep their proportions.
    """
    rest = counts.sum() - counts[place]
    if rest <= 0:
        return counts
    changed = counts * (counts.sum() * (1 - share) / rest)
    changed[place] = counts.sum() * share
    return changed


def surplus(trained: np.ndarray, observed: np.ndarray, burst: float) -> np.ndarray:
    """Returns, for each bin, the rows that were observed beyond training's share and beyond chance."""
    expected = trained * observed.sum() / trained.sum()
    if not np.isfinite(burst):  # Nothing is known of how much the counts vary.
        return np.maximum(observed - 2 * expected, 0)
    variances = burst * expected * (1 + observed.sum() / trained.sum())
    return np.maximum(observed - expected - _DEVIATIONS * np.sqrt(variances), 0)


def as_draws(trained: np.ndarray, observed: np.ndarray, burst: float) -> list[np.ndarray]:
    """Returns two histograms of hashed ids, scaled down to their number of independent draws.

    Rows that come in bursts vary as much as fewer rows would (Rao and Scott, 1981). Buckets are
    merged until the draws can fill them.
    """
    histograms = [
        counts * max(1 / burst, min(1, _FEWEST_DRAWS / counts.sum()))
        for counts in (trained, observed)
    ]
    draws = min(counts.sum() for counts in histograms)
    buckets = len(trained)
    while buckets > _FEWEST_BUCKETS and draws < _DRAWS_PER_BUCKET * buckets:
        buckets //= 2
    if draws < 2 * buckets:
        buckets = 1
    return [counts.reshape(-1, buckets).sum(axis=0) for counts in histograms]
