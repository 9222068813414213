"""The tensor that stands for each column, and how values are put into it."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import tensorflow as tf

from sqlrec_runtime.data.ids import spelled_ids
from sqlrec_runtime.data.lists import weighted_items
from sqlrec_runtime.data.old_ids import first_format_spelling
from sqlrec_runtime.data.values import (
    flatten,
    floats,
    is_list,
    moments,
    plain,
)
from sqlrec_runtime.features.encoded import runs
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.spec.columns import Calendar, Ids

# For each dtype: NULL, and what fills a list up
MARKS: dict[str, tuple[str | float, str | float]] = {
    "string": ("\\N", "\\P"),
    "int64": (-(2**63), 1 - 2**63),
    "float32": (np.nan, -np.inf),
    "float64": (np.nan, -np.inf),
}
_MEANINGS = {
    "boolean": "0 or 1",
    "timestamp": "microseconds since 1970-01-01 in UTC; a date is its midnight",
    "time": "microseconds since midnight",
    "map": "each item is id:weight",
    "binary": "the text that the bytes spell, or else their lower-case hexadecimal",
    "hexadecimal": "the bytes in lower-case hexadecimal",
}


@dataclass(frozen=True)
class Input:
    column: str
    dtype: str
    meaning: str = ""
    is_list: bool = False

    @classmethod
    def of(cls, column: str, kind: pa.DataType, is_calendar: bool) -> "Input":
        types = pa.types
        if types.is_map(kind):
            return cls(column, "string", "map", True)
        listed = is_list(kind)
        kind = plain(pa.nulls(0, kind.value_type if listed else kind)).type
        if types.is_time(kind):
            return cls(column, "int64", "time", listed)
        if is_calendar or types.is_timestamp(kind) or types.is_date(kind):
            return cls(column, "int64", "timestamp", listed)
        if types.is_boolean(kind) or (types.is_integer(kind) and kind != pa.uint64()):
            return cls(column, "int64", "boolean" * types.is_boolean(kind), listed)
        if types.is_floating(kind) or (
            types.is_decimal(kind) and (kind.scale or kind.precision <= 15)
        ):
            return cls(column, "float32" if kind == pa.float32() else "float64", "", listed)
        return cls(column, "string", "binary" * types.is_binary(kind), listed)

    @property
    def spec(self) -> tf.TensorSpec:
        return tf.TensorSpec([None] * (1 + self.is_list), self.dtype)

    def described(self) -> dict[str, object]:
        null, padding = (
            mark if isinstance(mark, str | int) else str(mark) for mark in MARKS[self.dtype]
        )
        facts = {"dtype": self.dtype, "shape": [-1] * (1 + self.is_list), "null": null}
        padded = {"padding": padding} if self.is_list else {}
        return facts | padded | ({"holds": _MEANINGS[self.meaning]} if self.meaning else {})

    def tensor(self, array: pa.Array) -> tf.Tensor:
        """The column, as a client would send it."""
        if self.meaning == "map":
            ids, lengths, weights = weighted_items(array, Ids(self.column, pooled=True))
            pairs = zip(
                spelled_ids(ids).to_pylist(), weights if weights is not None else (), strict=True
            )
            items = pa.array(
                [None if key is None else f"{key}:{weight}" for key, weight in pairs], pa.string()
            )
        else:
            items, lengths = flatten(array, None) if self.is_list else (plain(array), np.ones(0))
        values = self._values(items)
        if not self.is_list:
            return tf.constant(values, self.dtype)
        width = 1 + lengths.max(initial=0)  # Every row begins with one padding.
        padded = np.full((len(lengths), width), MARKS[self.dtype][1], values.dtype)
        rows = np.repeat(np.arange(len(lengths)), lengths)
        padded[rows, runs(np.ones_like(lengths), lengths)] = values
        return tf.constant(padded, self.dtype)

    def _values(self, items: pa.Array) -> np.ndarray:
        if self.dtype.startswith("float"):
            return floats(items).astype(self.dtype)
        if self.meaning in ("time", "timestamp"):
            items = items.cast(pa.time64("us")) if self.meaning == "time" else moments(items)
        if self.meaning == "hexadecimal":
            items = first_format_spelling(items)(items)
        typed = spelled_ids(items) if self.dtype == "string" else items.cast(pa.int64())
        return typed.fill_null(MARKS[self.dtype][0]).to_numpy(zero_copy_only=False)


def inputs_of(encoder: Encoder, schema: pa.Schema) -> list[Input]:
    calendars = {
        f.feature.column for f in encoder.fields if isinstance(f.feature.category, Calendar)
    }
    found = [Input.of(name, schema.field(name).type, name in calendars) for name in encoder.columns]
    binary = "hexadecimal" if encoder.id_rule == 1 else "binary"
    return [replace(each, meaning=binary) if each.meaning == "binary" else each for each in found]
