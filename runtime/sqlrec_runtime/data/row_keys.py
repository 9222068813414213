"""Hashes each row's values into a 64-bit key, which does not depend on the row's position.

Keys make a shuffle repeatable, recognize a row in a later query, and tell a retrieval model's users
and items apart. DuckDB computes them.
"""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.ids import MAY_BE_UNTIDY, SPACE_REWRITES
from sqlrec_runtime.spec.values.names import ColumnNames
from sqlrec_runtime.spec.values.sql import fingerprint_sql, quiet_duckdb, quote_name, quote_text

if TYPE_CHECKING:
    from duckdb.sqltypes import DuckDBPyType


def row_keys(dataset: Dataset, columns: list[str]) -> np.ndarray:
    """Each row's hash of these columns. Models store these keys, so the hash must stay as it is."""
    (keys,) = row_keys_of_each(dataset, [columns])
    return keys


def row_keys_of_each(rows: Dataset | pa.Table, groups: list[list[str]]) -> Iterator[np.ndarray]:
    """Yields the rows' keys for each group of columns in turn, using one connection."""
    return _keys(rows, groups, _in_portable_type)


def id_keys(dataset: Dataset, columns: list[str], tidy_spaces: bool) -> np.ndarray:
    """Each row's key of the user or item that these columns identify. It is slower than `row_keys`.

    With `tidy_spaces`, texts that differ only in their spaces are equal.
    """

    def value_sql(name: str, kind: "DuckDBPyType") -> str:
        if kind.id == "varchar" and tidy_spaces:
            return fingerprint_sql(_with_tidy_spaces(name))
        value = _in_portable_type(name, kind)
        # A vector would be slow to write out as text.
        return value if kind.id in ("list", "array") else fingerprint_sql(value)

    (keys,) = _keys(dataset, [columns], value_sql)
    return keys


def _keys(
    rows: Dataset | pa.Table,
    groups: list[list[str]],
    value_sql: Callable[[str, "DuckDBPyType"], str],
) -> Iterator[np.ndarray]:
    """Yields each group's keys. `value_sql` gives the SQL to hash, from a column's name and type."""
    with quiet_duckdb() as database:
        if isinstance(rows, Dataset):
            staged = database.sql(f"FROM {rows.source(database)}")
            title = rows.title
        else:
            staged = database.from_arrow(rows)
            title = "The table"
        types = dict(zip(rows.schema.names, staged.types, strict=True))
        for columns in groups:
            names = sorted(set(ColumnNames(rows.schema.names).bind_all(columns, title).values()))
            values = ", ".join(value_sql(name, types[name]) for name in names)
            yield np.asarray(staged.project(f"hash({values}) AS key").fetchnumpy()["key"])


def _with_tidy_spaces(name: str) -> str:
    """The SQL for a text column, with its spaces normalized as for an id."""
    column = quote_name(name)
    tidy = column
    for pattern, replacement in SPACE_REWRITES:
        tidy = f"regexp_replace({tidy}, {quote_text(pattern)}, {quote_text(replacement)}, 'g')"
    return f"if(regexp_matches({column}, {quote_text(MAY_BE_UNTIDY)}), {tidy}, {column})"


def _in_portable_type(name: str, kind: "DuckDBPyType") -> str:
    """The SQL that casts a column to a type that hashes alike whichever database it came from.

    One database has booleans and decimals where another has integers and floats.
    """
    column = quote_name(name)
    if kind.id in ("float", "decimal"):
        is_whole = kind.id == "decimal" and not dict(kind.children)["scale"]
        return f"{column}::{'HUGEINT' if is_whole else 'DOUBLE'}"
    if kind.id == "boolean" or kind.id.endswith(("int", "integer")):
        return f"{column}::HUGEINT"
    if kind.id.startswith("timestamp") and kind.id != "timestamp":  # Zoned ones in UTC
        return f"make_timestamp(epoch_us({column}))::VARCHAR"
    return f"{column}::VARCHAR" if kind.id in ("date", "timestamp") else column
