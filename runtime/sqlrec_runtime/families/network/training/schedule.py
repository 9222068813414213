"""The schedule of a training: how many steps it takes, and when it validates, slows down or stops.

A check measures the validation loss. Patience is the number of checks in a row that may fail to
improve on the best loss. When it first runs out, training goes back to the best weights and cuts
the learning rate. When it runs out again, training stops. A fitted start is a set of first weights
from a linear model.
"""

import math
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from sqlrec_runtime.spec.options.shared import TrainOptions

_CHECKS_PER_EPOCH = 4  # The aim, within _CHECK_RANGE
_CHECK_RANGE = (32, 512)  # The least and the most steps between two checks
_PATIENCE = 4  # The default of train.patience
# A run with neither train.epoch nor train.max_steps is limited to the longer of these two.
_MAX_EPOCHS = 100
_MIN_STEP_LIMIT = 4_000
_STEPS_WITHOUT_VALIDATION = 50  # The length of such a run if it has no rows to validate on
_MIN_GAIN = 1e-4  # A loss must fall by more than this to count as better.
_MIN_GAIN_ON_A_START = 1e-3  # To beat a fitted start at the lower rate, as a share of its loss
_RATE_CUT = 0.1  # A cut multiplies the learning rate by this.


@dataclass(frozen=True)
class Plan:
    """What is decided about a run before its first step."""

    steps: int
    check_every: int
    patience: int | None = None  # None runs all the steps and keeps the last weights
    cuts: tuple[int, ...] = ()  # The steps at which the learning rate is cut
    open_ended: bool = False  # `steps` is only a safety limit
    first_check_seconds: float = 0.0
    seconds_between_checks: float = 0.0
    deadline: float = math.inf  # On the clock of time.monotonic
    # Check before the first step, since fitted or stored first weights may be the best.
    checks_first: bool = False
    # Check often at first, and ever less often. This is not about the rate, as Verdict.SLOW_DOWN is.
    # After a fitted start that has seen all rows, little may be left to learn.
    checks_slow_down: bool = False
    averages: bool = False  # Checks measure the average of the weights, and it is what is kept.

    @classmethod
    def of(cls, options: TrainOptions, steps_per_epoch: int) -> "Plan":
        """Returns the plan that the options ask for. With no limit on its length, it stops early."""
        check_every = math.ceil(steps_per_epoch / _CHECKS_PER_EPOCH)
        check_every = min(max(check_every, _CHECK_RANGE[0]), _CHECK_RANGE[1])
        epochs = options.epoch
        if not epochs and options.online_by and not options.max_steps:
            epochs = 1  # By default, online training passes over each slice once.
        limits = [options.max_steps, epochs and epochs * steps_per_epoch]
        if any(limits):
            steps = min(limit for limit in limits if limit)
            if options.patience is None:
                check_every = max(check_every, steps_per_epoch)
            return cls(steps, check_every, options.patience)
        steps = max(_MAX_EPOCHS * steps_per_epoch, _MIN_STEP_LIMIT)
        return cls(steps, check_every, options.patience or _PATIENCE, open_ended=True)

    def is_check(self, step: int) -> bool:
        """Whether a check follows this step."""
        every = self.check_every
        if self.checks_slow_down:
            # The interval is an eighth to a quarter of the steps so far. So the default patience
            # lasts about as long as the training has run.
            every = min(max(2 ** (step.bit_length() - 3), _CHECK_RANGE[0]), _CHECK_RANGE[1])
        return step % every == 0 or step == self.steps

    def verdict(self, state: "LoopState", loss: float) -> "Verdict":
        """Records a check's loss in `state`, and returns what the loop must do."""
        assert self.patience is not None
        if not state.cuts:
            return state.judge(loss, self.patience)
        if self.checks_slow_down and not state.best_updates:
            # No step has improved on the fitted start, so the lower rate gets one check to do so.
            return state.judge(loss, patience=1, least_gain=_MIN_GAIN_ON_A_START * state.best_loss)
        # An average leaves little for a lower rate to gain.
        return state.judge(loss, math.ceil(self.patience / 2) if self.averages else self.patience)

    def without_validation(self) -> "Plan":
        """Returns the plan for a run that should stop early, but has no rows to validate on."""
        steps = _STEPS_WITHOUT_VALIDATION if self.open_ended else self.steps
        return replace(self, steps=steps, patience=None, open_ended=False)

    def replaying(self, state: "LoopState", stretch: float, least_steps: int) -> "Plan":
        """Returns a plan that repeats the run that ended in `state`, on `stretch` times as many rows.

        If that is shorter than `least_steps`, the steps that are added come first, at the full rate.
        """
        steps = round(state.updates * stretch)
        added = max(min(least_steps, self.steps) - steps, 0)
        cuts = tuple(added + round(cut * stretch) for cut in state.cuts)
        steps = max(1, steps + added)
        return replace(self, steps=steps, patience=None, cuts=cuts, open_ended=False)


class Verdict(Enum):
    BEST = auto()  # Keep these weights.
    GO_ON = auto()
    SLOW_DOWN = auto()  # Go back to the best weights, and cut the learning rate.
    STOP = auto()


@dataclass
class LoopState:
    """Where a run stands. Checkpoints store it as JSON."""

    step: int = 0  # The position in the data
    updates: int = 0  # The steps behind the current weights: going back to the best undoes some
    cuts: list[int] = field(default_factory=list)  # The `updates` at which the rate was cut
    best_loss: float = math.inf
    best_updates: int = 0
    stale_checks: int = 0  # The checks in a row that have not improved on `best_loss`
    recent_loss: float = 0.0  # A running mean of the training loss

    @property
    def rate_factor(self) -> float:
        return _RATE_CUT ** len(self.cuts)

    def judge(self, loss: float, patience: int, least_gain: float = _MIN_GAIN) -> Verdict:
        """Records a check. At a first plateau it cuts the rate, and at a second it stops."""
        if loss < self.best_loss - least_gain:
            self.best_loss = loss
            self.best_updates = self.updates
            self.stale_checks = 0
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
