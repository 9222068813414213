"""Writes the rows of a DuckDB query into a stage (Parquet for a worker), without changing a value.

A stage is one file, or a folder of files called *parts*.
"""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from duckdb import DuckDBPyRelation
from duckdb.sqltypes import DuckDBPyType

from sqlrec.database.base import Stage
from sqlrec.database.stage_place import writing_parts
from sqlrec.database.staging import write_batches
from sqlrec_runtime.data.parts import is_in_parts
from sqlrec_runtime.spec.values.sql import distinct_names, quote_name

_STAGED_CELLS = 1_000_000  # Rows times columns in one batch
_MIN_BATCH_ROWS = 2048  # The rows in one of DuckDB's own vectors
# Parquet would round these or cannot hold them, so they are staged as text.
_STAGED_AS_TEXT = {
    "hugeint", "uhugeint", "bignum", "bit", "interval", "time with time zone", "uuid", "variant",
}  # fmt: skip
# These come back from Parquet in the same type. Any other type is restored by a cast on reading.
_KEPT_BY_PARQUET = {
    "boolean", "tinyint", "smallint", "integer", "bigint", "float", "double", "date", "null",
}  # fmt: skip


def stage_relation(relation: DuckDBPyRelation, path: Path) -> Stage:
    """Runs a query into a stage at `path`. The stage records the casts that restore its types."""
    types = dict(zip(distinct_names(relation.columns), relation.types, strict=True))
    columns = ", ".join(
        f"{_staged(f'#{position}', kind)} AS {quote_name(name)}"
        for position, (name, kind) in enumerate(types.items(), 1)
    )
    _write(relation.project(columns), path)
    casts = {name: str(kind) for name, kind in types.items() if kind.id not in _KEPT_BY_PARQUET}
    return replace(Stage.of(path), columns=list(types), types=casts)


def _write(rows: DuckDBPyRelation, path: Path) -> None:
    """Writes rows as Parquet through Arrow.

    DuckDB's own COPY is slower, and holds rows back in proportion to its memory limit. It is used
    only for unions, which Arrow cannot write to Parquet.
    """
    if any("UNION(" in str(kind) for kind in rows.types):
        with (
            writing_parts(path) as new_part,
            new_part(0) if is_in_parts(path) else nullcontext(path) as file,
        ):
            rows.write_parquet(str(file))
        return
    batch_rows = max(_MIN_BATCH_ROWS, _STAGED_CELLS // len(rows.columns))
    with rows.to_arrow_reader(batch_rows) as reader:
        write_batches(path, reader.schema, reader, store_schema=False)


def _needs_text(kind: DuckDBPyType) -> bool:
    """Whether a type, or any type nested in it, must be staged as text."""
    if kind.id in ("list", "array", "struct", "map", "union"):
        children = (child for _, child in kind.children if isinstance(child, DuckDBPyType))
        return any(map(_needs_text, children))
    return kind.id in _STAGED_AS_TEXT


def _staged(column: str, kind: DuckDBPyType) -> str:
    """Returns DuckDB's SQL for a column in the type in which it is staged."""
    if not _needs_text(kind):
        return column
    return f"CAST({column} AS {'VARCHAR[]' if kind.id in ('list', 'array') else 'VARCHAR'})"
