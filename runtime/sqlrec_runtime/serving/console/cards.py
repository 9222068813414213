"""Items as the page shows them. Their values are text, so that JavaScript rounds none."""

import re
from collections.abc import Iterator, Sequence

import pyarrow as pa
from msgspec import Struct

from sqlrec_runtime.data.values import is_list, plain
from sqlrec_runtime.live.ids import ids_table
from sqlrec_runtime.serving.listed_items import ListedItems
from sqlrec_runtime.serving.replies import json_value
from sqlrec_runtime.spec.values.names import ColumnNames

_LONGEST_VALUE = 300
_MAX_VALUES = 20
_MAX_LISTED_VALUES = 30
_IMAGE_ADDRESS = re.compile(r"https?://|//|data:image/", re.IGNORECASE)


class Card(Struct):
    key: str  # Its id, as the live store spells it
    title: str
    image: str | None = None
    values: list[tuple[str, str]] = []
    is_listable: bool = False  # Whether it is among the items that a list may hold


def cards_of(items: ListedItems, keys: Sequence[str], image_column: str | None) -> dict[str, Card]:
    """A card for each key. That of an item which cannot be listed has just what the model keeps of it."""
    keys = list(dict.fromkeys(keys))
    index = items.index
    ids = ids_table(index.id_columns, keys)
    cards = {key: Card(key, title=key) for key in keys}
    tables = [(index.described, index.places(ids), True)]
    if items.log is not None and index.numbers is not None:
        tables.insert(0, (items.log.items.table, items.log.items.numbers(ids), False))
    for table, places, is_listable in tables:
        found = [key for key, place in zip(keys, places, strict=True) if place >= 0]
        for card in _described(items, found, table.take(places[places >= 0]), image_column):
            card.is_listable = is_listable
            cards[card.key] = card
    return cards


def texts_of(column: pa.Array | pa.ChunkedArray) -> list[str | None]:
    """As SQL would print them, so a FLOAT of 149.95 is not 149.949997."""
    values = plain(column)
    if pa.types.is_floating(values.type):
        return [text and text.removesuffix(".0") for text in values.cast(pa.string()).to_pylist()]
    if is_list(values.type):
        return [_joined(each.values) if each.is_valid else None for each in values]
    return [None if each is None else _text_of(each) for each in values.to_pylist()]


def _text_of(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(json_value(value, False))


def _joined(values: pa.Array) -> str:
    texts = filter(None, texts_of(values[:_MAX_LISTED_VALUES]))
    return ", ".join(texts) + (", …" if len(values) > _MAX_LISTED_VALUES else "")


def _described(
    items: ListedItems, keys: list[str], rows: pa.Table, image_column: str | None
) -> Iterator[Card]:
    names = ColumnNames(rows.column_names)
    ids = names.bind_all(items.index.id_columns).values()
    title = items.title_column and names.find(items.title_column)
    image = image_column and names.find(image_column)
    others = [name for name in rows.column_names if name not in (*ids, title, image)][:_MAX_VALUES]
    texts = {name: texts_of(rows[name]) for name in (*others, title, image) if name}

    def text_in(column: str | None, row: int) -> str:
        return (texts[column][row] or "").strip() if column else ""

    for row, key in enumerate(keys):
        address = text_in(image, row)
        yield Card(
            key=key,
            title=_shortened(text_in(title, row)) or key,
            image=address if _IMAGE_ADDRESS.match(address) else None,
            values=[(name, _shortened(text)) for name in others if (text := text_in(name, row))],
        )


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"
