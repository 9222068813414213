"""A whole model in memory, and scoring with it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import tensorflow as tf

from sqlrec_runtime.families.network.embedding.lookup import Lookup, LookupPlanner, embed
from sqlrec_runtime.families.network.embedding.table import Table
from sqlrec_runtime.families.network.models.estimator import Estimator
from sqlrec_runtime.families.network.models.network import Network
from sqlrec_runtime.features.encoded import Encoded
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.metrics.objective import Objective

SCORING_BATCH = 8192
_IN_BATCH_ROWS = 1024
_MAX_BATCH_FLOATS = 2**25


@dataclass(frozen=True)
class Model(ABC):
    encoder: Encoder
    objective: Objective

    @abstractmethod
    def outputs(
        self, data: Encoded, rows: np.ndarray | None = None, batch_size: int = SCORING_BATCH
    ) -> np.ndarray:
        """The raw outputs for `rows` of `data`, or for all of it."""

    def losses(
        self, data: Encoded, rows: np.ndarray, labels: np.ndarray, outputs: np.ndarray | None = None
    ) -> np.ndarray:
        """The loss of each of `rows`. Their `outputs`, if at hand, may spare a second pass."""
        return self.objective.row_losses(
            self.outputs(data, rows) if outputs is None else outputs, labels
        )


@dataclass(frozen=True)
class NeuralModel(Model):
    tables: list[Table]
    network: Network

    def signature(
        self, batch_size: int | None
    ) -> tuple[list[Lookup], tf.TensorSpec, tf.TensorSpec]:
        """Of the lookups, the dense inputs and the labels."""
        lookups = [Lookup.signature(layout, batch_size) for layout in self.encoder.layouts]
        size = self.objective.label.width
        labels = tf.TensorSpec([batch_size, size] if size > 1 else [batch_size], tf.float32)
        return lookups, tf.TensorSpec([batch_size, self.encoder.dense_width], tf.float32), labels

    def fetch(self, lookups: list[Lookup]) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
        """Each table's whole rows, and its (batch, fields, width) embeddings."""
        fetched, embedded = [], []
        for table, lookup, layout in zip(self.tables, lookups, self.encoder.layouts, strict=True):
            fetched.append(table.fetch(lookup.rows))
            embedded.append(
                embed(partial(tf.gather, table.weights_of(fetched[-1])), lookup, layout)
            )
        return fetched, embedded

    def embedded(self, lookups: list[Lookup]) -> list[tf.Tensor]:
        """For the lookups of `batches`."""
        if self._is_training:
            return self.fetch(lookups)[1]
        parts = zip(self.tables, lookups, self.encoder.layouts, strict=True)
        return [embed(table.fetch, lookup, layout) for table, lookup, layout in parts]

    def outputs(
        self, data: Encoded, rows: np.ndarray | None = None, batch_size: int = SCORING_BATCH
    ) -> np.ndarray:
        rows = np.arange(len(data)) if rows is None else rows
        outputs = np.empty((len(rows), self.objective.label.outputs), np.float32)
        for part, inputs in self.batches(data, rows, batch_size):
            outputs[part] = self._forward(*inputs)
        return outputs

    def losses(
        self, data: Encoded, rows: np.ndarray, labels: np.ndarray, outputs: np.ndarray | None = None
    ) -> np.ndarray:
        kind = self.network.kind
        if not (kind.retrieves or (kind.is_own and isinstance(self.network.model, Estimator))):
            return super().losses(data, rows, labels, outputs)
        losses, targets = np.empty(len(rows), np.float32), self.objective.targets(labels)
        for part, inputs in self.batches(
            data, rows, _IN_BATCH_ROWS if kind.retrieves else SCORING_BATCH
        ):
            losses[part] = self._own_losses(*inputs, targets[part])
        return losses

    def vectors(self, data: Encoded, rows: np.ndarray, side: str) -> np.ndarray:
        tower = self._towers[side]
        return np.concatenate(
            [tower(*inputs) for _, inputs in self.batches(data, rows, SCORING_BATCH)]
        )

    def batches(
        self, data: Encoded, rows: np.ndarray, size: int
    ) -> Iterator[tuple[slice, tuple[list[Lookup], np.ndarray]]]:
        layouts = self.encoder.layouts
        floats = sum((len(each.single) + each.cells) * each.kind.width for each in layouts)
        size = max(1, min(size, _MAX_BATCH_FLOATS // (floats + self.encoder.dense_width + 1)))
        plans = [LookupPlanner(each).plan if self._is_training else Lookup.of for each in layouts]
        for start in range(0, len(rows), size):
            batch = data.take(rows[start : start + size])
            lookups = [plan(ids) for plan, ids in zip(plans, batch.tables, strict=False)]
            yield slice(start, start + size), (lookups, self.encoder.dense(batch))

    @property
    def _is_training(self) -> bool:
        """Then rows have slots and may lie on servers, so each distinct one is fetched once."""
        return any(table.trainable for table in self.tables)

    @cached_property
    def _forward(self) -> Callable[..., tf.Tensor]:
        def forward(lookups: list[Lookup], numbers: tf.Tensor) -> tf.Tensor:
            return self.network.call(self.embedded(lookups), numbers).outputs

        return traced(forward, self.signature(None)[:2])

    @cached_property
    def _towers(self) -> dict[str, Callable[..., tf.Tensor]]:
        def vector(side: int, lookups: list[Lookup], numbers: tf.Tensor) -> tf.Tensor:
            return self.network.vectors(self.embedded(lookups), numbers)[side]

        signature = self.signature(None)[:2]
        return {
            side: traced(partial(vector, i), signature) for i, side in enumerate(("user", "item"))
        }

    @cached_property
    def _own_losses(self) -> Callable[..., tf.Tensor]:
        def losses(lookups: list[Lookup], numbers: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
            return self.network.call(self.embedded(lookups), numbers, labels).losses

        return traced(losses, self.signature(None))


def traced(
    function: Callable[..., tf.Tensor], signature: tuple[object, ...]
) -> Callable[..., tf.Tensor]:
    """`function` as a graph, called past tf.function's checks, which take a millisecond."""

    def flat(*tensors: tf.Tensor) -> tf.Tensor:
        return function(*tf.nest.pack_sequence_as(signature, tensors))

    graph = tf.function(flat, autograph=False).get_concrete_function(*tf.nest.flatten(signature))

    def call(*arguments: object) -> tf.Tensor:
        tensors = map(tf.convert_to_tensor, tf.nest.flatten(arguments))
        return graph.inference_fn.call_preflattened([*tensors, *graph.captured_inputs])

    return call
