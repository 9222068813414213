"""PostgreSQL's text for values, read into Arrow."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from sqlrec.database.staging import DECIMAL_TEXT, Column
from sqlrec_runtime.errors import Error

_TYPES = {
    "boolean": pa.bool_(),
    "smallint": pa.int16(),
    "integer": pa.int32(),
    "bigint": pa.int64(),
    "real": pa.float32(),
    "double precision": pa.float64(),
    "bytea": pa.binary(),
    "date": pa.date32(),
    "time without time zone": pa.time64("us"),
    "timestamp without time zone": pa.timestamp("us"),
    "timestamp with time zone": pa.timestamp("us", "UTC"),
}
_ELEMENT = re.compile(r'"((?:[^"\\]|\\.)*)"|([^,]+)', re.DOTALL)


def column_of(name: str, native: str) -> Column:
    base = re.sub(r"\(\d+\)", "", native.removesuffix("[]"))
    kind = _TYPES.get(base, pa.string())
    is_decimal = base.startswith("numeric")
    if native.endswith("[]"):
        digits = re.fullmatch(r"numeric\((\d+),(\d+)\)", base)
        if digits and int(digits[2]) <= int(digits[1]) <= 38:
            kind = pa.decimal128(int(digits[1]), int(digits[2]))
        return Column(
            name, pa.list_(kind), native, "DOUBLE[]" if is_decimal and kind == pa.string() else None
        )
    # Even a numeric of declared digits can hold NaN.
    is_storable = base not in ("record", "unknown", "void")
    return Column(name, DECIMAL_TEXT if is_decimal else kind, native if is_storable else None)


def read_csv(data: bytes | bytearray, columns: list[Column]) -> list[pa.Array]:
    """Whole rows of COPY's CSV."""
    names = [str(index) for index in range(len(columns))]
    is_parsed = [pa.types.is_integer(c.type) or pa.types.is_floating(c.type) for c in columns]
    types = [
        c.type if parsed else pa.string() for c, parsed in zip(columns, is_parsed, strict=True)
    ]
    table = csv.read_csv(
        # The skipped line keeps the first value from being taken for a byte-order mark.
        pa.BufferReader(pa.py_buffer(b"\n" + data)),
        csv.ReadOptions(
            use_threads=False, block_size=len(data) + 2, column_names=names, skip_rows=1
        ),
        csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        csv.ConvertOptions(
            column_types=dict(zip(names, types, strict=True)),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    return [
        parse(array.combine_chunks(), c) for array, c in zip(table.columns, columns, strict=True)
    ]


def parse(text: pa.Array, column: Column) -> pa.Array:
    try:
        return _parse(text, column.type)
    except pa.ArrowInvalid as error:
        raise Error(
            f"Cannot read the {column.native} column {column.name} ({error}). Cast it to text."
        ) from None


def _parse(text: pa.Array, kind: pa.DataType) -> pa.Array:
    if text.type == kind:
        return text
    if pa.types.is_list(kind):
        return _parse_arrays(text, kind)
    if kind == pa.bool_():
        return pc.equal(text, "t")
    if kind == pa.binary():
        return pa.array([v and bytes.fromhex(v[2:]) for v in text.to_pylist()], kind)
    if pa.types.is_time(kind):
        moments = pc.binary_join_element_wise("1970-01-01", text, " ").cast(pa.timestamp("us"))
        return moments.cast(pa.int64()).cast(kind)
    if pa.types.is_temporal(kind):  # DuckDB's infinities are the extreme integers.
        is_infinite = pc.ends_with(text, "infinity")
        storage = pa.int32() if kind == pa.date32() else pa.int64()
        top = 2 ** (storage.bit_width - 1) - 1
        extremes = pc.if_else(pc.starts_with(text, "-"), -top, top).cast(storage).view(kind)
        return pc.if_else(is_infinite, extremes, pc.if_else(is_infinite, None, text).cast(kind))
    return text.cast(kind)


def _parse_arrays(text: pa.Array, kind: pa.DataType) -> pa.Array:
    if pc.any(pc.match_substring_regex(text, r"^(\{\{|\[)")).as_py():
        raise pa.ArrowInvalid("an array has several dimensions, or does not start at 1")
    inner = pc.utf8_slice_codeunits(text, 1, -1)
    if pc.any(pc.match_substring(inner, '"')).as_py():
        lists = pa.array([_elements(v or "") for v in inner.to_pylist()], pa.list_(pa.string()))
        items = lists.flatten()
    else:
        lists = pc.split_pattern(pc.if_else(pc.equal(inner, ""), None, inner), ",")
        items = pc.if_else(pc.equal(lists.flatten(), "NULL"), None, lists.flatten())
    offsets = np.append(0, np.cumsum(pc.list_value_length(lists).fill_null(0).to_numpy()))
    return pa.ListArray.from_arrays(offsets, _parse(items, kind.value_type), mask=text.is_null())


def _elements(text: str) -> list[str | None]:
    found = _ELEMENT.findall(text)
    return [
        None if bare == "NULL" else bare or re.sub(r"(?s)\\(.)", r"\1", quoted)
        for quoted, bare in found
    ]
