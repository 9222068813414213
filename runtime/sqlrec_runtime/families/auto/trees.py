"""The tree member of an Auto model: XGBoost over numbers, small categories and statistics of ids.

statistics.py computes each id's count and mean target. A single field has one id in each row, and a
pooled field has a list. A field's *place* is its position in a list of all single fields and then
all pooled ones.
"""

import json
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import TYPE_CHECKING, Self

import numpy as np

from sqlrec_runtime.families.auto.statistics import Statistic, informative_crosses
from sqlrec_runtime.families.boosters import default_objective, xgboost
from sqlrec_runtime.families.linear import Linear, wanted_outputs
from sqlrec_runtime.features.encoded import Batch, Examples
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.metrics.objective import Objective
from sqlrec_runtime.reporting import Meter
from sqlrec_runtime.scoring.scorer import Scorer
from sqlrec_runtime.spec.columns import Bins
from sqlrec_runtime.store.arrays import add_array, map_array
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.store.upload import Upload

if TYPE_CHECKING:
    from xgboost import Booster, DMatrix

_MAX_CELLS = 2**28  # If the inputs would have more values than this, the rows are sampled.
_MAX_ROUNDS = 3000  # Of boosting, if nothing stops it sooner
_PATIENCE = 40  # Boosting stops after this many rounds with no gain.
_LEAST_GAIN = 2e-4  # The smallest gain that counts, as a share of the first round's loss
# In a field with at most this many ids, or a pooled one with twice as many, each id is also an input
# of its own.
_FEW_IDS = 24
_MAX_TARGETS = 6  # Statistics are kept for this many outputs: those that vary most.
_MAX_VALIDATION_ROWS = 100_000  # The most held-out rows by which boosting decides when to stop


@dataclass
class TreeInputs:
    """Turns encoded rows into the matrix of numbers that the trees read."""

    encoder: Encoder
    statistics: list[Statistic]

    @classmethod
    def fit(
        cls, linear: Linear | None, objective: Objective, encoder: Encoder, examples: Examples
    ) -> tuple[Self, "DMatrix"]:
        """Fits the statistics, and returns the inputs with XGBoost's matrix of the training rows.

        Crosses of fields are chosen by what `linear` gets wrong.
        """
        # A rough count of the inputs: 4 for each field, the numbers, and 100 for the crosses.
        estimated_width = 4 * len(encoder.fields) + sum(encoder.number_widths) + 100
        rows = examples.rows[: _MAX_CELLS // estimated_width]
        batch = examples.data.take(rows)
        targets = examples.targets.take(rows)
        true_outputs = wanted_outputs(objective, targets.labels)
        shares = (
            np.ones(len(rows))
            if targets.weights is None
            else targets.weights / targets.weights.mean()
        )
        top_outputs = np.argsort(-true_outputs.var(axis=1), kind="stable")[:_MAX_TARGETS]
        centered = (
            true_outputs[top_outputs]
            - np.average(true_outputs[top_outputs], axis=1, weights=shares)[:, None]
        )
        scaled = centered / np.maximum(centered.std(axis=1, keepdims=True), 1e-9)
        described = _fields_with_statistics(encoder)
        crosses: list[tuple[int, ...]] = [(place,) for place in described]
        singles = [place for place in described if place < len(encoder.single)]
        if linear is not None and len(singles) > 1:
            means = (
                objective.predictions(linear.outputs(examples.data, rows)).reshape(len(rows), -1).T
            )
            means = objective.targets(means) if objective.label.task == "regression" else means
            crosses += informative_crosses(batch, singles, (true_outputs - means)[top_outputs])
        fitted = [Statistic.fit(cross, batch, scaled, shares) for cross in crosses]
        inputs = cls(encoder, [statistic for statistic, _ in fitted])
        values = inputs._joined(batch, [features for _, features in fitted])
        del fitted
        return inputs, xgboost().QuantileDMatrix(
            values, objective.targets(targets.labels), weight=shares
        )

    def of(self, batch: Batch) -> np.ndarray:
        """Returns the matrix (rows, inputs) for rows that the statistics were not fitted on."""
        return self._joined(batch, [statistic.of(batch) for statistic in self.statistics])

    def _joined(self, batch: Batch, statistics: list[np.ndarray]) -> np.ndarray:
        """Sets the numbers, the indicators of small fields and the given statistics side by side."""
        ids = batch.ids
        parts = [batch.numbers]
        encoder = self.encoder
        number_columns = {number.column for number in encoder.numbers}
        for place, single in enumerate(encoder.single):
            if single.feature.column in number_columns:
                continue
            size = single.source.indexer.size
            codes = ids.single[:, place, None]
            if single.feature.category.type in ("bins", "calendar"):  # These codes have an order.
                parts.append(codes)
            elif size <= _FEW_IDS:
                parts.append(codes == np.arange(size))
        for place, pooled in enumerate(encoder.pooled):
            size = pooled.source.indexer.size
            if size <= 2 * _FEW_IDS:
                lists = ids.of_pooled([place])
                cells = np.zeros((len(ids.single), size), np.float32)
                cells[np.repeat(np.arange(len(cells)), lists.lengths[:, 0]), lists.items] = 1
                parts.append(cells)
        # Trees need many splits to add up small effects, so they are also given the sum of the means.
        means = [
            features[:, 1:]
            for statistic, features in zip(self.statistics, statistics, strict=True)
            if statistic.places[0] < len(encoder.single)
        ]
        if means:
            parts.append(reduce(np.add, means))
        # The column of zeros keeps the matrix from being empty.
        return np.concatenate(
            [np.zeros((len(ids.single), 1)), *parts, *statistics], axis=1, dtype=np.float32
        )


@dataclass
class Trees(Scorer):
    encoder: Encoder
    objective: Objective
    inputs: TreeInputs
    booster: "Booster"
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def score(self, batch: Batch) -> np.ndarray:
        values = self.inputs.of(batch)
        with self._lock:  # Each call uses all cores.
            return self.booster.inplace_predict(values, predict_type="margin", strict_shape=True)

    def save(self, upload: Upload) -> None:
        upload.add("trees/booster.ubj", bytes(self.booster.save_raw("ubj")))
        places = [statistic.places for statistic in self.inputs.statistics]
        upload.add("trees/statistics.json", json.dumps(places).encode())
        for number, statistic in enumerate(self.inputs.statistics):
            add_array(upload, f"trees/{number}.keys.npy", statistic.keys)
            add_array(upload, f"trees/{number}.values.npy", statistic.values)

    @classmethod
    def load(cls, stored: StoredModel, encoder: Encoder, objective: Objective) -> Self:
        statistics = [
            Statistic(
                tuple(places),
                *(map_array(stored, f"trees/{number}.{part}.npy") for part in ("keys", "values")),
            )
            for number, places in enumerate(stored.json("trees/statistics.json"))
        ]
        booster = xgboost().Booster(model_file=bytearray(stored.read("trees/booster.ubj")))
        return cls(encoder, objective, TreeInputs(encoder, statistics), booster)


def boost(
    inputs: TreeInputs,
    matrix: "DMatrix",
    objective: Objective,
    settings: Mapping[str, object],
    held_out: Examples | None,
    rounds: int | None,
    deadline: float,
) -> Trees:
    """Boosts for `rounds`, or else until the held-out loss stops falling, but not past `deadline`."""
    label = objective.label
    rows = matrix.num_row()
    parameters = {
        "objective": default_objective(label),
        "num_class": label.outputs if label.task == "multiclass" else 0,
        "eta": 0.05 if rows < 100_000 else 0.1,
        "min_child_weight": min(1 + rows / 10_000, 30),
        "lambda": 5,
        "subsample": 0.8,
        "colsample_bynode": 0.4,
        **settings,
    }
    validation = None
    if held_out is not None and rounds is None:
        rows_to_check = held_out.rows[:_MAX_VALIDATION_ROWS]
        targets = held_out.targets.take(rows_to_check)
        values = inputs.of(held_out.data.take(rows_to_check))
        validation = xgboost().QuantileDMatrix(
            values, objective.targets(targets.labels), weight=targets.weights, ref=matrix
        )
    booster = xgboost().Booster(parameters, [matrix, *([] if validation is None else [validation])])
    meter = Meter("Boosting", rows, repeats=True)
    best_loss = np.inf
    best_round = 0
    margin = 0.0
    for done in range(1, (rounds or _MAX_ROUNDS) + 1):
        booster.update(matrix, done - 1)
        meter.advance(rows)
        # Without validation rows, every round counts as a gain.
        loss = -done if validation is None else float(booster.eval(validation).rpartition(":")[2])
        margin = margin or _LEAST_GAIN * abs(loss)  # The first round sets it.
        if loss < best_loss - margin:
            best_loss = loss
            best_round = done
        if done - best_round >= _PATIENCE or time.monotonic() > deadline:
            break
    return Trees(inputs.encoder, objective, inputs, booster[:best_round])


def _fields_with_statistics(encoder: Encoder) -> list[int]:
    """Returns the places of the fields that get statistics.

    Bins, and numeric columns with few distinct values, get none: trees can split those by value.
    """
    numbers = {candidate.column for candidate in encoder.numbers}
    return [
        place
        for place, candidate in enumerate([*encoder.single, *encoder.pooled])
        if not isinstance(candidate.feature.category, Bins)
        and (
            candidate.feature.column not in numbers or candidate.source.indexer.size > 2 * _FEW_IDS
        )
    ]
