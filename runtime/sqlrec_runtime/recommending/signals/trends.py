"""Updates a model's statistics of what sells with live events, which came after its training.

The statistics are each item's share of the sales, with older sales fading by several half-lives.

The live events may be only a part of what has happened: the server may have started late, or get a
share of the traffic. So they never push out more of the training's events than they replace. If
they are all that happened, the shares are those that a new training would count.
"""

import math
from dataclasses import replace

import numpy as np

from sqlrec_runtime.recommending.signals.items import (
    ALL_EVENTS,
    HALF_LIVES,
    NEVER,
    OLDEST_DAYS,
    SELLING,
    ItemSignals,
    trend_columns,
)

# The statistic that sets the new "now". If its training events count half as much as they did,
# then one half-life, a week, is taken to have passed.
_PACE = "item_share_7d"


class Trends:
    """Faded counts of the live events. Its memory does not grow with their number."""

    def __init__(self, trained: ItemSignals) -> None:
        assert trained.now is not None
        self._trained = trained
        self._trained_now = trained.now
        self._now = trained.now  # The day of the latest event
        item_count = len(trained.selling)
        self._counts = {name: np.zeros(item_count) for name in trained.fadings}
        self._last_sales = np.full(item_count, -np.inf)

    def add(self, items: np.ndarray, days: np.ndarray, is_goal: np.ndarray) -> None:
        """Counts events, given their items' numbers, their times in days, and whether each is a sale."""
        now = max(self._now, float(days.max(initial=-np.inf)))
        for name, counts in self._counts.items():
            half_life = self._trained.fadings[name].half_life
            counts *= 2 ** ((self._now - now) / half_life)
            is_counted = is_goal | (name == ALL_EVENTS)
            np.add.at(counts, items[is_counted], np.exp2((days[is_counted] - now) / half_life))
        np.maximum.at(self._last_sales, items[is_goal], days[is_goal])
        self._now = now

    def signals(self) -> ItemSignals:
        """Returns the training's statistics, updated with the events so far."""
        trained = self._trained
        columns = dict(trained.columns)
        for name in self._counts.keys() & columns.keys():
            columns[name] = self._share(name, columns[name])
        columns |= trend_columns(columns)
        elapsed = -HALF_LIVES["7d"] * math.log2(max(self._part_left(_PACE), 1e-30))
        idle = np.minimum(columns["item_idle_days"] + elapsed, self._now - self._last_sales)
        columns["item_idle_days"] = np.minimum(idle, NEVER).astype(np.float32)
        columns["item_age_days"] = np.minimum(columns["item_age_days"] + elapsed, OLDEST_DAYS)
        return replace(
            trained,
            columns=columns,
            selling=self._share(SELLING, trained.selling),
            has_stopped=trained.has_stopped & np.isinf(self._last_sales),
            now=self._trained_now + elapsed,
        )

    def _share(self, name: str, trained_shares: np.ndarray) -> np.ndarray:
        """Returns each item's share of the training's faded events and the live ones together."""
        trained_weight = self._part_left(name) * self._trained.fadings[name].total
        totals = trained_weight * trained_shares.astype(np.float64) + self._counts[name]
        return (totals / max(totals.sum(), 1e-30)).astype(np.float32)

    def _part_left(self, name: str) -> float:
        """Returns the factor by which the training's events still count.

        They fade with time, but lose no more weight than the live events have brought.
        """
        half_life, total = self._trained.fadings[name]
        by_time = 2 ** ((self._trained_now - self._now) / half_life)
        return max(by_time, 1 - float(self._counts[name].sum()) / max(total, 1e-30))
