"""One run from staged rows to a trained model: count, encode, build, loop."""

import gc
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np

from sqlrec_runtime.backend import has_fast_bfloat16
from sqlrec_runtime.embedding.table import Table
from sqlrec_runtime.features import statistics
from sqlrec_runtime.features.dataset import Dataset
from sqlrec_runtime.features.encoded import Batch, spill
from sqlrec_runtime.features.encoder import Encoder, Tally, encode_all
from sqlrec_runtime.features.labels import Targets
from sqlrec_runtime.features.summary import summarize
from sqlrec_runtime.reporting import Meter, emit
from sqlrec_runtime.spec.columns import Feature, Label
from sqlrec_runtime.spec.events import Features, Started
from sqlrec_runtime.spec.metadata import FeatureSummary
from sqlrec_runtime.spec.settings import TrainSettings
from sqlrec_runtime.store.blobs import Blobs
from sqlrec_runtime.training.checkpoints import Checkpoints
from sqlrec_runtime.training.feed import Examples, Feed
from sqlrec_runtime.training.loop import Loop, require_finite
from sqlrec_runtime.training.model import NeuralModel
from sqlrec_runtime.training.network import build_network
from sqlrec_runtime.training.objective import Objective
from sqlrec_runtime.training.schedule import LoopState, Plan
from sqlrec_runtime.training.step import Trainer

# XLA takes about a second to compile, which a shorter run does not win back.
_XLA_FROM_STEPS = 400
_PROBED_ROWS = 1024


class Rows(NamedTuple):
    """Some rows of a staged data set, in a random order."""

    dataset: Dataset
    targets: Targets
    rows: np.ndarray


class History(NamedTuple):
    state: LoopState
    rows: int
    steps_per_epoch: int


class Fitted(NamedTuple):
    model: NeuralModel
    optimizer: keras.Optimizer
    summary: list[FeatureSummary]
    history: History
    validation: Examples | None


@dataclass(frozen=True)
class Fitter:
    features: list[Feature]
    label: Label
    settings: TrainSettings
    folder: Path
    checkpoints: Blobs | None = None

    def fit(
        self, parts: list[Rows], validation: Rows | None, replay: History | None = None
    ) -> Fitted:
        """Train on `parts`. With `replay`, take the course that an earlier run found best."""
        if replay is not None:
            gc.collect()
        options, outputs = self.settings.train, self.label.outputs
        encoder, tally = Encoder(self.features, self.settings, outputs), Tally()
        statistics.fit(
            encoder, [(part.dataset, part.rows) for part in parts], self.settings, outputs
        )
        training = self._encode(encoder, parts, tally)
        held_out = None
        if validation is not None and validation.dataset is parts[0].dataset:
            held_out = training._replace(rows=validation.rows)
        elif validation is not None:
            held_out = self._encode(encoder, [validation], Tally())
        summary = summarize(encoder, tally)
        if replay is None:
            emit(Features([row.model_dump() for row in summary]))

        emit(Started("Building the model"))
        bfloat16 = options.precision == "bfloat16" or (
            options.precision == "auto" and has_fast_bfloat16()
        )
        model = self._new_model(encoder, training, bfloat16)
        assert options.batch_size is not None
        feed = Feed(model, training, options.batch_size, options.seed)
        plan = self._plan(feed, held_out is not None, replay)
        expected_steps = 4 * feed.steps_per_epoch if plan.open_ended else plan.steps
        xla = expected_steps >= _XLA_FROM_STEPS
        trainer = Trainer(model, self.settings.optimizer, feed.batch_size, xla)
        phase = "fit/" if replay is None else "refit/"
        checkpoints = (
            Checkpoints(self.checkpoints, phase, trainer, options) if self.checkpoints else None
        )
        loop = Loop(
            trainer, feed, plan, held_out, self.folder, options.log_every_n_iter, checkpoints
        )
        loop.run()

        if bfloat16:
            network = build_network(encoder, self.settings, outputs)
            network.set_weights(model.network.get_weights())
            model = replace(model, network=network)
        # No loss has seen the last update.
        probe = model.outputs(training.data, training.rows[:_PROBED_ROWS])
        require_finite(float(np.abs(probe).max()), loop.state.step)
        history = History(loop.state, feed.rows, feed.steps_per_epoch)
        return Fitted(model, trainer.optimizer, summary, history, held_out)

    def _encode(self, encoder: Encoder, parts: list[Rows], tally: Tally) -> Examples:
        sizes = [part.dataset.rows for part in parts]
        meter = Meter("Encoding", sum(sizes))

        def counted(batch: Batch) -> Batch:
            meter.advance(len(batch.numbers))
            return batch

        batches = chain.from_iterable(encode_all(encoder, part.dataset, tally) for part in parts)
        data = spill(map(counted, batches), self.folder)
        if len(parts) == 1:
            return Examples(data, parts[0].targets, parts[0].rows)
        starts = np.cumsum(sizes) - sizes
        rows = np.concatenate(
            [part.rows + start for part, start in zip(parts, starts, strict=True)]
        )
        return Examples(data, Targets.joined([part.targets for part in parts]), rows)

    def _new_model(self, encoder: Encoder, training: Examples, bfloat16: bool) -> NeuralModel:
        seed = self.settings.train.seed
        keras.utils.set_random_seed(seed)
        random = np.random.default_rng(seed)
        tables = [Table(layout.kind, layout.capacity, trainable=True) for layout in encoder.layouts]
        for table in tables:
            table.reset(np.arange(table.capacity, dtype=np.int32), random)
        targets = training.targets.take(training.rows)
        objective = Objective.fit(self.label, targets)
        network = build_network(encoder, self.settings, self.label.outputs, bfloat16)
        network.arrange.bias.assign(objective.prior(targets))
        return NeuralModel(encoder, tables, network, objective)

    def _plan(self, feed: Feed, validated: bool, replay: History | None) -> Plan:
        plan = Plan.of(self.settings.train, feed.steps_per_epoch)
        if plan.patience is None or validated:
            return plan
        if replay is None:
            return plan.unwatched()
        return plan.replaying(replay.state, feed.steps_per_epoch / replay.steps_per_epoch)
