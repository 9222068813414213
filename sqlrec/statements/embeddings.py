"""Reads a stored model's embeddings, for SHOW EMBEDDINGS and for the deltas of EXPORT MODEL.

A *field* is one embedded feature of the model, and a column can have several. A *delta* holds the
ids whose embeddings were added, changed or deleted since an earlier version. The runtime's
`rows_query` gives SQL over the rows of the embedding tables, where `role` is '' for an id's own
row, and 'null' or 'shared' for a row that belongs to no single id.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType

from sqlrec.database.base import Stage
from sqlrec_runtime.errors import Error, listing, suggest
from sqlrec_runtime.families.network.stored_rows import embedded_fields, rows_query
from sqlrec_runtime.scratch import scratch_folder
from sqlrec_runtime.spec.events import Listener, Notice
from sqlrec_runtime.spec.values.names import ColumnNames
from sqlrec_runtime.spec.values.sql import quiet_duckdb, quote_text
from sqlrec_runtime.store.stored import StoredModel

# The rows that differ between two versions. `linear` is an id's first-order weight.
_DIFFERENCE = """
SELECT field, role, id, field || if(role = '', '', '#' || role) AS name, n.embedding, n.linear,
       n.embedding ISNULL AS deleted, coalesce(n.linear, o.linear) != [] AS has_linear
FROM ({new}) n FULL JOIN ({old}) o USING (field, role, id)
WHERE n.embedding IS DISTINCT FROM o.embedding OR n.linear IS DISTINCT FROM o.linear"""
# Each file of a delta, and its query of the differing rows. The first has the ids' own embeddings,
# and the second all else.
_DELTA_FILES = {
    "delta.parquet": "SELECT name AS column, id, embedding, deleted FROM delta WHERE role = ''",
    "rest/delta.parquet": """
        SELECT name AS column, id, embedding, deleted FROM delta WHERE role != ''
        UNION ALL SELECT name || '#linear', id, linear, deleted FROM delta WHERE has_linear""",
}


def find_field(stored: StoredModel, column: str, emit: Listener) -> str:
    """Returns the name of the field that holds a column's embeddings.

    If the column has several fields, it takes the first. For a field that shares another's
    embeddings, it returns that other field.

    Raises an Error if the model has no embedding of the column.
    """
    fields = embedded_fields(stored)
    if (name := ColumnNames(fields).find(column)) is None:
        raise Error(f"{stored} has no embedding of {column}.{suggest(column, fields)}")
    column_fields = [name, *(field for field in fields if field.rpartition(":")[0] == name)]
    # A column in both parts of a model has vectors only in the deep one.
    name, *further = [field for field in column_fields if fields[field]["dim"]] or column_fields
    if further:
        text = f"{column} has {len(further) + 1} embeddings, in the order of SHOW FEATURES."
        emit(Notice(f"{text} This is the first: for more, name {listing(further)}."))
    return fields[name]["owner"]


@contextmanager
def staged_embeddings(stored: StoredModel, name: str) -> Iterator[Stage]:
    """Yields a stage of a field's ids with their counts and vectors, the most frequent first."""
    field = embedded_fields(stored)[name]
    with _workspace() as (database, folder):
        rows = f"FROM ({rows_query(stored, folder / 'rows.parquet', name)}) WHERE role = ''"
        kind = _id_type(database, stored, field["column"]) if field["counted"] else "BIGINT"
        if database.sql(f"SELECT 1 {rows} AND TRY_CAST(id AS {kind}) ISNULL LIMIT 1").fetchall():
            kind = "VARCHAR"  # The column's type has changed since an earlier run.
        query = f"SELECT id::{kind} AS id, count, embedding {rows} ORDER BY count DESC, 1"
        database.sql(query).write_parquet(str(folder / "shown.parquet"))
        yield Stage.of(folder / "shown.parquet")


def write_delta(stored: StoredModel, since: StoredModel | None, folder: Path) -> None:
    """Writes the delta's files into `folder`. Without `since`, they hold every id."""
    if not embedded_fields(stored):
        raise Error(f"{stored} has no embeddings, so it has no delta.")
    with _workspace() as (database, scratch):
        new = rows_query(stored, scratch / "new.parquet")
        old = rows_query(since, scratch / "old.parquet") if since else f"FROM ({new}) LIMIT 0"
        database.execute(f"CREATE TABLE delta AS {_DIFFERENCE.format(new=new, old=old)}")
        (folder / "rest").mkdir()
        for file, query in _DELTA_FILES.items():
            database.execute(f"COPY ({query} ORDER BY 1, 2) TO {quote_text(str(folder / file))}")


def _id_type(database: duckdb.DuckDBPyConnection, stored: StoredModel, column: str) -> str:
    """Returns the SQL type that a column's ids had in training, from the model's sample rows."""
    typical = pa.ipc.open_stream(stored.read("background.arrow")).read_all().select([column])
    kind = database.from_arrow(typical).types[0]
    if kind.id in ("list", "array", "map"):
        inner = kind.children[0][1]
        assert isinstance(inner, DuckDBPyType)
        kind = inner
    return "VARCHAR" if kind.id == "blob" else str(kind)


@contextmanager
def _workspace() -> Iterator[tuple[duckdb.DuckDBPyConnection, Path]]:
    """Yields a temporary DuckDB database and a scratch folder."""
    with (
        scratch_folder() as folder,
        quiet_duckdb(temp_directory=f"{folder}/spill") as database,
    ):
        database.execute("SET TimeZone = 'UTC'")
        yield database, folder
