"""What trees lack on ids: how often an id, or a combination of ids, occurs, and its mean target.

A training row's statistics come from the other folds, so that its own label is not among them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np

from sqlrec_runtime.families.linear import likeliest_penalty
from sqlrec_runtime.features.encoded import Batch

_FOLDS = 8
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_SCREENED_ROWS = 150_000
_SCREENED_FIELDS = 32
_MAX_CROSSES = 24
_EXTENDED = 3
_LEAST_GAIN = 4.0  # In log-likelihood: more than chance gives the best of some hundred pairs


@dataclass(frozen=True)
class Statistic:
    places: tuple[int, ...]  # Among the single fields, or after them one pooled field
    keys: np.ndarray  # Sorted
    values: np.ndarray  # For each key: its count, then its shrunk means

    @classmethod
    def fit(
        cls, places: tuple[int, ...], batch: Batch, targets: np.ndarray, shares: np.ndarray
    ) -> tuple[Self, np.ndarray]:
        """The statistic, and these rows' out-of-fold features. `targets` is (outputs, rows), standardized."""
        found, rows = _keys(places, batch)
        keys, codes = np.unique(found, return_inverse=True)
        cells = codes * _FOLDS + rows % _FOLDS
        parts = np.stack(
            [
                np.bincount(cells, each[rows], len(keys) * _FOLDS)
                for each in (shares, *(targets * shares))
            ]
        )
        totals = parts.reshape(len(parts), -1, _FOLDS).sum(axis=2)
        prior = likeliest_penalty(totals[1:], np.broadcast_to(totals[0], totals[1:].shape))[0]
        # Trees learn how far to trust a mean from its count, so it is shrunk only a little.
        prior = min(max(prior, 1.0), 20.0)
        others = totals[:, codes] - parts[:, cells]
        own = _per_row(_features(others, prior), rows, len(shares), _is_pooled(places, batch))
        # To the trees, a new row's count must look like those that they learned from.
        totals[0] = np.where(totals[0] > 1, totals[0] * (1 - 1 / _FOLDS), totals[0])
        return cls(places, keys, _features(totals, prior)), own

    def of(self, batch: Batch) -> np.ndarray:
        found, rows = _keys(self.places, batch)
        values = np.zeros((len(found), self.values.shape[1]), np.float32)
        if len(self.keys):
            at = np.minimum(self.keys.searchsorted(found), len(self.keys) - 1)
            values = self.values[at] * (self.keys[at] == found)[:, None]
        return _per_row(values, rows, len(batch.numbers), _is_pooled(self.places, batch))


def telling_crosses(
    batch: Batch, places: Sequence[int], errors: np.ndarray
) -> Iterator[tuple[int, ...]]:
    """The pairs, and some triples, of these fields that explain what a linear model has left.

    `errors` is (outputs, rows). Each cross that is taken removes its part of them.
    """
    single = batch.ids.single[:_SCREENED_ROWS]
    errors = errors[:, :_SCREENED_ROWS].astype(np.float64)
    errors /= max(errors.std(), 1e-9)
    columns = {each: np.ascontiguousarray(single[:, each]) for each in places[:_SCREENED_FIELDS]}

    def weigh(cross: tuple[int, ...]) -> tuple[float, np.ndarray, np.ndarray]:
        codes = np.unique(_mixed([columns[each] for each in cross]), return_inverse=True)[1]
        counts = np.bincount(codes)
        sums = np.stack([np.bincount(codes, each) for each in errors])
        is_repeated = counts > 1  # A single row's error says nothing of the cross.
        repeated = sums[:, is_repeated]
        penalty, gain = likeliest_penalty(
            repeated, np.broadcast_to(counts[is_repeated], repeated.shape)
        )
        return gain, sums * is_repeated / (counts + penalty), codes

    waiting: dict[tuple[int, ...], float] = {
        each: weigh(each)[0] for each in combinations(sorted(columns), 2)
    }
    taken: set[tuple[int, ...]] = set()
    while len(taken) < _MAX_CROSSES and max(waiting.values(), default=0) > _LEAST_GAIN:
        cross = max(waiting, key=waiting.__getitem__)
        del waiting[cross]
        gain, effects, codes = weigh(cross)
        if gain > _LEAST_GAIN:
            yield cross
            taken.add(cross)
            errors -= effects[:, codes]
            errors /= max(errors.std(), 1e-9)
            longer = {tuple(sorted({*cross, each})) for each in columns} - taken
            waiting |= {each: weigh(each)[0] for each in sorted(longer) if len(taken) <= _EXTENDED}


def _is_pooled(places: tuple[int, ...], batch: Batch) -> bool:
    return places[0] >= batch.ids.single.shape[1]


def _keys(places: tuple[int, ...], batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    """The key of each id or combination, and the row that it is in."""
    ids = batch.ids
    rows = np.arange(len(batch.numbers))
    if not _is_pooled(places, batch):
        return _mixed([ids.single[:, each] for each in places]), rows
    own = ids.of_pooled([places[0] - ids.single.shape[1]])
    return _mixed([own.items]), np.repeat(rows, own.lengths[:, 0])


def _mixed(columns: list[np.ndarray]) -> np.ndarray:
    keys = columns[0].astype(np.uint64)
    for column in columns[1:]:
        keys = keys * _MIXER + column.astype(np.uint64)
    return keys


def _features(totals: np.ndarray, prior: float) -> np.ndarray:
    return np.column_stack([totals[0], *(totals[1:] / (totals[0] + prior))]).astype(np.float32)


def _per_row(values: np.ndarray, rows: np.ndarray, count: int, is_pooled: bool) -> np.ndarray:
    """Of a list: its length, and the means over its ids."""
    if not is_pooled:
        return values
    lengths = np.bincount(rows, minlength=count)
    means = (np.bincount(rows, each, count) / np.maximum(lengths, 1) for each in values.T)
    return np.column_stack([lengths, *means]).astype(np.float32)
