"""Arranges the tables' outputs as the dict that every model takes."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.spec.columns import DEEP_GROUP, LINEAR_GROUP


class Inputs(keras.layers.Layer):
    """embeddings  (batch, fields, dim); fields of other widths are projected to `dim`
    numbers     (batch, n)
    linear      (batch, outputs): a bias, plus a weight for each id and each number
    fields      each column's own embedding, by name
    """

    def __init__(self, encoder: Encoder, outputs: int, default_dim: int) -> None:
        super().__init__(dtype="float32")
        self._dims = tuple(layout.kind.dim for layout in encoder.layouts)
        self._has_linear = tuple(layout.kind.linear > 0 for layout in encoder.layouts)
        widths = sorted(set(self._dims) - {0})
        self._dim = widths[0] if len(widths) == 1 else default_dim
        self._groups = tuple(_WidthGroup(encoder, width) for width in widths)
        self.projections = [
            self.add_weight((len(group.names), group.width, self._dim), _projection(group.width))
            for group in self._groups
            if group.width != self._dim
        ]
        groups = (
            np.repeat(
                [number.group for number in encoder.numbers],
                [scaler.width for scaler in encoder.scalers],
            ).tolist()
            if encoder.numbers
            else []
        )
        self._deep_numbers = tuple(i for i, group in enumerate(groups) if group != LINEAR_GROUP)
        self._linear_numbers = tuple(i for i, group in enumerate(groups) if group != DEEP_GROUP)
        self.kernel = self.add_weight((len(self._linear_numbers), outputs), "zeros")
        self.bias = self.add_weight((outputs,), "zeros")
        self.built = True

    def call(self, tables: list[tf.Tensor], numbers: tf.Tensor) -> dict[str, Any]:
        linear = tf.zeros((tf.shape(numbers)[0], 1)) + self.bias
        if self._linear_numbers:  # On Intel processors, an empty product aborts the process.
            linear += tf.matmul(_select(numbers, self._linear_numbers), self.kernel)
        for table, dim, has_linear in zip(tables, self._dims, self._has_linear, strict=True):
            if has_linear:
                linear += tf.reduce_sum(table[:, :, dim:], axis=1)

        fields: dict[str, tf.Tensor] = {}
        blocks, projections = [], iter(self.projections)
        for group in self._groups:
            block = tf.concat([tables[index][:, :, : group.width] for index in group.tables], 1)
            block = _select(block, group.order)
            fields.update(zip(group.names, tf.unstack(block, axis=1), strict=True))
            if group.width != self._dim:
                block = tf.einsum("bfw,fwd->bfd", block, next(projections))
            blocks.append(block)
        no_fields = tf.zeros((tf.shape(numbers)[0], 0, self._dim))
        return {
            "embeddings": tf.concat(blocks, axis=1) if blocks else no_fields,
            "numbers": _select(numbers, self._deep_numbers),
            "linear": linear,
            "fields": fields,
        }


class _WidthGroup:
    """The fields of one width, in an order that does not depend on how tables are shared."""

    def __init__(self, encoder: Encoder, width: int) -> None:
        self.width = width
        self.tables = [i for i, layout in enumerate(encoder.layouts) if layout.kind.dim == width]
        stored = [each for index in self.tables for each in encoder.layouts[index].fields]
        places = {each: place for place, each in enumerate(stored)}
        fields = sorted(filter(places.__contains__, encoder.fields), key=lambda f: f.feature.pooled)
        self.order = tuple(places[each] for each in fields)
        self.names = [each.name for each in fields]


def _projection(width: int) -> keras.Initializer:
    return keras.initializers.RandomNormal(stddev=width**-0.5)


def _select(tensor: tf.Tensor, indexes: tuple[int, ...]) -> tf.Tensor:
    if list(indexes) == list(range(tensor.shape[1])):
        return tensor
    return tf.gather(tensor, tf.constant(list(indexes), tf.int32), axis=1)
