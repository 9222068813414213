"""The models of this family that a statement can name, and their options."""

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
    return option(default, "A user with n items weighs n to the minus this in the fit.")


def _block_items() -> Any:
    return option(
        4096,
        "The most items that are solved together. A catalogue within it is solved exactly; a "
        "larger one in overlapping blocks of related items. It takes 12 bytes for each pair of them.",
    )


class PopularOptions(OptionGroup):
    half_life: TimeLength | None = option(
        None,
        "An event counts half after this long, such as '7 days'. A bare number is in days, or for "
        "a numeric time in its units.",
    )


class ItemKNNOptions(OptionGroup):
    neighbors: Count = option(100, "The most similar items that each item keeps.")
    shrink: NonNegative = option(0.0, "Added to the cosine's denominator, to distrust rare items.")
    asymmetry: _Power = option(
        0.5, "The listed item's power in that denominator. More favours rare items."
    )
    user_discount: _Power = _user_discount(0.0)


class EASEOptions(OptionGroup):
    l2: Positive = option(200.0, "The ridge penalty.")
    l2_per_event: NonNegative = option(0.0, "Added to an item's penalty for each of its events.")
    user_discount: _Power = _user_discount(0.0)
    block_items: Annotated[int, Field(ge=16, le=46_000), Numeric] = _block_items()


class ALSOptions(OptionGroup):
    dim: _Dim = option(128, "The width of the vectors.")
    l2: Positive = option(100.0, "The penalty on them.")
    confidence: Positive = option(20.0, "How many unseen items one event outweighs.")
    iterations: Count = option(12, "Times that both sides are solved.")


class NextItemOptions(OptionGroup):
    l2: Positive = option(100.0, "The ridge penalty.")
    length: Annotated[int, Field(ge=1, le=1000), Numeric] = option(
        20, "The events before each one that it is learned from. A very long log gets fewer."
    )
    decay: Positive = option(2.0, "An event this many baskets back counts 1/e of the last one.")
    backwards: NonNegative = option(0.3, "The weight of also learning what came before.")
    block_items: Annotated[int, Field(ge=16, le=46_000), Numeric] = _block_items()


class GraphFilterOptions(OptionGroup):
    rank: _Dim = option(256, "The singular vectors that the low-pass filter keeps.")
    low_pass: NonNegative = option(0.2, "That filter's weight, beside one step on the graph.")
    sharpen: NonNegative = option(0.0, "How far the scores then move against that step; try 2.5.")


class ChebyCFOptions(OptionGroup):
    order: Annotated[int, Field(ge=1, le=32), Numeric] = option(
        8, "The polynomial's order. A list takes time in step with it."
    )
    flatness: Positive = option(1.5, "How flat its response is for patterns of middling strength.")
    rank: _Dim = option(256, "The singular vectors that the low-pass filter keeps.")
    low_pass: NonNegative = option(0.2, "That filter's weight, beside the polynomial.")
    degree_power: _Power = option(0.4, "How much a listed item's popularity counts.")


def _ranges(**ends: list[float]) -> tuple[tuple[str, list[float]], ...]:
    return tuple((f"range.model.{name}", each) for name, each in ends.items())


POPULAR = EventModelType(
    "Popular", PopularOptions, "The items with the most events, or the trending."
)
ITEM_KNN = EventModelType(
    "ItemKNN",
    ItemKNNOptions,
    "Items that the same users had, by cosine.",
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
    "Spreads a history over the graph of users and items.",
    space=_ranges(rank=[4, 512], low_pass=[0, 1.0], sharpen=[0, 2.5]),
)
CHEBY_CF = EventModelType(
    "ChebyCF",
    ChebyCFOptions,
    "A polynomial filter on that graph, which reaches further.",
    space=_ranges(flatness=[1, 20.0], rank=[4, 512], low_pass=[0, 1.0], degree_power=[0, 0.6]),
)
MODELS = [POPULAR, ITEM_KNN, EASE, ALS, NEXT_ITEM, GRAPH_FILTER, CHEBY_CF]
