"""Describes the console's form "Score a row": a field for each column that a model reads.

A field's type and its example value come from the sample rows that the version stores.
"""

from collections import Counter
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from sqlrec_runtime.catalog.checks import needed_columns
from sqlrec_runtime.data.values import is_list, plain
from sqlrec_runtime.features.saving import load_background
from sqlrec_runtime.serving import replies
from sqlrec_runtime.spec.values.names import ColumnNames
from sqlrec_runtime.spec.values.printed import printed_values, python_values
from sqlrec_runtime.store.arrays import map_table
from sqlrec_runtime.store.stored import StoredModel

_SAMPLED_ROWS = 32  # The rows from which a field's example and suggestions are taken
_MAX_SUGGESTIONS = 12

FieldType = Literal["integer", "number", "boolean", "date", "timestamp", "json", "text"]


class Field(Struct):
    name: str
    type: FieldType
    example: str  # A typical value, as a person would type it. An empty text is NULL.
    suggestions: list[str]  # The commonest values, for a field of text


def fields_of(stored: StoredModel) -> list[Field]:
    """Returns the form's fields.

    There are none for a model that needs its users' events to score a row, and keeps no users.
    """
    samples = _samples_of(stored)
    if not all(map(len, samples.values())):
        return []
    names = ColumnNames(list(samples))
    fields = []
    for name in needed_columns(stored.metadata):
        spelling = names.find(name)
        values = plain(samples[spelling]).drop_null() if spelling else pa.array([], pa.string())
        fields.append(_field_of(name, values))
    return fields


def _samples_of(stored: StoredModel) -> dict[str, pa.ChunkedArray]:
    """Returns some values of each column: the training's typical rows, or the first users and items."""
    if stored.files("background.arrow"):
        tables = [load_background(stored)]
    else:
        tables = [map_table(stored, f"events/{side}.arrow") for side in ("users", "items")]
    samples = {}
    for table in tables:
        for name in table.column_names:
            samples[name] = table[name][:_SAMPLED_ROWS]
    return samples


def _field_of(name: str, values: pa.Array) -> Field:
    """Makes a column's field, whose example is the commonest of the values."""
    field_type = _type_of(values.type)
    if field_type == "json":
        texts = [_as_json(value, values.type) for value in python_values(values)]
    elif field_type == "timestamp":
        in_utc = values.cast(pa.timestamp("s"), safe=False)
        texts = pc.strftime(in_utc, "%Y-%m-%dT%H:%M:%S").to_pylist()
    elif field_type in ("integer", "number"):
        # The first text wins a tie, so the median is moved to the front: where no value repeats, it
        # is the typical one.
        in_order = values.filter(pc.is_finite(values.cast(pa.float64(), safe=False))).sort()
        texts = list(filter(None, printed_values([in_order])[0]))
        texts = texts[len(texts) // 2 :] + texts[: len(texts) // 2]
    else:
        texts = list(filter(None, printed_values([values])[0]))
    commonest = [text for text, _ in Counter(texts).most_common(_MAX_SUGGESTIONS)]
    suggestions = commonest if field_type == "text" else []
    return Field(name, field_type, next(iter(commonest), ""), suggestions)


def _type_of(arrow_type: pa.DataType) -> FieldType:
    tests: dict[FieldType, bool] = {
        "integer": pa.types.is_integer(arrow_type),
        "number": pa.types.is_floating(arrow_type) or pa.types.is_decimal(arrow_type),
        "boolean": pa.types.is_boolean(arrow_type),
        "date": pa.types.is_date(arrow_type),
        "timestamp": pa.types.is_timestamp(arrow_type),
        "json": is_list(arrow_type) or pa.types.is_map(arrow_type) or "binary" in str(arrow_type),
    }
    return next((name for name, holds in tests.items() if holds), "text")


def _as_json(value: Any, arrow_type: pa.DataType) -> str:
    """Returns a list, a map or bytes as the JSON in which a request gives them."""
    if isinstance(value, bytes):
        value = {"b64": value}
    elif pa.types.is_map(arrow_type):
        value = {str(key): weight for key, weight in value}
    else:
        value = replies.json_value(value, integers_as_text=False)
    return replies.encode(value).decode()
