"""Fits, saves and loads AutoClassifier and AutoRegressor.

Such a model is a weighted sum of the raw outputs of up to three members: a linear model, boosted
trees and a network. choosing.py picks the members and their weights, and members.py fits each.
"""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from sqlrec_runtime.families.auto.declaration import AutoBudget, Kind
from sqlrec_runtime.families.auto.members import Candidate, Fold
from sqlrec_runtime.families.auto.trees import Trees
from sqlrec_runtime.families.base import Fitted, RowFamily, Training
from sqlrec_runtime.families.linear import Linear
from sqlrec_runtime.families.network.family import Networks
from sqlrec_runtime.features.encoded import Batch
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.fields import Field
from sqlrec_runtime.features.pending import save_pending
from sqlrec_runtime.features.preparing import Prepared
from sqlrec_runtime.features.saving import Chunks
from sqlrec_runtime.metrics.objective import Objective
from sqlrec_runtime.reporting import emit, tell_budget
from sqlrec_runtime.scoring.scorer import Scorer
from sqlrec_runtime.search.loop import run_until
from sqlrec_runtime.search.trials import Trials
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.models.search_policy import search_policy
from sqlrec_runtime.store.arrays import add_array, map_array
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.store.upload import Upload

_SECONDS = 120  # The default time limit, unless the rows call for more
_SECONDS_PER_ROW = 600e-6  # The default time limit for each training row, where that comes to more
# The share of the time limit for fitting. The rest is for encoding all rows and saving.
_SHARE_FOR_FITS = 0.9


class Member(NamedTuple):
    """One model of a blend, to which it adds `factor * output + offset`."""

    kind: Kind
    scorer: Scorer
    factor: float
    offset: float


@dataclass
class Blend(Scorer):
    encoder: Encoder
    objective: Objective
    members: list[Member]

    @property
    def floats_per_row(self) -> int:
        return max(member.scorer.floats_per_row for member in self.members)

    def score(self, batch: Batch) -> np.ndarray:
        parts = [
            member.factor * member.scorer.score(batch) + member.offset for member in self.members
        ]
        return np.array(parts, np.float32).sum(axis=0)


class Auto(RowFamily):
    def warm_up(self) -> None:
        Networks().warm_up()

    def embedding_dims(self, training: Training, encoder: Encoder) -> Mapping[Field, int]:
        return {field: getattr(field.feature, "dim", 0) for field in encoder.fields}

    def fit(self, training: Training, prepared: Prepared, refit_schedule: Any = None) -> Fitted:
        """Chooses and fits the members, or repeats an earlier choice on new rows.

        `refit_schedule` is that choice. It has an entry for each member: [kind, settings, the
        member's own refit schedule, weight].
        """
        examples = prepared.training
        targets = examples.targets.take(examples.rows)
        objective = Objective.fit(training.label, targets, training.settings, scaled=True)
        fold = Fold(training, prepared, objective)
        settings = training.settings
        metric = search_policy(settings).tuned_metric(training.label)
        trials = Trials.of(settings.tune, metric, training.started)
        if refit_schedule is None and prepared.validation is None:
            emit(Notice("With no held-out rows to choose by, this is a linear model."))
            refit_schedule = [["linear", {}, None, 1.0]]
        if refit_schedule is None:
            from sqlrec_runtime.families.auto.choosing import Chooser

            seconds = training.settings.group(AutoBudget).seconds
            if seconds is None:
                seconds = max(_SECONDS, _SECONDS_PER_ROW * len(examples.rows))
                tell_budget(seconds)
            chosen = Chooser(fold, trials, training.started + _SHARE_FOR_FITS * seconds).choose()
            refit_schedule = [
                [*trial.candidate, trial.fitted.refit_schedule, weight] for trial, weight in chosen
            ]
            fits = [trial.fitted for trial, _ in chosen]
        else:
            fits = [
                _refitted(fold, Candidate(kind, options), member_schedule)
                for kind, options, member_schedule, _ in refit_schedule
            ]
        members = [
            _member(kind, fit.scorer, weight, objective)
            for (kind, *_, weight), fit in zip(refit_schedule, fits, strict=True)
        ]
        blend = Blend(prepared.encoder, objective, members)
        steps = sum(fit.steps for fit in fits)
        return Fitted(blend, prepared, len(examples.rows), steps, refit_schedule, trials=trials)

    def save_weights(
        self, upload: Upload, fitted: Fitted, previous: StoredModel | None
    ) -> Collection[Field]:
        self.save_model(upload, fitted)
        for member in cast(Blend, fitted.scorer).members:
            if member.kind == "network":
                return Networks().save_weights(
                    upload, Fitted(member.scorer, fitted.prepared, rows=0, steps=0), previous=None
                )
        # Saves all counts of the ids that are still too rare to be admitted.
        save_pending(upload, layer=0, encoder=fitted.scorer.encoder, since_run=-1)
        return ()

    def save_model(self, upload: Upload, fitted: Fitted) -> None:
        members = cast(Blend, fitted.scorer).members
        listed = [
            {"kind": member.kind, "factor": member.factor, "offset": member.offset}
            for member in members
        ]
        upload.add("members.json", json.dumps(listed).encode())
        for member in members:
            if isinstance(member.scorer, Linear):
                add_array(upload, "linear.npy", member.scorer.weights)
            elif isinstance(member.scorer, Trees):
                member.scorer.save(upload)

    def load_model(
        self, stored: StoredModel, encoder: Encoder, objective: Objective, chunks: Chunks
    ) -> Blend:
        def scorer(kind: Kind) -> Scorer:
            if kind == "linear":
                return Linear(encoder, objective, map_array(stored, "linear.npy"))
            if kind == "trees":
                return Trees.load(stored, encoder, objective)
            return Networks().load_model(stored, encoder, objective, chunks)

        members = [
            Member(scorer=scorer(entry["kind"]), **entry) for entry in stored.json("members.json")
        ]
        return Blend(encoder, objective, members)


def _refitted(fold: Fold, candidate: Candidate, refit_schedule: Any) -> Fitted:
    fitted = run_until(np.inf, f"Fitting {candidate}", lambda: fold.fit(candidate, refit_schedule))
    assert fitted is not None
    return fitted


def _member(kind: Kind, scorer: Scorer, weight: float, objective: Objective) -> Member:
    """Returns a member whose factor and offset apply its weight, and convert to the blend's units.

    Each member was fitted to labels with its own center and spread.
    """
    member_objective = scorer.objective
    offset = member_objective.in_units_of(objective, np.zeros(1))[0]
    return Member(
        kind, scorer, weight * member_objective.spread / objective.spread, weight * float(offset)
    )
