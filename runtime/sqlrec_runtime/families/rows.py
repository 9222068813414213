"""What every kind of model does before it trains: count, encode, and say what became of each column."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.labels import Targets
from sqlrec_runtime.families.board import Board
from sqlrec_runtime.families.network.models.backend import return_free_memory
from sqlrec_runtime.families.network.training.feed import Examples
from sqlrec_runtime.families.network.training.model import Model
from sqlrec_runtime.families.network.training.schedule import LoopState
from sqlrec_runtime.families.network.training.team import Team
from sqlrec_runtime.features import statistics
from sqlrec_runtime.features.encoded import Batch, Tally, spill
from sqlrec_runtime.features.encoder import Encoder, encode_all
from sqlrec_runtime.features.leaks import warn_of_leaks, warn_of_one_class
from sqlrec_runtime.features.summary import summarize
from sqlrec_runtime.reporting import Meter, emit
from sqlrec_runtime.spec.columns import Feature, Label
from sqlrec_runtime.spec.events import Features
from sqlrec_runtime.spec.metadata import FeatureSummary
from sqlrec_runtime.spec.settings import TrainSettings
from sqlrec_runtime.store.blobs import Blobs
from sqlrec_runtime.store.store import StoredModel


class Rows(NamedTuple):
    """Some rows of a staged data set, in a random order."""

    dataset: Dataset
    targets: Targets
    rows: np.ndarray


class History(NamedTuple):
    state: LoopState
    rows: int
    steps_per_epoch: int


class Prepared(NamedTuple):
    training: Examples
    validation: Examples | None
    summary: list[FeatureSummary]
    background: pa.Table
    tally: Tally


@dataclass(frozen=True)
class Fitted:
    model: Model
    prepared: Prepared
    history: History
    optimizer_state: list[np.ndarray] = field(default_factory=list)
    metrics: dict[str, Any] = field(default_factory=dict)  # Any that the model measured itself
    admitted: int = 0
    evicted: int = 0


@dataclass(frozen=True)
class Fitter(ABC):
    features: list[Feature]
    label: Label
    settings: TrainSettings
    folder: Path
    base: StoredModel | None = None  # The version that a warm start goes on from
    checkpoints: Blobs | None = None
    board: Board | None = None
    team: Team = field(default_factory=Team)

    @abstractmethod
    def fit(
        self, parts: list[Rows], validation: Rows | None, replay: History | None = None
    ) -> Fitted:
        """Train on `parts`. With `replay`, take the course that an earlier run found best."""

    def prepare(
        self,
        encoder: Encoder,
        parts: list[Rows],
        validation: Rows | None,
        scaled: bool,
        announce: bool,
    ) -> Prepared:
        counted = [(part.dataset, part.rows) for part in parts]
        background = statistics.fit(encoder, counted, self.label.outputs, scaled)
        tally, held_out = Tally(), None
        training = self.encode(encoder, parts, tally)
        if validation is not None and validation.dataset is parts[0].dataset:
            held_out = training._replace(rows=validation.rows)
        elif validation is not None:
            held_out = self.encode(encoder, [validation], Tally())
        held_out = held_out and held_out._replace(known=training)
        summary = summarize(encoder, tally)
        warn_of_one_class(self.label, training)
        if announce:
            emit(Features([row.model_dump() for row in summary]))
            warn_of_leaks(encoder, self.label, training)
        return_free_memory()
        return Prepared(training, held_out, summary, background, tally)

    def encode(self, encoder: Encoder, parts: list[Rows], tally: Tally) -> Examples:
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
