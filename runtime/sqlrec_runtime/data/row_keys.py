"""A number for each row that depends on its values alone."""

from typing import Any

import numpy as np

from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.spec.sql import quiet_duckdb, quote_name


def row_keys(dataset: Dataset, columns: list[str]) -> np.ndarray:
    names = sorted(set(dataset.columns.bind_all(columns, dataset.title).values()))
    with quiet_duckdb() as database:
        staged = database.sql(f"FROM {dataset.source(database)}")
        types = dict(zip(dataset.columns.names, staged.types, strict=True))
        values = ", ".join(_as_any_database_has_it(name, types[name]) for name in names)
        keys = staged.project(f"hash({values}) AS key").fetchnumpy()["key"]
    return np.asarray(keys)


def _as_any_database_has_it(name: str, kind: Any) -> str:
    """One has booleans and decimals where another has integers and floats."""
    column = quote_name(name)
    if kind.id in ("float", "decimal"):
        is_whole = kind.id == "decimal" and not dict(kind.children)["scale"]
        return f"{column}::{'HUGEINT' if is_whole else 'DOUBLE'}"
    if kind.id == "boolean" or kind.id.endswith(("int", "integer")):
        return f"{column}::HUGEINT"
    if kind.id.startswith("timestamp") and kind.id != "timestamp":  # Zoned ones in UTC
        return f"make_timestamp(epoch_us({column}))::VARCHAR"
    return f"{column}::VARCHAR" if kind.id in ("date", "timestamp") else column
