"""A linear model on encoded rows, which is the baseline of a training and the start of a network.

A field is one categorical input, such as an id column or a number's bins, with a weight for each of
its indexes. A pooled field has a list of ids in each row.

Each field's weights have a normal prior, whose variance is the one that makes the field's gradients
likeliest (empirical Bayes). So a rare id is shrunk by its count, and a useless field vanishes. The
bins or values of a number are shrunk towards a curve through them all, since neighbours are alike.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple, Self

import numpy as np

from sqlrec_runtime.features.encoded import Batch, Examples
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.fields import Field
from sqlrec_runtime.features.kinds.base import NULL
from sqlrec_runtime.features.preparing import Prepared
from sqlrec_runtime.metrics.objective import Objective
from sqlrec_runtime.reporting import Meter
from sqlrec_runtime.scoring.scorer import Scorer
from sqlrec_runtime.spec.columns import Bins, Category

_MAX_CELLS = 2**27  # If the rows hold more values than this in all, the fit takes a sample of them.
_MAX_WEIGHTS = 2**27  # No linear model is fitted that would need more weights than about this.
_SWEEPS = 30  # The most passes over all fields
_LEAST_GAIN = 3e-4  # A sweep that changes the loss by less is the last.
_MAX_STEP = 2.0  # The most that one Newton step may move a weight, in logits
_PENALTIES = 10 ** np.arange(-1.5, 4.1, 0.25)  # The L2 penalties among which each field's is chosen
# A log-normal prior on the penalty, which decides for fields that say little: its median, and the
# standard deviation of its logarithm
_USUAL_PENALTY = 20.0
_PENALTY_SPREAD = 2.0
_WEIGHED_IDS = 50_000  # With more ids, the rare ones are sampled to choose the penalty.
# An id is not rare if its rows' curvatures (second derivatives) sum to more than this.
_FREQUENT_CURVATURE = 20
_CHUNK = 16_384  # Rows at a time
_CURVE_PIECES = 12  # The straight pieces of a number's curve
_CURVE_ROWS = 200_000  # The most rows that are read to order a number's bins along its curve


@dataclass
class Linear(Scorer):
    encoder: Encoder
    objective: Objective
    weights: np.ndarray  # (inputs, outputs): the bias, the numbers, then each field's indexes

    def __post_init__(self) -> None:
        fields = [*self.encoder.single, *self.encoder.pooled]
        self._starts = np.cumsum([1 + sum(self.encoder.number_widths), *map(_size, fields)])
        self._places = {field: place for place, field in enumerate(fields)}

    @classmethod
    def zeros(cls, encoder: Encoder, objective: Objective) -> Self:
        inputs = 1 + sum(encoder.number_widths) + sum(map(_size, encoder.fields))
        return cls(encoder, objective, np.zeros((inputs, objective.label.outputs), np.float32))

    @property
    def floats_per_row(self) -> int:
        return (1 + len(self._places)) * self.objective.label.outputs

    @property
    def of_numbers(self) -> np.ndarray:
        """A view of the numbers' weights."""
        return self.weights[1 : self._starts[0]]

    def of_field(self, field: Field) -> np.ndarray:
        """Returns a view of the field's weights, as (indexes, outputs)."""
        place = self._places[field]
        return self.weights[self._starts[place] : self._starts[place + 1]]

    def score(self, batch: Batch) -> np.ndarray:
        ids = batch.ids
        singles = len(self.encoder.single)
        total = self.weights.take(ids.single + self._starts[:singles], axis=0).sum(axis=1)
        total += batch.numbers @ self.of_numbers + self.weights[0]
        if len(ids.items):
            items = self.weights.take(ids.items + self._starts[singles:][ids.item_fields()], axis=0)
            rows = np.repeat(np.arange(len(total)), ids.lengths.sum(axis=1))
            total += _sums(rows, items.T * ids.weights, len(total)).T
        return total


def suits(encoder: Encoder, objective: Objective) -> bool:
    """Whether a linear model can be fitted for this task, and would not be too large."""
    label = objective.label
    is_plain = label.task in ("binary", "multiclass", "regression") and objective.link == "identity"
    # The numbers count squared, since they are solved together in one matrix.
    inputs = sum(map(_size, encoder.fields)) + sum(encoder.number_widths) ** 2
    return is_plain and label.outputs <= 64 and inputs * label.outputs <= _MAX_WEIGHTS


def most_rows(encoder: Encoder, objective: Objective) -> int:
    """The most rows that one fit uses."""
    # The values of one row. The fit's working arrays take about 16 for each output.
    cells = len(encoder.fields) + sum(encoder.number_widths) + 16 * objective.label.outputs
    return max(_MAX_CELLS // cells, 1000)


def wanted_outputs(objective: Objective, labels: np.ndarray) -> np.ndarray:
    """Returns the targets as (outputs, rows): the scaled values, or 1 for each row's class."""
    targets = objective.targets(labels).reshape(len(labels), -1).T
    if objective.label.task == "multiclass":
        targets = targets == np.arange(objective.label.outputs)[:, None]
    return targets * 1.0


def shared_linear(prepared: Prepared, objective: Objective, examples: Examples) -> Linear:
    """Returns the linear model of these examples, which is fitted once and cached in `prepared`.

    A network's start, the trials of a search and the baseline all share it.
    """
    key = ("linear", len(examples.rows), objective.center, objective.spread)
    if key not in prepared.fits:
        prepared.fits[key] = fit_linear(prepared.encoder, objective, examples).weights
    # Any shift in `objective` calibrates a network's logits, and does not apply to these.
    return Linear(prepared.encoder, replace(objective, shift=0.0), prepared.fits[key])


def slopes_of(
    linear: Linear, examples: Examples, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each row's gradient of the log-likelihood, and its curvature, for a model of one output."""
    fit = _Fit(linear.objective, examples, rows)
    fit.logits = linear.outputs(examples.data, rows).T
    fit.settle(freedom=0.0)
    errors, curvatures = fit.slopes()
    return errors[0], curvatures[0]


def fit_linear(encoder: Encoder, objective: Objective, examples: Examples) -> Linear:
    """Fits by Newton steps on one field after another."""
    model = Linear.zeros(encoder, objective)
    rows = np.sort(examples.rows[: most_rows(encoder, objective)])
    fit = _Fit(objective, examples, rows)
    model.weights[0] = fit.logits[:, 0]
    dense = _Numbers(examples.data.data.numbers[rows])
    # Coarse fields come first, so that they take what their finer ids have in common.
    columns = sorted(_columns(encoder, examples, rows), key=lambda each: _size(each.field))
    meter = Meter("Fitting the linear part", len(rows), repeats=True)
    previous_loss = math.inf
    for _ in range(_SWEEPS):
        freedom = dense.step(fit)
        freedom += sum(column.step(fit, model.of_field(column.field)) for column in columns)
        loss = fit.settle(freedom)
        meter.advance(len(rows))
        if abs(previous_loss - loss) < _LEAST_GAIN:
            break
        previous_loss = loss
    # The numbers were centered for the fit.
    model.weights[0] += dense.weights[0] - dense.means @ dense.weights[1:]
    model.of_numbers[:] = dense.weights[1:]
    return model


class _Fit:
    """The state of a fit: each row's logits so far, as (outputs, rows), and their targets."""

    def __init__(self, objective: Objective, examples: Examples, rows: np.ndarray) -> None:
        targets = examples.targets.take(rows)
        label = objective.label
        self._task = label.task
        self._row_weights = None
        if targets.weights is not None:
            self._row_weights = np.float32(targets.weights / targets.weights.mean())
        self._targets = np.ascontiguousarray(wanted_outputs(objective, targets.labels), np.float32)
        prior = objective.prior(targets).astype(np.float32)
        self.logits = np.repeat(prior[:, None], len(rows), axis=1)
        self._noise = 1.0  # The variance of a regression's errors

    def slopes(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the log-likelihood's gradient and a bound on its curvature, both (outputs, rows)."""
        means = self._means()
        errors = self._targets - means
        if self._task == "regression":
            curvatures = np.full_like(errors, 1 / self._noise)
            errors = errors / self._noise
        else:
            curvatures = means * (1 - means)
        if self._row_weights is not None:
            errors = errors * self._row_weights
            curvatures = curvatures * self._row_weights
        return errors, curvatures

    @property
    def damping(self) -> float:
        """The share of a Newton step to take. Several classes move at once, so full steps overshoot."""
        return 0.6 if self._task == "multiclass" else 1.0

    def settle(self, freedom: float) -> float:
        """Ends a sweep: estimates a regression's noise anew, and returns the mean loss.

        `freedom` is the number of degrees of freedom that the sweep's weights used.
        """
        means = self._means()
        count = self.logits.size
        if self._task == "regression":
            squares = np.square(self._targets - means).mean(axis=0)
            square = np.average(squares, weights=self._row_weights)
            self._noise = max(float(square) / max(1 - freedom / count, 0.1), 1e-4)
            return math.log(self._noise) / 2
        chances = (self._targets * means).sum(axis=0)
        if self._task == "binary":
            chances += (1 - self._targets[0]) * (1 - means[0])
        return float(-np.average(np.log(chances + 1e-12), weights=self._row_weights))

    def _means(self) -> np.ndarray:
        if self._task == "regression":
            return self.logits
        if self._task == "binary":
            return 0.5 + 0.5 * np.tanh(0.5 * self.logits)
        powers = np.exp(self.logits - self.logits.max(axis=0))
        return powers / powers.sum(axis=0)


class _Numbers:
    """The weights of the bias and the numbers.

    Numbers may be correlated, so they are solved together.
    """

    def __init__(self, values: np.ndarray) -> None:
        self.means = values.mean(axis=0)
        self._values = np.column_stack([np.ones(len(values), np.float32), values - self.means])
        self._penalty = 1.0
        self.weights = np.zeros((self._values.shape[1], 0))

    def step(self, fit: _Fit) -> float:
        """Takes one Newton step, updates the fit's logits, and returns the degrees of freedom used."""
        errors, curvatures = fit.slopes()
        if not self.weights.size:
            self.weights = np.zeros((self._values.shape[1], len(errors)))
        penalties = np.full(len(self.weights), self._penalty)
        penalties[0] = 1e-3  # The bias is all but free.
        freedom = 0.0
        for output, (error, curvature) in enumerate(zip(errors, curvatures, strict=True)):
            hessian = np.diag(penalties)
            for start in range(0, len(curvature), _CHUNK):
                part = self._values[start : start + _CHUNK]
                hessian += (part.T * curvature[start : start + _CHUNK]) @ part
            inverse = np.linalg.inv(hessian + 1e-6 * np.diag(np.diag(hessian)))
            gradient = error @ self._values - penalties * self.weights[:, output]
            change = fit.damping * inverse @ gradient
            moved = self._values @ np.float32(change)
            share = min(1.0, _MAX_STEP / max(float(moved.std() + abs(moved.mean())), 1e-9))
            self.weights[:, output] += share * change
            fit.logits[output] += share * moved
            freedom += float(np.sum(1 - penalties[1:] * np.diag(inverse)[1:]))
        # MacKay's update, with one number's worth of prior
        self._penalty = (freedom + 1) / (float(np.square(self.weights[1:]).sum()) + 1)
        return freedom


class _Curve:
    """A piecewise linear curve through the indexes of a number's field, such as its bins.

    It is the prior mean of their weights. Each piece's rise has a normal prior.
    """

    def __init__(self, indexes: np.ndarray, values: np.ndarray, size: int) -> None:
        """`values` are the rows' numbers. An index lies at the middle rank of its rows."""
        counts = np.bincount(indexes, minlength=size)
        counts[NULL] = 0
        order = np.argsort(np.bincount(indexes, values, size) / np.maximum(counts, 1))
        ranks = np.empty(size)
        ranks[order] = (np.cumsum(counts[order]) - counts[order] / 2) / max(counts.sum(), 1)
        ramps = np.clip(_CURVE_PIECES * ranks[:, None] - np.arange(_CURVE_PIECES), 0, 1)
        middle = counts @ ramps / max(counts.sum(), 1)
        self._ramps = (ramps - middle) * (counts > 0)[:, None]
        self.heights: np.ndarray | float = 0.0  # (outputs, indexes)

    def refit(self, sums: np.ndarray, curvatures: np.ndarray, penalty: float) -> None:
        """Fits `heights`, given that each index may also leave the curve at the cost of `penalty`."""
        left_to_the_line = penalty / (curvatures + penalty)
        weighed_ramps = self._ramps.T * (curvatures * left_to_the_line)[:, None]
        strengths, axes = np.linalg.eigh(weighed_ramps @ self._ramps)
        strengths = np.maximum(strengths, 0)
        pulls = np.einsum("op,opa->oa", (sums * left_to_the_line) @ self._ramps, axes)
        rises = pulls / (strengths + likeliest_penalty(pulls, strengths)[0])
        self.heights = np.einsum("opa,oa->op", axes, rises) @ self._ramps.T


class _Column(NamedTuple):
    """One field's indexes in the rows of the fit."""

    field: Field
    indexes: np.ndarray
    rows: np.ndarray | None = None  # For a pooled field, the row of each entry of `indexes`
    values: np.ndarray | None = None  # For a pooled field, the weight of each entry
    curve: _Curve | None = None

    def step(self, fit: _Fit, weights: np.ndarray) -> float:
        """Takes one Newton step on `weights` in place, and returns their degrees of freedom."""
        errors, row_curvatures = fit.slopes()
        indexes = self.indexes.astype(np.intp)
        size = len(weights)
        count = errors.shape[1]
        if self.rows is None or self.values is None:
            gradient = _sums(indexes, errors, size)
            bound = curvature = _sums(indexes, row_curvatures, size)
        else:
            gradient = _sums(indexes, errors[:, self.rows] * self.values, size)
            curvature = _sums(indexes, row_curvatures[:, self.rows] * self.values**2, size)
            # A row's ids all move at once, so each takes only its share of the step.
            totals = np.bincount(self.rows, np.abs(self.values), count)[self.rows]
            bound = _sums(
                indexes, row_curvatures[:, self.rows] * np.abs(self.values) * totals, size
            )
        sums = gradient + curvature * weights.T
        prior_mean = 0.0 if self.curve is None else self.curve.heights
        penalty = likeliest_penalty(sums - curvature * prior_mean, curvature)[0]
        if self.curve is not None:
            self.curve.refit(sums, curvature, penalty)
            prior_mean = self.curve.heights
        change = fit.damping * (gradient - penalty * (weights.T - prior_mean)) / (bound + penalty)
        change = np.clip(change, -_MAX_STEP, _MAX_STEP).astype(np.float32)
        weights += change.T
        moved = change.take(indexes, axis=1)
        fit.logits += moved if self.rows is None else _sums(self.rows, moved * self.values, count)
        return float((curvature / (curvature + penalty)).sum())


def likeliest_penalty(sums: np.ndarray, curvatures: np.ndarray) -> tuple[float, float]:
    """Returns the penalty that makes these gradients likeliest, and its gain over having no weights.

    `sums` has each id's gradient at a weight of 0. The gain is in log-likelihood.
    """
    stride = 1 + sums.size // _WEIGHED_IDS
    # The few frequent ids say the most, so only the rare ones are sampled.
    is_kept = (curvatures.ravel() > _FREQUENT_CURVATURE) | (np.arange(sums.size) % stride == 0)
    squares = (sums**2).ravel()[is_kept].astype(np.float32)
    curvatures = curvatures.ravel()[is_kept].astype(np.float32)
    counts = np.where(curvatures > _FREQUENT_CURVATURE, 1, stride).astype(np.float32)
    penalties = _PENALTIES.astype(np.float32)[:, None]
    gains = (squares / (curvatures + penalties) - np.log1p(curvatures / penalties)) @ counts / 2
    best = np.argmax(gains - np.square(np.log(_PENALTIES / _USUAL_PENALTY) / _PENALTY_SPREAD) / 2)
    return float(_PENALTIES[best]), float(gains[best])


def _columns(encoder: Encoder, examples: Examples, rows: np.ndarray) -> Iterator[_Column]:
    data = examples.data
    starts = accumulate(encoder.number_widths, initial=0)
    number_places = {
        number.column: start
        for number, start in zip(encoder.numbers, starts, strict=False)
        if number.size == 1
    }
    for field, indexes in zip(encoder.single, data.by_field(rows), strict=True):
        curve = None
        is_ordered = isinstance(field.feature.category, Bins | Category)
        if is_ordered and field.feature.column in number_places and _size(field) <= _WEIGHED_IDS:
            values = data.data.numbers[rows[:_CURVE_ROWS], number_places[field.feature.column]]
            curve = _Curve(indexes[:_CURVE_ROWS], values, _size(field))
        yield _Column(field, indexes, curve=curve)
    if encoder.pooled:
        ids = data.take(rows).ids
        for place, field in enumerate(encoder.pooled):
            pooled = ids.of_pooled([place])
            owners = np.repeat(np.arange(len(rows)), pooled.lengths[:, 0])
            yield _Column(field, pooled.items, owners, pooled.weights)


def _sums(indexes: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    """Sums each row of `values` by index, into an array of (rows of `values`, size)."""
    return np.stack([np.bincount(indexes, row, size) for row in values])


def _size(field: Field) -> int:
    return field.source.indexer.size
