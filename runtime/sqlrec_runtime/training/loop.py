"""Runs steps, validates between them, and keeps the best weights."""

import math
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from sqlrec_runtime.errors import Error
from sqlrec_runtime.reporting import Meter, emit
from sqlrec_runtime.spec.events import Validated
from sqlrec_runtime.training.checkpoints import Checkpoints
from sqlrec_runtime.training.feed import Examples, Feed, Step
from sqlrec_runtime.training.observers import Observer
from sqlrec_runtime.training.schedule import LoopState, Plan, Verdict
from sqlrec_runtime.training.snapshot import Snapshot
from sqlrec_runtime.training.step import Trainer

_CHECKED_ROWS = 50_000
_LOSS_MEMORY = 50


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
    ) -> None:
        self.state = LoopState()
        self._trainer = trainer
        self._objective = trainer.model.objective
        self._clock = trainer.model.encoder.clock
        self._feed = feed
        self._plan = plan
        self._validation = validation and validation._replace(rows=validation.rows[:_CHECKED_ROWS])
        self._observers = observers
        self._checkpoints = checkpoints
        self._best = Snapshot(trainer, folder) if plan.patience else None
        self._next_check_at = time.monotonic() + plan.first_check_seconds
        self._checked_step = 0

    def run(self) -> None:
        if self._checkpoints is not None:
            self.state = self._checkpoints.restore(self._best) or self.state
        state, feed, plan = self.state, self._feed, self._plan
        self._trainer.set_rate_factor(state.rate_factor)
        total = feed.rows if plan.open_ended else feed.rows_before(plan.steps)
        meter = Meter("Training", total, feed.rows_before(state.step), repeats=plan.open_ended)
        with closing(feed.steps(state.step)) as steps:
            while state.step < plan.steps:
                rows = feed.rows_before(state.step + 1) - feed.rows_before(state.step)
                self._train(next(steps), rows)
                meter.advance(rows, self._shown_loss, state.step)
                if self._check_is_due() and self._check() is Verdict.STOP:
                    break
                if self._checkpoints is not None and self._checkpoints.is_due(state.step):
                    self._checkpoints.save(state, self._best)
        if self._best is not None:
            self._best.restore()
            state.updates = state.best_updates

    @property
    def _shown_loss(self) -> float:
        return self._objective.in_label_units(self.state.recent_loss)

    def _train(self, step: Step, rows: int) -> None:
        state = self.state
        if state.step in self._plan.cuts:
            state.cuts.append(state.step)
            self._trainer.set_rate_factor(state.rate_factor)
        for observer in self._observers:
            observer.before_step(state.step + 1, step)
        loss = self._trainer.train(step)
        state.step += 1
        state.updates += 1
        for table, lookup in zip(self._trainer.model.tables, step.lookups, strict=True):
            table.last_steps[lookup.rows] = self._clock + state.step
        require_finite(loss, state.step)
        share = rows / self._feed.batch_size
        state.recent_loss += (loss - share * state.recent_loss) / min(state.step, _LOSS_MEMORY)
        for observer in self._observers:
            observer.after_step(state.step, self._shown_loss)

    def _check_is_due(self) -> bool:
        step, plan = self.state.step, self._plan
        if step % plan.check_every:
            return step == plan.steps
        # Only checks can end an open-ended run, so no delay holds them off for a whole epoch.
        overdue = plan.open_ended and step - self._checked_step >= self._feed.steps_per_epoch
        return step == plan.steps or overdue or time.monotonic() >= self._next_check_at

    def _check(self) -> Verdict:
        if self._validation is None:
            return Verdict.GO_ON
        state, (data, targets, rows) = self.state, self._validation
        targets = targets.take(rows)
        losses = self._trainer.model.losses(data, rows, targets.labels)
        loss = float(np.average(losses.astype(np.float64), weights=targets.weights))
        require_finite(loss, state.step)
        for observer in self._observers:
            observer.validated(state.step, self._validation)
        verdict = Verdict.GO_ON
        if self._best is not None and self._plan.patience:
            verdict = state.judge(loss, self._plan.patience)
            if verdict is Verdict.BEST:
                self._best.take()
            elif verdict is Verdict.SLOW_DOWN:
                self._best.restore()
                self._trainer.set_rate_factor(state.rate_factor)
        epoch, shown = state.step / self._feed.steps_per_epoch, self._objective.in_label_units(loss)
        emit(Validated(state.step, epoch, self._shown_loss, shown, verdict is Verdict.BEST))
        self._checked_step = state.step
        self._next_check_at = time.monotonic() + self._plan.seconds_between_checks
        return verdict


def require_finite(value: float, step: int) -> None:
    if not math.isfinite(value):
        raise Error(
            f"The loss turned NaN or infinite at step {step:,}, so no version was saved. "
            "Lower optimizer.learning_rate, and look for extreme labels or weights."
        )
