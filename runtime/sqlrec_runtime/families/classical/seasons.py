"""The seasons of a series, which STL (Cleveland et al., 1990) takes out one after another."""

import numpy as np
import pandas as pd

# In steps. No longer season is looked for, since STL's time grows with a season's length.
_LONGEST_USUAL_SEASON = 1500
# The correlation with itself, one period earlier, that a series needs to have that season.
# Repeating a weaker season adds more noise than it explains.
_LEAST_CORRELATION = 0.3


def seasons_of(
    series: np.ndarray, periods: list[int], only_if_present: bool
) -> list[tuple[int, np.ndarray]]:
    """Returns each period, in steps, with its seasonal component, which is as long as the series.

    With `only_if_present`, periods that the series does not show are skipped.
    """
    from statsmodels.tsa.seasonal import STL

    rest = series
    seasons = []
    for period in periods:
        if only_if_present and not _has_season(rest, period):
            continue
        season = STL(rest, period=period).fit().seasonal
        seasons.append((period, season))
        rest = rest - season
    return seasons


def _has_season(series: np.ndarray, period: int) -> bool:
    """Whether the series, less its trend, resembles itself one period earlier."""
    if period > _LONGEST_USUAL_SEASON or len(series) < 2 * period:
        return False
    steps = np.arange(len(series))
    level = series - np.polyval(np.polyfit(steps, series, 1), steps)
    trend = pd.Series(level).rolling(period, min_periods=1, center=True).mean().to_numpy()
    swings = level - trend
    if swings.std() <= 1e-9 * np.abs(series).max():  # A straight line leaves only rounding.
        return False
    earlier = swings[:-period]
    later = swings[period:]
    return bool(
        earlier @ later > _LEAST_CORRELATION * np.linalg.norm(earlier) * np.linalg.norm(later)
    )
