"""The base of the trainers of both kinds of cluster, collective.py and servers.py.

In a cluster the whole step is one TensorFlow graph, which also reads and updates the embedding
tables. A `Lookup` lists the distinct rows that a batch uses in one table.
"""

from functools import partial

import tensorflow as tf

from sqlrec_runtime.families.network.embedding.in_graphs import embed
from sqlrec_runtime.families.network.embedding.lookup import Lookup
from sqlrec_runtime.families.network.embedding.optimizers import TENSOR_OPS
from sqlrec_runtime.families.network.training.step import Tensors, Trainer


class GraphTrainer(Trainer):
    @property
    def _signature(self) -> tuple[object, ...]:
        """The TensorSpecs of a `Step`, for this process's share of a batch."""
        rows = self._own_rows
        lookups = [Lookup.signature(layout, rows) for layout in self.model.layout.tables]
        *_, numbers, labels = self.model.network.input_specs(with_labels=True, rows=rows)
        return lookups, numbers, labels, tf.TensorSpec([rows], tf.float32)

    def _fetch(self, lookups: list[Lookup]) -> tuple[Tensors, Tensors]:
        """Returns each table's fetched rows, with their optimizer state, and its (batch, cells,
        width) output.
        """
        model = self.model
        fetched = []
        embedded = []
        for table, lookup, layout in zip(model.tables, lookups, model.layout.tables, strict=True):
            fetched.append(table.fetch(lookup.rows))
            weights = fetched[-1][:, : table.kind.width]
            embedded.append(embed(partial(tf.gather, weights), lookup, layout))
        return fetched, embedded

    def _update_tables(
        self, lookups: list[Lookup], fetched: Tensors, gradients: Tensors, number: tf.Tensor
    ) -> None:
        """Applies update `number` to the fetched rows and stores them. `gradients` have a row for each."""
        tables = zip(self.model.tables, lookups, fetched, gradients, strict=True)
        for table, lookup, rows, gradient in tables:
            parts = table.updated(TENSOR_OPS, rows, gradient, self._rate_factor, number)
            table.store(lookup.rows, tf.concat(parts, axis=1), rows)
