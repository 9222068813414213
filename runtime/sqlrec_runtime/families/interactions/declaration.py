"""Declares the collaborative filtering models that TO TRAIN can name, with their options.

The descriptions are printed in the reference. This module imports nothing heavy, since checks and
completion read it. `family.py` pairs each declaration with the class that fits it.
"""

from typing import Annotated, Any

from pydantic import Field

from sqlrec_runtime.spec.models.event_models import EventModelType
from sqlrec_runtime.spec.options.declaration import (
    Count,
    NonNegative,
    Numeric,
    OptionGroup,
    Positive,
    TimeLength,
    option,
)

_Power = Annotated[float, Field(ge=0, le=1), Numeric]
_Dim = Annotated[int, Field(ge=1, le=2048), Numeric]


def _user_discount(default: float) -> Any:
    return option(
        default,
        "How much less a busy user counts in the fit. A user with n items has the weight "
        "1 / n^user_discount, so at 0 no user is discounted.",
    )


def _block_items() -> Any:
    return option(
        4096,
        "The most items that are solved together. A catalogue up to this size is solved exactly, "
        "and a larger one in overlapping blocks of related items. A block takes 12 bytes of "
        "memory for each pair of its items.",
    )


class PopularOptions(OptionGroup):
    half_life: TimeLength | None = option(
        None,
        "The age at which an event counts half, such as '7 days'. A bare number is in days or, if "
        "the time column holds numbers, in that column's units. By default, age does not matter.",
    )


class ItemKNNOptions(OptionGroup):
    neighbors: Count = option(100, "How many similar items are kept for each item.")
    shrink: NonNegative = option(
        0.0, "Added to the denominator of the cosine, so that items with few users count less."
    )
    asymmetry: _Power = option(
        0.5,
        "How much an item's popularity lowers its score. At 0.5 the similarity is the plain "
        "cosine, and a higher value favours rare items.",
    )
    user_discount: _Power = _user_discount(default=0.0)


class EASEOptions(OptionGroup):
    l2: Positive = option(200.0, "The ridge penalty on the weights between items.")
    l2_per_event: NonNegative = option(0.0, "Added to an item's penalty for each of its events.")
    user_discount: _Power = _user_discount(default=0.0)
    block_items: Annotated[int, Field(ge=16, le=46_000), Numeric] = _block_items()


class ALSOptions(OptionGroup):
    dim: _Dim = option(128, "The length of each user's and item's vector.")
    l2: Positive = option(100.0, "The L2 penalty on the vectors.")
    confidence: Positive = option(
        20.0, "How much more an item that the user had counts in the fit than one they never had."
    )
    iterations: Count = option(12, "How many times the users' and the items' vectors are solved.")


class NextItemOptions(OptionGroup):
    l2: Positive = option(100.0, "The ridge penalty on the weights between items.")
    length: Annotated[int, Field(ge=1, le=1000), Numeric] = option(
        20, "How many earlier events each event is predicted from. A very long log uses fewer."
    )
    decay: Positive = option(
        2.0,
        "How slowly a history fades. An event this many baskets back counts 37% of the last one.",
    )
    backwards: NonNegative = option(
        0.3, "The weight of also learning to predict earlier items from later ones."
    )
    block_items: Annotated[int, Field(ge=16, le=46_000), Numeric] = _block_items()


class GraphFilterOptions(OptionGroup):
    rank: _Dim = option(256, "How many singular vectors the low-pass filter keeps.")
    low_pass: NonNegative = option(
        0.2, "The weight of the low-pass filter, which is added to one step over the graph."
    )
    sharpen: NonNegative = option(
        0.0, "How strongly the scores are sharpened afterwards, as in BSPM. 0 is off; try 2.5."
    )


class ChebyCFOptions(OptionGroup):
    order: Annotated[int, Field(ge=1, le=32), Numeric] = option(
        8, "The order of the polynomial. The time to make a list grows in proportion."
    )
    flatness: Positive = option(
        1.5, "How flat the filter is in its middle. A higher value weighs middling patterns alike."
    )
    rank: _Dim = option(256, "How many singular vectors the low-pass filter keeps.")
    low_pass: NonNegative = option(
        0.2, "The weight of the low-pass filter, which is added to the polynomial."
    )
    degree_power: _Power = option(0.4, "How much an item's popularity raises its score.")


def _ranges(**ends: list[float]) -> tuple[tuple[str, list[float]], ...]:
    """Returns a model's default search space, as range.model.* options with their two bounds."""
    return tuple((f"range.model.{name}", bounds) for name, bounds in ends.items())


POPULAR = EventModelType(
    "Popular", PopularOptions, "The items with the most events, of all time or of late."
)
ITEM_KNN = EventModelType(
    "ItemKNN",
    ItemKNNOptions,
    "Items that often have the same users as the user's own items, by cosine similarity.",
    space=_ranges(
        neighbors=[10, 1000], shrink=[0, 100], asymmetry=[0.1, 0.9], user_discount=[0, 1.0]
    ),
)
EASE = EventModelType(
    "EASE",
    EASEOptions,
    "A ridge regression of each item on the others.",
    space=_ranges(l2=[5, 5000], user_discount=[0, 1.0]),
)
ALS = EventModelType(
    "ALS",
    ALSOptions,
    "Matrix factorization of implicit feedback.",
    space=_ranges(dim=[16, 256], l2=[3, 1000], confidence=[1, 100]),
    has_vectors=True,
)
NEXT_ITEM = EventModelType(
    "NextItem",
    NextItemOptions,
    "A ridge regression from a history to the item that follows.",
    space=_ranges(l2=[5, 5000], decay=[0.5, 50], backwards=[0, 1.0]),
    needs_time=True,
)
GRAPH_FILTER = EventModelType(
    "GraphFilter",
    GraphFilterOptions,
    "Spreads a user's history over the graph of users and items.",
    space=_ranges(rank=[4, 512], low_pass=[0, 1.0], sharpen=[0, 2.5]),
)
CHEBY_CF = EventModelType(
    "ChebyCF",
    ChebyCFOptions,
    "A polynomial filter on the graph of users and items. It reaches further than GraphFilter.",
    space=_ranges(flatness=[1, 20.0], rank=[4, 512], low_pass=[0, 1.0], degree_power=[0, 0.6]),
)
MODELS = [POPULAR, ITEM_KNN, EASE, ALS, NEXT_ITEM, GRAPH_FILTER, CHEBY_CF]
