"""Fits one member of an Auto model (a linear model, boosted trees or a DeepFM) on one fold."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from sqlrec_runtime.errors import Error
from sqlrec_runtime.families.auto.declaration import Kind
from sqlrec_runtime.families.auto.trees import TreeInputs, boost
from sqlrec_runtime.families.base import Fitted, Training
from sqlrec_runtime.families.linear import Linear, shared_linear, suits
from sqlrec_runtime.families.network.declaration import DEEPFM
from sqlrec_runtime.families.network.family import Networks
from sqlrec_runtime.features.preparing import Prepared
from sqlrec_runtime.metrics.objective import Objective
from sqlrec_runtime.spec.models.reading import read_settings


class Candidate(NamedTuple):
    """A kind of member, with the settings to try it with."""

    kind: Kind
    settings: dict[str, float]

    def __str__(self) -> str:
        shown = ", ".join(f"{name.rpartition('.')[2]} = {v}" for name, v in self.settings.items())
        return f"{self.kind} ({shown})" if shown else self.kind


@dataclass
class Fold:
    """One split into training and validation rows.

    All members that are fitted on it share its encoding, and all trees share their inputs.
    """

    training: Training
    prepared: Prepared
    objective: Objective

    def fit(
        self, candidate: Candidate, refit_schedule: Any = None, deadline: float = math.inf
    ) -> Fitted:
        """Fits a candidate.

        With a `refit_schedule`, it repeats an earlier fit and does not validate.
        """
        prepared = self.prepared
        seed = self.training.settings.train.seed
        rows = len(prepared.training.rows)
        if candidate.kind == "linear":
            if self._linear is None:
                raise Error("There are too many classes or ids for a linear model.")
            return Fitted(self._linear, prepared, rows, steps=0)
        if candidate.kind == "trees":
            settings = candidate.settings | {"seed": seed}
            trees = boost(
                *self._tree_inputs,
                self.objective,
                settings,
                prepared.validation,
                refit_schedule,
                deadline,
            )
            rounds = trees.booster.num_boosted_rounds()
            return Fitted(trees, prepared, rows, steps=rounds, refit_schedule=rounds)
        # The network takes over the user's embedding.* options, which say which ids get a vector.
        admission = self.training.settings.embedding.model_dump(exclude_defaults=True)
        options = {f"embedding.{name}": value for name, value in admission.items()}
        general_settings = read_settings(
            DEEPFM, options | candidate.settings | {"train.seed": seed}
        )
        network_settings = general_settings.suited_to(rows, self.training.features)
        family = Networks()
        family.set_up(network_settings, self.training.label)
        training = replace(
            self.training,
            settings=network_settings,
            checkpoints=None,
            board=None,
            deadline=deadline,
        )
        family.embedding_dims(training, prepared.encoder)  # Raises if the tables would be too large
        return family.fit(training, prepared, refit_schedule)

    @cached_property
    def _linear(self) -> Linear | None:
        encoder = self.prepared.encoder
        if not suits(encoder, self.objective):
            return None
        return shared_linear(self.prepared, self.objective, self.prepared.training)

    @cached_property
    def _tree_inputs(self) -> tuple[TreeInputs, Any]:
        return TreeInputs.fit(
            self._linear, self.objective, self.prepared.encoder, self.prepared.training
        )
