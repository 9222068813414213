"""XGBoost over the numbers, the small categories and the statistics of ids."""

import json
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import TYPE_CHECKING, Self

import numpy as np

from sqlrec_runtime.families.auto.statistics import Statistic, telling_crosses
from sqlrec_runtime.families.boosters import default_objective, xgboost
from sqlrec_runtime.families.linear import Linear, wanted_outputs
from sqlrec_runtime.features.encoded import Batch, Examples
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.metrics.objective import Objective
from sqlrec_runtime.reporting import Meter
from sqlrec_runtime.scoring.scorer import Scorer
from sqlrec_runtime.spec.columns import Bins
from sqlrec_runtime.store.arrays import add_array, map_array
from sqlrec_runtime.store.store import StoredModel, Upload

if TYPE_CHECKING:
    from xgboost import Booster, DMatrix

_MAX_CELLS = 2**28  # A larger table gives a sample of its rows.
_MAX_ROUNDS = 3000
_PATIENCE = 40
_LEAST_GAIN = 2e-4  # Of the first round's loss
_FEW_IDS = 24  # Up to here, each id of a field is also an input of its own.
_MAX_TARGETS = 6


@dataclass
class TreeInputs:
    encoder: Encoder
    statistics: list[Statistic]

    @classmethod
    def fit(
        cls, linear: Linear | None, objective: Objective, encoder: Encoder, examples: Examples
    ) -> tuple[Self, "DMatrix"]:
        """The inputs, and the training matrix. Crosses are chosen by what `linear` gets wrong."""
        rows = examples.rows[
            : _MAX_CELLS // (4 * len(encoder.fields) + sum(encoder.number_widths) + 100)
        ]
        batch = examples.data.take(rows)
        targets = examples.targets.take(rows)
        wanted = wanted_outputs(objective, targets.labels)
        shares = (
            np.ones(len(rows))
            if targets.weights is None
            else targets.weights / targets.weights.mean()
        )
        kept = np.argsort(-wanted.var(axis=1), kind="stable")[:_MAX_TARGETS]
        centered = wanted[kept] - np.average(wanted[kept], 1, shares)[:, None]
        scaled = centered / np.maximum(centered.std(axis=1, keepdims=True), 1e-9)
        described = _described(encoder)
        crosses: list[tuple[int, ...]] = [(place,) for place in described]
        singles = [place for place in described if place < len(encoder.single)]
        if linear is not None and singles[1:]:
            means = (
                objective.predictions(linear.outputs(examples.data, rows)).reshape(len(rows), -1).T
            )
            means = objective.targets(means) if objective.label.task == "regression" else means
            crosses += telling_crosses(batch, singles, (wanted - means)[kept])
        fitted = [Statistic.fit(each, batch, scaled, shares) for each in crosses]
        inputs = cls(encoder, [each for each, _ in fitted])
        values = inputs._joined(batch, [own for _, own in fitted])
        del fitted
        return inputs, xgboost().QuantileDMatrix(
            values, objective.targets(targets.labels), weight=shares
        )

    def of(self, batch: Batch) -> np.ndarray:
        return self._joined(batch, [each.of(batch) for each in self.statistics])

    def _joined(self, batch: Batch, statistics: list[np.ndarray]) -> np.ndarray:
        ids = batch.ids
        parts = [batch.numbers]
        encoder = self.encoder
        numbers = {each.column for each in encoder.numbers}
        for place, each in enumerate(encoder.single):
            size = each.source.indexer.size
            if each.feature.column not in numbers:
                codes = ids.single[:, place, None]
                is_ordered = each.feature.category.type in ("bins", "calendar")
                parts += [codes] if is_ordered else [codes == np.arange(size)] * (size <= _FEW_IDS)
        for place, each in enumerate(encoder.pooled):
            if (size := each.source.indexer.size) <= 2 * _FEW_IDS:
                own = ids.of_pooled([place])
                cells = np.zeros((len(ids.single), size), np.float32)
                cells[np.repeat(np.arange(len(cells)), own.lengths[:, 0]), own.items] = 1
                parts.append(cells)
        # Trees need many splits to add up small effects, so they are also given the sum.
        if means := [
            each
            for s, each in zip(self.statistics, statistics, strict=True)
            if s.places[0] < len(encoder.single)
        ]:
            parts.append(reduce(np.add, (each[:, 1:] for each in means)))
        return np.concatenate(
            [np.zeros((len(ids.single), 1)), *parts, *statistics], axis=1, dtype=np.float32
        )


@dataclass
class Trees(Scorer):
    encoder: Encoder
    objective: Objective
    inputs: TreeInputs
    booster: "Booster"
    _turn: threading.Lock = field(default_factory=threading.Lock)

    def score(self, batch: Batch) -> np.ndarray:
        values = self.inputs.of(batch)
        with self._turn:  # Each call uses all cores.
            return self.booster.inplace_predict(values, predict_type="margin", strict_shape=True)

    def save(self, upload: Upload) -> None:
        upload.add("trees/booster.ubj", bytes(self.booster.save_raw("ubj")))
        upload.add(
            "trees/statistics.json", json.dumps([s.places for s in self.inputs.statistics]).encode()
        )
        for number, each in enumerate(self.inputs.statistics):
            add_array(upload, f"trees/{number}.keys.npy", each.keys)
            add_array(upload, f"trees/{number}.values.npy", each.values)

    @classmethod
    def load(cls, stored: StoredModel, encoder: Encoder, objective: Objective) -> Self:
        statistics = [
            Statistic(
                tuple(places),
                *(map_array(stored, f"trees/{n}.{part}.npy") for part in ("keys", "values")),
            )
            for n, places in enumerate(stored.json("trees/statistics.json"))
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
    """Boosts for `rounds`, or until the held-out loss stops falling."""
    label = objective.label
    rows = matrix.num_row()
    parameters = {
        "objective": default_objective(label),
        "num_class": label.outputs * (label.task == "multiclass"),
        "eta": 0.05 if rows < 100_000 else 0.1,
        "min_child_weight": min(1 + rows / 10_000, 30),
        "lambda": 5,
        "subsample": 0.8,
        "colsample_bynode": 0.4,
        **settings,
    }
    checked = None
    if held_out is not None and rounds is None:
        some = held_out.rows[:100_000]
        targets = held_out.targets.take(some)
        values = inputs.of(held_out.data.take(some))
        checked = xgboost().QuantileDMatrix(
            values, objective.targets(targets.labels), weight=targets.weights, ref=matrix
        )
    booster = xgboost().Booster(parameters, [matrix, *([] if checked is None else [checked])])
    meter = Meter("Boosting", rows, repeats=True)
    least = np.inf
    best = 0
    margin = 0.0
    for done in range(1, (rounds or _MAX_ROUNDS) + 1):
        booster.update(matrix, done - 1)
        meter.advance(rows)
        loss = -done if checked is None else float(booster.eval(checked).rpartition(":")[2])
        margin = margin or _LEAST_GAIN * abs(loss)
        if loss < least - margin:
            least = loss
            best = done
        if done - best >= _PATIENCE or time.monotonic() > deadline:
            break
    return Trees(inputs.encoder, objective, inputs, booster[:best])


def _described(encoder: Encoder) -> list[int]:
    """The places of the fields that get statistics. Trees can split a small number by its value."""
    numbers = {each.column for each in encoder.numbers}
    return [
        place
        for place, each in enumerate([*encoder.single, *encoder.pooled])
        if not isinstance(each.feature.category, Bins)
        and (each.feature.column not in numbers or each.source.indexer.size > 2 * _FEW_IDS)
    ]
