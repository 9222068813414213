"""SHOW EMBEDDINGS, and EXPORT MODEL's deltas. Both read the store alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from sqlrec.compiler.options import at
from sqlrec.database.base import Stage, Write
from sqlrec.language import syntax
from sqlrec.result import Result
from sqlrec.statements.context import Context
from sqlrec_runtime.errors import Error, listing, suggest
from sqlrec_runtime.families.network.stored_rows import embedded_fields, rows_query
from sqlrec_runtime.scratch import scratch_folder
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.lists.checks import require_rows_model
from sqlrec_runtime.spec.values.names import ColumnNames
from sqlrec_runtime.spec.values.sql import quiet_duckdb, quote_text
from sqlrec_runtime.store.store import StoredModel

_DIFFERENCE = """
SELECT field, role, id, field || if(role = '', '', '#' || role) AS name, n.embedding, n.linear,
       n.embedding ISNULL AS deleted, coalesce(n.linear, o.linear) != [] AS has_linear
FROM ({new}) n FULL JOIN ({old}) o USING (field, role, id)
WHERE n.embedding IS DISTINCT FROM o.embedding OR n.linear IS DISTINCT FROM o.linear"""
_DELTA_FILES = {
    "delta.parquet": "SELECT name AS column, id, embedding, deleted FROM delta WHERE role = ''",
    "rest/delta.parquet": """
        SELECT name AS column, id, embedding, deleted FROM delta WHERE role != ''
        UNION ALL SELECT name || '#linear', id, linear, deleted FROM delta WHERE has_linear""",
}


def show(statement: syntax.ShowEmbeddings, context: Context) -> Result:
    stored = context.open_model(statement.source, statement.model)
    with at(statement.source, statement.model):
        require_rows_model(stored.metadata, "SHOW EMBEDDINGS")
    fields = embedded_fields(stored)
    with at(statement.source, statement.column):
        name = ColumnNames(fields).find(statement.column.text)
        if name is None:
            hint = suggest(statement.column.text, fields)
            raise Error(f"{stored} has no embedding of {statement.column.text}.{hint}")
    alike = [name, *(each for each in fields if each.rpartition(":")[0] == name)]
    # A column in both parts of a model has vectors only in the deep one.
    name, *others = [each for each in alike if fields[each]["dim"]] or alike
    if others:
        text = f"{statement.column.text} has {len(others) + 1} embeddings, in the order of SHOW "
        context.emit(
            Notice(f"{text}FEATURES. This is the first: for more, name {listing(others)}.")
        )
    name = fields[name]["owner"]
    if statement.into is not None:
        context.table_columns(statement.source, statement.into)
    with _workspace() as (database, folder):
        rows = f"FROM ({rows_query(stored, folder / 'rows.parquet', name)}) WHERE role = ''"
        kind = (
            _id_type(database, stored, fields[name]["column"])
            if fields[name]["counted"]
            else "BIGINT"
        )
        if database.sql(f"SELECT 1 {rows} AND TRY_CAST(id AS {kind}) ISNULL LIMIT 1").fetchall():
            kind = "VARCHAR"  # The column's type has changed since an earlier run.
        query = f"SELECT id::{kind} AS id, count, embedding {rows} ORDER BY count DESC, 1"
        database.sql(query).write_parquet(str(folder / "shown.parquet"))
        stage = Stage.of(folder / "shown.parquet")
        if statement.into is None:
            return context.read([stage])
        return context.write(statement.into, [stage], stored, Write(verb="EMBEDDINGS"))


def write_delta(stored: StoredModel, since: StoredModel | None, folder: Path) -> None:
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
    typical = pa.ipc.open_stream(stored.read("background.arrow")).read_all().select([column])
    kind: Any = database.from_arrow(typical).types[0]
    kind = kind.children[0][1] if kind.id in ("list", "array", "map") else kind
    return "VARCHAR" if kind.id == "blob" else str(kind)


@contextmanager
def _workspace() -> Iterator[tuple[duckdb.DuckDBPyConnection, Path]]:
    with (
        scratch_folder() as folder,
        quiet_duckdb(temp_directory=f"{folder}/spill") as database,
    ):
        database.execute("SET TimeZone = 'UTC'")
        yield database, folder
