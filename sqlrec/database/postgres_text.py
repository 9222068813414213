"""Parses the text in which PostgreSQL sends values, from COPY or from a result, into Arrow arrays.

A column's *native* type is its type as the database itself declares it.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from sqlrec.database.staging import DECIMAL_TEXT, MAX_DECIMAL_DIGITS, Column
from sqlrec_runtime.errors import Error

# Arrow's type for each of PostgreSQL's types that has one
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
# One element of an array's text: either in quotes, with backslash escapes, or bare
_ELEMENT = re.compile(r'"((?:[^"\\]|\\.)*)"|([^,]+)', re.DOTALL)


def column_of(name: str, native: str) -> Column:
    """Describes a column of the PostgreSQL type `native`. A type that Arrow lacks stays text."""
    base = re.sub(r"\(\d+\)", "", native.removesuffix("[]"))
    kind = _TYPES.get(base, pa.string())
    is_decimal = base.startswith("numeric")
    if native.endswith("[]"):
        digits = re.fullmatch(r"numeric\((\d+),(\d+)\)", base)
        if digits and int(digits[2]) <= int(digits[1]) <= MAX_DECIMAL_DIGITS:
            kind = pa.decimal128(int(digits[1]), int(digits[2]))
        has_numbers_as_text = is_decimal and kind == pa.string()
        return Column(name, pa.list_(kind), native, "DOUBLE[]" if has_numbers_as_text else None)
    is_storable = base not in ("record", "unknown", "void")  # No table can have such a column.
    # A numeric stays text for now, since even one with declared digits can hold NaN.
    return Column(name, DECIMAL_TEXT if is_decimal else kind, native if is_storable else None)


def read_csv(data: bytes | bytearray, columns: list[Column]) -> list[pa.Array]:
    """Parses whole rows of COPY's CSV into one array for each column."""
    names = [str(index) for index in range(len(columns))]
    # The CSV reader parses numbers itself. All else is read as text, and left to `parse`.
    types = [column.type if _is_number(column.type) else pa.string() for column in columns]
    table = csv.read_csv(
        # The skipped line keeps the first value from being taken for a byte-order mark.
        # The block is larger than the data with that line, so all is parsed in one piece.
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
        parse(array.combine_chunks(), column)
        for array, column in zip(table.columns, columns, strict=True)
    ]


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind)


def parse(text: pa.Array, column: Column) -> pa.Array:
    """Converts an array of PostgreSQL's texts to the column's type."""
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
        # Each value is \x and then hexadecimal digits.
        return pa.array([value and bytes.fromhex(value[2:]) for value in text.to_pylist()], kind)
    if pa.types.is_time(kind):
        timestamps = pc.binary_join_element_wise("1970-01-01", text, " ").cast(pa.timestamp("us"))
        return timestamps.cast(pa.int64()).cast(kind)
    if pa.types.is_temporal(kind):  # DuckDB's infinities are the extreme integers.
        is_infinite = pc.ends_with(text, "infinity")
        storage = pa.int32() if kind == pa.date32() else pa.int64()
        greatest = 2 ** (storage.bit_width - 1) - 1
        extremes = (
            pc.if_else(pc.starts_with(text, "-"), -greatest, greatest).cast(storage).view(kind)
        )
        return pc.if_else(is_infinite, extremes, pc.if_else(is_infinite, None, text).cast(kind))
    return text.cast(kind)


def _parse_arrays(text: pa.Array, kind: pa.DataType) -> pa.Array:
    """Parses texts such as {1,2,NULL} into lists. Only quoted elements take the slow way."""
    if pc.any(pc.match_substring_regex(text, r"^(\{\{|\[)")).as_py():
        raise pa.ArrowInvalid("an array has several dimensions, or does not start at 1")
    inner = pc.utf8_slice_codeunits(text, 1, -1)
    if pc.any(pc.match_substring(inner, '"')).as_py():
        lists = pa.array(
            [_elements(value or "") for value in inner.to_pylist()], pa.list_(pa.string())
        )
        items = lists.flatten()
    else:
        lists = pc.split_pattern(pc.if_else(pc.equal(inner, ""), None, inner), ",")
        items = pc.if_else(pc.equal(lists.flatten(), "NULL"), None, lists.flatten())
    offsets = np.append(0, np.cumsum(pc.list_value_length(lists).fill_null(0).to_numpy()))
    return pa.ListArray.from_arrays(offsets, _parse(items, kind.value_type), mask=text.is_null())


def _elements(text: str) -> list[str | None]:
    """Splits the text between an array's braces into its elements, and undoes their escapes."""
    elements: list[str | None] = []
    for quoted, bare in _ELEMENT.findall(text):
        if bare == "NULL":
            elements.append(None)
        else:
            elements.append(bare or re.sub(r"(?s)\\(.)", r"\1", quoted))
    return elements
