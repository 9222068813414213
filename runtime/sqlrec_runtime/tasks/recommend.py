"""TO RECOMMEND."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.errors import count_of, listing
from sqlrec_runtime.reporting import Meter, emit
from sqlrec_runtime.scoring.catalogs import Catalog
from sqlrec_runtime.scoring.lists import Lister, Lists
from sqlrec_runtime.scoring.retrievers import RowRetriever
from sqlrec_runtime.spec.events import Finished, Notice
from sqlrec_runtime.spec.groups import statement_settings
from sqlrec_runtime.spec.lists import Asked, check_recommending
from sqlrec_runtime.spec.names import ColumnNames
from sqlrec_runtime.spec.options import RecommendOptions
from sqlrec_runtime.spec.sql import parquet_source, quiet_duckdb, quote_name
from sqlrec_runtime.tasks.job import Job, task
from sqlrec_runtime.tasks.lists import open_ranker, open_retriever, read_clauses

OUTPUTS = ("users_out.parquet", "items_out.parquet", "scores.parquet")
_SCORES = pa.schema({"score": pa.float64(), "rank": pa.int64()})
_GROUP_ROWS = 100_000


@task
def recommend(
    program: str,
    *,
    users: str,
    items: str | None,
    seen: str | None,
    k: int,
    model: str,
    store: str,
    options: Mapping[str, Any],
    given: str | None = None,
    similar: bool = False,
    ranker: Sequence[str] | None = None,
) -> None:
    """Write each user's best k items to three Parquet files, which go together row for row.

    Without `items`, they are the model's own. If `similar`, the rows of `users` are items.
    `ranker` is the model after THEN, with its store.
    """
    job, settings = Job(program), statement_settings("RECOMMEND", RecommendOptions, options)
    retriever = open_retriever(store, model, None if ranker else settings.label)
    asked = Asked(bool(items), bool(given), bool(seen), settings.repeat)
    check_recommending(retriever.stored.metadata, asked, similar)
    rows = _distinct(Dataset(job.folder / users))
    clauses = read_clauses(job, "RECOMMEND", options, None, given, seen)
    clauses = replace(clauses, ranker=open_ranker(ranker, settings.label))
    if items is not None:
        clauses = replace(clauses, items=_distinct(Dataset(job.folder / items)))
        if isinstance(retriever, RowRetriever) and not (similar or clauses.asked.reorders):
            _warn_of_twins(clauses.items, retriever.scorer.encoder.columns)
    lister = Lister(retriever, clauses, rows, similar=similar)
    lists = lister.lists(k) if len(lister.catalog.items) else iter(())
    unlisted = _write(job.folder, rows, lister.catalog, lists, "similar_" * similar)
    lister.report()
    if similar and unlisted and len(lister.catalog.items) > 1:
        text = (
            f"No item is listed for {count_of(unlisted, 'row')}: the model knows neither its item "
            f"nor one like it{', or the rules leave none' * clauses.asked.reorders}."
        )
        emit(Notice(text, warning=True))
    emit(Finished({"outputs": [str(job.folder / file) for file in OUTPUTS]}))


def _write(
    folder: Path, users: pa.Table, catalog: Catalog, lists: Iterator[Lists], prefix: str
) -> int:
    """Returns how many users got no item."""
    items = catalog.items.rename_columns([prefix + name for name in catalog.items.column_names])
    meter, unlisted = Meter("Recommending", len(users)), 0
    with ExitStack() as files:
        writers = [
            files.enter_context(pq.ParquetWriter(folder / file, schema))
            for file, schema in zip(OUTPUTS, (users.schema, items.schema, _SCORES), strict=True)
        ]
        found: list[tuple[np.ndarray, ...]] = []
        for rows, places, scores in lists:
            who, ranks = np.nonzero(places >= 0)
            found.append((rows[who], places[who, ranks], scores[who, ranks], ranks + 1))
            unlisted += int((places[:, 0] < 0).sum())
            if rows[-1] + 1 == len(users) or sum(len(each[0]) for each in found) >= _GROUP_ROWS:
                who, what, *columns = map(np.concatenate, zip(*found, strict=True))
                tables = (
                    users.take(who),
                    items.take(what),
                    pa.table(
                        [pa.array(each, from_pandas=True) for each in columns], schema=_SCORES
                    ),
                )
                for writer, table in zip(writers, tables, strict=True):
                    writer.write_table(table)
                found = []
            meter.advance(len(rows))
    return unlisted


def _numbered(dataset: Dataset) -> str:
    return (
        f"(SELECT *, row_number() OVER () - 1 AS {_number_name(dataset)} FROM "
        f"{parquet_source(dataset.path)})"
    )


def _number_name(dataset: Dataset) -> str:
    return "n" * (1 + max(map(len, dataset.columns.names)))


def _distinct(dataset: Dataset) -> pa.Table:
    """The first of each set of equal rows."""
    columns = ", ".join(map(quote_name, dataset.columns.names))
    query = f"SELECT min({_number_name(dataset)}) FROM {_numbered(dataset)} GROUP BY {columns} ORDER BY 1"
    with quiet_duckdb() as database:
        rows = database.sql(query).to_arrow_table()[0].to_numpy()
    return pq.ParquetFile(dataset.path).read().take(rows).combine_chunks()


def _warn_of_twins(items: pa.Table, read: list[str]) -> None:
    used = list(filter(None, map(ColumnNames(items.column_names).find, read)))
    if not used or not (ignored := [name for name in items.column_names if name not in used]):
        return
    with quiet_duckdb() as database:
        distinct = len(database.from_arrow(items.select(used)).distinct())
    if distinct < len(items):
        text = (
            f"The model ignores {listing(ignored)}, and sees only {distinct:,} different items among "
            f"the {len(items):,}. So a list may repeat one {listing(used)}: select each once."
        )
        emit(Notice(text, warning=True))
