"""Arranges the embedding tables' outputs and the numbers as `ModelInputs`, the dict that every
model takes.

This layer also holds the weights that all models share: the bias, the numbers' first-order weights,
and the projections that bring embeddings of several widths to one.

A field is an embedded column. A table's output is (batch, cells, width), with one cell for each
field, but one for each step of a sequence. A cell is the embedding, and then the first-order
weights. A column's group (linear, deep, user, item) says which part of the model it feeds.
"""

from typing import NotRequired, TypedDict

import keras
import tensorflow as tf

from sqlrec_runtime.families.network.layout import Layout, RowShape, TableLayout
from sqlrec_runtime.families.network.model_type import NetworkType
from sqlrec_runtime.spec.columns import DEEP_GROUP, LINEAR_GROUP

Tensors = dict[str, tf.Tensor]  # By name

# Each combiner multiplies a sequence's sum by its length to this power.
_POOLING_POWERS = {"sum": 0.0, "sqrtn": -0.5, "mean": -1.0}


class ModelInputs(TypedDict):
    embeddings: tf.Tensor  # (batch, fields, dim); fields of other widths are projected to `dim`
    numbers: tf.Tensor  # (batch, n): scaled numbers, then indicators
    linear: tf.Tensor  # (batch, outputs): a bias, plus a weight for each id and each number
    fields: Tensors  # Each column's own embedding; a list's or a sequence's is pooled
    sequences: Tensors  # (batch, length, dim), oldest first and padded with zeros at the end
    masks: Tensors  # (batch, length): true where a sequence has an id
    candidates: Tensors  # (batch, dim): the embedding of the column that a sequence shares
    groups: NotRequired[dict[str, Tensors]]  # For towers: each group's `embeddings` and `numbers`


Shapes = dict[str, tuple[int, ...]]  # Of the inputs, as Keras gives them to `build`


class Inputs(keras.layers.Layer):
    """Builds `ModelInputs`. If the fields' embeddings differ in width, they are projected to `dim`."""

    def __init__(
        self, layout: Layout[RowShape], model: NetworkType, dim: int, outputs: int
    ) -> None:
        super().__init__(dtype="float32")
        self.layout = layout
        # With towers, each column group is also given apart, as a side. Other models have no sides.
        self._sides = model.groups if model.sides else ()
        widths = sorted({table.kind.dim for table in layout.tables} - {0})
        self._dim = widths[0] if len(widths) == 1 else dim
        # These group the fields by their embeddings' width. They are not the column groups.
        self._groups = tuple(_WidthGroup(layout, width) for width in widths)
        self.projections = [
            self.add_weight((len(group.names), group.width, self._dim), _projection(group.width))
            for group in self._groups
            if group.width != self._dim
        ]
        groups = dict(enumerate(layout.number_groups()))
        if not model.flags_nulls:
            for place in layout.encoder.null_flags:
                del groups[place]
        # The positions of the numbers that feed each part
        self._deep_numbers, self._linear_numbers = (
            tuple(index for index, group in groups.items() if model.reaches(group, part))
            for part in (DEEP_GROUP, LINEAR_GROUP)
        )
        self.kernel = self.add_weight((len(self._linear_numbers), outputs), "zeros")
        self.bias = self.add_weight((outputs,), "zeros")
        self.built = True

    def call(self, tables: list[tf.Tensor], numbers: tf.Tensor) -> ModelInputs:
        """Takes each table's output, and the numbers, indicators and sequences' lengths."""
        fields: Tensors = {}
        sequences: Tensors = {}
        masks: Tensors = {}
        linear = tf.zeros((tf.shape(numbers)[0], 1)) + self.bias
        if self._linear_numbers:  # On Intel processors, an empty product aborts the process.
            linear += tf.matmul(_select(numbers, self._linear_numbers), self.kernel)
        pooled = []
        for table, layout in zip(tables, self.layout.tables, strict=True):
            pooled.append(self._pool_sequences(table, layout, numbers, sequences, masks))
            if layout.kind.linear:
                linear += tf.reduce_sum(pooled[-1][:, :, layout.kind.dim :], axis=1)

        blocks = []
        projections = iter(self.projections)
        for group in self._groups:
            block = tf.concat(
                [pooled[index][:, :, : group.width] for index in group.tables], axis=1
            )
            block = _select(block, group.order)
            fields.update(zip(group.names, tf.unstack(block, axis=1), strict=True))
            if group.width != self._dim:
                block = tf.einsum("bfw,fwd->bfd", block, next(projections))
            blocks.append(block)
        no_fields = tf.zeros((tf.shape(numbers)[0], 0, self._dim))
        embeddings = tf.concat(blocks, axis=1) if blocks else no_fields
        candidates = {
            each.name: fields[each.owner.name]
            for each in self.layout.sequences
            if each.owner and each.owner.name in fields  # Linear models have no fields.
        }
        inputs = ModelInputs(
            fields=fields,
            sequences=sequences,
            masks=masks,
            candidates=candidates,
            embeddings=embeddings,
            numbers=_select(numbers, self._deep_numbers),
            linear=linear,
        )
        if self._sides:
            inputs["groups"] = {side: self._side(side, embeddings, numbers) for side in self._sides}
        return inputs

    def _side(self, side: str, embeddings: tf.Tensor, numbers: tf.Tensor) -> dict[str, tf.Tensor]:
        """Returns the embeddings and the numbers of one tower's columns."""
        group_of = {field.name: field.feature.group for field in self.layout.encoder.fields}
        field_groups = [group_of[name] for width in self._groups for name in width.names]

        def places_on_side(groups: list[str]) -> tuple[int, ...]:
            return tuple(place for place, group in enumerate(groups) if group == side)

        return {
            "embeddings": _select(embeddings, places_on_side(field_groups)),
            "numbers": _select(numbers, places_on_side(self.layout.number_groups())),
        }

    def _pool_sequences(
        self,
        table: tf.Tensor,
        layout: TableLayout[RowShape],
        numbers: tf.Tensor,
        unpooled: Tensors,
        masks: Tensors,
    ) -> tf.Tensor:
        """Returns the table's output with each sequence pooled into one cell.

        It also adds each unpooled sequence to `unpooled`, and its mask to `masks`.
        """
        if not layout.sequences:
            return table
        sizes = [field.cells for field in layout.sequences]
        rest, *sequences = tf.split(table, [table.shape[1] - sum(sizes), *sizes], axis=1)
        parts = [rest]
        all_sequences = self.layout.sequences
        kind = layout.kind
        for field, sequence in zip(layout.sequences, sequences, strict=True):
            # The sequences' lengths are the last columns of `numbers`.
            length = numbers[:, all_sequences.index(field) - len(all_sequences)]
            unpooled[field.name] = sequence[:, :, : kind.dim]
            masks[field.name] = tf.range(field.cells, dtype=tf.float32) < length[:, None]
            share = tf.maximum(length, 1) ** _POOLING_POWERS[field.combiner]
            # A sequence that shares another column's rows must not use their first-order weights,
            # which say what the id does in that other column.
            weight_mask = [1.0] * kind.dim + [float(field.owner is None)] * kind.linear
            parts.append(
                tf.reduce_sum(sequence, axis=1, keepdims=True) * share[:, None, None] * weight_mask
            )
        return tf.concat(parts, axis=1)


class _WidthGroup:
    """The fields of one width, in an order that does not depend on how tables are shared."""

    def __init__(self, layout: Layout[RowShape], width: int) -> None:
        self.width = width
        self.tables = [i for i, table in enumerate(layout.tables) if table.kind.dim == width]
        stored = [field for index in self.tables for field in layout.tables[index].fields]
        places = {field: place for place, field in enumerate(stored)}
        in_encoder_order = [field for field in layout.encoder.fields if field in places]
        # The fields with one id come first, and then those with a list.
        fields = sorted(in_encoder_order, key=lambda field: field.feature.pooled)
        self.order = tuple(places[field] for field in fields)
        self.names = [field.name for field in fields]


def _projection(width: int) -> keras.Initializer:
    return keras.initializers.RandomNormal(stddev=width**-0.5)


def _select(tensor: tf.Tensor, indexes: tuple[int, ...]) -> tf.Tensor:
    """Returns these positions along axis 1, with no operation if they are all, in order."""
    if list(indexes) == list(range(tensor.shape[1])):
        return tensor
    return tf.gather(tensor, tf.constant(list(indexes), tf.int32), axis=1)
