"""TO RECOMMEND."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.errors import listing
from sqlrec_runtime.features.saving import load_background
from sqlrec_runtime.reporting import Meter, emit
from sqlrec_runtime.scoring.all_pairs import PairScorer
from sqlrec_runtime.scoring.seen import seen_pairs
from sqlrec_runtime.scoring.top_k import top_k
from sqlrec_runtime.spec.events import Finished, Notice
from sqlrec_runtime.spec.groups import statement_settings
from sqlrec_runtime.spec.names import ColumnNames
from sqlrec_runtime.spec.options import RecommendOptions
from sqlrec_runtime.spec.sql import parquet_source, quiet_duckdb, quote_name
from sqlrec_runtime.tasks.job import Job, open_model, task

OUTPUTS = ("users_out.parquet", "items_out.parquet", "scores.parquet")
_BLOCK_SCORES = 2**24
_BLOCK_USERS = 16_384
_GROUP_ROWS = 100_000


@task
def recommend(
    program: str,
    *,
    users: str,
    items: str,
    seen: str | None,
    k: int,
    model: str,
    store: str,
    options: Mapping[str, Any],
) -> None:
    """Write each user's best k items to three Parquet files, which go together row for row."""
    job, settings = Job(program), statement_settings("RECOMMEND", RecommendOptions, options)
    stored, loaded = open_model(store, model)
    user_table, item_table = (_distinct(Dataset(job.folder / file)) for file in (users, items))
    _warn_of_twins(item_table, loaded.encoder.columns)
    pairs = np.zeros((2, 0), np.int64)
    if seen is not None:
        pairs = seen_pairs(user_table, item_table, pq.ParquetFile(job.folder / seen).read())
    pair_scorer = PairScorer(
        loaded, load_background(stored), user_table, item_table, settings.label
    )
    size = min(
        max(1, min(_BLOCK_SCORES, pair_scorer.block_pairs) // max(len(item_table), 1)), _BLOCK_USERS
    )
    meter, scores_schema = (
        Meter("Recommending", len(user_table)),
        pa.schema({"score": pa.float64(), "rank": pa.int64()}),
    )

    with ExitStack() as files:
        schemas = user_table.schema, item_table.schema, scores_schema
        writers = [
            files.enter_context(pq.ParquetWriter(job.folder / f, s))
            for f, s in zip(OUTPUTS, schemas, strict=True)
        ]
        found: list[tuple[np.ndarray, ...]] = []
        for start in range(0, len(user_table) if len(item_table) else 0, size):
            end = min(start + size, len(user_table))
            own = pairs[:, slice(*np.searchsorted(pairs[0], [start, end]))]
            found.append(_best(pair_scorer.scores(start, end), own, start, k, pair_scorer.shown))
            if end == len(user_table) or sum(len(each[0]) for each in found) >= _GROUP_ROWS:
                who, what, scores, ranks = map(np.concatenate, zip(*found, strict=True))
                tables = (
                    user_table.take(who),
                    item_table.take(what),
                    pa.table([scores, ranks], schema=scores_schema),
                )
                for writer, table in zip(writers, tables, strict=True):
                    writer.write_table(table)
                found = []
            meter.advance(end - start)
    pair_scorer.report_unseen()
    emit(Finished({"outputs": [str(job.folder / file) for file in OUTPUTS]}))


def _best(
    scores: np.ndarray,
    seen: np.ndarray,
    first: int,
    k: int,
    shown: Callable[[np.ndarray], np.ndarray],
) -> tuple[np.ndarray, ...]:
    """Of equal scores, the item that the query gave first wins."""
    scores[seen[0] - first, seen[1]] = -np.inf
    values, items = top_k(scores, k)
    users, places = np.nonzero(values > -np.inf)
    return users + first, items[users, places], shown(values[users, places]), places + 1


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
