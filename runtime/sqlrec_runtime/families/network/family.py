"""The family of Keras networks and estimators. Only training and SavedModels import TensorFlow."""

from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager
from typing import Any, cast

from sqlrec_runtime.families.base import Family, Fitted, OnlineLearner, Team, Training
from sqlrec_runtime.families.network.lazy import with_tensorflow
from sqlrec_runtime.families.network.scorer import NetworkScorer, TowersScorer
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.fields import Field
from sqlrec_runtime.features.preparing import Prepared
from sqlrec_runtime.features.saving import Chunks
from sqlrec_runtime.metrics.objective import Objective
from sqlrec_runtime.spec.cluster import Member
from sqlrec_runtime.spec.columns import Label
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.store.store import StoredModel, Upload


class Networks(Family):
    def warm_up(self) -> None:
        with_tensorflow("training.learner")

    def set_up(self, settings: TrainSettings, label: Label) -> None:
        with_tensorflow("training.learner").set_up(settings, label)

    def embedding_dims(self, training: Training, encoder: Encoder) -> Mapping[Field, int]:
        from sqlrec_runtime.families.network import table_kinds

        settings, outputs = training.settings, training.label.outputs
        layout = table_kinds.training_layout(encoder, settings, outputs)
        table_kinds.require_room(layout, settings, outputs)
        training.team.make_room(table_kinds.table_bytes(layout, settings))
        return layout.dims

    def fit(self, training: Training, prepared: Prepared, course: Any = None) -> Fitted:
        return with_tensorflow("training.learner").fit_network(training, prepared, course)

    def learner(self, training: Training, slices: int, rows: int) -> OnlineLearner:
        return with_tensorflow("training.online").OnlineNetwork(self, training, slices, rows)

    def joined(
        self, member: Member, settings: TrainSettings, place: str
    ) -> AbstractContextManager[Team]:
        return with_tensorflow("cluster.joining").joined(member, settings, place)

    def gpus(self) -> int:
        return with_tensorflow("models.backend").gpus()

    def save_weights(
        self, upload: Upload, fitted: Fitted, previous: StoredModel | None
    ) -> Collection[Field]:
        in_tables = self.save_state(upload, fitted, previous)
        self.save_model(upload, fitted)
        return in_tables

    def save_state(
        self, upload: Upload, fitted: Fitted, previous: StoredModel | None
    ) -> Collection[Field]:
        """The weights that a warm start needs. The tables may be a delta on `previous`."""
        with_tensorflow("training.saving").save_state(upload, fitted.scorer, previous)
        return cast(Any, fitted.scorer).layout.table_of

    def save_model(self, upload: Upload, fitted: Fitted) -> None:
        saving = with_tensorflow("training.saving")
        saving.save_graphs(upload, fitted.scorer, fitted.prepared.background)

    def load_model(
        self, stored: StoredModel, encoder: Encoder, objective: Objective, chunks: Chunks
    ) -> NetworkScorer:
        kind = TowersScorer if objective.label.task == "retrieval" else NetworkScorer
        return kind(stored, encoder, objective, chunks)
