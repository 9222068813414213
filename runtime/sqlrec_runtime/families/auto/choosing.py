"""Chooses the members of an Auto model: the linear, tree and network models that it blends.

A candidate is a kind of model with some settings. Candidates are tried while there is time, and
measured on the held-out rows of one or more folds. The best candidate of each kind then gets a
weight in the blend. The trials run in search/loop.py, to which this module proposes them.

A *fold* is one split of the rows into training and validation rows.
"""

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

# For each kind, its ladders: lists of settings that are tried in order for as long as each is a
# gain. The first settings of the first ladder are always tried first.
_CANDIDATES: dict[Kind, list[list[dict[str, float]]]] = {
    "linear": [[{}]],
    "trees": [
        [{"max_depth": 6}, {"max_depth": 9}, {"max_depth": 12}],
        [{"max_depth": 4}, {"max_depth": 2}],
    ],
    "network": [[{}, {"model.dropout": 0.3}]],
}
_ENOUGH_HELD_OUT = 2000  # With fewer validation rows, more folds are added.
_MORE_FOLDS = 4  # How many folds are then added
# With a budget of fewer seconds, more folds would cut every fit short and leave the network out.
_SECONDS_FOR_FOLDS = 30
_TOO_FEW_HELD_OUT = 200  # With fewer validation rows, folds are added however short the time is.
_WEIGHED_ROWS = 200_000  # The most held-out rows of a fold on which trials and weights are judged
_EVEN_WEIGHTS = 2.0  # The strength of a penalty that pulls the members' weights towards being equal
_LEAST_WEIGHT = 0.04  # A member with a smaller weight is left out.
_TRIAL_SHARE = 0.9  # The most of the spare time that one trial may take
_SLOWDOWN = 1.3  # A further trial is expected to take this many times as long as its kind's best.


class FittedCandidate(NamedTuple):
    """A candidate that has been fitted and measured."""

    candidate: Candidate
    fitted: Fitted  # The first fold's fit, with the refit schedule of the fold with median steps
    outputs: np.ndarray  # The raw outputs for the held-out rows of all folds
    value: float  # The tuned metric on those rows
    seconds: float  # The time that all folds took


class Chooser:
    """Runs the trials of one Auto model until `deadline`, a time on the monotonic clock."""

    def __init__(self, first: Fold, trials: Trials, deadline: float) -> None:
        self._folds = [first, *_more_folds(first, deadline)]
        self._deadline = deadline
        self._objective = first.objective
        self._settings = first.training.settings
        validations = [fold.prepared.validation for fold in self._folds]
        self._held_out = [
            examples._replace(rows=examples.rows[:_WEIGHED_ROWS])
            for examples in validations
            if examples
        ]
        self._targets = Targets.joined(
            [examples.targets.take(examples.rows) for examples in self._held_out]
        )
        self._trials = trials
        self._loop = Search[FittedCandidate](trials)
        # The best trial of each kind, which the loop keeps current
        self._best = self._loop.outcomes

    def choose(self) -> list[tuple[FittedCandidate, float]]:
        """Tries the candidates, and returns the chosen members, each with its weight."""
        kinds = [kind for kind in _CANDIDATES if kind in self._settings.group(AutoOptions).members]
        self._loop.run(self._proposals(kinds))
        if not self._best:
            raise Error(f"No member could be fitted. {self._trials.done[0].error}")
        tried = [self._best[kind] for kind in self._loop.ranked_kinds]
        outputs = [trial.outputs for trial in tried]
        weights = blend_weights(outputs, self._objective, self._targets)
        value = self._measure(np.tensordot(weights, outputs, 1))
        sign = 1 if lower_is_better(self._trials.metric) else -1
        # If the blend is worse than the best single member, that member is used alone.
        if value is None or sign * value > sign * tried[0].value:
            weights = np.eye(len(tried))[0]
            value = tried[0].value
        self._report(tried, weights, value, kinds)
        chosen = [
            (trial, float(weight)) for trial, weight in zip(tried, weights, strict=True) if weight
        ]
        for trial, _ in chosen:
            self._loop.best[trial.candidate.kind].best = True
        return chosen

    def _proposals(self, kinds: list[Kind]) -> Iterator[Proposal[FittedCandidate]]:
        """Proposes the first candidate of each kind, and then climbs each kind's ladders."""
        for number, kind in enumerate(kinds):
            if not self._best or self._spare_seconds >= 1:
                # Each kind but the last gets only half of _TRIAL_SHARE, to leave time for the rest.
                share = _TRIAL_SHARE / min(2, len(kinds) - number)
                yield self._proposal(Candidate(kind, _CANDIDATES[kind][0][0]), share)
        for name in self._loop.ranked_kinds:
            first = self._best[name].candidate
            for ladder in _CANDIDATES[first.kind]:
                # Once one ladder has been a gain, the others are not tried.
                if self._best[name].candidate is first:
                    yield from self._climb(first, ladder)

    def _climb(
        self, first: Candidate, ladder: list[dict[str, float]]
    ) -> Iterator[Proposal[FittedCandidate]]:
        """Proposes a ladder's settings in order, until one is no gain or time runs short."""
        seconds_needed = max(_SLOWDOWN * self._best[first.kind].seconds, 1)
        for settings in ladder:
            if settings == first.settings:
                continue
            if self._spare_seconds < seconds_needed:
                return
            yield self._proposal(Candidate(first.kind, settings), _TRIAL_SHARE)
            if not self._loop.has_improved:
                return

    @property
    def _spare_seconds(self) -> float:
        """The time left, less what the final fit of the members on all rows will take."""
        refit_seconds = sum(trial.seconds for trial in self._best.values()) / len(self._folds)
        return (
            self._deadline
            - time.monotonic()
            - refit_seconds * validation_policy(self._settings).refits
        )

    def _proposal(self, candidate: Candidate, share: float) -> Proposal[FittedCandidate]:
        """Returns a trial that fits the candidate on every fold, within a share of the spare time."""
        started = time.monotonic()
        spare = self._spare_seconds
        fit_count = len(self._folds) + validation_policy(self._settings).refits
        seconds = max(spare, 0) * share / fit_count

        def work() -> Measured[FittedCandidate]:
            fits = [
                fold.fit(candidate, deadline=time.monotonic() + seconds) for fold in self._folds
            ]
            parts = [
                fit.scorer.objective.in_units_of(
                    self._objective, fit.scorer.outputs(examples.data, examples.rows)
                )
                for fit, examples in zip(fits, self._held_out, strict=True)
            ]
            outputs = np.concatenate(parts)
            value = self._measure(outputs)
            typical = sorted(fits, key=lambda fit: fit.steps)[len(fits) // 2]
            fitted = replace(fits[0], refit_schedule=typical.refit_schedule)
            took = time.monotonic() - started
            return Measured(value, FittedCandidate(candidate, fitted, outputs, value or 0.0, took))

        settings: dict[str, object] = {"model": candidate.kind, **candidate.settings}
        return Proposal(f"Trying {candidate}", settings, work, candidate.kind, started + spare)

    def _measure(self, outputs: np.ndarray) -> float | None:
        metric = self._trials.metric
        names = [] if metric == "loss" else [metric]
        return measure(self._objective, outputs, self._targets, names, quiet=True)[metric]

    def _report(
        self, tried: list[FittedCandidate], weights: np.ndarray, value: float, kinds: list[Kind]
    ) -> None:
        """Shows the user a table of the best trials, their weights, and the chosen blend."""
        metric = self._trials.metric
        lines = [
            f"Tried on {len(self._targets.labels):,} held-out rows:",
            f"{metric:>9}  weight  model",
        ]
        lines += [
            f"{trial.value:9.5g}  {weight:6.2f}  {trial.candidate}"
            for trial, weight in zip(tried, weights, strict=True)
        ]
        for kind in kinds:
            if kind in self._best:
                continue
            errors = [trial.error for trial in self._trials.done if trial.settings["model"] == kind]
            reason = errors[0] if errors else None
            lines.append(f"Left out {kind}. {reason or 'There was too little time.'}")
        chosen = " + ".join(
            trial.candidate.kind for trial, weight in zip(tried, weights, strict=True) if weight
        )
        emit(Notice("\n".join([*lines, f"Chose {chosen}: {metric} {value:.5g} on those rows."])))


def blend_weights(outputs: list[np.ndarray], objective: Objective, targets: Targets) -> np.ndarray:
    """Returns the non-negative weights that minimize the loss of the members' blended outputs.

    The weights need not add up to 1, so the blend can also correct over- or underconfident members.
    The member with the smallest weight is dropped, and the rest are fitted again, until all weights
    are large enough.
    """
    stack = np.array(outputs)
    count = len(targets.labels)

    def cost(weights: np.ndarray) -> float:
        losses = objective.row_losses(np.tensordot(weights, stack, 1), targets.labels)
        loss = np.average(losses, weights=targets.weights)
        if objective.label.task == "regression":
            loss = np.log(loss + 1e-12) / 2  # The negative log-likelihood of normal errors
        return float(loss + _EVEN_WEIGHTS / count * np.square(weights - 1 / len(stack)).sum())

    is_kept = np.ones(len(stack), bool)
    while True:
        bounds = [(0, 2 if is_member else 0) for is_member in is_kept]
        weights = optimize.minimize(cost, is_kept / is_kept.sum(), bounds=bounds).x
        least = int(np.argmin(np.where(is_kept, weights, np.inf)))
        if weights[least] >= _LEAST_WEIGHT or is_kept.sum() == 1:
            return np.where(is_kept, np.maximum(weights, _LEAST_WEIGHT), 0)
        is_kept[least] = False


def _more_folds(first: Fold, deadline: float) -> Iterator[Fold]:
    """Yields extra folds, which hold out each training row once, if validation has too few rows.

    That is done only where the validation rows were drawn at random.
    """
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
            training = prepared.training._replace(rows=rows[~is_held])
            validation = prepared.training._replace(rows=rows[is_held])
            yield Fold(
                first.training,
                prepared._replace(training=training, validation=validation, fits={}),
                first.objective,
            )
