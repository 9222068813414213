"""Scores rows with a stored network: NumPy gathers the embeddings, and a graph does the rest.

The graph runs in ONNX Runtime. Only a model that has no ONNX file is rebuilt in Keras, which
imports TensorFlow.
"""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from sqlrec_runtime.families.network.graphs import LOSSES_FILE, OUTPUTS_FILE, Graph, onnx_graph
from sqlrec_runtime.families.network.mapped_tables import map_tables
from sqlrec_runtime.families.network.models import backend
from sqlrec_runtime.features.encoded import Batch, Encoded
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.saving import Chunks
from sqlrec_runtime.metrics.objective import Objective
from sqlrec_runtime.parallel import THREADS
from sqlrec_runtime.scoring.scorer import Scorer
from sqlrec_runtime.store.stored import StoredModel

if TYPE_CHECKING:
    from sqlrec_runtime.families.network.models.stored_network import StoredNetwork

_IN_BATCH_ROWS = 1024  # The batch size for a model's own loss, which may compare a batch's rows


def in_loss_batches(
    losses_of: Callable[[Batch, np.ndarray], ArrayLike],
    data: Encoded,
    rows: np.ndarray,
    targets: np.ndarray,
) -> np.ndarray:
    """Returns each row's loss under a model's own loss function.

    That function may compare the rows of a batch, so all batches but the last have one fixed size.
    """
    losses = np.empty(len(rows), np.float32)
    for start in range(0, len(rows), _IN_BATCH_ROWS):
        part = slice(start, start + _IN_BATCH_ROWS)
        losses[part] = losses_of(data.take(rows[part]), targets[part])
    return losses


class NetworkScorer(Scorer):
    """A stored network, with its embedding tables mapped from their files."""

    threads = THREADS
    max_batch_floats = 2**19

    def __init__(
        self, stored: StoredModel, encoder: Encoder, objective: Objective, chunks: Chunks
    ) -> None:
        self.stored = stored
        self.encoder = encoder
        self.objective = objective
        self.layout, self.tables = map_tables(stored, encoder, chunks)
        self._floats_per_row = self.layout.floats_per_row + objective.label.outputs
        self._graph = self._load(OUTPUTS_FILE)

    @property
    def floats_per_row(self) -> int:
        return self._floats_per_row

    def inputs(self, batch: Batch) -> list[np.ndarray]:
        """Returns the graph's inputs: each table's (rows, cells, width) embeddings, then the numbers."""
        pairs = zip(self.tables, self.layout.tables, strict=True)
        return [
            *(layout.embedded(batch, table.take) for table, layout in pairs),
            self.layout.dense(batch),
        ]

    def score(self, batch: Batch) -> np.ndarray:
        return self._graph(self.inputs(batch))[0]

    def losses(
        self, data: Encoded, rows: np.ndarray, labels: np.ndarray, outputs: np.ndarray | None = None
    ) -> np.ndarray:
        if self._own_loss is None:
            return super().losses(data, rows, labels, outputs)
        own_loss = self._own_loss
        return in_loss_batches(
            lambda batch, targets: own_loss([*self.inputs(batch), targets])[0],
            data,
            rows,
            self.objective.targets(labels),
        )

    @cached_property
    def keras_network(self) -> "StoredNetwork":
        """The network rebuilt in Keras. This imports TensorFlow, and any code of the user's."""
        backend.load()
        from sqlrec_runtime.families.network.models.stored_network import StoredNetwork

        return StoredNetwork(self.stored, self.layout, self.objective)

    @cached_property
    def _own_loss(self) -> Graph | None:
        """The graph of the model's own loss, or None if it uses a standard one."""
        has_own_loss = self.stored.json("tables.json").get("own_loss")
        if has_own_loss is None:  # Format 1 does not say.
            has_own_loss = self.keras_network.network.has_own_loss
        return self._load(LOSSES_FILE) if has_own_loss else None

    def _load(self, file: str) -> Graph:
        if file in self.stored.manifest.files:
            return onnx_graph(self.stored.read(file), len(self.tables))
        return self.keras_network.graph(with_labels=file == LOSSES_FILE)
