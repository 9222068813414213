"""How far one histogram is from another, and whether chance could explain it."""

import numpy as np

_LEAST_SHARE = 1e-4  # Stands in for an empty bin, whose logarithm has no value.
_CHANCE = 1e-5  # A report has many columns, and runs every night.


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
