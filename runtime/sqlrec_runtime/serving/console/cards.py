"""Builds the cards by which the console's page shows items: a title, an image and column values.

All values are text, so that JavaScript rounds none. An item's key is its id as the live store
spells it, which is one text even for an id of several columns.
"""

import re
from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa
from msgspec import Struct

from sqlrec_runtime.live.ids import id_text, ids_table
from sqlrec_runtime.serving.list_args import ListResult
from sqlrec_runtime.serving.listed_items import ListedItems
from sqlrec_runtime.spec.values.names import ColumnNames
from sqlrec_runtime.spec.values.printed import printed_values

_LONGEST_VALUE = 300  # In characters
_MAX_VALUES = 40  # The most columns on a card, beside its title and image
_IMAGE_ADDRESS = re.compile(r"https?://|//|data:image/", re.IGNORECASE)


class Card(Struct):
    key: str
    title: str
    image: str | None = None  # An address
    values: list[tuple[str, str]] = []  # The name and the value of each other column
    is_listable: bool = False  # Whether it is among the items that a list may hold


def cards_of(items: ListedItems, keys: Sequence[str], image_column: str | None) -> dict[str, Card]:
    """Returns a card for each key.

    An item that cannot be listed gets the columns that the model kept of it from its training. A
    wholly unknown item has only its key, as its title.
    """
    cards = {key: Card(key, title=key) for key in keys}
    index = items.index
    ids = ids_table(index.id_columns, list(cards))
    places = index.places(ids)
    # Each source is a table, each key's row in it or -1, and whether its items can be listed. A
    # later source overrides an earlier one.
    sources = [(index.described, places, True)]
    if items.log is not None and (places < 0).any():
        sources.insert(0, (items.log.items.table, items.log.items.numbers(ids), False))
    for table, rows, is_listable in sources:
        present_keys = [key for key, row in zip(cards, rows, strict=True) if row >= 0]
        taken = table.take(rows[rows >= 0])
        columns = {name: taken[name] for name in taken.column_names}
        for card in _cards_from_columns(items, present_keys, columns, image_column):
            card.is_listable = is_listable
            cards[card.key] = card
    return cards


def cards_of_a_list(
    items: ListedItems, result: ListResult, image_column: str | None
) -> dict[str, Card]:
    """Returns the cards of a list's items. Of an item's several rows, each shows the listed one."""
    assert result.rows is not None
    keys = [id_text(entry["item"]) for entry in result.entries]
    cards = _cards_from_columns(items, keys, items.columns_of(*result.rows), image_column)
    return {card.key: card for card in cards}


def _cards_from_columns(
    items: ListedItems,
    keys: list[str],
    columns: Mapping[str, pa.ChunkedArray],
    image_column: str | None,
) -> Iterator[Card]:
    """Yields a card for each key. `columns` have a row for each, in the same order."""
    if not keys:
        return
    names = ColumnNames(list(columns))
    ids = names.bind_all(items.index.id_columns).values()
    title = items.title_column and names.find(items.title_column)
    image = image_column and names.find(image_column)
    value_columns = [name for name in columns if name not in (*ids, title, image)][:_MAX_VALUES]
    shown = [name for name in (*value_columns, title, image) if name]
    texts = dict(zip(shown, printed_values([columns[name] for name in shown]), strict=True))

    def text_in(column: str | None, row: int) -> str:
        return (texts[column][row] or "").strip() if column else ""

    for row, key in enumerate(keys):
        address = text_in(image, row)
        values = [(name, _shortened(text_in(name, row))) for name in value_columns]
        yield Card(
            key=key,
            title=_shortened(text_in(title, row)) or key,
            image=address if _IMAGE_ADDRESS.match(address) else None,
            values=[(name, text) for name, text in values if text],
            is_listable=True,
        )


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"
