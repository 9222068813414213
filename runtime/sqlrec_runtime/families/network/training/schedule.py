"""How long to train, and when to slow down or stop."""

import math
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from sqlrec_runtime.spec.options.shared import TrainOptions

_CHECKS_PER_EPOCH = 4
_CHECK_RANGE = (32, 512)
_PATIENCE = 4
_MAX_EPOCHS = 100
_MIN_STEP_LIMIT = 4_000
_UNWATCHED_STEPS = 50
_MIN_GAIN = 1e-4
_MIN_GAIN_ON_A_START = 1e-3  # Of its loss
_RATE_CUT = 0.1


@dataclass(frozen=True)
class Plan:
    steps: int
    check_every: int
    patience: int | None = None  # None runs all the steps and keeps the last weights
    cuts: tuple[int, ...] = ()  # The steps at which the learning rate is cut
    open_ended: bool = False  # `steps` is only a safety limit
    first_check_seconds: float = 0.0
    seconds_between_checks: float = 0.0
    deadline: float = math.inf  # By time.monotonic
    checks_first: bool = False  # Fitted or stored first weights may be the best.
    # If fitted ones have seen all rows, little may be left to learn, so checks come often at first.
    checks_slow_down: bool = False
    averages: bool = False  # Checks measure the average of the weights, and it is what is kept.

    @classmethod
    def of(cls, options: TrainOptions, steps_per_epoch: int) -> "Plan":
        check_every = math.ceil(steps_per_epoch / _CHECKS_PER_EPOCH)
        check_every = min(max(check_every, _CHECK_RANGE[0]), _CHECK_RANGE[1])
        epochs = options.epoch or (1 if options.online_by and not options.max_steps else None)
        limits = [options.max_steps, epochs and epochs * steps_per_epoch]
        if any(limits):
            steps = min(limit for limit in limits if limit)
            if options.patience is None:
                check_every = max(check_every, steps_per_epoch)
            return cls(steps, check_every, options.patience)
        steps = max(_MAX_EPOCHS * steps_per_epoch, _MIN_STEP_LIMIT)
        return cls(steps, check_every, options.patience or _PATIENCE, open_ended=True)

    def is_check(self, step: int) -> bool:
        every = self.check_every
        if self.checks_slow_down:  # The patience is then about the steps so far.
            every = min(max(2 ** (step.bit_length() - 3), _CHECK_RANGE[0]), _CHECK_RANGE[1])
        return step % every == 0 or step == self.steps

    def verdict(self, state: "LoopState", loss: float) -> "Verdict":
        assert self.patience is not None
        if not state.cuts:
            return state.judge(loss, self.patience)
        if self.checks_slow_down and not state.best_updates:
            # No step has improved on the fitted start, so the lower rate gets one check to do so.
            return state.judge(loss, 1, _MIN_GAIN_ON_A_START * state.best_loss)
        # An average leaves little for a lower rate to gain.
        return state.judge(loss, math.ceil(self.patience / 2) if self.averages else self.patience)

    def unwatched(self) -> "Plan":
        """The plan for a run that should stop early, but has no rows to validate on."""
        steps = _UNWATCHED_STEPS if self.open_ended else self.steps
        return replace(self, steps=steps, patience=None, open_ended=False)

    def replaying(self, state: "LoopState", stretch: float, least_steps: int) -> "Plan":
        """The run that gave `state`'s weights, over `stretch` times as many rows.

        If that is shorter than `least_steps`, the steps that are added come first, at the full rate.
        """
        steps = round(state.updates * stretch)
        added = max(min(least_steps, self.steps) - steps, 0)
        cuts = tuple(added + round(cut * stretch) for cut in state.cuts)
        steps = max(1, steps + added)
        return replace(self, steps=steps, patience=None, cuts=cuts, open_ended=False)


class Verdict(Enum):
    BEST = auto()
    GO_ON = auto()
    SLOW_DOWN = auto()
    STOP = auto()


@dataclass
class LoopState:
    step: int = 0  # The position in the data
    updates: int = 0  # The steps behind the current weights: going back to the best undoes some
    cuts: list[int] = field(default_factory=list)
    best_loss: float = math.inf
    best_updates: int = 0
    stale_checks: int = 0
    recent_loss: float = 0.0

    @property
    def rate_factor(self) -> float:
        return _RATE_CUT ** len(self.cuts)

    def judge(self, loss: float, patience: int, least_gain: float = _MIN_GAIN) -> Verdict:
        """At a first plateau, go back to the best weights and cut the rate. At a second, stop."""
        if loss < self.best_loss - least_gain:
            self.best_loss, self.best_updates, self.stale_checks = loss, self.updates, 0
            return Verdict.BEST
        self.stale_checks += 1
        if self.stale_checks < patience:
            return Verdict.GO_ON
        if self.cuts:
            return Verdict.STOP
        self.updates = self.best_updates
        self.stale_checks = 0
        self.cuts.append(self.updates)
        return Verdict.SLOW_DOWN
