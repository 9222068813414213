"""The objective of a model with several labels: the sum of the labels' own objectives.

An objective (objective.py) holds a label's loss, and turns raw outputs into predictions.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sqlrec_runtime.data.labels import Targets
from sqlrec_runtime.metrics.objective import Objective
from sqlrec_runtime.spec.columns import Label
from sqlrec_runtime.spec.models.settings import TrainSettings


@dataclass
class MultitaskObjective(Objective):
    """Arrays of labels have a column for each label, with NaN where a row lacks it.

    The model's outputs are those of all labels side by side.
    """

    objectives: tuple[Objective, ...] = ()  # One objective for each label

    @property
    def parts(self) -> list[tuple[Objective, slice]]:
        ends = np.cumsum([part.label.outputs for part in self.objectives]).tolist()
        return [
            (part, slice(end - part.label.outputs, end))
            for part, end in zip(self.objectives, ends, strict=True)
        ]

    def prior(self, training: Targets) -> np.ndarray:
        pairs = zip(self.objectives, _known(training), strict=True)
        return np.concatenate([part.prior(targets) for part, targets in pairs])

    def targets(self, labels: np.ndarray) -> np.ndarray:
        return np.column_stack(
            [part.targets(labels[:, index]) for index, part in enumerate(self.objectives)]
        )

    def row_losses(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Returns each row's sum of losses over the labels that it has, in training's units."""
        total = np.zeros(len(outputs))
        for index, (part, output_columns) in enumerate(self.parts):
            known = ~np.isnan(labels[:, index])
            total[known] += part.row_losses(outputs[known, output_columns], labels[known, index])
        return total

    def in_label_units(self, loss: float) -> float:
        """Returns the loss unchanged: a sum over several labels has no one unit to convert to."""
        return loss

    def raw_scores(self, outputs: np.ndarray) -> np.ndarray:
        return np.hstack(
            [part.raw_scores(outputs[:, output_columns]) for part, output_columns in self.parts]
        )


def fit_objective(
    label: Label, training: Targets, settings: TrainSettings, scaled: bool
) -> Objective:
    """Returns the objective for one label or for several. See `Objective.fit`."""
    if label.task != "several":
        return Objective.fit(label, training, settings, scaled)
    pairs = zip(label.parts, _known(training), strict=True)
    return MultitaskObjective(
        label,
        objectives=tuple(Objective.fit(part, known, settings, scaled) for part, known in pairs),
    )


def _known(targets: Targets) -> Iterator[Targets]:
    """Yields each label's targets, for only the rows that have that label."""
    for index in range(targets.labels.shape[1]):
        label_targets = targets.of_label(index)
        known = label_targets.take(label_targets.labelled())
        # The first slice of online training may have no row with this label. The label's scale and
        # prior are then fitted to the stand-in labels 0 and 1.
        yield known if len(known.labels) else Targets(np.array([0.0, 1.0]), weights=None)
