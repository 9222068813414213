"""Scores with a stored network: NumPy gathers the embeddings, and a graph does the rest."""

from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from sqlrec_runtime.families.network.graphs import LOSSES_FILE, OUTPUTS_FILE, Graph, onnx_graph
from sqlrec_runtime.families.network.mapped_tables import map_tables
from sqlrec_runtime.features.encoded import Batch, Encoded
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.saving import Chunks
from sqlrec_runtime.metrics.objective import Objective
from sqlrec_runtime.parallel import THREADS
from sqlrec_runtime.scoring.scorer import Scorer
from sqlrec_runtime.store.store import StoredModel

IN_BATCH_ROWS = 1024  # Two towers' loss is measured against the other items of so many rows.
_KERAS = "sqlrec_runtime.families.network.models.stored_network"


class NetworkScorer(Scorer):
    threads = THREADS
    max_batch_floats = 2**19

    def __init__(
        self, stored: StoredModel, encoder: Encoder, objective: Objective, chunks: Chunks
    ) -> None:
        self.stored, self.encoder, self.objective = stored, encoder, objective
        self.layout, self.tables = map_tables(stored, encoder, chunks)
        self._floats_per_row = self.layout.floats_per_row + objective.label.outputs
        self._graph = self._load(OUTPUTS_FILE)

    @property
    def floats_per_row(self) -> int:
        return self._floats_per_row

    def inputs(self, batch: Batch) -> list[np.ndarray]:
        pairs = zip(self.tables, self.layout.tables, strict=True)
        return [
            *(table.embed(layout.ids(batch)) for table, layout in pairs),
            self.layout.dense(batch),
        ]

    def score(self, batch: Batch) -> np.ndarray:
        return self._graph(self.inputs(batch))[0]

    def losses(
        self, data: Encoded, rows: np.ndarray, labels: np.ndarray, outputs: np.ndarray | None = None
    ) -> np.ndarray:
        if self._own_loss is None:
            return super().losses(data, rows, labels, outputs)
        losses, targets = np.empty(len(rows), np.float32), self.objective.targets(labels)
        for start in range(0, len(rows), IN_BATCH_ROWS):
            part = slice(start, start + IN_BATCH_ROWS)
            losses[part] = self._own_loss([*self.inputs(data.take(rows[part])), targets[part]])[0]
        return losses

    def export(self, stored: StoredModel, folder: Path, wanted: str) -> str:
        if wanted == "onnx":
            from sqlrec_runtime.families.network.onnx_export import write_onnx

            write_onnx(self, folder)
        else:
            self.keras_network  # noqa: B018 - It loads TensorFlow quietly.
            from sqlrec_runtime.families.network.saved_model.writer import write_saved_model

            write_saved_model(self, folder)
        return wanted

    @cached_property
    def keras_network(self) -> Any:
        """This imports TensorFlow, and any code of the user's."""
        import_module("sqlrec_runtime.families.network.models.backend").load()
        return import_module(_KERAS).StoredNetwork(self.stored, self.layout, self.objective)

    @cached_property
    def _own_loss(self) -> Graph | None:
        has_one = self.stored.json("tables.json").get("own_loss")
        if has_one is None:  # Format 1 does not say.
            has_one = self.keras_network.network.has_own_loss
        return self._load(LOSSES_FILE) if has_one else None

    def _load(self, file: str) -> Graph:
        if file in self.stored.manifest.files:
            return onnx_graph(self.stored.read(file), len(self.tables))
        return self.keras_network.graph(with_labels=file == LOSSES_FILE)


class TowersScorer(NetworkScorer):
    def vectors(self, data: Encoded, rows: np.ndarray, side: str) -> np.ndarray:
        output = 1 if side == "user" else 2
        parts = (data.take(rows[part]) for part in self.slices(len(rows)))
        return np.concatenate([self._graph(self.inputs(batch))[output] for batch in parts])
