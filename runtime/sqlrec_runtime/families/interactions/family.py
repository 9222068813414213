"""Pairs each model of `declaration.py` with the class that fits and scores it.

The catalog of all models looks a family up here by the model's name, and so does a Recommender for
the models that it tries.
"""

from sqlrec_runtime.families.events import EventFamily
from sqlrec_runtime.families.interactions import declaration
from sqlrec_runtime.families.interactions.als import ALS
from sqlrec_runtime.families.interactions.chebyshev import ChebyCF
from sqlrec_runtime.families.interactions.graph import GraphFilter
from sqlrec_runtime.families.interactions.linear import EASE, ItemKNN, NextItem
from sqlrec_runtime.families.interactions.popular import Popular

FAMILIES = {
    family.model_type.name: family
    for family in (
        EventFamily(declaration.POPULAR, Popular),
        EventFamily(declaration.ITEM_KNN, ItemKNN),
        EventFamily(declaration.EASE, EASE),
        EventFamily(declaration.ALS, ALS),
        EventFamily(declaration.NEXT_ITEM, NextItem),
        EventFamily(declaration.GRAPH_FILTER, GraphFilter),
        EventFamily(declaration.CHEBY_CF, ChebyCF),
    )
}
