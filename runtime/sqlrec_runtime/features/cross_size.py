"""Estimates how many ids a row's CROSS features will have, before memory is spent on them.

A cross multiplies the lengths of its lists, so a small request can expand to a huge number of ids.
"""

from collections.abc import Mapping, Sequence

from sqlrec_runtime.spec.columns import Categorical, Crossed, Feature, Ids

_SEPARATORS = ", \t\n\r\f\0"  # Any of these characters may part the items of a list that is text.


def crosses_of_lists(features: Sequence[Feature]) -> list[Crossed]:
    """Returns the CROSS features in which at least one column is a list."""
    categories = (each.category for each in features if isinstance(each, Categorical))
    return [each for each in categories if isinstance(each, Crossed) and each.pooled]


def most_crossed_ids(crosses: Sequence[Crossed], row: Mapping[str, object]) -> int:
    """Returns an upper bound on the ids of all these crosses. A missing list counts as one item."""
    total = 0
    for cross in crosses:
        combinations = 1
        for part in cross.parts:
            if not part.pooled:
                continue
            if isinstance(part, Ids):
                combinations *= _most_items(row.get(part.column), part.delimiter)
            else:  # A binned vector has one id for each of its numbers.
                combinations *= getattr(part, "size", 1)
        total += combinations
    return total


def _most_items(cell: object, delimiter: str | None) -> int:
    """Returns an upper bound on the length of the list that a value holds or spells."""
    if isinstance(cell, list | dict):
        return max(len(cell), 1)
    if isinstance(cell, bytes):
        cell = cell.decode(errors="replace")
    if isinstance(cell, str):
        return 1 + sum(map(cell.count, {*_SEPARATORS, delimiter or ","}))
    return 1
