"""The objective of a model with several labels: the sum of each one's own."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sqlrec_runtime.data.labels import Targets
from sqlrec_runtime.metrics.objective import Objective
from sqlrec_runtime.spec.columns import Label
from sqlrec_runtime.spec.models.settings import TrainSettings


@dataclass
class MultitaskObjective(Objective):
    """Labels have a column each, with NaN where a row lacks that one."""

    each: tuple[Objective, ...] = ()

    @property
    def parts(self) -> list[tuple[Objective, slice]]:
        ends = np.cumsum([part.label.outputs for part in self.each]).tolist()
        return [
            (part, slice(end - part.label.outputs, end))
            for part, end in zip(self.each, ends, strict=True)
        ]

    def prior(self, training: Targets) -> np.ndarray:
        pairs = zip(self.each, _known(training), strict=True)
        return np.concatenate([part.prior(targets) for part, targets in pairs])

    def targets(self, labels: np.ndarray) -> np.ndarray:
        return np.column_stack(
            [part.targets(labels[:, index]) for index, part in enumerate(self.each)]
        )

    def row_losses(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        total = np.zeros(len(outputs))
        for index, (part, own) in enumerate(self.parts):
            known = ~np.isnan(labels[:, index])
            total[known] += part.row_losses(outputs[known, own], labels[known, index])
        return total

    def in_label_units(self, loss: float) -> float:
        return loss

    def raw_scores(self, outputs: np.ndarray) -> np.ndarray:
        return np.hstack([part.raw_scores(outputs[:, own]) for part, own in self.parts])


def fit_objective(
    label: Label, training: Targets, settings: TrainSettings, scaled: bool
) -> Objective:
    if label.task != "several":
        return Objective.fit(label, training, settings, scaled)
    pairs = zip(label.parts, _known(training), strict=True)
    return MultitaskObjective(
        label, each=tuple(Objective.fit(part, known, settings, scaled) for part, known in pairs)
    )


def _known(targets: Targets) -> Iterator[Targets]:
    for index in range(targets.labels.shape[1]):
        own = targets.of_label(index)
        known = own.take(own.labelled())
        # A first online slice may lack a label. Its scale and prior are then neutral.
        yield known if len(known.labels) else Targets(np.array([0.0, 1.0]), None)
