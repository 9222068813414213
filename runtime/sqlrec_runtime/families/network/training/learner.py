"""Trains a network: builds the model, gives new ids table rows, runs the loop, and evicts ids.

Those steps make one run. A plain training has one run, and an online training has one for each
slice of data, on the same tables. A warm start goes on from a stored model, its base, and a cold
start has none. A refit repeats an earlier fit's schedule on all the rows: see planning.py. The team
is the set of processes that share the training, by default just this one.
"""

import gc
import math
from collections.abc import Hashable
from dataclasses import asdict, replace
from typing import Any, cast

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
from sqlrec_runtime.families.network.training.graphs import Graphs, graph_key
from sqlrec_runtime.families.network.training.loop import Loop, require_finite
from sqlrec_runtime.families.network.training.model import NeuralModel
from sqlrec_runtime.families.network.training.observers import observing
from sqlrec_runtime.families.network.training.planning import (
    RunRecord,
    batch_size_of,
    is_long_job,
    plan_run,
)
from sqlrec_runtime.families.network.training.saving import restore_optimizers
from sqlrec_runtime.families.network.training.schedule import LoopState, Plan
from sqlrec_runtime.families.network.training.start import apply_start, fit_start, starts_fitted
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

_PROBED_ROWS = 1024  # This many training rows are scored after the last step, to check the weights.


def set_up(settings: TrainSettings, label: Label) -> None:
    """Applies the thread options, and checks that a user's own model imports and takes its options."""
    threading = tf.config.threading
    options = settings.train
    try:
        if options.intra_threads:
            threading.set_intra_op_parallelism_threads(options.intra_threads)
        if options.inter_threads:
            threading.set_inter_op_parallelism_threads(options.inter_threads)
    except RuntimeError:
        raise Error(
            "The thread options need a process in which TensorFlow has not run yet. "
            "Run the statement in a new process, or leave out train.intra_threads and "
            "train.inter_threads."
        ) from None
    if settings.model_type.module:
        constructor(settings.model_type.name, label.outputs, settings.keywords)


def fit_network(training: Training, prepared: Prepared, refit_schedule: Any) -> Fitted:
    """Fits a network in one run. `refit_schedule` is an earlier fit's `RunRecord`, as JSON."""
    replay = None
    if refit_schedule:
        state, rows, steps_per_epoch = refit_schedule
        replay = RunRecord(LoopState(**state), rows, steps_per_epoch)
        gc.collect()  # The first fit's tables may take most of the memory.
    try:
        fitted = Learner(training, prepared.encoder, prepared.stored_chunks).run(prepared, replay)
    except tf.errors.ResourceExhaustedError:
        raise MemoryError from None
    if fitted.evicted:
        emit(Notice(f"Evicted {count_of(fitted.evicted, 'id')}."))
    return fitted


class Learner:
    """Holds a network with its tables and optimizers, from one run to the next.

    In a warm start, `chunks` say which ids each of the base's table files holds. In online
    training, `job` is the number of slices, and the typical number of rows in a slice.
    """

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
        # The training steps of all runs so far, those of the base included
        self.clock: int = training.base.json("tables.json")["clock"] if training.base else 0
        for contents in self._chunks.values():  # Stored rows are loaded, and not initialized.
            for field, indexes, _ in contents:
                initialized = self.layout.tables[self.layout.table_of[field]].initialized
                initialized[field] = max(initialized.get(field, 0), int(indexes.max()) + 1)
        # A user's own code may not be written for mixed precision.
        precision = settings.train.precision
        self._is_built_in = settings.model_type.module is None
        self._bfloat16 = precision == "bfloat16" or (
            precision == "auto" and backend.has_fast_bfloat16() and self._is_built_in
        )
        self._model: NeuralModel | None = None
        self._scorer: NeuralModel | None = None
        self._trainer: Trainer | None = None
        self._norms_checked_at = -1  # The clock at the last eviction

    def scorer(self) -> NeuralModel | None:
        """Returns the model as it stands, in float32, or None before a cold start's first run."""
        if self._model is None and self._training.base is not None:
            self.layout.allocate()
            self._model = self._first_model(examples=None)
        if self._model is None or not self._bfloat16:
            return self._model
        if self._scorer is None:
            network = build_network(self._architecture, self.layout, self._model.objective)
            self._scorer = replace(self._model, network=network, graphs=Graphs())
        self._scorer.network.set_weights(self._model.network.get_weights())
        return self._scorer

    def run(self, prepared: Prepared, replay: RunRecord | None = None) -> Fitted:
        """Trains on the prepared rows. `replay` is the record of the fit that a refit repeats."""
        settings = self._settings
        is_first = self._trainer is None
        rate = settings.train.negative_sample_rate
        examples = prepared.training.with_fewer_negatives(rate) if rate < 1 else prepared.training
        self.layout.allocate()
        if self._model is None:
            self._model = self._first_model(examples)
        model = self._model
        if is_first and self._is_built_in:  # Earlier fits of this shape have traced its graphs.
            model.graphs = prepared.fits.setdefault(graph_key(settings, self.layout), model.graphs)
        admitted = lifecycle.initialize_new_rows(self.layout, model.tables, settings, self.clock)
        if examples.targets.weights is not None and not model.network.has_row_losses:
            raise Error(
                f"The model {settings.model_type.name} gives one loss for a whole batch, so "
                "rows cannot be weighted. Return a loss for each row from model_fn."
            )
        if model.network.has_own_loss and settings.loss and is_first:
            emit(Notice("model.loss counts only where model_fn calls self.objective.losses."))
        base = self._training.base
        if base and settings.start != "auto" and is_first and not replay:
            emit(Notice(f"train.start has no effect: the first weights are those of {base}."))
        # Dropping negatives raises the odds by 1 / rate, which this shift of the logits undoes.
        model.objective.shift = float(np.log(rate))
        has_fitted_start = is_first and starts_fitted(model, is_cold=base is None)
        if has_fitted_start:
            apply_start(model, fit_start(model, prepared, examples))
        record = self._train(model, examples, prepared.validation, replay, has_fitted_start)

        scorer = self.scorer()
        assert scorer is not None and self._trainer is not None
        self._check_last_update(scorer, examples, record.state.step)
        is_likelihood = settings.loss is None and not model.network.has_own_loss
        if self._training.label.task == "binary" and (is_likelihood or rate < 1):
            model.objective.shift = fitted_shift(scorer, prepared.training, model.objective.shift)
        self.clock += record.state.step
        model.clock = self.clock
        scorer.clock = self.clock
        evicted = lifecycle.evict(
            self.layout, model.tables, settings, self.clock, self._norms_checked_at
        )
        self._norms_checked_at = self.clock
        scorer.optimizer_state = [each.numpy() for each in self._trainer.optimizer_variables]
        return Fitted(
            scorer,
            self._after_eviction(prepared) if evicted else prepared,
            record.rows,
            record.state.updates,
            [asdict(record.state), record.rows, record.steps_per_epoch],
            admitted=admitted,
            evicted=evicted,
        )

    def rehearse(self, targets: Targets) -> dict[Hashable, Graphs]:
        """Traces and compiles the step on a spare network of the same shape, and returns its graphs.

        They are keyed as `Prepared.fits` is, where the real fit finds them.
        """
        train = self._settings.train
        if not self._is_built_in or train.online_by or train.negative_sample_rate < 1:
            return {}
        model = self.new_model(targets)
        rows = len(targets.labels)
        batch_size = min(batch_size_of(self._training, replay=None) * train.micro_batches, rows)
        steps_per_epoch = math.ceil(rows / batch_size)
        plan = replace(Plan.of(train, steps_per_epoch), deadline=self._training.deadline)
        is_long = is_long_job(train, plan, steps_per_epoch, batch_size, self._job)
        self._team.trainer(model, batch_size, is_long).train(blank_step(model, batch_size))
        return {graph_key(self._settings, self.layout): model.graphs}

    def _first_model(self, examples: Examples | None) -> NeuralModel:
        emit(Started("Building the model"))
        return self.new_model(examples and examples.targets.take(examples.rows))

    def new_model(self, targets: Targets | None) -> NeuralModel:
        """Builds the tables and the network, and loads any base's weights into them.

        `targets` are those of the training rows. A warm start needs none.
        """
        base = self._training.base
        label = self._training.label
        settings = self._settings
        keras.utils.set_random_seed(settings.train.seed)
        tables = [
            Table(layout.kind, layout.capacity, self._team.new_storage)
            for layout in self.layout.tables
        ]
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

    def _new_network(self, objective: Objective) -> Network:
        with self._team.dense_device():
            return build_network(self._architecture, self.layout, objective, self._bfloat16)

    def _check_last_update(self, scorer: NeuralModel, examples: Examples, step: int) -> None:
        """Refuses weights that the last update has ruined, since no loss was computed after it."""
        probe = float(np.abs(scorer.outputs(examples.data, examples.rows[:_PROBED_ROWS])).max())
        if not self._is_built_in and np.isnan(probe):
            raise Error(
                f"The model {self._settings.model_type.name} predicts NaN{NOT_SAVED}. "
                "An EstimatorSpec's predictions must be probabilities: give logits as `logits`."
            )
        require_finite(probe, step)

    def _after_eviction(self, prepared: Prepared) -> Prepared:
        """Encodes the validation rows again, so the model is measured without its evicted ids."""
        encoder = prepared.encoder
        folder = self._training.folder
        parts, validation = prepared.sources
        held_out = validation and encode_rows(encoder, [validation], folder, Tally())
        if held_out and self._training.label.task == "retrieval":
            held_out = held_out._replace(known=encode_rows(encoder, parts, folder, Tally()))
        summary = summarize(encoder, prepared.tally, self.layout.dims)
        return prepared._replace(validation=held_out, summary=summary)

    def _train(
        self,
        model: NeuralModel,
        examples: Examples,
        validation: Examples | None,
        replay: RunRecord | None,
        has_fitted_start: bool,
    ) -> RunRecord:
        """Plans the run, assembles the loop with its feed, checkpoints and observers, and runs it."""
        training = self._training
        options = self._settings.train
        encoder = self.layout.encoder
        batch_size = batch_size_of(training, replay) * options.micro_batches * self._team.batches
        if self._job is None:
            batch_size = min(batch_size, len(examples.rows))
        # L2 on a whole table would change rows that no batch uses, and so hide their age.
        evicts = any(self._settings.for_column(field.feature).evicts for field in encoder.fields)
        whole_tables = encoder.run == 1 and not evicts
        feed = Feed(model, examples, batch_size, options.seed, whole_tables)
        start_has_seen_all = has_fitted_start and feed.rows <= most_rows(encoder, model.objective)
        plan = plan_run(
            training,
            feed.steps_per_epoch,
            has_validation=validation is not None,
            replay=replay,
            has_fitted_start=has_fitted_start,
            start_has_seen_all=start_has_seen_all,
        )
        is_first = self._trainer is None
        if self._trainer is None:
            is_long = is_long_job(options, plan, feed.steps_per_epoch, batch_size, self._job)
            self._trainer = self._team.trainer(model, batch_size, is_long)
            if training.base is not None:
                restore_optimizers(training.base, self._trainer.optimizer_variables)
        checkpoints = None
        if training.checkpoints:
            prefix = "fit/" if replay is None else "refit/"
            checkpoints = Checkpoints(
                training.checkpoints, prefix, self._trainer, options, self._team
            )
        may_profile = is_first and replay is None and self._team.is_chief
        observed = options if may_profile else options.model_copy(update={"profile_steps": None})
        board = training.board if replay is None else None
        with observing(model, observed, board) as observers:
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
            self._team.run_loop(loop)
        is_unchanged = (
            plan.patience
            and not loop.state.updates
            and not validation_policy(self._settings).refits
        )
        if training.base is not None and is_unchanged:
            emit(
                Notice(f"No step lowered the validation loss of {training.base}: its weights stay.")
            )
        return RunRecord(loop.state, feed.rows, feed.steps_per_epoch)
