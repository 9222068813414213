"""Runs steps, validates between them, and keeps the best weights."""

import math
from contextlib import closing
from pathlib import Path

from sqlrec_runtime.errors import Error
from sqlrec_runtime.reporting import Meter, emit
from sqlrec_runtime.spec.events import Notice, Validated
from sqlrec_runtime.training.checkpoints import Checkpoints
from sqlrec_runtime.training.feed import Examples, Feed, Step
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
        log_every: int | None,
        checkpoints: Checkpoints | None,
    ) -> None:
        self.state = LoopState()
        self._trainer = trainer
        self._objective = trainer.model.objective
        self._feed = feed
        self._plan = plan
        self._validation = validation
        self._log_every = log_every
        self._best = Snapshot(trainer, folder) if plan.patience else None
        self._checkpoints = checkpoints

    def run(self) -> None:
        if self._checkpoints is not None:
            self.state = self._checkpoints.restore(self._best) or self.state
            self._trainer.set_rate_factor(self.state.rate_factor)
        state, feed, plan = self.state, self._feed, self._plan
        total = feed.rows if plan.open_ended else feed.rows_before(plan.steps)
        meter = Meter("Training", total, feed.rows_before(state.step), repeats=plan.open_ended)
        with closing(feed.steps(state.step)) as steps:
            while state.step < plan.steps:
                rows = feed.rows_before(state.step + 1) - feed.rows_before(state.step)
                self._train(next(steps), rows)
                meter.advance(rows, self._shown_loss, state.step)
                due = state.step % plan.check_every == 0 or state.step == plan.steps
                if due and self._check() is Verdict.STOP:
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
        loss = self._trainer.train(step)
        state.step += 1
        state.updates += 1
        require_finite(loss, state.step)
        share = rows / self._feed.batch_size
        state.recent_loss += (loss - share * state.recent_loss) / min(state.step, _LOSS_MEMORY)
        if self._log_every and state.step % self._log_every == 0:
            emit(Notice(f"Step {state.step:,}: loss {self._shown_loss:.5g}"))

    def _check(self) -> Verdict:
        if self._validation is None:
            return Verdict.GO_ON
        state, (data, targets, rows) = self.state, self._validation
        rows = rows[:_CHECKED_ROWS]
        loss = self._objective.mean_loss(
            self._trainer.model.outputs(data, rows), targets.take(rows)
        )
        require_finite(loss, state.step)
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
        return verdict


def require_finite(value: float, step: int) -> None:
    if not math.isfinite(value):
        raise Error(
            f"The loss turned NaN or infinite at step {step:,}, so no version was saved. "
            "Lower optimizer.learning_rate, and look for extreme labels or weights."
        )
