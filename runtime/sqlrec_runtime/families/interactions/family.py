"""Each declared model of this folder, with the class that fits and scores it."""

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
