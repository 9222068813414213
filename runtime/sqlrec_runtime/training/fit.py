"""One run of a network, from staged rows to a trained model."""

import gc
from dataclasses import replace

import keras
import numpy as np

from sqlrec_runtime.backend import has_fast_bfloat16
from sqlrec_runtime.embedding.table import Table
from sqlrec_runtime.errors import Error
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.saving import model as saving
from sqlrec_runtime.saving.tables import Chunks, load_rows
from sqlrec_runtime.spec.events import Started
from sqlrec_runtime.training.checkpoints import Checkpoints
from sqlrec_runtime.training.feed import Examples, Feed
from sqlrec_runtime.training.fitter import Fitted, Fitter, History, Rows
from sqlrec_runtime.training.loop import Loop, require_finite
from sqlrec_runtime.training.model import NeuralModel
from sqlrec_runtime.training.network import build_network, scales_labels
from sqlrec_runtime.training.objective import Objective
from sqlrec_runtime.training.observers import observing
from sqlrec_runtime.training.schedule import Plan
from sqlrec_runtime.training.step import Trainer

# XLA takes about a second to compile, which a shorter run does not win back.
_XLA_FROM_STEPS = 400
_PROBED_ROWS = 1024


class NetworkFitter(Fitter):
    def fit(
        self, parts: list[Rows], validation: Rows | None, replay: History | None = None
    ) -> Fitted:
        if replay is not None:
            gc.collect()
        options, is_own = self.settings.train, self.settings.model_type.is_own
        encoder = Encoder(self.features, self.settings, self.label.outputs)
        chunks = saving.restore_encoder(self.base, encoder) if self.base else {}
        prepared = self._prepare(encoder, parts, validation, scaled=True, announce=replay is None)
        training = prepared.training

        emit(Started("Building the model"))
        # A user's own code may not be written for mixed precision, nor for XLA.
        is_faster = options.precision == "auto" and has_fast_bfloat16() and not is_own
        bfloat16 = options.precision == "bfloat16" or is_faster
        model = self._new_model(encoder, chunks, training, bfloat16)
        assert options.batch_size is not None
        batch_size = options.batch_size * options.micro_batches
        feed = Feed(model, training, batch_size, options.seed, whole_tables=self.base is None)
        plan = self._plan(feed, prepared.validation is not None, replay)
        expected_steps = 4 * feed.steps_per_epoch if plan.open_ended else plan.steps
        trainer = Trainer(
            model, feed.batch_size, xla=expected_steps >= _XLA_FROM_STEPS and not is_own
        )
        if self.base is not None:
            saving.restore_optimizers(self.base, trainer.optimizer_variables)
        phase = "fit/" if replay is None else "refit/"
        checkpoints = (
            Checkpoints(self.checkpoints, phase, trainer, options) if self.checkpoints else None
        )
        watched = options if replay is None else options.model_copy(update={"profile_steps": None})
        with observing(model, watched, self.board if replay is None else None) as observers:
            loop = Loop(
                trainer, feed, plan, prepared.validation, self.folder, observers, checkpoints
            )
            loop.run()

        if bfloat16:
            network = build_network(encoder, model.objective)
            network.set_weights(model.network.get_weights())
            model = replace(model, network=network)
        # No loss has seen the last update.
        probe = float(np.abs(model.outputs(training.data, training.rows[:_PROBED_ROWS])).max())
        if is_own and np.isnan(probe):
            raise Error(
                f"The model {self.settings.model_type.name} predicts NaN, so no version was saved. "
                "An EstimatorSpec's predictions must be probabilities: give logits as `logits`."
            )
        require_finite(probe, loop.state.step)
        history = History(loop.state, feed.rows, feed.steps_per_epoch)
        return Fitted(model, prepared, history, [v.numpy() for v in trainer.optimizer_variables])

    def _new_model(
        self, encoder: Encoder, chunks: Chunks, training: Examples, bfloat16: bool
    ) -> NeuralModel:
        seed = self.settings.train.seed
        keras.utils.set_random_seed(seed)
        random = np.random.default_rng(seed)
        tables = [Table(layout.kind, layout.capacity, trainable=True) for layout in encoder.layouts]
        for table, layout in zip(tables, encoder.layouts, strict=True):
            table.reset(np.arange(table.capacity, dtype=np.int32), random)
            for each in layout.owners:
                if initializer := getattr(each.feature, "initializer", None):
                    table.reset(each.rows, random, initializer)

        targets = training.targets.take(training.rows)
        if self.base is None:
            scaled = scales_labels(self.settings.model_type)
            objective = Objective.fit(self.label, targets, self.settings, scaled)
        else:
            objective = saving.restore_objective(self.base, self.label, self.settings)
        network = build_network(encoder, objective, bfloat16)
        if targets.weights is not None and not network.has_row_losses:
            raise Error(
                f"The model {self.settings.model_type.name} gives one loss for a whole batch, so "
                "rows cannot be weighted. Return a loss for each row from model_fn."
            )
        if self.base is None:
            network.arrange.bias.assign(objective.prior(targets))
        else:
            saving.restore_network(self.base, network)
            load_rows(self.base, chunks, tables, with_slots=True)
        return NeuralModel(encoder, objective, tables, network)

    def _plan(self, feed: Feed, validated: bool, replay: History | None) -> Plan:
        validation = self.settings.validation
        plan = replace(
            Plan.of(self.settings.train, feed.steps_per_epoch),
            first_check_seconds=validation.start_delay_secs,
            seconds_between_checks=validation.throttle_secs,
        )
        if plan.patience is None or validated:
            return plan
        if replay is None:
            return plan.unwatched()
        return plan.replaying(replay.state, feed.steps_per_epoch / replay.steps_per_epoch)
