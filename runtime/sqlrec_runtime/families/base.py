"""The interface of a family: the code that fits, saves and loads some of the models.

A `RowFamily` learns from labelled rows, and its data flows one way: rows → `prepare` → a fitted
encoder and encoded rows → `fit` → `save` → `load`. Families that learn from users' events are in
`events.py`. The protocols at the end are for what only some families can do.

A *field* is one categorical input, such as an id column. A *warm start* goes on from a stored
version, and a *slice* is one portion of an online training's rows.
"""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.split import Rows
from sqlrec_runtime.families.board import Board
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.fields import Field
from sqlrec_runtime.features.pending import load_pending, save_pending
from sqlrec_runtime.features.preparing import Prepared, prepare
from sqlrec_runtime.features.saving import Chunks, load_encoder, restore_encoder, save_encoder
from sqlrec_runtime.metrics.objective import Objective
from sqlrec_runtime.metrics.saving import load_objective, save_objective
from sqlrec_runtime.monitoring.reference import Reference
from sqlrec_runtime.recommending.models import ListModel, RowModel
from sqlrec_runtime.scoring.scorer import Scorer
from sqlrec_runtime.search.trials import Trials
from sqlrec_runtime.spec.cluster import Member
from sqlrec_runtime.spec.columns import Feature, Label
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.models.types import REPORT_FILE
from sqlrec_runtime.spec.models.validation_policy import validation_policy
from sqlrec_runtime.store.arrays import add_table
from sqlrec_runtime.store.blobs import Blobs
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.store.upload import Upload


class Team:
    """The processes that share a training.

    This base class is a single process; clusters override it.
    """

    is_chief = True  # The chief is the one process that validates, reports and writes.
    checkpoint_seconds = 600.0  # The time between checkpoints
    is_elastic = False  # Whether the number of servers may change, so that `make_room` may raise

    def agreed(self, decide: Callable[[], Any]) -> Any:
        """Runs `decide` on the chief, and returns its result in every process.

        The result must be JSON.
        """
        return decide()

    def make_room(self, table_bytes: int, may_shrink: bool = True) -> None:
        """Raises ReshapeRequest if tables of this size need another number of servers."""

    def is_asked_to_reshape(self) -> bool:
        """Whether the training should stop at a checkpoint, so that its cluster can change size."""
        return False


@dataclass(frozen=True)
class Training:
    """The inputs of one training: its columns and settings, and where it starts from and writes."""

    features: list[Feature]
    label: Label
    settings: TrainSettings
    folder: Path  # For the training's temporary files
    base: StoredModel | None = None  # The version that a warm start goes on from
    checkpoints: Blobs | None = None
    board: Board | None = None  # For train.tensorboard
    team: Team = field(default_factory=Team)
    started: float = field(default_factory=time.monotonic)
    # By time.monotonic. A fit that can stop early then keeps its best so far.
    deadline: float = math.inf

    def suited_to(self, rows: Rows) -> "Training":
        """Returns a copy whose settings have the defaults that depend on these training rows."""
        dropped_share = 1 - self.settings.train.negative_sample_rate
        negatives = np.count_nonzero(rows.targets.labels[rows.rows] == 0)
        count = len(rows.rows) - int(dropped_share * negatives)
        return replace(self, settings=self.settings_for(count))

    def settings_for(self, rows: int) -> TrainSettings:
        """Returns the settings with the defaults that suit this number of training rows."""
        earlier = self.base.metadata.options if self.base else None
        return self.settings.suited_to(rows, self.features, earlier)

    def new_encoder(self) -> tuple[Encoder, Chunks]:
        """Returns an empty encoder or, for a warm start, the stored one and the ids in each of its chunks."""
        encoder = Encoder(self.features, self.settings.for_column)
        if self.base is None:
            return encoder, {}
        chunks = restore_encoder(self.base, encoder)
        load_pending(self.base, encoder)
        return encoder, chunks


@dataclass(frozen=True)
class Fitted:
    """The result of a fit: the model as a scorer, and what is reported about its training."""

    scorer: Scorer
    prepared: Prepared
    rows: int
    steps: int
    refit_schedule: Any = None  # JSON, from which a later fit can do the same on more rows
    metrics: dict[str, Any] = field(default_factory=dict)  # Any that the model measured itself
    admitted: int = 0  # How many ids got a vector in the embedding tables
    evicted: int = 0  # How many ids lost theirs
    trials: Trials | None = None  # The trials that the model ran to tune itself
    report: pa.Table | None = None  # What TO TRAIN shows, for a model that `has_report`


class Family(ABC):
    """Fits, saves and loads models. A subclass for rows or for events says how they are fitted."""

    def warm_up(self) -> None:  # noqa: B027
        """Imports what training needs, while the user's process still runs the query."""

    def set_up(self, settings: TrainSettings, label: Label) -> None:  # noqa: B027
        """Readies the libraries and the user's code. It runs first, so that a fault shows early."""

    def member_settings(self, settings: TrainSettings) -> TrainSettings:
        """Returns the settings for one process of a cluster.

        A cluster's processes can be started by hand, and then no option says that there is one.
        """
        return settings

    @abstractmethod
    def load(self, stored: StoredModel) -> Scorer:
        """Loads the model as a scorer of rows."""

    @abstractmethod
    def load_list_model(self, stored: StoredModel, label: str | None) -> ListModel:
        """Loads the model as a source of lists. `label` picks one of several labels to order by."""


class RowFamily(Family):
    """A family that learns from rows. A subclass needs `fit`, `save_model` and `load_model`."""

    def scales_numbers(self, training: Training) -> bool:
        """Whether the encoder should scale numeric columns for this model."""
        return True

    def embedding_dims(self, training: Training, encoder: Encoder) -> Mapping[Field, int]:
        """Returns each field's embedding width, for SHOW FEATURES.

        It may refuse too large an encoder.
        """
        return {}

    def rehearse(
        self, training: Training, encoder: Encoder, parts: list[Rows]
    ) -> dict[Hashable, Any]:
        """Does work that needs only the fitted encoder, while the rows are being encoded.

        The entries that it returns go into Prepared.fits.
        """
        return {}

    def prepare(
        self, training: Training, parts: list[Rows], validation: Rows | None, announce: bool = True
    ) -> Prepared:
        """Fits an encoder in one pass and encodes the rows in another.

        Many fits may share the result.
        """
        encoder, chunks = training.new_encoder()
        prepared = prepare(
            encoder,
            training.label,
            parts,
            validation,
            training.folder,
            scaled=self.scales_numbers(training),
            dims_of=lambda: self.embedding_dims(training, encoder),
            announce=announce,
            meanwhile=lambda: self.rehearse(training, encoder, parts),
        )
        time_column = validation_policy(training.settings).latest_by
        return prepared._replace(stored_chunks=chunks, time_column=time_column)

    @abstractmethod
    def fit(self, training: Training, prepared: Prepared, refit_schedule: Any = None) -> Fitted:
        """Fits a model. Given an earlier fit's `refit_schedule`, it repeats that without validating."""

    def save(self, upload: Upload, fitted: Fitted, previous: StoredModel | None) -> None:
        """Adds all of the model's files. `previous` is an earlier save, whose files may be reused."""
        saved_fields = self.save_weights(upload, fitted, previous)
        self.save_encoding(upload, fitted, saved_fields)
        if fitted.report is not None:
            add_table(upload, REPORT_FILE, fitted.report)

    def save_weights(
        self, upload: Upload, fitted: Fitted, previous: StoredModel | None
    ) -> Collection[Field]:
        """Saves all but the encoding.

        Returns the fields whose ids it has saved beside their weights.
        """
        # Saves all counts of the ids that are still too rare to be admitted.
        save_pending(upload, layer=0, encoder=fitted.scorer.encoder, since_run=-1)
        self.save_model(upload, fitted)
        return ()

    def save_encoding(
        self, upload: Upload, fitted: Fitted, elsewhere: Collection[Field] = ()
    ) -> None:
        """Saves the encoder, the objective, and the reference that TO MONITOR compares rows with.

        The ids of the fields in `elsewhere` are already saved.
        """
        save_encoder(upload, fitted.scorer.encoder, fitted.prepared.background, elsewhere)
        save_objective(upload, fitted.scorer.objective)
        Reference.of_rows(fitted.scorer, fitted.prepared).save(upload)

    @abstractmethod
    def save_model(self, upload: Upload, fitted: Fitted) -> None:
        """Adds the family's own files. They must be plain data, which loading never runs as code."""

    def load(self, stored: StoredModel) -> Scorer:
        encoder, chunks = load_encoder(stored)
        return self.load_model(stored, encoder, load_objective(stored), chunks)

    def load_list_model(self, stored: StoredModel, label: str | None) -> ListModel:
        return RowModel(stored, self.load(stored), label)

    @abstractmethod
    def load_model(
        self, stored: StoredModel, encoder: Encoder, objective: Objective, chunks: Chunks
    ) -> Scorer:
        """Reads the files that `save_model` wrote."""


class OnlineLearner(Protocol):
    """A model that goes on learning from one slice of rows to the next."""

    encoder: Encoder
    clock: int  # Its training steps so far

    def scorer(self) -> Scorer | None:
        """Returns the model as it stands, or None if it is new and has learned no slice yet."""

    def learn(self, rows: Rows) -> Fitted:
        """Trains on one more slice of rows, and returns the model as it then stands."""

    def save_checkpoint(self, upload: Upload, fitted: Fitted, previous: StoredModel | None) -> None:
        """Saves as `RowFamily.save` does, but without the files that only scoring needs."""


@runtime_checkable
class TrainsOnline(Protocol):
    def learner(self, training: Training, slices: int, rows: int) -> OnlineLearner:
        """Returns a learner for a job of `slices` slices in all, each of about `rows` rows."""


@runtime_checkable
class TrainsOnClusters(Protocol):
    def joined(
        self, member: Member, settings: TrainSettings, place: str
    ) -> AbstractContextManager[Team]:
        """Joins this process to a cluster as `member`. The cluster's checkpoints are at `place`."""

    def gpus(self) -> int:
        """Returns how many GPUs this process sees."""
