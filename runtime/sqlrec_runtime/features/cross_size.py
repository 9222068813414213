"""How many ids a row's crosses will have, counted before memory is spent on them.

A cross multiplies the lengths of its lists, so the size of a request does not tell.
"""

import math
from collections.abc import Mapping, Sequence

from sqlrec_runtime.spec.columns import Categorical, Crossed, Feature, Ids

_SEPARATORS = ", \t\n\r\f\0"


def crosses_of_lists(features: Sequence[Feature]) -> list[Crossed]:
    categories = (each.category for each in features if isinstance(each, Categorical))
    return [each for each in categories if isinstance(each, Crossed) and each.pooled]


def most_crossed_ids(crosses: Sequence[Crossed], row: Mapping[str, object]) -> int:
    """An upper bound. A list that the row lacks counts as one item."""
    total = 0
    for cross in crosses:
        total += math.prod(
            _most_items(row.get(part.column), part.delimiter)
            if isinstance(part, Ids)
            else getattr(part, "size", 1)
            for part in cross.parts
            if part.pooled
        )
    return total


def _most_items(cell: object, delimiter: str | None) -> int:
    if isinstance(cell, list | dict):
        return max(len(cell), 1)
    if isinstance(cell, bytes):
        cell = cell.decode(errors="replace")
    if isinstance(cell, str):
        return 1 + sum(map(cell.count, {*_SEPARATORS, delimiter or ","}))
    return 1
