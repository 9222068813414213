"""Embeddings and their gradients inside a graph, for clusters."""

from collections.abc import Callable

import tensorflow as tf

from sqlrec_runtime.families.network.embedding.lookup import Lookup
from sqlrec_runtime.families.network.table_kinds import TrainedLayout


def embed(
    take: Callable[[tf.Tensor], tf.Tensor], lookup: Lookup, layout: TrainedLayout
) -> tf.Tensor:
    """(batch, fields, width). `take` gives the weights for a vector of the lookup's indexes."""
    batch = lookup.single.shape[0] or tf.shape(lookup.single)[0]
    width = layout.kind.width
    single = tf.reshape(take(tf.reshape(lookup.single, [-1])), (batch, len(layout.single), width))
    if not layout.pooled:
        return single
    items = take(lookup.items) * lookup.weights[:, None]
    pooled = tf.math.unsorted_segment_sum(items, lookup.cells, batch * layout.cells)
    return tf.concat([single, tf.reshape(pooled, (batch, layout.cells, width))], axis=1)


def row_gradients(gradient: tf.Tensor, lookup: Lookup, layout: TrainedLayout) -> tf.Tensor:
    """The reverse of `embed`: sums the fields' gradients into one for each of `lookup.rows`."""
    count = tf.size(lookup.rows)
    singles = len(layout.single)
    if not layout.pooled:
        return tf.math.unsorted_segment_sum(gradient, lookup.single, count)
    pooled = tf.reshape(gradient[:, singles:], (-1, layout.kind.width))
    items = tf.gather(pooled, lookup.cells) * lookup.weights[:, None]
    return tf.math.unsorted_segment_sum(
        gradient[:, :singles], lookup.single, count
    ) + tf.math.unsorted_segment_sum(items, lookup.items, count)
