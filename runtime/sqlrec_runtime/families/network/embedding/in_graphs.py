"""Gathers embeddings and sums their gradients with TensorFlow's operations, for training on a cluster.

A cluster's whole step is one graph. A process that trains alone uses updates.py instead. A cell is
one vector of a table's output: one for each field with a single id, one for each pooled list of
ids, and one for each step of a sequence.
"""

from collections.abc import Callable

import tensorflow as tf

from sqlrec_runtime.families.network.embedding.lookup import Lookup
from sqlrec_runtime.families.network.table_kinds import TrainedLayout


def embed(
    take: Callable[[tf.Tensor], tf.Tensor], lookup: Lookup, layout: TrainedLayout
) -> tf.Tensor:
    """Returns a table's output for a batch, as (batch, cells, width).

    `take` is given positions in `lookup.rows`, and returns those rows' weights.
    """
    batch = lookup.single.shape[0] or tf.shape(lookup.single)[0]
    width = layout.kind.width
    single = tf.reshape(take(tf.reshape(lookup.single, [-1])), (batch, len(layout.single), width))
    if not layout.pooled:
        return single
    items = take(lookup.items) * lookup.weights[:, None]
    pooled = tf.math.unsorted_segment_sum(items, lookup.cells, batch * layout.cells)
    return tf.concat([single, tf.reshape(pooled, (batch, layout.cells, width))], axis=1)


def row_gradients(gradient: tf.Tensor, lookup: Lookup, layout: TrainedLayout) -> tf.Tensor:
    """Reverses `embed`: sums the cells' gradients into one for each of `lookup.rows`."""
    count = tf.size(lookup.rows)
    singles = len(layout.single)
    if not layout.pooled:
        return tf.math.unsorted_segment_sum(gradient, lookup.single, count)
    pooled = tf.reshape(gradient[:, singles:], (-1, layout.kind.width))
    items = tf.gather(pooled, lookup.cells) * lookup.weights[:, None]
    from_single = tf.math.unsorted_segment_sum(gradient[:, :singles], lookup.single, count)
    return from_single + tf.math.unsorted_segment_sum(items, lookup.items, count)
