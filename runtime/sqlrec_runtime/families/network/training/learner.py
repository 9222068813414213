"""Runs of a network: admit, train, evict. A later run goes on with the same tables."""

import gc
import math
import time
from collections.abc import Hashable
from dataclasses import asdict, replace
from typing import Any, NamedTuple, cast

import keras
import numpy as np
import tensorflow as tf

from sqlrec_runtime.data.labels import Targets
from sqlrec_runtime.errors import NOT_SAVED, Error, count_of
from sqlrec_runtime.families.base import Fitted, Training
from sqlrec_runtime.families.linear import most_rows
from sqlrec_runtime.families.network.custom_model import constructor
from sqlrec_runtime.families.network.embedding import lifecycle
from sqlrec_runtime.families.network.embedding.table import Table
from sqlrec_runtime.families.network.models import backend
from sqlrec_runtime.families.network.models.network import (
    Architecture,
    Network,
    build_network,
    scales_labels,
)
from sqlrec_runtime.families.network.models.stored_network import restore_weights
from sqlrec_runtime.families.network.settings import NetworkSettings
from sqlrec_runtime.families.network.table_kinds import training_layout
from sqlrec_runtime.families.network.training.average import Average
from sqlrec_runtime.families.network.training.calibration import fitted_shift
from sqlrec_runtime.families.network.training.checkpoints import Checkpoints
from sqlrec_runtime.families.network.training.feed import Feed, blank_step
from sqlrec_runtime.families.network.training.graphs import Graphs, shape_of
from sqlrec_runtime.families.network.training.loop import Loop, require_finite
from sqlrec_runtime.families.network.training.model import NeuralModel
from sqlrec_runtime.families.network.training.observers import observing
from sqlrec_runtime.families.network.training.saving import restore_optimizers
from sqlrec_runtime.families.network.training.schedule import LoopState, Plan
from sqlrec_runtime.families.network.training.start import apply_start, can_start_fitted, fit_start
from sqlrec_runtime.families.network.training.step import Trainer
from sqlrec_runtime.families.network.training.table_files import load_rows
from sqlrec_runtime.families.network.training.team import NetworkTeam
from sqlrec_runtime.features.encoded import Examples, Tally
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.preparing import Prepared, encode_rows
from sqlrec_runtime.features.saving import Chunks
from sqlrec_runtime.features.summary import summarize
from sqlrec_runtime.metrics.multitask import fit_objective
from sqlrec_runtime.metrics.objective import Objective
from sqlrec_runtime.metrics.saving import load_objective
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.columns import Label
from sqlrec_runtime.spec.events import Notice, Started
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.models.validation_policy import validation_policy

# Compiling takes about a second, which a shorter run does not win back.
_LONG_FROM_STEPS = 400
_LONG_FROM_SECONDS = 6
_PROBED_ROWS = 1024


class History(NamedTuple):
    state: LoopState
    rows: int
    steps_per_epoch: int


def set_up(settings: TrainSettings, label: Label) -> None:
    threading = tf.config.threading
    options = settings.train
    try:
        if options.intra_threads:
            threading.set_intra_op_parallelism_threads(options.intra_threads)
        if options.inter_threads:
            threading.set_inter_op_parallelism_threads(options.inter_threads)
    except RuntimeError:
        raise Error(
            "The thread options need a process in which TensorFlow has not run yet."
        ) from None
    if settings.model_type.module:
        constructor(settings.model_type.name, label.outputs, settings.keywords)


def fit_network(training: Training, prepared: Prepared, refit_schedule: Any) -> Fitted:
    replay = refit_schedule and History(LoopState(**refit_schedule[0]), *refit_schedule[1:])
    if replay:
        gc.collect()  # The first fit's tables may take most of the memory.
    try:
        fitted = Learner(training, prepared.encoder, prepared.stored_chunks).run(prepared, replay)
    except tf.errors.ResourceExhaustedError:
        raise MemoryError from None
    if fitted.evicted:
        emit(Notice(f"Evicted {count_of(fitted.evicted, 'id')}."))
    return fitted


class Learner:
    """`chunks` are those of a warm start. An online `job` has so many slices of so many rows."""

    def __init__(
        self,
        training: Training,
        encoder: Encoder,
        chunks: Chunks | None,
        job: tuple[int, int] | None = None,
    ) -> None:
        self._training = training
        self._chunks = chunks or {}
        self._job = job
        self._settings = settings = cast(NetworkSettings, training.settings)
        self._team = training.team if isinstance(training.team, NetworkTeam) else NetworkTeam()
        self._architecture = Architecture(
            settings.network_type, settings.keywords, settings.embedding.dim
        )
        self.layout = training_layout(encoder, settings, training.label.outputs)
        self.clock: int = training.base.json("tables.json")["clock"] if training.base else 0
        for each, indexes, _ in (run for runs in self._chunks.values() for run in runs):
            opened = self.layout.tables[self.layout.table_of[each]].opened
            opened[each] = max(opened.get(each, 0), int(indexes.max()) + 1)
        # A user's own code may not be written for mixed precision.
        precision = settings.train.precision
        self._is_ours = settings.model_type.module is None
        self._bfloat16 = precision == "bfloat16" or (
            precision == "auto" and backend.has_fast_bfloat16() and self._is_ours
        )
        self._model: NeuralModel | None = None
        self._scorer: NeuralModel | None = None
        self._trainer: Trainer | None = None
        self._weighed_at = -1

    def scorer(self) -> NeuralModel | None:
        """The model as it stands, in float32. None before a cold start's first run."""
        if self._model is None and self._training.base is not None:
            self.layout.allocate()
            self._model = self._first_model(None)
        if self._model is None or not self._bfloat16:
            return self._model
        if self._scorer is None:
            network = build_network(self._architecture, self.layout, self._model.objective)
            self._scorer = replace(self._model, network=network, graphs=Graphs())
        self._scorer.network.set_weights(self._model.network.get_weights())
        return self._scorer

    def run(self, prepared: Prepared, replay: History | None = None) -> Fitted:
        settings = self._settings
        is_first = self._trainer is None
        rate = settings.train.negative_sample_rate
        examples = prepared.training.with_fewer_negatives(rate) if rate < 1 else prepared.training
        self.layout.allocate()
        model = self._model = self._model or self._first_model(examples)
        if is_first and self._is_ours:
            model.graphs = prepared.fits.setdefault(shape_of(settings, self.layout), model.graphs)
        admitted = lifecycle.open_rows(self.layout, model.tables, settings, self.clock)
        if examples.targets.weights is not None and not model.network.has_row_losses:
            raise Error(
                f"The model {settings.model_type.name} gives one loss for a whole batch, so "
                "rows cannot be weighted. Return a loss for each row from model_fn."
            )
        if model.network.has_own_loss and settings.loss and is_first:
            emit(Notice("model.loss counts only where model_fn calls self.objective.losses."))
        if (base := self._training.base) and settings.start != "auto" and is_first and not replay:
            emit(Notice(f"train.start has no effect: the first weights are those of {base}."))
        model.objective.shift = float(np.log(rate))
        is_fitted = is_first and self._starts_fitted(model)
        if is_fitted:
            apply_start(model, fit_start(model, prepared, examples))
        history = self._train(model, examples, prepared.validation, replay, is_fitted)

        scorer = self.scorer()
        assert scorer is not None and self._trainer is not None
        self._check_last_update(scorer, examples, history.state.step)
        is_likelihood = settings.loss is None and not model.network.has_own_loss
        if self._training.label.task == "binary" and (is_likelihood or rate < 1):
            model.objective.shift = fitted_shift(scorer, prepared.training, model.objective.shift)
        self.clock = model.clock = scorer.clock = self.clock + history.state.step
        evicted = lifecycle.evict(self.layout, model.tables, settings, self.clock, self._weighed_at)
        self._weighed_at = self.clock
        scorer.optimizer_state = [each.numpy() for each in self._trainer.optimizer_variables]
        return Fitted(
            scorer,
            self._after_eviction(prepared) if evicted else prepared,
            history.rows,
            history.state.updates,
            [asdict(history.state), *history[1:]],
            admitted=admitted,
            evicted=evicted,
        )

    def rehearse(self, targets: Targets) -> dict[Hashable, Graphs]:
        """Traces and compiles the step, on a network of the same shape that is then thrown away."""
        train = self._settings.train
        if not self._is_ours or train.online_by or train.negative_sample_rate < 1:
            return {}
        model = self.new_model(targets)
        rows = len(targets.labels)
        batch_size = min(self._batch_size(None) * train.micro_batches, rows)
        steps_per_epoch = math.ceil(rows / batch_size)
        plan = replace(Plan.of(train, steps_per_epoch), deadline=self._training.deadline)
        is_long = self._is_long(plan, steps_per_epoch, batch_size)
        self._team.trainer(model, batch_size, is_long).train(blank_step(model, batch_size))
        return {shape_of(self._settings, self.layout): model.graphs}

    def _first_model(self, examples: Examples | None) -> NeuralModel:
        emit(Started("Building the model"))
        return self.new_model(examples and examples.targets.take(examples.rows))

    def new_model(self, targets: Targets | None) -> NeuralModel:
        """`targets` are those of the training rows. A warm start needs none."""
        base = self._training.base
        label = self._training.label
        settings = self._settings
        keras.utils.set_random_seed(settings.train.seed)
        tables = [Table(t.kind, t.capacity, self._team.new_storage) for t in self.layout.tables]
        if base is not None:
            objective = load_objective(base, label, settings)
            network = self._new_network(objective)
            restore_weights(base, network)
            load_rows(base, self._chunks, self.layout, tables)
            self._chunks = {}
        else:
            assert targets is not None
            objective = fit_objective(
                label, targets, settings, scales_labels(settings.network_type)
            )
            network = self._new_network(objective)
            network.arrange.bias.assign(objective.prior(targets))
        return NeuralModel(settings, self.layout, objective, tables, network, self.clock)

    def _starts_fitted(self, model: NeuralModel) -> bool:
        settings = self._settings
        is_cold = self._training.base is None
        # With these layers, the first-order part is their input and no longer a term of the output.
        is_additive = self._is_ours and not settings.keywords.get("final_hidden_units")
        can = is_cold and is_additive and can_start_fitted(model)
        if settings.start == "fitted" and is_cold and not can:
            raise Error(
                "train.start = fitted needs a built-in model that adds a first-order term for every "
                "column, with one label, the default loss, and no SEQUENCE or INDICATOR. Leave it out."
            )
        if settings.start != "auto":
            return can and settings.start == "fitted"
        # The factors cannot see lists, and from a fitted start the rest overfits before steps find them.
        return can and settings.stops_early and not model.encoder.pooled

    def _new_network(self, objective: Objective) -> Network:
        with self._team.placing():
            return build_network(self._architecture, self.layout, objective, self._bfloat16)

    def _check_last_update(self, scorer: NeuralModel, examples: Examples, step: int) -> None:
        """Refuses weights that the last update has ruined, since no loss was computed after it."""
        probe = float(np.abs(scorer.outputs(examples.data, examples.rows[:_PROBED_ROWS])).max())
        if not self._is_ours and np.isnan(probe):
            raise Error(
                f"The model {self._settings.model_type.name} predicts NaN{NOT_SAVED}. "
                "An EstimatorSpec's predictions must be probabilities: give logits as `logits`."
            )
        require_finite(probe, step)

    def _after_eviction(self, prepared: Prepared) -> Prepared:
        """The model is measured as it will be saved."""
        encoder = prepared.encoder
        folder = self._training.folder
        parts, validation = prepared.sources
        held_out = validation and encode_rows(encoder, [validation], folder, Tally())
        if held_out and self._training.label.task == "retrieval":
            held_out = held_out._replace(known=encode_rows(encoder, parts, folder, Tally()))
        summary = summarize(encoder, prepared.tally, self.layout.dims)
        return prepared._replace(validation=held_out, summary=summary)

    def _is_long(self, plan: Plan, steps_per_epoch: int, batch_size: int) -> bool:
        """By the whole job, not by what is left of it. Compiled code rounds in another way, most of all
        in bfloat16, so a resumed job that chose otherwise would end with another model."""
        steps = 4 * steps_per_epoch if plan.open_ended else plan.steps
        if self._job is not None:
            slices, rows = self._job
            steps = (slices + 1) * Plan.of(self._settings.train, math.ceil(rows / batch_size)).steps
        has_time = plan.deadline - time.monotonic() > _LONG_FROM_SECONDS
        return steps >= _LONG_FROM_STEPS and has_time

    def _train(
        self,
        model: NeuralModel,
        examples: Examples,
        validation: Examples | None,
        replay: History | None,
        is_fitted: bool,
    ) -> History:
        training = self._training
        options = self._settings.train
        encoder = self.layout.encoder
        batch_size = self._batch_size(replay) * options.micro_batches * self._team.batches
        if self._job is None:
            batch_size = min(batch_size, len(examples.rows))
        # L2 on a whole table would change rows that no batch uses, and so hide their age.
        ages = any(self._settings.for_column(each.feature).evicts for each in encoder.fields)
        feed = Feed(
            model, examples, batch_size, options.seed, whole_tables=encoder.run == 1 and not ages
        )
        start_has_seen_all = is_fitted and feed.rows <= most_rows(encoder, model.objective)
        plan = self._plan(feed, validation is not None, replay, start_has_seen_all)
        plan = replace(plan, averages=self._settings.averages)
        if training.base is not None and plan.patience:
            plan = replace(plan, checks_first=True)
        elif is_fitted and plan.patience:
            plan = replace(
                plan, checks_first=True, checks_slow_down=start_has_seen_all and plan.open_ended
            )
        is_first = self._trainer is None
        if self._trainer is None:
            is_long = self._is_long(plan, feed.steps_per_epoch, batch_size)
            self._trainer = self._team.trainer(model, batch_size, is_long)
            if training.base is not None:
                restore_optimizers(training.base, self._trainer.optimizer_variables)
        phase = "fit/" if replay is None else "refit/"
        blobs = training.checkpoints
        checkpoints = (
            Checkpoints(blobs, phase, self._trainer, options, self._team) if blobs else None
        )
        watched = (
            options
            if is_first and replay is None and self._team.is_chief
            else options.model_copy(update={"profile_steps": None})
        )
        with observing(model, watched, training.board if replay is None else None) as observers:
            loop = Loop(
                self._trainer,
                feed,
                plan,
                validation,
                training.folder,
                observers,
                checkpoints,
                self._team,
                Average(model, examples) if plan.averages else None,
            )
            self._team.drive(loop)
        is_unchanged = (
            plan.patience
            and not loop.state.updates
            and not validation_policy(self._settings).refits
        )
        if training.base is not None and is_unchanged:
            emit(
                Notice(f"No step lowered the validation loss of {training.base}: its weights stay.")
            )
        return History(loop.state, feed.rows, feed.steps_per_epoch)

    def _batch_size(self, replay: History | None) -> int:
        settings = self._settings
        base = self._training.base
        size = settings.train.batch_size
        assert size is not None
        if base is None or replay is None or "train.batch_size" in settings.given:
            return size
        if (
            validation_policy(settings).latest_by is None
            or replay.state.updates >= replay.steps_per_epoch
        ):
            return size
        # This refit takes more steps than were validated, and small batches would jolt the weights.
        return max(size, base.metadata.options.get("train.batch_size", 0))

    def _plan(
        self, feed: Feed, validated: bool, replay: History | None, start_has_seen_all: bool
    ) -> Plan:
        validation = self._settings.validation
        plan = replace(
            Plan.of(self._settings.train, feed.steps_per_epoch),
            first_check_seconds=validation.start_delay_secs,
            seconds_between_checks=validation.throttle_secs,
            deadline=self._training.deadline,
        )
        if (
            self._training.label.task == "retrieval"
            and plan.patience
            and not self._settings.patience
        ):
            plan = replace(plan, patience=2 * plan.patience)  # A recall is noisier than a loss.
        if plan.patience is None or validated:
            return plan
        if replay is None:
            return plan.unwatched()
        # Where ids turn over, learning them does not help on the latest rows, so the first fit
        # stops soon. The saved model must still meet every row.
        needs_an_epoch = (
            validation_policy(self._settings).latest_by is not None and not start_has_seen_all
        )
        stretch = feed.steps_per_epoch / replay.steps_per_epoch
        return plan.replaying(replay.state, stretch, feed.steps_per_epoch if needs_an_epoch else 0)
