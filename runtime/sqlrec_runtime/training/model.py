"""A whole model in memory, and scoring with it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import tensorflow as tf

from sqlrec_runtime.embedding.lookup import Lookup, LookupPlanner, embed
from sqlrec_runtime.embedding.table import Table
from sqlrec_runtime.features.encoded import Encoded
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.training.network import Network
from sqlrec_runtime.training.objective import Objective

_SCORING_BATCH = 8192


@dataclass(frozen=True)
class NeuralModel:
    encoder: Encoder
    tables: list[Table]
    network: Network
    objective: Objective

    def signature(self, batch_size: int | None) -> tuple[list[Lookup], tf.TensorSpec]:
        width = sum(scaler.width for scaler in self.encoder.scalers)
        lookups = [Lookup.signature(layout, batch_size) for layout in self.encoder.layouts]
        return lookups, tf.TensorSpec([batch_size, width], tf.float32)

    def fetch(self, lookups: list[Lookup]) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
        """Each table's whole rows, and its (batch, fields, width) embeddings."""
        fetched, embedded = [], []
        for table, lookup, layout in zip(self.tables, lookups, self.encoder.layouts, strict=True):
            fetched.append(table.fetch(lookup.rows))
            embedded.append(embed(table.weights_of(fetched[-1]), lookup, layout))
        return fetched, embedded

    def outputs(
        self, data: Encoded, rows: np.ndarray | None = None, batch_size: int = _SCORING_BATCH
    ) -> np.ndarray:
        """The raw outputs for `rows` of `data`, or for all of it."""
        rows = np.arange(len(data)) if rows is None else rows
        planners = [LookupPlanner(layout) for layout in self.encoder.layouts]
        outputs = np.empty((len(rows), self.objective.label.outputs), np.float32)
        for start in range(0, len(rows), batch_size):
            batch = data.take(rows[start : start + batch_size])
            lookups = [each.plan(ids) for each, ids in zip(planners, batch.tables, strict=True)]
            outputs[start : start + batch_size] = self._forward(lookups, batch.numbers)
        return outputs

    @cached_property
    def _forward(self) -> Callable[[list[Lookup], np.ndarray], tf.Tensor]:
        def forward(lookups: list[Lookup], numbers: tf.Tensor) -> tf.Tensor:
            return self.network(self.fetch(lookups)[1], numbers, training=False)

        return traced(forward, self.signature(None))


def traced(
    function: Callable[..., tf.Tensor], signature: tuple[object, ...]
) -> Callable[..., tf.Tensor]:
    """`function` as a graph. Flat arguments spare each call most of tf.function's checks."""

    def flat(*tensors: tf.Tensor) -> tf.Tensor:
        return function(*tf.nest.pack_sequence_as(signature, tensors))

    graph = tf.function(flat, autograph=False).get_concrete_function(*tf.nest.flatten(signature))
    return lambda *arguments: graph(*map(tf.convert_to_tensor, tf.nest.flatten(arguments)))
