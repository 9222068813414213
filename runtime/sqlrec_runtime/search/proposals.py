"""Proposes the settings of a search's next trial, by Optuna's tree-structured Parzen estimator.

`is_poor` says when a running trial should be given up.
"""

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

_RANDOM_TRIALS = 6  # This many trials are drawn at random before the estimator takes over.
_DRAWS = 3  # If this many draws all repeat a trial, the first untried point of a grid is taken.
_PRUNE_AFTER_TRIALS = 3  # No trial is given up until this many are complete.


class Proposals:
    """Proposes settings from a space of ranges and choices.

    A proposal depends only on the seed and the earlier trials, so a resumed search goes the same
    way.
    """

    def __init__(self, space: Space, seed: int, lower_is_better: bool) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._space = space
        self._seed = seed
        self._known = 0  # How many trials the study has been told of
        self._distributions = {name: _distribution(domain) for name, domain in space.items()}
        self._study = optuna.create_study(direction="minimize" if lower_is_better else "maximize")

    def after(self, trials: Sequence[Trial]) -> dict[str, object] | None:
        """Returns the settings to try after these trials, or None once all have been tried."""
        for trial in trials[self._known :]:
            # To Optuna a pruned trial is among the worst, where a failed one never happened.
            state = TrialState.COMPLETE if trial.state == "complete" else TrialState.PRUNED
            point = {
                name: _parameter(domain, trial.settings[name])
                for name, domain in self._space.items()
            }
            self._study.add_trial(
                create_trial(
                    state=state, value=trial.value, params=point, distributions=self._distributions
                )
            )
        self._known = len(trials)
        tried = [trial.settings for trial in trials]
        for draw in range(_DRAWS):
            settings = self._drawn(draw)
            if settings not in tried:
                return settings
        for values in product(*map(_levels, self._space.values())):
            settings = dict(zip(self._space, values, strict=True))
            if settings not in tried:
                return settings
        return None

    def _drawn(self, draw: int) -> dict[str, object]:
        seed = int(np.random.SeedSequence([self._seed, self._known, draw]).generate_state(1)[0])
        with warnings.catch_warnings(action="ignore"):
            self._study.sampler = optuna.samplers.TPESampler(
                n_startup_trials=_RANDOM_TRIALS, multivariate=True, seed=seed
            )
            asked = self._study.ask(self._distributions)
        # The study forgets the draw. `after` adds the real trial once it has run.
        self._study.tell(asked, state=TrialState.FAIL)
        return {name: _value(domain, asked.params[name]) for name, domain in self._space.items()}


def is_poor(losses: list[float], trials: Sequence[Trial]) -> bool:
    """Whether a running trial with these validation losses should be given up.

    It must be behind the median trial, and too slow to catch the best even with twice its latest
    gain. The median alone would give up a small learning rate that wins in the end.
    """
    curves = [trial.losses for trial in trials if trial.state == "complete" and trial.losses]
    if len(curves) < _PRUNE_AFTER_TRIALS or len(losses) < 3:
        return False
    median = np.median([curve[min(len(losses), len(curve)) - 1] for curve in curves])
    gain = losses[len(losses) // 2 - 1] - losses[-1]  # Over the second half of the trial so far
    best_loss = min(curve[-1] for curve in curves)
    return bool(losses[-1] > median and losses[-1] - 2 * gain > best_loss)


def _distribution(domain: Range | Choice) -> BaseDistribution:
    if isinstance(domain, Choice):
        return CategoricalDistribution(range(len(domain.values)))
    if domain.is_whole:
        return IntDistribution(int(domain.low), int(domain.high), domain.is_logarithmic)
    return FloatDistribution(domain.low, domain.high, domain.is_logarithmic)


def _parameter(domain: Range | Choice, value: object) -> object:
    """Turns a setting into Optuna's parameter, which for a choice is the value's position."""
    return domain.values.index(value) if isinstance(domain, Choice) else value


def _value(domain: Range | Choice, drawn: float) -> object:
    """Turns Optuna's parameter into a setting."""
    if isinstance(domain, Choice):
        return domain.values[int(drawn)]
    if domain.is_whole:
        return drawn
    # Three digits are easier to read and to type again, unless the range needs more.
    short = float(f"{drawn:.3g}")
    return (
        short
        if short in domain and abs(short - drawn) < (domain.high - domain.low) / 100
        else drawn
    )


def _levels(domain: Range | Choice) -> Sequence[object]:
    """Returns the values of one setting on the grid, which are enough for any number of trials."""
    if isinstance(domain, Choice):
        return domain.values
    if domain.is_whole:
        return range(int(domain.low), int(min(domain.high, domain.low + MAX_TRIALS)) + 1)
    return np.linspace(domain.low, domain.high, MAX_TRIALS + 1).tolist()
