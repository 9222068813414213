"""Target encoding for an Auto model's trees, which cannot split on ids well.

A statistic gives each id of a field, or each combination of ids of several fields (a cross), its
count and its mean target. The training rows are dealt into folds, and a row's statistics come from
the other folds, so that its own label is not among them. These are not the folds of choosing.py.

A *field* is one categorical input of the model, such as the user's id. A single field has one id in
each row, and a pooled field has a list. A field's *place* is its position in a list of all single
fields and then all pooled ones.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np

from sqlrec_runtime.families.linear import likeliest_penalty
from sqlrec_runtime.features.encoded import Batch

_FOLDS = 8  # Training row r is in fold r % _FOLDS.
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # An odd multiplier that hashes several ids into one key
# The search for crosses looks at no more rows and fields than these.
_SCREENED_ROWS = 150_000
_SCREENED_FIELDS = 32
_MAX_CROSSES = 24  # The most crosses that get a statistic
_EXTENDED = 3  # The first few crosses that are taken are also tried with one more field.
# The gain in log-likelihood that a cross needs. It is more than chance gives the best of some
# hundred pairs.
_LEAST_GAIN = 4.0


@dataclass(frozen=True)
class Statistic:
    """The count and the mean targets of each id of one field, or of one cross of fields."""

    places: tuple[int, ...]  # One or more single fields, or one pooled field
    keys: np.ndarray  # Sorted: an id's index, or a hash of several
    values: np.ndarray  # (keys, 1 + outputs): the count, and then the means, shrunk towards 0

    @classmethod
    def fit(
        cls, places: tuple[int, ...], batch: Batch, targets: np.ndarray, shares: np.ndarray
    ) -> tuple[Self, np.ndarray]:
        """Returns the statistic, and the out-of-fold features of the batch's rows.

        `targets` has the shape (outputs, rows), and is standardized. `shares` holds the rows'
        weights.
        """
        row_keys, rows = _keys(places, batch)
        keys, codes = np.unique(row_keys, return_inverse=True)
        cells = codes * _FOLDS + rows % _FOLDS
        # The sums of the weights and of each target, for each pair of a key and a fold
        fold_totals = np.stack(
            [
                np.bincount(cells, amounts[rows], len(keys) * _FOLDS)
                for amounts in (shares, *(targets * shares))
            ]
        )
        totals = fold_totals.reshape(len(fold_totals), -1, _FOLDS).sum(axis=2)
        prior = likeliest_penalty(totals[1:], np.broadcast_to(totals[0], totals[1:].shape))[0]
        # Trees learn how far to trust a mean from its count, so it is shrunk only a little.
        prior = min(max(prior, 1.0), 20.0)
        out_of_fold = totals[:, codes] - fold_totals[:, cells]
        features = _per_row(
            _features(out_of_fold, prior), rows, len(shares), _is_pooled(places, batch)
        )
        # To the trees, a new row's count must look like those that they learned from.
        totals[0] = np.where(totals[0] > 1, totals[0] * (1 - 1 / _FOLDS), totals[0])
        return cls(places, keys, _features(totals, prior)), features

    def of(self, batch: Batch) -> np.ndarray:
        """Returns the features of new rows. A key that training never met gets zeros."""
        row_keys, rows = _keys(self.places, batch)
        values = np.zeros((len(row_keys), self.values.shape[1]), np.float32)
        if len(self.keys):
            positions = np.minimum(self.keys.searchsorted(row_keys), len(self.keys) - 1)
            values = self.values[positions] * (self.keys[positions] == row_keys)[:, None]
        return _per_row(values, rows, len(batch.numbers), _is_pooled(self.places, batch))


def informative_crosses(
    batch: Batch, places: Sequence[int], errors: np.ndarray
) -> Iterator[tuple[int, ...]]:
    """Yields the crosses of these fields that explain the errors of a linear model, best first.

    Most are pairs, and a few are longer. `errors` has the shape (outputs, rows). Each cross that is
    taken removes its part of the errors, so the next must explain something else.
    """
    single = batch.ids.single[:_SCREENED_ROWS]
    errors = errors[:, :_SCREENED_ROWS].astype(np.float64)
    errors /= max(errors.std(), 1e-9)
    columns = {place: np.ascontiguousarray(single[:, place]) for place in places[:_SCREENED_FIELDS]}

    def weigh(cross: tuple[int, ...]) -> tuple[float, np.ndarray, np.ndarray]:
        """Returns the cross's gain, the effect of each of its keys, and each row's key number."""
        codes = np.unique(_hashed_keys([columns[place] for place in cross]), return_inverse=True)[1]
        counts = np.bincount(codes)
        sums = np.stack([np.bincount(codes, output_errors) for output_errors in errors])
        is_repeated = counts > 1  # A single row's error says nothing of the cross.
        repeated = sums[:, is_repeated]
        penalty, gain = likeliest_penalty(
            repeated, np.broadcast_to(counts[is_repeated], repeated.shape)
        )
        return gain, sums * is_repeated / (counts + penalty), codes

    waiting: dict[tuple[int, ...], float] = {
        pair: weigh(pair)[0] for pair in combinations(sorted(columns), 2)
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
            if len(taken) <= _EXTENDED:
                longer = {tuple(sorted({*cross, place})) for place in columns} - taken
                waiting |= {extended: weigh(extended)[0] for extended in sorted(longer)}


def _is_pooled(places: tuple[int, ...], batch: Batch) -> bool:
    return places[0] >= batch.ids.single.shape[1]


def _keys(places: tuple[int, ...], batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    """Returns the key of each id or combination in the batch, and the row that it is in."""
    ids = batch.ids
    rows = np.arange(len(batch.numbers))
    if not _is_pooled(places, batch):
        return _hashed_keys([ids.single[:, place] for place in places]), rows
    lists = ids.of_pooled([places[0] - ids.single.shape[1]])
    return _hashed_keys([lists.items]), np.repeat(rows, lists.lengths[:, 0])


def _hashed_keys(columns: list[np.ndarray]) -> np.ndarray:
    keys = columns[0].astype(np.uint64)
    for column in columns[1:]:
        keys = keys * _MIXER + column.astype(np.uint64)
    return keys


def _features(totals: np.ndarray, prior: float) -> np.ndarray:
    """Turns sums of shape (1 + outputs, keys) into each key's count and shrunk means."""
    return np.column_stack([totals[0], *(totals[1:] / (totals[0] + prior))]).astype(np.float32)


def _per_row(values: np.ndarray, rows: np.ndarray, count: int, is_pooled: bool) -> np.ndarray:
    """Returns the features of each row.

    A list of ids gets its length, and the means over its ids.
    """
    if not is_pooled:
        return values
    lengths = np.bincount(rows, minlength=count)
    means = (np.bincount(rows, column, count) / np.maximum(lengths, 1) for column in values.T)
    return np.column_stack([lengths, *means]).astype(np.float32)
