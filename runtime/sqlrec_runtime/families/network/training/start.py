"""The fitted start: gives a new network first weights that are fitted to the data, and not random.

From small random embeddings, gradient descent needs epochs to find which ids go together. So a
linear model is fitted first (families/linear.py), and becomes the network's first-order weights.
The strongest interactions of two fields (categorical features) in its errors are factors
(families/pair_factors.py), and each becomes one dimension of the embeddings.

First-order weights are the linear part of a network: one weight for each id and each number.
"""

from typing import NamedTuple

import keras
import numpy as np

from sqlrec_runtime.errors import Error
from sqlrec_runtime.families.linear import Linear, shared_linear, suits
from sqlrec_runtime.families.network.training.model import NeuralModel
from sqlrec_runtime.families.pair_factors import Factor, fit_factors
from sqlrec_runtime.features.encoded import Examples
from sqlrec_runtime.features.preparing import Prepared


class Start(NamedTuple):
    linear: Linear
    factors: list[Factor]


def starts_fitted(model: NeuralModel, is_cold: bool) -> bool:
    """Whether this training takes a fitted start. Only a cold start, with no stored weights, can.

    Raises an Error if train.start = fitted is set for a cold start that cannot take one.
    """
    settings = model.settings
    is_built_in = settings.model_type.module is None
    # With final_hidden_units, the first-order part feeds those layers, and is no term of the output.
    is_additive = is_built_in and not settings.keywords.get("final_hidden_units")
    is_possible = is_cold and is_additive and _has_plain_linear_part(model)
    if settings.start == "fitted" and is_cold and not is_possible:
        raise Error(
            "train.start = fitted needs a built-in model that adds a first-order term for every "
            "column, with one label, the default loss, and no SEQUENCE or INDICATOR. Leave it out."
        )
    if settings.start != "auto":
        return is_possible and settings.start == "fitted"
    # The factors leave out list columns. From a fitted start, the other columns would overfit
    # before the steps had learned the lists.
    return is_possible and settings.stops_early and not model.encoder.pooled


def _has_plain_linear_part(model: NeuralModel) -> bool:
    """Whether the network's first-order part is exactly the model that families/linear.py fits."""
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
    """Fits the linear model and the factors, or takes them from an earlier fit on these rows.

    There are no factors unless all embeddings have one width and the default initializer.
    """
    linear = shared_linear(prepared, model.objective, examples)
    dims = set(model.layout.dims.values())
    dim = dims.pop() if len(dims) == 1 else 0
    fields = model.encoder.fields
    has_initializer = any(getattr(field.feature, "initializer", None) for field in fields)
    if not dim or has_initializer:
        return Start(linear, [])
    key = ("factors", len(examples.rows), dim)
    if key not in prepared.fits:
        prepared.fits[key] = fit_factors(linear, examples, dim)
    return Start(linear, prepared.fits[key])


def apply_start(model: NeuralModel, start: Start) -> None:
    """Writes the start into the model's weights.

    Each factor takes one dimension of the embeddings, in which all fields but its two start at 0.
    """
    linear = start.linear
    network = model.network
    network.arrange.bias.assign(linear.weights[0])
    network.arrange.kernel.assign(linear.of_numbers)
    for head in _heads(network.model):
        head.kernel.assign(np.zeros(head.kernel.shape, np.float32))
    places = {field: place for place, field in enumerate(model.encoder.single)}
    for field in model.encoder.fields:
        table = model.tables[model.layout.table_of[field]]
        rows = model.layout.rows_of(field)
        # A factor has a side for each of its two fields, with a value for each of that field's ids.
        sides = {}  # This field's sides, by the dimension that their factor takes
        for dimension, (pair, *both_sides) in enumerate(start.factors):
            for place, side in zip(pair, both_sides, strict=True):
                if place == places.get(field):
                    sides[dimension] = side
        for indexes in table.chunks(np.arange(len(rows))):
            values = table.read(rows[indexes])
            values[:, : len(start.factors)] = 0
            values[:, table.kind.dim : table.kind.width] = linear.of_field(field)[indexes]
            for dimension, side in sides.items():
                values[:, dimension] = side[indexes]
            table.write(rows[indexes], values)


def _heads(model: keras.Layer) -> list[keras.layers.Dense]:
    """Returns the model's last layers. Set to 0, they add no noise to the fitted outputs."""
    heads = [getattr(model, name, None) for name in ("head", "pair_head")]
    return [head for head in heads if head]
