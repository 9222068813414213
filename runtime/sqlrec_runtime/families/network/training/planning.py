"""Decides the batch size and the `Plan` of one run of a network, before its first step.

A run is one training or one online slice. A training that stops early may run twice: a first fit
holds out rows to find how long to train, and a refit then replays that schedule on all the rows.
A warm start goes on from a stored model, its base. A fitted start takes its first weights from a
linear model: see start.py.
"""

import math
import time
from dataclasses import replace
from typing import NamedTuple, cast

from sqlrec_runtime.families.base import Training
from sqlrec_runtime.families.network.settings import NetworkSettings
from sqlrec_runtime.families.network.training.schedule import LoopState, Plan
from sqlrec_runtime.spec.models.validation_policy import validation_policy
from sqlrec_runtime.spec.options.shared import TrainOptions

# Compiling takes about a second, which a shorter job does not win back.
_LONG_FROM_STEPS = 400
_LONG_FROM_SECONDS = 6
_EXPECTED_EPOCHS = 4  # How long a run that stops early is assumed to be


class RunRecord(NamedTuple):
    """How a run went, which is what a refit needs to replay it."""

    state: LoopState
    rows: int
    steps_per_epoch: int


def batch_size_of(training: Training, replay: RunRecord | None) -> int:
    """Returns train.batch_size, or a warm start's larger stored one if a refit needs that."""
    settings = training.settings
    size = settings.train.batch_size
    assert size is not None
    if training.base is None or replay is None or "train.batch_size" in settings.given:
        return size
    is_split_by_time = validation_policy(settings).latest_by is not None
    if not is_split_by_time or replay.state.updates >= replay.steps_per_epoch:
        return size
    # This refit takes more steps than were validated, and small batches would jolt the weights.
    return max(size, training.base.metadata.options.get("train.batch_size", 0))


def plan_run(
    training: Training,
    steps_per_epoch: int,
    *,
    has_validation: bool,
    replay: RunRecord | None,
    has_fitted_start: bool,
    start_has_seen_all: bool,
) -> Plan:
    """Returns the plan of a run. `replay` is the first fit's record, if this run is a refit.

    `start_has_seen_all` says that a fitted start used all of the rows, and not just a sample.
    """
    settings = cast(NetworkSettings, training.settings)
    plan = replace(
        Plan.of(settings.train, steps_per_epoch),
        first_check_seconds=settings.validation.start_delay_secs,
        seconds_between_checks=settings.validation.throttle_secs,
        deadline=training.deadline,
        averages=settings.averages,
    )
    if training.label.task == "retrieval" and plan.patience and not settings.patience:
        plan = replace(plan, patience=2 * plan.patience)  # A recall is noisier than a loss.

    if plan.patience is not None and not has_validation:
        if replay is None:
            return plan.without_validation()
        # Where new ids keep replacing old ones, learning the old does not help on the latest rows, so
        # the first fit stops soon. The saved model must still meet every row.
        is_split_by_time = validation_policy(settings).latest_by is not None
        least_steps = steps_per_epoch if is_split_by_time and not start_has_seen_all else 0
        stretch = steps_per_epoch / replay.steps_per_epoch
        return plan.replaying(replay.state, stretch, least_steps)

    if plan.patience and training.base is not None:
        return replace(plan, checks_first=True)
    if plan.patience and has_fitted_start:
        checks_slow_down = start_has_seen_all and plan.open_ended
        return replace(plan, checks_first=True, checks_slow_down=checks_slow_down)
    return plan


def is_long_job(
    options: TrainOptions,
    plan: Plan,
    steps_per_epoch: int,
    batch_size: int,
    online_job: tuple[int, int] | None,
) -> bool:
    """Whether the job has enough steps to repay compiling. `online_job` is (slices, rows in each).

    It counts the whole job, and not what is left of it. Compiled code rounds in another way, most
    of all in bfloat16, so a resumed job that chose otherwise would end with another model.
    """
    steps = _EXPECTED_EPOCHS * steps_per_epoch if plan.open_ended else plan.steps
    if online_job is not None:
        slices, rows = online_job
        steps = (slices + 1) * Plan.of(options, math.ceil(rows / batch_size)).steps
    has_time = plan.deadline - time.monotonic() > _LONG_FROM_SECONDS
    return steps >= _LONG_FROM_STEPS and has_time
