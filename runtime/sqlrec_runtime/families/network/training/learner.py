"""Runs of a network: admit, train, evict. A later run goes on with the same tables."""

import gc
from dataclasses import replace

import keras
import numpy as np

from sqlrec_runtime.errors import Error, count_of
from sqlrec_runtime.families.network.embedding import lifecycle
from sqlrec_runtime.families.network.embedding.table import Table
from sqlrec_runtime.families.network.models.backend import has_fast_bfloat16
from sqlrec_runtime.families.network.models.estimator import Estimator
from sqlrec_runtime.families.network.models.network import Network, build_network, scales_labels
from sqlrec_runtime.families.network.training import saving
from sqlrec_runtime.families.network.training.calibration import fitted_shift, with_fewer_negatives
from sqlrec_runtime.families.network.training.checkpoints import Checkpoints
from sqlrec_runtime.families.network.training.feed import Examples, Feed
from sqlrec_runtime.families.network.training.loop import Loop, require_finite
from sqlrec_runtime.families.network.training.model import NeuralModel
from sqlrec_runtime.families.network.training.observers import observing
from sqlrec_runtime.families.network.training.schedule import Plan
from sqlrec_runtime.families.network.training.step import Trainer
from sqlrec_runtime.families.network.training.table_files import load_rows
from sqlrec_runtime.families.rows import Fitted, Fitter, History, Rows
from sqlrec_runtime.features.encoded import Tally
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.summary import summarize
from sqlrec_runtime.metrics.multitask import fit_objective
from sqlrec_runtime.metrics.objective import Objective
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.events import Notice, Started

# XLA takes about a second to compile, which a shorter run does not win back.
_XLA_FROM_STEPS = 400
_PROBED_ROWS = 1024


class NetworkFitter(Fitter):
    def fit(
        self, parts: list[Rows], validation: Rows | None, replay: History | None = None
    ) -> Fitted:
        if replay is not None:
            gc.collect()
        fitted = Learner(self).run(parts, validation, replay)
        if fitted.evicted:
            emit(Notice(f"Evicted {count_of(fitted.evicted, 'id')}."))
        return fitted


class Learner:
    """`runs` is how many runs are to come."""

    def __init__(self, fitter: Fitter, runs: int = 1) -> None:
        self._fitter = fitter
        self._settings = settings = fitter.settings
        self._runs = runs
        self._team = fitter.team
        self.encoder = Encoder(fitter.features, settings, fitter.label.outputs)
        self._chunks = (
            saving.restore_encoder(fitter.base, self.encoder, to_train=True) if fitter.base else {}
        )
        # A user's own code may not be written for mixed precision, nor for XLA.
        precision, is_own = settings.train.precision, settings.model_type.is_own
        self._bfloat16 = precision == "bfloat16" or (
            precision == "auto" and has_fast_bfloat16() and not is_own
        )
        self._model: NeuralModel | None = None
        self._scorer: NeuralModel | None = None
        self._trainer: Trainer | None = None
        self._weighed_at = -1

    def scorer(self) -> NeuralModel | None:
        """The model as it stands, in float32. None before a cold start's first run."""
        if self._model is None and self._fitter.base is not None:
            self.encoder.allocate()
            self._model = self.new_model(None)
        if self._model is None or not self._bfloat16:
            return self._model
        if self._scorer is None:
            self._scorer = replace(
                self._model, network=build_network(self.encoder, self._model.objective)
            )
        self._scorer.network.set_weights(self._model.network.get_weights())
        return self._scorer

    def run(
        self, parts: list[Rows], validation: Rows | None, replay: History | None = None
    ) -> Fitted:
        fitter, encoder, is_first = self._fitter, self.encoder, self._trainer is None
        prepared = fitter.prepare(
            encoder, parts, validation, scaled=True, announce=is_first and replay is None
        )
        rate = self._settings.train.negative_sample_rate
        training = with_fewer_negatives(prepared.training, rate) if rate < 1 else prepared.training
        model = self._model = self._model or self.new_model(training)
        admitted = lifecycle.open_rows(encoder, model.tables)
        if training.targets.weights is not None and not model.network.has_row_losses:
            raise Error(
                f"The model {self._settings.model_type.name} gives one loss for a whole batch, so "
                "rows cannot be weighted. Return a loss for each row from model_fn."
            )
        is_own = self._settings.model_type.is_own
        has_own_loss = is_own and isinstance(model.network.model, Estimator)
        if has_own_loss and self._settings.loss and is_first:
            emit(Notice("model.loss counts only where model_fn calls self.objective.losses."))
        model.objective.shift = float(np.log(rate))
        history = self._train(model, training, prepared.validation, replay)

        scorer = self.scorer()
        assert scorer is not None and self._trainer is not None
        # No loss has seen the last update.
        probe = float(np.abs(scorer.outputs(training.data, training.rows[:_PROBED_ROWS])).max())
        if is_own and np.isnan(probe):
            raise Error(
                f"The model {self._settings.model_type.name} predicts NaN, so no version was saved. "
                "An EstimatorSpec's predictions must be probabilities: give logits as `logits`."
            )
        require_finite(probe, history.state.step)
        is_likelihood = self._settings.loss is None and not has_own_loss
        if fitter.label.task == "binary" and (is_likelihood or rate < 1):
            model.objective.shift = fitted_shift(scorer, prepared.training, model.objective.shift)
        encoder.clock += history.state.step
        evicted = lifecycle.evict(encoder, model.tables, self._weighed_at)
        self._weighed_at = encoder.clock
        if evicted:  # The model is measured as it will be saved.
            held_out = validation and fitter.encode(encoder, [validation], Tally())
            if held_out and fitter.label.task == "retrieval":
                held_out = held_out._replace(known=fitter.encode(encoder, parts, Tally()))
            prepared = prepared._replace(
                validation=held_out, summary=summarize(encoder, prepared.tally)
            )
        state = [variable.numpy() for variable in self._trainer.optimizer_variables]
        return Fitted(scorer, prepared, history, state, admitted=admitted, evicted=evicted)

    def new_model(self, training: Examples | None) -> NeuralModel:
        emit(Started("Building the model"))
        base, label, settings, encoder = (
            self._fitter.base,
            self._fitter.label,
            self._settings,
            self.encoder,
        )
        keras.utils.set_random_seed(settings.train.seed)
        tables = [
            Table(layout.kind, layout.capacity, True, self._team.new_shelf)
            for layout in encoder.layouts
        ]
        if base is not None:
            objective = saving.restore_objective(base, label, settings)
            network = self._new_network(objective)
            saving.restore_network(base, network)
            load_rows(base, self._chunks, tables, with_slots=True)
            self._chunks = {}
        else:
            assert training is not None
            targets = training.targets.take(training.rows)
            objective = fit_objective(label, targets, settings, scales_labels(settings.model_type))
            network = self._new_network(objective)
            network.arrange.bias.assign(objective.prior(targets))
        return NeuralModel(encoder, objective, tables, network)

    def _new_network(self, objective: Objective) -> Network:
        with self._team.placing():
            return build_network(self.encoder, objective, self._bfloat16)

    def _train(
        self,
        model: NeuralModel,
        training: Examples,
        validation: Examples | None,
        replay: History | None,
    ) -> History:
        fitter, options, encoder = self._fitter, self._settings.train, self.encoder
        assert options.batch_size is not None
        batch_size = options.batch_size * options.micro_batches * self._team.batches
        if self._runs == 1:
            batch_size = min(batch_size, len(training.rows))
        # L2 on a whole table would change rows that no batch uses, and so hide their age.
        ages = any(self._settings.for_column(each.feature).evicts for each in encoder.fields)
        feed = Feed(
            model, training, batch_size, options.seed, whole_tables=encoder.run == 1 and not ages
        )
        plan = self._plan(feed, validation is not None, replay)
        is_first = self._trainer is None
        if self._trainer is None:
            steps = (4 * feed.steps_per_epoch if plan.open_ended else plan.steps) * self._runs
            self._trainer = self._team.trainer(
                model,
                batch_size,
                xla=steps >= _XLA_FROM_STEPS and not self._settings.model_type.is_own,
            )
            if fitter.base is not None:
                saving.restore_optimizers(fitter.base, self._trainer.optimizer_variables)
        phase, blobs = "fit/" if replay is None else "refit/", fitter.checkpoints
        checkpoints = (
            Checkpoints(blobs, phase, self._trainer, options, self._team) if blobs else None
        )
        watched = (
            options
            if is_first and replay is None and self._team.is_chief
            else options.model_copy(update={"profile_steps": None})
        )
        with observing(model, watched, fitter.board if replay is None else None) as observers:
            loop = Loop(
                self._trainer,
                feed,
                plan,
                validation,
                fitter.folder,
                observers,
                checkpoints,
                self._team,
            )
            self._team.drive(loop)
        return History(loop.state, feed.rows, feed.steps_per_epoch)

    def _plan(self, feed: Feed, validated: bool, replay: History | None) -> Plan:
        validation = self._settings.validation
        plan = replace(
            Plan.of(self._settings.train, feed.steps_per_epoch),
            first_check_seconds=validation.start_delay_secs,
            seconds_between_checks=validation.throttle_secs,
        )
        if self._settings.model_type.retrieves and plan.patience and not self._settings.patience:
            plan = replace(plan, patience=2 * plan.patience)  # A recall is noisier than a loss.
        if plan.patience is None or validated:
            return plan
        if replay is None:
            return plan.unwatched()
        return plan.replaying(replay.state, feed.steps_per_epoch / replay.steps_per_epoch)
