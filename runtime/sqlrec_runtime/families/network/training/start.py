"""First weights that are fitted, not drawn: a linear model, and the strongest products of two fields."""

from typing import NamedTuple

import keras
import numpy as np

from sqlrec_runtime.families.linear import Linear, shared_linear, suits
from sqlrec_runtime.families.network.training.model import NeuralModel
from sqlrec_runtime.families.pair_factors import Factor, fit_factors
from sqlrec_runtime.features.encoded import Examples
from sqlrec_runtime.features.preparing import Prepared


class Start(NamedTuple):
    linear: Linear
    factors: list[Factor]


def can_start_fitted(model: NeuralModel) -> bool:
    """Whether the network's first-order part is exactly such a linear model."""
    encoder = model.encoder
    layout = model.layout
    return (
        suits(encoder, model.objective)
        and model.objective.loss is None
        and model.network.arrange.kernel.shape[0] == layout.dense_width
        and all(table.kind.linear for table in layout.tables)
        and all(each in layout.table_of for each in encoder.fields)
        and not any(each.owner or each.length for each in encoder.fields)
    )


def fit_start(model: NeuralModel, prepared: Prepared, examples: Examples) -> Start:
    linear = shared_linear(prepared, model.objective, examples)
    dims = set(model.layout.dims.values())
    is_drawn = any(getattr(each.feature, "initializer", None) for each in model.encoder.fields)
    if len(dims) != 1 or not (dim := dims.pop()) or is_drawn:
        return Start(linear, [])
    key = ("factors", len(examples.rows), dim)
    if key not in prepared.fits:
        prepared.fits[key] = fit_factors(linear, examples, dim)
    return Start(linear, prepared.fits[key])


def apply_start(model: NeuralModel, start: Start) -> None:
    """Each factor takes one dimension, in which all other fields start at 0."""
    linear = start.linear
    network = model.network
    network.arrange.bias.assign(linear.weights[0])
    network.arrange.kernel.assign(linear.of_numbers)
    for head in _heads(network.model):
        head.kernel.assign(np.zeros(head.kernel.shape, np.float32))
    places = {each: place for place, each in enumerate(model.encoder.single)}
    for each in model.encoder.fields:
        table = model.tables[model.layout.table_of[each]]
        rows = model.layout.rows_of(each)
        sides = {
            dimension: side
            for dimension, (pair, *both) in enumerate(start.factors)
            for place, side in zip(pair, both, strict=True)
            if place == places.get(each)
        }
        for indexes in table.chunks(np.arange(len(rows))):
            values = table.read(rows[indexes])
            values[:, : len(start.factors)] = 0
            values[:, table.kind.dim : table.kind.width] = linear.of_field(each)[indexes]
            for dimension, side in sides.items():
                values[:, dimension] = side[indexes]
            table.write(rows[indexes], values)


def _heads(model: keras.Layer) -> list[keras.layers.Dense]:
    """The last layers. At 0 they add no noise to the fitted outputs."""
    return [head for name in ("head", "pair_head") if (head := getattr(model, name, None))]
