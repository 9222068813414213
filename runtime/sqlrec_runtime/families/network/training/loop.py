"""The training loop: runs steps, validates between them, writes checkpoints, and keeps the best
weights.

The `Plan` of schedule.py says how many steps to take and when to check, that is, measure the
validation loss. With patience, the first plateau goes back to the best weights and cuts the
learning rate, and the second stops. In a synchronous cluster every worker runs this loop, and only
the chief, the first of them, measures. With parameter servers, only the chief runs it.
"""

import math
import time
from collections.abc import Sequence
from contextlib import closing, nullcontext
from pathlib import Path

import numpy as np

from sqlrec_runtime.errors import NOT_SAVED, Error
from sqlrec_runtime.families.base import Team
from sqlrec_runtime.families.network.training.average import STEPS_PER_SAMPLE, Average
from sqlrec_runtime.families.network.training.checkpoints import Checkpoints
from sqlrec_runtime.families.network.training.feed import Feed, Step
from sqlrec_runtime.families.network.training.observers import Observer
from sqlrec_runtime.families.network.training.schedule import LoopState, Plan, Verdict
from sqlrec_runtime.families.network.training.snapshot import Snapshot
from sqlrec_runtime.families.network.training.step import Trainer
from sqlrec_runtime.features.encoded import Examples
from sqlrec_runtime.recommending.encoded_rows import measure_towers
from sqlrec_runtime.reporting import Meter, emit
from sqlrec_runtime.spec.events import Validated

_CHECKED_ROWS = 50_000  # A check uses at most this many validation rows.
_CHECKED_SCORES = 2**29  # For retrieval, it scores at most this many pairs of a user and an item.
_LOSS_MEMORY = 50  # The training loss that is shown is an average over about this many steps.


class Loop:
    def __init__(
        self,
        trainer: Trainer,
        feed: Feed,
        plan: Plan,
        validation: Examples | None,
        folder: Path,
        observers: Sequence[Observer] = (),
        checkpoints: Checkpoints | None = None,
        team: Team | None = None,
        average: Average | None = None,
    ) -> None:
        self.state = LoopState()
        self.trainer = trainer
        self._objective = trainer.model.objective
        self._clock = trainer.model.clock
        self._feed = feed
        self._plan = plan
        self.validation = validation
        self.observers = list(observers)
        self._team = team or Team()
        self.checkpoints = checkpoints
        self._best = Snapshot(trainer, folder) if plan.patience else None
        self._average = average
        self._next_check_at = time.monotonic() + plan.first_check_seconds
        self._checked_step = 0
        self._hands_over = False  # Whether a cluster's evaluator measures the checkpoints
        self.handed_over_step = 0  # The latest step that was left for the evaluator
        self._ending: Exception | None = None

    def hand_over_checks(self) -> None:
        """Makes each check write a checkpoint, for another process to measure."""
        self._hands_over = True

    def stop_with(self, ending: Exception) -> None:
        """Makes the loop write a checkpoint after the current step, and then raise this exception."""
        self._ending = ending

    def run(self) -> None:
        """Trains, from the latest checkpoint if there is one, and leaves the final weights in the
        model.
        """
        if self.checkpoints is not None:
            self.state = self.checkpoints.restore(self._best, self._average) or self.state
        state = self.state
        feed = self._feed
        plan = self._plan
        self.trainer.set_rate_factor(state.rate_factor)
        if plan.checks_first and not state.step:
            self._check()
        total = feed.rows if plan.open_ended else feed.rows_before(plan.steps)
        meter = Meter("Training", total, feed.rows_before(state.step), repeats=plan.open_ended)
        with closing(feed.steps(state.step)) as steps:
            while state.step < plan.steps:
                rows = feed.rows_before(state.step + 1) - feed.rows_before(state.step)
                self._train(next(steps), rows)
                meter.advance(rows, self._shown_loss, state.step)
                is_late = time.monotonic() > plan.deadline
                if is_late or plan.is_check(state.step):
                    verdict = self._check()
                    if is_late or verdict is Verdict.STOP:
                        break
                self._write_any_checkpoint()
        self.trainer.wait_for_steps()
        if self._best is not None:
            self._best.restore()
            state.updates = state.best_updates
        elif self._average is not None:
            self._average.write_to_model()

    @property
    def _shown_loss(self) -> float:
        return self._objective.in_label_units(self.state.recent_loss)

    def _train(self, step: Step, rows: int) -> None:
        """Takes one step. `rows` is the number of the batch's rows that are not padding."""
        state = self.state
        if state.step in self._plan.cuts:  # A refit cuts the rate where the first fit did.
            state.cuts.append(state.step)
            if self._average is not None:
                self._average.write_to_model()
            self.trainer.set_rate_factor(state.rate_factor)
        for observer in self.observers:
            observer.before_step(state.step + 1, step)
        loss = self.trainer.train(step)
        state.step += 1
        state.updates += 1
        for table, lookup in zip(self.trainer.model.tables, step.lookups, strict=True):
            table.last_steps[lookup.rows] = self._clock + state.step
        require_finite(loss, state.step)
        is_sampled = state.step % STEPS_PER_SAMPLE == 0 or state.step == self._plan.steps
        if self._average is not None and is_sampled:
            self._average.sample()
        share = rows / self._feed.batch_size  # A padded batch's loss is smaller by this factor.
        state.recent_loss += (loss - share * state.recent_loss) / min(state.step, _LOSS_MEMORY)
        for observer in self.observers:
            observer.after_step(state.step, self._shown_loss)

    def _write_any_checkpoint(self) -> None:
        """Writes a checkpoint if one is due, and then raises the exception of any `stop_with`."""
        step = self.state.step
        checkpoints = self.checkpoints
        if checkpoints and (
            self._ending or step == self.handed_over_step or checkpoints.is_due(step)
        ):
            self.trainer.wait_for_steps()
            checkpoints.save(self.state, self._best, self._average)
        if self._ending:
            raise self._ending

    def _validation_loss(self) -> float | None:
        """Returns the validation loss, or None if the check is put off or left to another process.

        For retrieval, the loss is 1 - recall@10.
        """
        step = self.state.step
        plan = self._plan
        # Only checks can end an open-ended run, so no delay holds them off for a whole epoch.
        overdue = plan.open_ended and step - self._checked_step >= self._feed.steps_per_epoch
        is_due = step == plan.steps or overdue or time.monotonic() >= self._next_check_at
        if self.validation is None or not is_due:
            return None
        self._checked_step = step
        self._next_check_at = time.monotonic() + plan.seconds_between_checks
        if self._hands_over:
            self.handed_over_step = step
            if not plan.patience:
                return None
        self.trainer.wait_for_steps()
        model = self.trainer.model
        checked = self.validation._replace(rows=self.validation.rows[:_CHECKED_ROWS])
        for observer in self.observers:
            observer.validated(step, checked)
        if model.objective.label.task == "retrieval":
            measures = measure_towers(model, checked, ["recall@10"], _CHECKED_SCORES)
            return 1 - measures.means()["recall@10"]
        targets = checked.targets.take(checked.rows)
        losses = model.losses(checked.data, checked.rows, targets.labels)
        return float(np.average(losses.astype(np.float64), weights=targets.weights))

    def _check(self) -> Verdict:
        """Validates, keeps or restores the best weights as the plan decides, and returns its verdict."""
        if self.validation is None:
            return Verdict.GO_ON
        state = self.state
        verdict = Verdict.GO_ON
        with self._average.swapped_in() if self._average else nullcontext():
            loss = self._team.agreed(self._validation_loss)
            if loss is None:
                return verdict
            require_finite(loss, state.step)
            if self._best is not None:
                verdict = self._plan.verdict(state, loss)
                if verdict is Verdict.BEST:
                    self._best.take()
        if self._best is not None and verdict is Verdict.SLOW_DOWN:
            self._best.restore()
            self.trainer.set_rate_factor(state.rate_factor)
            if self._average is not None:
                self._average.restart()
        epoch = state.step / self._feed.steps_per_epoch
        shown = self._objective.in_label_units(loss)
        emit(Validated(state.step, epoch, self._shown_loss, shown, verdict is Verdict.BEST))
        return verdict


def require_finite(value: float, step: int) -> None:
    if not math.isfinite(value):
        raise Error(
            f"The loss turned NaN or infinite at step {step:,}{NOT_SAVED}. "
            "Lower optimizer.learning_rate, and look for extreme labels or weights."
        )
