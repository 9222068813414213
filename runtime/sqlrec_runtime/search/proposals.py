"""Which settings to try next, by Optuna's tree of Parzen estimators, and which trials to give up."""

import warnings
from collections.abc import Sequence
from itertools import product

import numpy as np
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState, create_trial

from sqlrec_runtime.search.trials import Trial
from sqlrec_runtime.spec.options.search import MAX_TRIALS, Choice, Range, Space

_RANDOM_TRIALS = 6
_DRAWS = 3  # Before the first untried settings are taken instead
_PRUNE_AFTER_TRIALS = 3


class Proposals:
    """Each depends only on the seed and the trials before it, so a resumed search is the same."""

    def __init__(self, space: Space, seed: int, lower_is_better: bool) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._space = space
        self._seed = seed
        self._known = 0
        self._distributions = {name: _distribution(each) for name, each in space.items()}
        self._study = optuna.create_study(direction="minimize" if lower_is_better else "maximize")

    def after(self, trials: Sequence[Trial]) -> dict[str, object] | None:
        """The settings to try after these trials. None once all have been tried."""
        for trial in trials[self._known :]:
            # To Optuna a pruned trial is among the worst, where a failed one never happened.
            state = TrialState.COMPLETE if trial.state == "complete" else TrialState.PRUNED
            point = {
                name: each.values.index(trial.settings[name])
                if isinstance(each, Choice)
                else trial.settings[name]
                for name, each in self._space.items()
            }
            self._study.add_trial(
                create_trial(
                    state=state, value=trial.value, params=point, distributions=self._distributions
                )
            )
        self._known = len(trials)
        tried = [each.settings for each in trials]
        for draw in range(_DRAWS):
            if (settings := self._drawn(draw)) not in tried:
                return settings
        grid = product(*map(_levels, self._space.values()))
        points = (dict(zip(self._space, values, strict=True)) for values in grid)
        return next((each for each in points if each not in tried), None)

    def _drawn(self, draw: int) -> dict[str, object]:
        seed = int(np.random.SeedSequence([self._seed, self._known, draw]).generate_state(1)[0])
        with warnings.catch_warnings(action="ignore"):
            self._study.sampler = optuna.samplers.TPESampler(
                n_startup_trials=_RANDOM_TRIALS, multivariate=True, seed=seed
            )
            asked = self._study.ask(self._distributions)
        self._study.tell(asked, state=TrialState.FAIL)
        return {name: _value(each, asked.params[name]) for name, each in self._space.items()}


def is_poor(losses: list[float], trials: Sequence[Trial]) -> bool:
    """Behind the median trial, and too slow to catch the best with twice its latest gain.

    The median alone would give up a small learning rate that wins in the end.
    """
    curves = [each.losses for each in trials if each.state == "complete" and each.losses]
    if len(curves) < _PRUNE_AFTER_TRIALS or len(losses) < 3:
        return False
    median = np.median([each[min(len(losses), len(each)) - 1] for each in curves])
    gain = losses[len(losses) // 2 - 1] - losses[-1]
    return bool(losses[-1] > median and losses[-1] - 2 * gain > min(each[-1] for each in curves))


def _distribution(each: Range | Choice) -> BaseDistribution:
    if isinstance(each, Choice):
        return CategoricalDistribution(range(len(each.values)))
    if each.is_whole:
        return IntDistribution(int(each.low), int(each.high), each.is_logarithmic)
    return FloatDistribution(each.low, each.high, each.is_logarithmic)


def _value(each: Range | Choice, drawn: float) -> object:
    if isinstance(each, Choice):
        return each.values[int(drawn)]
    if each.is_whole:
        return drawn
    # Three digits are easier to read and to type again, unless the range needs more.
    short = float(f"{drawn:.3g}")
    return short if short in each and abs(short - drawn) < (each.high - each.low) / 100 else drawn


def _levels(each: Range | Choice) -> Sequence[object]:
    if isinstance(each, Choice):
        return each.values
    if each.is_whole:
        return range(int(each.low), int(min(each.high, each.low + MAX_TRIALS)) + 1)
    return np.linspace(each.low, each.high, MAX_TRIALS + 1).tolist()
