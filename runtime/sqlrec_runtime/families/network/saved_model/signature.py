"""The inputs of an exported SavedModel: which tensor stands for each column, and how a client fills it.

A tensor has no NULL and no rows of different lengths, so special values, the marks, stand in for
NULL and pad a list.
"""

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

# For each dtype: the mark for NULL, and the mark that pads a list
MARKS: dict[str, tuple[str | float, str | float]] = {
    "string": ("\\N", "\\P"),
    "int64": (-(2**63), 1 - 2**63),
    "float32": (np.nan, -np.inf),
    "float64": (np.nan, -np.inf),
}
_EXACT_DIGITS = 15  # A float64 holds any whole number of up to this many digits.
# What a tensor holds where its dtype does not say. The texts go into the export's description.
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
    """One input tensor: (batch,), or (batch, longest list) if `is_list`. `meaning` is a key of
    `_MEANINGS`.
    """

    column: str
    dtype: str
    meaning: str = ""
    is_list: bool = False

    @classmethod
    def of(cls, column: str, kind: pa.DataType, is_calendar: bool) -> "Input":
        """Chooses the tensor for a column of this Arrow type. `is_calendar` says that it is read as
        dates.
        """
        types = pa.types
        if types.is_map(kind):
            return cls(column, "string", "map", is_list=True)
        listed = is_list(kind)
        kind = plain(pa.nulls(0, kind.value_type if listed else kind)).type
        if types.is_time(kind):
            return cls(column, "int64", "time", listed)
        if is_calendar or types.is_timestamp(kind) or types.is_date(kind):
            return cls(column, "int64", "timestamp", listed)
        if types.is_boolean(kind):
            return cls(column, "int64", "boolean", listed)
        if types.is_integer(kind) and kind != pa.uint64():
            return cls(column, "int64", "", listed)
        fits_a_float = types.is_decimal(kind) and (kind.scale or kind.precision <= _EXACT_DIGITS)
        if types.is_floating(kind) or fits_a_float:
            return cls(column, "float32" if kind == pa.float32() else "float64", "", listed)
        return cls(column, "string", "binary" if types.is_binary(kind) else "", listed)

    @property
    def spec(self) -> tf.TensorSpec:
        return tf.TensorSpec([None, None] if self.is_list else [None], self.dtype)

    def described(self) -> dict[str, object]:
        """Returns this input's entry in the export's JSON description."""
        null, padding = (
            mark if isinstance(mark, str | int) else str(mark) for mark in MARKS[self.dtype]
        )
        shape = [-1, -1] if self.is_list else [-1]
        entry: dict[str, object] = {"dtype": self.dtype, "shape": shape, "null": null}
        if self.is_list:
            entry["padding"] = padding
        if self.meaning:
            entry["holds"] = _MEANINGS[self.meaning]
        return entry

    def tensor(self, array: pa.Array) -> tf.Tensor:
        """Returns the column as the tensor that a client would send, to check an export with."""
        if self.meaning == "map":
            ids, lengths, weights = weighted_items(array, Ids(self.column, pooled=True))
            pairs = zip(
                spelled_ids(ids).to_pylist(), weights if weights is not None else (), strict=True
            )
            items = pa.array(
                [None if key is None else f"{key}:{weight}" for key, weight in pairs], pa.string()
            )
        else:
            items, lengths = (
                flatten(array, delimiter=None) if self.is_list else (plain(array), np.ones(0))
            )
        values = self._values(items)
        if not self.is_list:
            return tf.constant(values, self.dtype)
        width = 1 + lengths.max(initial=0)  # Every row begins with one padding.
        padded = np.full((len(lengths), width), MARKS[self.dtype][1], values.dtype)
        rows = np.repeat(np.arange(len(lengths)), lengths)
        padded[rows, runs(np.ones_like(lengths), lengths)] = values
        return tf.constant(padded, self.dtype)

    def _values(self, items: pa.Array) -> np.ndarray:
        """Converts flat values to this input's dtype, with the mark for NULL."""
        if self.dtype.startswith("float"):
            return floats(items).astype(self.dtype)
        if self.meaning in ("time", "timestamp"):
            items = items.cast(pa.time64("us")) if self.meaning == "time" else moments(items)
        if self.meaning == "hexadecimal":
            items = first_format_spelling(items)(items)
        typed = spelled_ids(items) if self.dtype == "string" else items.cast(pa.int64())
        return typed.fill_null(MARKS[self.dtype][0]).to_numpy(zero_copy_only=False)


def inputs_of(encoder: Encoder, schema: pa.Schema) -> list[Input]:
    """Returns an input for each column that the encoder reads. `schema` has the types of training."""
    calendars = {
        field.feature.column
        for field in encoder.fields
        if isinstance(field.feature.category, Calendar)
    }
    inputs = [
        Input.of(name, schema.field(name).type, name in calendars) for name in encoder.columns
    ]
    # Models of format 1 kept all bytes as hexadecimal.
    binary = "hexadecimal" if encoder.id_rule == 1 else "binary"
    return [replace(each, meaning=binary) if each.meaning == "binary" else each for each in inputs]
