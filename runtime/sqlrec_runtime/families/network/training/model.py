"""A network during training: its embedding tables with their optimizer state, and its dense Keras part.

It is also a `Scorer`, so validation and metrics run on it as they do on a stored model.

A field's embeddings come as cells: one vector for each example, or one for each step of a sequence.
A run is one training or one online slice.
"""

from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import tensorflow as tf

from sqlrec_runtime.families.network.embedding.table import Table
from sqlrec_runtime.families.network.layout import Layout
from sqlrec_runtime.families.network.models.layers import Dropout
from sqlrec_runtime.families.network.models.network import Network
from sqlrec_runtime.families.network.models.to_onnx import Converter
from sqlrec_runtime.families.network.scorer import in_loss_batches
from sqlrec_runtime.families.network.settings import NetworkSettings
from sqlrec_runtime.families.network.table_kinds import TableKind
from sqlrec_runtime.families.network.training.graphs import Function, Graphs
from sqlrec_runtime.features.encoded import Batch, Encoded, Examples
from sqlrec_runtime.metrics.objective import Objective
from sqlrec_runtime.recommending.encoded_rows import measure_examples
from sqlrec_runtime.scoring.scorer import Scorer
from sqlrec_runtime.spec.models.validation_policy import validation_policy


@dataclass
class NeuralModel(Scorer):
    """A network with live tables, which may lie on servers."""

    settings: NetworkSettings
    layout: Layout[TableKind]
    objective: Objective
    tables: list[Table]
    network: Network
    clock: int = 0  # The steps of the runs before this one, warm starts included
    optimizer_state: list[np.ndarray] = field(default_factory=list)  # As the last run left it
    graphs: Graphs = field(default_factory=Graphs)

    max_batch_floats = 2**25

    def __post_init__(self) -> None:
        self.encoder = self.layout.encoder
        # To ONNX: the first converts the outputs, and the second a loss of the model's own.
        self.converters = [Converter(self.network, with_labels) for with_labels in (False, True)]

    @property
    def floats_per_row(self) -> int:
        return self.layout.floats_per_row + self.objective.label.outputs

    @property
    def variables(self) -> list[tf.Variable]:
        """All variables that the network's graphs read, including the dropout rates."""
        layers = self.network._flatten_layers()
        dropout_rates = [layer.share for layer in layers if isinstance(layer, Dropout)]
        return [*(each.value for each in self.network.variables), *dropout_rates]

    def inputs(self, batch: Batch) -> list[np.ndarray]:
        """Returns each table's (rows, cells, width) embeddings, and then the numbers."""
        pairs = zip(self.tables, self.layout.tables, strict=True)
        embedded = [layout.embedded(batch, table.weights) for table, layout in pairs]
        return [*embedded, self.layout.dense(batch)]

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
        """Returns the statement's validation metrics on these examples."""
        names = validation_policy(self.settings).metric_names(self.objective.label)
        return measure_examples(self, examples, names, quiet=True)

    def vectors(self, data: Encoded, rows: np.ndarray, side: str) -> np.ndarray:
        """Returns a two-tower model's "user" or "item" vector for each of these rows."""
        batches = (data.take(rows[part]) for part in self.slices(len(rows)))
        return np.concatenate([self._towers[side](*self.inputs(batch)) for batch in batches])

    @cached_property
    def _forward(self) -> Function:
        def forward(*inputs: tf.Tensor) -> tf.Tensor:
            return self.network.call(list(inputs[:-1]), inputs[-1]).outputs

        return self._graph("outputs", forward)

    @cached_property
    def _towers(self) -> dict[str, Function]:
        def vector(side: int, *inputs: tf.Tensor) -> tf.Tensor:
            return self.network.vectors(list(inputs[:-1]), inputs[-1])[side]

        sides = enumerate(("user", "item"))
        return {name: self._graph(name, partial(vector, side)) for side, name in sides}

    @cached_property
    def _own_losses(self) -> Function:
        def losses(*inputs: tf.Tensor) -> tf.Tensor:
            return self.network.named_outputs(inputs, with_labels=True)["losses"]

        return self._graph("losses", losses, with_labels=True)

    def _graph(self, name: str, function: Function, with_labels: bool = False) -> Function:
        specs = self.network.input_specs(with_labels)
        return self.graphs.function(name, function, specs, self.variables)
