"""How far one histogram is from another, and whether chance could explain it."""

import numpy as np

_LEAST_SHARE = 1e-4  # Stands in for an empty bin, whose logarithm has no value.
_CHANCE = 1e-5  # A report has many columns, and runs every night.
_FEWEST_DRAWS = 50  # However bursty, this many rows count in full, or a collapse could not show.
_DRAWS_PER_BUCKET = 20  # With fewer, chance alone would give a high PSI.
_FEWEST_BUCKETS = 8
_DEVIATIONS = 3  # By so many standard deviations, a count may exceed its expectation.


def psi(trained: np.ndarray, found: np.ndarray) -> float:
    """The population stability index: Σ (p - q) ln(p / q) over the bins' shares."""
    p, q = (np.maximum(counts / counts.sum(), _LEAST_SHARE) for counts in (found, trained))
    return float((p - q) @ np.log(p / q))


def differ(trained: np.ndarray, found: np.ndarray) -> bool:
    """The G-test of two samples. A small one has a high PSI by chance alone."""
    from scipy.special import chdtrc, xlogy

    counts = np.stack([trained, found])[:, trained + found > 0]
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    statistic = 2 * xlogy(counts, counts / expected).sum()
    return counts.shape[1] > 1 and chdtrc(counts.shape[1] - 1, statistic) < _CHANCE


def with_share(counts: np.ndarray, place: int, share: float) -> np.ndarray:
    """The same total, of which one bin has `share`. The others keep their proportions."""
    rest = counts.sum() - counts[place]
    if rest <= 0:
        return counts
    changed = counts * (counts.sum() * (1 - share) / rest)
    changed[place] = counts.sum() * share
    return changed


def surplus(trained: np.ndarray, found: np.ndarray, burst: float) -> np.ndarray:
    """For each bin, the rows that `found` has beyond training's share and beyond chance."""
    expected = trained * found.sum() / trained.sum()
    if not np.isfinite(burst):  # Nothing is known of how they vary.
        return np.maximum(found - 2 * expected, 0)
    variances = burst * expected * (1 + found.sum() / trained.sum())
    return np.maximum(found - expected - _DEVIATIONS * np.sqrt(variances), 0)


def as_draws(trained: np.ndarray, found: np.ndarray, burst: float) -> list[np.ndarray]:
    """Two histograms of hashed ids in independent draws, with no more buckets than those can fill.

    Rows that come in bursts vary as much as fewer rows would (Rao and Scott, 1981).
    """
    histograms = [
        counts * max(1 / burst, min(1, _FEWEST_DRAWS / counts.sum())) for counts in (trained, found)
    ]
    draws = min(counts.sum() for counts in histograms)
    buckets = len(trained)
    while buckets > _FEWEST_BUCKETS and draws < _DRAWS_PER_BUCKET * buckets:
        buckets //= 2
    if draws < 2 * buckets:
        buckets = 1
    return [counts.reshape(-1, buckets).sum(axis=0) for counts in histograms]
