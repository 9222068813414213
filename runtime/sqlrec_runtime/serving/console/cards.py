"""Items as the page shows them. Their values are text, so that JavaScript rounds none."""

import re
from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa
from msgspec import Struct

from sqlrec_runtime.live.ids import id_text, ids_table
from sqlrec_runtime.serving.asking import Answer
from sqlrec_runtime.serving.listed_items import ListedItems
from sqlrec_runtime.spec.values.names import ColumnNames
from sqlrec_runtime.spec.values.printed import printed_values

_LONGEST_VALUE = 300
_MAX_VALUES = 40
_IMAGE_ADDRESS = re.compile(r"https?://|//|data:image/", re.IGNORECASE)


class Card(Struct):
    key: str  # Its id, as the live store spells it
    title: str
    image: str | None = None
    values: list[tuple[str, str]] = []
    is_listable: bool = False  # Whether it is among the items that a list may hold


def cards_of(items: ListedItems, keys: Sequence[str], image_column: str | None) -> dict[str, Card]:
    """A card for each key. That of an item which cannot be listed has just what the model keeps of it."""
    cards = {key: Card(key, title=key) for key in keys}
    index = items.index
    ids = ids_table(index.id_columns, list(cards))
    places = index.places(ids)
    sources = [(index.described, places, True)]
    if items.log is not None and (places < 0).any():
        sources.insert(0, (items.log.items.table, items.log.items.numbers(ids), False))
    for table, rows, is_listable in sources:
        found = [key for key, row in zip(cards, rows, strict=True) if row >= 0]
        taken = table.take(rows[rows >= 0])
        columns = {name: taken[name] for name in taken.column_names}
        for card in _described(items, found, columns, image_column):
            card.is_listable = is_listable
            cards[card.key] = card
    return cards


def cards_of_a_list(
    items: ListedItems, answer: Answer, image_column: str | None
) -> dict[str, Card]:
    """Of an item's several rows, each card has the one that passed the rules."""
    assert answer.rows is not None
    keys = [id_text(entry["item"]) for entry in answer.entries]
    cards = _described(items, keys, items.columns_of(*answer.rows), image_column)
    return {card.key: card for card in cards}


def _described(
    items: ListedItems,
    keys: list[str],
    columns: Mapping[str, pa.ChunkedArray],
    image_column: str | None,
) -> Iterator[Card]:
    if not keys:
        return
    names = ColumnNames(list(columns))
    ids = names.bind_all(items.index.id_columns).values()
    title = items.title_column and names.find(items.title_column)
    image = image_column and names.find(image_column)
    others = [name for name in columns if name not in (*ids, title, image)][:_MAX_VALUES]
    shown = [name for name in (*others, title, image) if name]
    texts = dict(zip(shown, printed_values([columns[name] for name in shown]), strict=True))

    def text_in(column: str | None, row: int) -> str:
        return (texts[column][row] or "").strip() if column else ""

    for row, key in enumerate(keys):
        address = text_in(image, row)
        yield Card(
            key=key,
            title=_shortened(text_in(title, row)) or key,
            image=address if _IMAGE_ADDRESS.match(address) else None,
            values=[(name, _shortened(text)) for name in others if (text := text_in(name, row))],
            is_listable=True,
        )


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"
