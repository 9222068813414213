"""The family of Keras networks and estimators. Only training and SavedModels import TensorFlow."""

from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager
from importlib import import_module
from typing import Any, cast

from sqlrec_runtime.families.base import Family, Fitted, OnlineLearner, Team, Training
from sqlrec_runtime.families.network.scorer import NetworkScorer, TowersScorer
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.fields import Field
from sqlrec_runtime.features.preparing import Prepared
from sqlrec_runtime.features.saving import Chunks
from sqlrec_runtime.metrics.objective import Objective
from sqlrec_runtime.spec.cluster import Member
from sqlrec_runtime.spec.columns import Label
from sqlrec_runtime.spec.settings import TrainSettings
from sqlrec_runtime.store.store import StoredModel, Upload


class Networks(Family):
    def warm_up(self) -> None:
        _with_tensorflow("training.learner")

    def set_up(self, settings: TrainSettings, label: Label) -> None:
        _with_tensorflow("training.learner").set_up(settings, label)

    def embedding_dims(self, training: Training, encoder: Encoder) -> Mapping[Field, int]:
        from sqlrec_runtime.families.network.table_kinds import require_room, training_layout

        layout = training_layout(encoder, training.settings, training.label.outputs)
        require_room(layout, training.settings, training.label.outputs)
        return layout.dims

    def fit(self, training: Training, prepared: Prepared, course: Any = None) -> Fitted:
        return _with_tensorflow("training.learner").fit_network(training, prepared, course)

    def learner(self, training: Training, slices: int, rows: int) -> OnlineLearner:
        return _with_tensorflow("training.online").OnlineNetwork(self, training, slices, rows)

    def joined(
        self, member: Member, settings: TrainSettings, place: str
    ) -> AbstractContextManager[Team]:
        return _with_tensorflow("cluster.joining").joined(member, settings, place)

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
        _with_tensorflow("training.saving").save_state(upload, fitted.scorer, previous)
        return cast(Any, fitted.scorer).layout.table_of

    def save_model(self, upload: Upload, fitted: Fitted) -> None:
        saving = _with_tensorflow("training.saving")
        saving.save_graphs(upload, fitted.scorer, fitted.prepared.background)

    def load_model(
        self, stored: StoredModel, encoder: Encoder, objective: Objective, chunks: Chunks
    ) -> NetworkScorer:
        kind = TowersScorer if objective.label.task == "retrieval" else NetworkScorer
        return kind(stored, encoder, objective, chunks)


def _with_tensorflow(module: str) -> Any:
    import_module(f"{__package__}.models.backend").load()
    return import_module(f"{__package__}.{module}")
