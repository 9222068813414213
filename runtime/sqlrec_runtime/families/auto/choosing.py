"""The Auto models' proposer: tries candidates while there is time, and weighs the best of each kind."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import optimize

from sqlrec_runtime.data.labels import Targets
from sqlrec_runtime.errors import Error
from sqlrec_runtime.families.auto.declaration import AutoOptions, Kind
from sqlrec_runtime.families.auto.members import Candidate, Fold
from sqlrec_runtime.families.base import Fitted
from sqlrec_runtime.metrics.objective import Objective
from sqlrec_runtime.metrics.rows import measure
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.search.loop import Measured, Proposal, Search
from sqlrec_runtime.search.trials import Trials
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.models.validation_policy import validation_policy
from sqlrec_runtime.spec.options.search import lower_is_better

# Of each kind, the first comes first. The others are tried for as long as each is a gain.
_CANDIDATES: dict[Kind, list[list[dict[str, float]]]] = {
    "linear": [[{}]],
    "trees": [
        [{"max_depth": 6}, {"max_depth": 9}, {"max_depth": 12}],
        [{"max_depth": 4}, {"max_depth": 2}],
    ],
    "network": [[{}, {"model.dropout": 0.3}]],
}
_ENOUGH_HELD_OUT = 2000
_MORE_FOLDS = 4
# In less time, folds would cut every fit short and leave the network out. Very few rows still need them.
_SECONDS_FOR_FOLDS = 30
_TOO_FEW_HELD_OUT = 200
_WEIGHED_ROWS = 200_000
_EVEN_WEIGHTS = 2.0  # The precision of a prior that all members count alike
_LEAST_WEIGHT = 0.04


class Tried(NamedTuple):
    candidate: Candidate
    fitted: Fitted  # On the first fold, with the folds' typical schedule
    outputs: np.ndarray  # For the held-out rows of all folds
    value: float
    seconds: float


class Chooser:
    def __init__(self, first: Fold, trials: Trials, deadline: float) -> None:
        self._folds = [first, *_more_folds(first, deadline)]
        self._deadline = deadline
        self._objective = first.objective
        self._settings = first.training.settings
        held = [fold.prepared.validation for fold in self._folds]
        self._held = [each._replace(rows=each.rows[:_WEIGHED_ROWS]) for each in held if each]
        self._targets = Targets.joined([each.targets.take(each.rows) for each in self._held])
        self._trials = trials
        self._loop = Search[Tried](trials)
        self._best = self._loop.outcomes  # By kind

    def choose(self) -> list[tuple[Tried, float]]:
        """The members, each with its weight."""
        kinds = [each for each in _CANDIDATES if each in self._settings.group(AutoOptions).members]
        self._loop.run(self._proposals(kinds))
        if not self._best:
            raise Error(f"No member could be fitted. {self._trials.done[0].error}")
        tried = [self._best[kind] for kind in self._loop.ranked_kinds]
        outputs = [each.outputs for each in tried]
        weights = blend_weights(outputs, self._objective, self._targets)
        value = self._measure(np.tensordot(weights, outputs, 1))
        sign = 1 if lower_is_better(self._trials.metric) else -1
        if value is None or sign * value > sign * tried[0].value:
            weights = np.eye(len(tried))[0]
            value = tried[0].value
        self._report(tried, weights, value, kinds)
        chosen = [(each, float(w)) for each, w in zip(tried, weights, strict=True) if w]
        for each, _ in chosen:
            self._loop.best[each.candidate.kind].best = True
        return chosen

    def _proposals(self, kinds: list[Kind]) -> Iterator[Proposal[Tried]]:
        for number, kind in enumerate(kinds):
            if not self._best or self._spare_seconds >= 1:
                share = 0.9 / min(2, len(kinds) - number)
                yield self._proposal(Candidate(kind, _CANDIDATES[kind][0][0]), share)
        for name in self._loop.ranked_kinds:
            first = self._best[name].candidate
            for ladder in _CANDIDATES[first.kind]:
                if self._best[name].candidate is first:
                    yield from self._climb(first, ladder)

    def _climb(self, first: Candidate, ladder: list[dict[str, float]]) -> Iterator[Proposal[Tried]]:
        seconds_needed = max(1.3 * self._best[first.kind].seconds, 1)
        for settings in (each for each in ladder if each != first.settings):
            if self._spare_seconds < seconds_needed:
                return
            yield self._proposal(Candidate(first.kind, settings), share=0.9)
            if not self._loop.has_improved:
                return

    @property
    def _spare_seconds(self) -> float:
        """The time left, after what fitting the members again will take."""
        owed = sum(each.seconds for each in self._best.values()) / len(self._folds)
        return self._deadline - time.monotonic() - owed * validation_policy(self._settings).refits

    def _proposal(self, candidate: Candidate, share: float) -> Proposal[Tried]:
        """It may take this share of the spare time."""
        started = time.monotonic()
        spare = self._spare_seconds
        fit_count = len(self._folds) + validation_policy(self._settings).refits
        seconds = max(spare, 0) * share / fit_count

        def work() -> Measured[Tried]:
            fits = [
                fold.fit(candidate, deadline=time.monotonic() + seconds) for fold in self._folds
            ]
            parts = [
                fit.scorer.objective.in_units_of(
                    self._objective, fit.scorer.outputs(held.data, held.rows)
                )
                for fit, held in zip(fits, self._held, strict=True)
            ]
            outputs = np.concatenate(parts)
            value = self._measure(outputs)
            typical = sorted(fits, key=lambda each: each.steps)[len(fits) // 2]
            fitted = replace(fits[0], refit_schedule=typical.refit_schedule)
            took = time.monotonic() - started
            return Measured(value, Tried(candidate, fitted, outputs, value or 0.0, took))

        settings: dict[str, object] = {"model": candidate.kind, **candidate.settings}
        return Proposal(f"Trying {candidate}", settings, work, candidate.kind, started + spare)

    def _measure(self, outputs: np.ndarray) -> float | None:
        metric = self._trials.metric
        names = [] if metric == "loss" else [metric]
        return measure(self._objective, outputs, self._targets, names, quiet=True)[metric]

    def _report(
        self, tried: list[Tried], weights: np.ndarray, value: float, kinds: list[Kind]
    ) -> None:
        metric = self._trials.metric
        lines = [
            f"Tried on {len(self._targets.labels):,} held-out rows:",
            f"{metric:>9}  weight  model",
        ]
        lines += [
            f"{t.value:9.5g}  {w:6.2f}  {t.candidate}" for t, w in zip(tried, weights, strict=True)
        ]
        for kind in (each for each in kinds if each not in self._best):
            faults = [each.error for each in self._trials.done if each.settings["model"] == kind]
            lines.append(f"Left out {kind}. {''.join(faults[:1]) or 'There was too little time.'}")
        chosen = " + ".join(
            t.candidate.kind for t, weight in zip(tried, weights, strict=True) if weight
        )
        emit(Notice("\n".join([*lines, f"Chose {chosen}: {metric} {value:.5g} on those rows."])))


def blend_weights(outputs: list[np.ndarray], objective: Objective, targets: Targets) -> np.ndarray:
    """The likeliest, none below 0. Their sum is free, which also mends too much or too little confidence."""
    stack = np.array(outputs)
    count = len(targets.labels)

    def cost(weights: np.ndarray) -> float:
        losses = objective.row_losses(np.tensordot(weights, stack, 1), targets.labels)
        loss = np.average(losses, weights=targets.weights)
        loss = np.log(loss + 1e-12) / 2 if objective.label.task == "regression" else loss
        return float(loss + _EVEN_WEIGHTS / count * np.square(weights - 1 / len(stack)).sum())

    is_kept = np.ones(len(stack), bool)
    while True:
        bounds = [(0, 2 * kept) for kept in is_kept]
        weights = optimize.minimize(cost, is_kept / is_kept.sum(), bounds=bounds).x
        least = int(np.argmin(np.where(is_kept, weights, np.inf)))
        if weights[least] >= _LEAST_WEIGHT or is_kept.sum() == 1:
            return np.where(is_kept, np.maximum(weights, _LEAST_WEIGHT), 0)
        is_kept[least] = False


def _more_folds(first: Fold, deadline: float) -> Iterator[Fold]:
    """A few random validation rows say too little, so each training row is held out once too."""
    prepared = first.prepared
    settings = first.training.settings
    assert prepared.validation is not None
    rows = prepared.training.rows
    is_random = validation_policy(settings).latest_by is None and settings.validation.select is None
    has_time = deadline - first.training.started >= _SECONDS_FOR_FOLDS
    enough = _ENOUGH_HELD_OUT if has_time else _TOO_FEW_HELD_OUT
    if is_random and len(prepared.validation.rows) < enough and len(rows) >= 2 * _MORE_FOLDS:
        for number in range(_MORE_FOLDS):
            is_held = np.arange(len(rows)) % _MORE_FOLDS == number
            kept, held = (
                prepared.training._replace(rows=rows[each]) for each in (~is_held, is_held)
            )
            yield Fold(
                first.training,
                prepared._replace(training=kept, validation=held, fits={}),
                first.objective,
            )
