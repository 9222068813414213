"""The network family: how the rest of sqlrec fits, saves, loads and exports a network.

It implements the interfaces of families/base.py by calling into the other modules of this package.
Scoring normally needs no TensorFlow, so the modules that use it are imported inside the methods,
after `backend.load()`.
"""

from collections.abc import Collection, Hashable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np

from sqlrec_runtime.data.split import Rows
from sqlrec_runtime.families.base import Fitted, OnlineLearner, RowFamily, Team, Training
from sqlrec_runtime.families.network import table_kinds
from sqlrec_runtime.families.network.models import backend
from sqlrec_runtime.families.network.onnx_export import write_onnx
from sqlrec_runtime.families.network.scorer import NetworkScorer
from sqlrec_runtime.families.network.settings import NetworkSettings
from sqlrec_runtime.features.encoded import Encoded
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.fields import Field
from sqlrec_runtime.features.preparing import Prepared
from sqlrec_runtime.features.saving import Chunks
from sqlrec_runtime.metrics.objective import Objective
from sqlrec_runtime.spec.cluster import Member
from sqlrec_runtime.spec.columns import Label
from sqlrec_runtime.spec.models.reading import settings_at
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.store.upload import Upload

# With fewer values (rows times columns), encoding ends before a spare network could be compiled.
_REHEARSED_FROM_VALUES = 5_000_000


class ExportingScorer(NetworkScorer):
    """A network's scorer that can also write the model as ONNX or as a SavedModel."""

    def export(self, stored: StoredModel, folder: Path, wanted: str) -> str:
        if wanted == "onnx":
            write_onnx(self, folder)
        else:
            backend.load()
            from sqlrec_runtime.families.network.saved_model.writer import write_saved_model

            write_saved_model(self, folder)
        return wanted


class TowersScorer(ExportingScorer):
    """The scorer of a two-tower model."""

    def vectors(self, data: Encoded, rows: np.ndarray, side: str) -> np.ndarray:
        """Returns the "user" or the "item" vector of each of these rows, as (rows, dim)."""
        output = 1 if side == "user" else 2  # The graph gives the score, the user and the item.
        batches = (data.take(rows[part]) for part in self.slices(len(rows)))
        return np.concatenate([self._graph(self.inputs(batch))[output] for batch in batches])


class Networks(RowFamily):
    def warm_up(self) -> None:
        backend.load()
        from sqlrec_runtime.families.network.training import learner  # noqa: F401

    def set_up(self, settings: TrainSettings, label: Label) -> None:
        backend.load()
        from sqlrec_runtime.families.network.training.learner import set_up

        set_up(settings, label)

    def embedding_dims(self, training: Training, encoder: Encoder) -> Mapping[Field, int]:
        """Returns each field's embedding width, after making sure that the tables will fit."""
        settings = training.settings
        outputs = training.label.outputs
        layout = table_kinds.training_layout(encoder, settings, outputs)
        table_kinds.require_room(layout, settings, outputs)
        training.team.make_room(table_kinds.table_bytes(layout, settings))
        return layout.dims

    def rehearse(
        self, training: Training, encoder: Encoder, parts: list[Rows]
    ) -> dict[Hashable, Any]:
        """Compiles the training step on a spare network, while the rows are being encoded.

        That is done only for a large training without USING, on one data set and in one process.
        """
        rows, *further_parts = parts
        is_plain = training.base is None and type(training.team) is Team and not further_parts
        if not is_plain or len(rows.rows) * len(encoder.columns) < _REHEARSED_FROM_VALUES:
            return {}
        backend.load()
        from sqlrec_runtime.families.network.training.learner import Learner

        return Learner(training, encoder, chunks=None).rehearse(rows.targets.take(rows.rows))

    def fit(self, training: Training, prepared: Prepared, refit_schedule: Any = None) -> Fitted:
        backend.load()
        from sqlrec_runtime.families.network.training.learner import fit_network

        return fit_network(training, prepared, refit_schedule)

    def learner(self, training: Training, slices: int, rows: int) -> OnlineLearner:
        backend.load()
        from sqlrec_runtime.families.network.training.online import OnlineNetwork

        return OnlineNetwork(self, training, slices, rows)

    def member_settings(self, settings: TrainSettings) -> TrainSettings:
        """Turns off weight averaging, which a process of a cluster cannot do."""
        assert isinstance(settings, NetworkSettings)
        return settings_at(settings, {"train.average": False}) if settings.averages else settings

    def joined(
        self, member: Member, settings: TrainSettings, place: str
    ) -> AbstractContextManager[Team]:
        backend.load()
        from sqlrec_runtime.families.network.cluster.joining import joined

        return joined(member, settings, place)

    def gpus(self) -> int:
        backend.load()
        return backend.gpus()

    def save_weights(
        self, upload: Upload, fitted: Fitted, previous: StoredModel | None
    ) -> Collection[Field]:
        from sqlrec_runtime.families.network.training.saving import save_state

        embedded_fields = save_state(upload, fitted, previous)
        self.save_model(upload, fitted)
        return embedded_fields

    def save_model(self, upload: Upload, fitted: Fitted) -> None:
        from sqlrec_runtime.families.network.training.saving import save_graphs

        save_graphs(upload, fitted)

    def load_model(
        self, stored: StoredModel, encoder: Encoder, objective: Objective, chunks: Chunks
    ) -> NetworkScorer:
        kind = TowersScorer if objective.label.task == "retrieval" else ExportingScorer
        return kind(stored, encoder, objective, chunks)
