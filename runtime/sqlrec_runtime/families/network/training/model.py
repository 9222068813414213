"""A network in training: its tables with their optimizer state, and its dense part."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np
import tensorflow as tf

from sqlrec_runtime.families.network.embedding.lookup import Lookup, LookupPlanner, embed
from sqlrec_runtime.families.network.embedding.table import Table
from sqlrec_runtime.families.network.layout import Layout
from sqlrec_runtime.families.network.models.network import Network
from sqlrec_runtime.families.network.models.to_onnx import Converter
from sqlrec_runtime.families.network.scorer import in_loss_batches
from sqlrec_runtime.families.network.settings import NetworkSettings
from sqlrec_runtime.families.network.table_kinds import TableKind
from sqlrec_runtime.features.encoded import Batch, Encoded, Examples
from sqlrec_runtime.metrics.objective import Objective
from sqlrec_runtime.recommending.encoded_rows import measure_examples
from sqlrec_runtime.scoring.scorer import Scorer
from sqlrec_runtime.spec.models.validation_policy import validation_policy

Traced = TypeVar("Traced")


class _Graph(Generic[Traced]):
    """A cached property, which is made again once the tables have new variables."""

    def __init__(self, trace: Callable[["NeuralModel"], Traced]) -> None:
        self._trace = trace

    def __get__(self, model: "NeuralModel", _: type) -> Traced:
        if model.graphs.get(self, (None,))[0] != model.generation:
            model.graphs[self] = model.generation, self._trace(model)
        return model.graphs[self][1]


@dataclass
class NeuralModel(Scorer):
    """A network with live tables. They may lie on servers, so a batch fetches each row once."""

    settings: NetworkSettings
    layout: Layout[TableKind]
    objective: Objective
    tables: list[Table]
    network: Network
    clock: int = 0  # The steps of the runs before this one, warm starts included
    optimizer_state: list[np.ndarray] = field(default_factory=list)  # As the last run left it

    max_batch_floats = 2**25

    def __post_init__(self) -> None:
        self.encoder = self.layout.encoder
        self.converters = [Converter(self.network, with_labels) for with_labels in (False, True)]
        self.graphs: dict[object, tuple[int, Any]] = {}

    @property
    def generation(self) -> int:
        return sum(table.generation for table in self.tables)

    @property
    def floats_per_row(self) -> int:
        return self.layout.floats_per_row + self.objective.label.outputs

    def signature(
        self, batch_size: int | None
    ) -> tuple[list[Lookup], tf.TensorSpec, tf.TensorSpec]:
        """The specs of the lookups, the dense inputs and the labels."""
        lookups = [Lookup.signature(layout, batch_size) for layout in self.layout.tables]
        size = self.objective.label.width
        labels = tf.TensorSpec([batch_size, size] if size > 1 else [batch_size], tf.float32)
        return lookups, tf.TensorSpec([batch_size, self.layout.dense_width], tf.float32), labels

    def fetch(self, lookups: list[Lookup]) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
        """Each table's whole rows, and its (batch, fields, width) embeddings."""
        fetched, embedded = [], []
        for table, lookup, layout in zip(self.tables, lookups, self.layout.tables, strict=True):
            fetched.append(table.fetch(lookup.rows))
            embedded.append(
                embed(partial(tf.gather, table.weights_of(fetched[-1])), lookup, layout)
            )
        return fetched, embedded

    def embedded(self, lookups: list[Lookup]) -> list[tf.Tensor]:
        return self.fetch(lookups)[1]

    def inputs(self, batch: Batch) -> tuple[list[Lookup], np.ndarray]:
        lookups = [LookupPlanner(each).plan(each.ids(batch)) for each in self.layout.tables]
        return lookups, self.layout.dense(batch)

    def score(self, batch: Batch) -> np.ndarray:
        return np.asarray(self._forward(*self.inputs(batch)))

    def losses(
        self, data: Encoded, rows: np.ndarray, labels: np.ndarray, outputs: np.ndarray | None = None
    ) -> np.ndarray:
        if not self.network.has_own_loss:
            return super().losses(data, rows, labels, outputs)
        return in_loss_batches(
            lambda batch, targets: self._own_losses(*self.inputs(batch), targets),
            data,
            rows,
            self.objective.targets(labels),
        )

    def measure(self, examples: Examples) -> dict[str, float | None]:
        names = validation_policy(self.settings).metric_names(self.objective.label)
        return measure_examples(self, examples, names, quiet=True)

    def vectors(self, data: Encoded, rows: np.ndarray, side: str) -> np.ndarray:
        batches = (data.take(rows[part]) for part in self.slices(len(rows)))
        return np.concatenate([self._towers[side](*self.inputs(batch)) for batch in batches])

    @_Graph
    def _forward(self) -> Callable[..., tf.Tensor]:
        def forward(lookups: list[Lookup], numbers: tf.Tensor) -> tf.Tensor:
            return self.network.call(self.embedded(lookups), numbers).outputs

        return traced(forward, self.signature(None)[:2])

    @_Graph
    def _towers(self) -> dict[str, Callable[..., tf.Tensor]]:
        def vector(side: int, lookups: list[Lookup], numbers: tf.Tensor) -> tf.Tensor:
            return self.network.vectors(self.embedded(lookups), numbers)[side]

        signature = self.signature(None)[:2]
        return {
            side: traced(partial(vector, i), signature) for i, side in enumerate(("user", "item"))
        }

    @_Graph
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
