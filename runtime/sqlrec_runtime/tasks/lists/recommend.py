"""The task of TO RECOMMEND, which lists the best items for each row of the query.

The result has a row for each listed item. It is written as three tables that line up row for row:
the user's columns, the item's columns, and the scores. With predict.num_workers, several processes
each take a *share* of the users.
"""

import math
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.parts import part_of
from sqlrec_runtime.errors import count_of, listing
from sqlrec_runtime.recommending.building import exploration_for
from sqlrec_runtime.recommending.candidates import Candidates
from sqlrec_runtime.recommending.clauses import Clauses, StatementLists
from sqlrec_runtime.recommending.models import RowModel
from sqlrec_runtime.reporting import Meter, emit
from sqlrec_runtime.scoring.findings import Findings
from sqlrec_runtime.spec.events import Finished, Notice
from sqlrec_runtime.spec.lists.rules import Rules
from sqlrec_runtime.spec.models.list_checks import ListRequirements, check_recommending
from sqlrec_runtime.spec.options.groups import statement_settings
from sqlrec_runtime.spec.options.verbs import (
    DetailOptions,
    ExploreOptions,
    RecommendOptions,
    WorkerOptions,
)
from sqlrec_runtime.spec.values.names import ColumnNames
from sqlrec_runtime.spec.values.sql import quiet_duckdb, quote_name
from sqlrec_runtime.tasks.job import Job, task
from sqlrec_runtime.tasks.lists.clauses import open_list_model, open_ranker
from sqlrec_runtime.tasks.lists.details import ListDetails
from sqlrec_runtime.tasks.scoring.scoring_pool import ScoringPool, pinned_version

# The files of the users' columns, the items' columns and the scores
OUTPUTS = ("users_out.parquet", "items_out.parquet", "scores.parquet")
_SCORES = pa.schema({"score": pa.float64(), "rank": pa.int64()})
_GROUP_ROWS = 100_000  # About how many result rows are written at a time
_SHARES_FOR_A_WORKER = 8  # Several shares each keep all processes busy until near the end.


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
    options: Mapping[str, object],
    given: str | None = None,
    similar: bool = False,
    ranker: Sequence[str] | None = None,
) -> None:
    """Writes each user's best `k` items to the three Parquet files of OUTPUTS.

    `users` is the file of the query's rows, which are items if `similar`. `items`, `given` and
    `seen` are the files of FROM, GIVEN and EXCEPT. Without `items`, the model's own are listed.
    `ranker` is the model after THEN, as (name, store). With several workers, each output is a
    folder of files. All files are in the folder of `program`, the generated program that calls
    this.
    """
    job = Job(program)
    workers = statement_settings("RECOMMEND", WorkerOptions, options).num_workers or 1
    user_rows = Dataset(job.folder / users)
    outputs = [job.folder / each for each in OUTPUTS]
    if workers > 1:
        model = pinned_version(store, model)
        if ranker:
            ranker_name, ranker_store = ranker
            ranker = [pinned_version(ranker_store, ranker_name), ranker_store]
    names = {"items": items, "given": given, "seen": seen}
    queries = {clause: Dataset(job.folder / name) for clause, name in names.items() if name}
    load = partial(
        ListMaker, store, model, ranker, k, similar, dict(options), queries, user_rows.schema
    )
    for path in outputs:  # An earlier run may have left either a folder or a file.
        shutil.rmtree(path, ignore_errors=True)
        path.unlink(missing_ok=True)
    with ScoringPool(load, workers) as pool:
        rows = _distinct(user_rows)  # While the processes start
        if workers == 1:
            pool.call(ListMaker.write, (rows, outputs), Meter("Recommending", len(rows)).advance)
        else:
            # Each share must look through all of GIVEN and EXCEPT, so with those there are few.
            count = workers * (1 if given or seen else _SHARES_FOR_A_WORKER)
            shares = _shares(rows, count, pool.call(ListMaker.batch_size), outputs)
            meter = Meter("Recommending", len(rows))
            for (share, _), _ in pool.map(ListMaker.write, shares):
                meter.advance(len(share))
        pool.report()
    emit(Finished({"outputs": list(map(str, outputs))}))


def _shares(
    users: pa.Table, count: int, block: int, folders: list[Path]
) -> Iterator[tuple[pa.Table, list[Path]]]:
    """Divides the users into at most `count` shares, and yields each with its output files.

    A share is a whole number of batches of `block` users, so that each product of matrices is
    rounded as it would be in one process.
    """
    size = block * max(1, math.ceil(len(users) / (block * count)))
    for folder in folders:
        folder.mkdir()
    for number, start in enumerate(range(0, max(len(users), 1), size)):
        share = users.take(np.arange(start, min(start + size, len(users))))
        yield share, [part_of(folder, number) for folder in folders]


class ListMaker:
    """Makes the rows of TO RECOMMEND, in a scoring process or on one of Spark's executors.

    `queries` has the rows of the clauses that are present, under "items", "given" and "seen".
    `users` is the schema of the rows that will ask for lists.
    """

    rows_at_a_time = 250_000  # How many users one of Spark's executors gathers for a call

    def __init__(
        self,
        store: str,
        model: str,
        ranker: Sequence[str] | None,
        k: int,
        similar: bool,
        options: Mapping[str, object],
        queries: Mapping[str, Dataset],
        users: pa.Schema,
    ) -> None:
        settings = statement_settings("RECOMMEND", RecommendOptions, options)
        loaded = open_list_model(store, model, None if ranker else settings.label)
        asked = ListRequirements(
            "items" in queries, "given" in queries, "seen" in queries, settings.repeat
        )
        check_recommending(loaded.stored.metadata, asked, similar)
        items = _distinct(queries["items"]) if asked.items else None
        given, seen = (
            queries[clause].table() if clause in queries else None for clause in ("given", "seen")
        )
        rules = Rules.read("RECOMMEND", options)
        loaded_ranker = open_ranker(ranker, settings.label)
        clauses = Clauses(
            items,
            given,
            seen,
            settings.repeat,
            rules,
            loaded_ranker,
            adds_given=settings.adds_given,
        )
        self._k = k
        self._similar = similar
        self._reorders = clauses.asked.reorders
        if items is not None and isinstance(loaded, RowModel) and loaded.columns is None:
            _warn_of_indistinguishable_items(items, loaded.scorer.encoder.columns)
        self._lists = StatementLists(loaded, clauses, users, similar)
        self._items = self._lists.listed
        self._unlisted = 0  # The count of users whose list is empty
        detail_options = statement_settings("RECOMMEND", DetailOptions, options)
        self._pipeline = self._lists.pipeline
        explore_options = statement_settings("RECOMMEND", ExploreOptions, options)
        if explore_options.explore is not None:
            exploration = exploration_for(
                loaded, self._lists.items, explore_options, users, similar
            )
            self._pipeline = replace(self._pipeline, exploration=exploration)
        self._details = ListDetails(loaded, self._pipeline, detail_options, similar)
        scores = pa.schema([*_SCORES, *self._details.schema])
        self.schemas = users, self._items.schema, scores
        self.added = pa.schema([*self._items.schema, *scores])  # The columns after the user's own

    def batch_size(self) -> int:
        return self._pipeline.source.batch_size

    def tables(
        self, users: pa.Table, advance: Callable[[int], object] = int
    ) -> Iterator[tuple[pa.Table, pa.Table, pa.Table]]:
        """Yields the users' columns, the items' columns and the scores, as tables that line up.

        `advance` is called with the number of users after each batch. Its default does nothing.
        """
        waiting: list[Candidates] = []
        details: list[pa.Table] = []
        first_user = 0
        queries = self._lists.queries(users)
        for numbers, listed in self._pipeline.lists(queries, self._k):
            waiting.append(listed)
            if self._details.schema:
                details.append(self._details.of(queries.take(numbers), listed))
            self._unlisted += int((listed.lengths == 0).sum())
            is_last = numbers[-1] + 1 == len(users)
            if is_last or sum(len(each.items) for each in waiting) >= _GROUP_ROWS:
                group = Candidates.stacked(waiting)
                scores = [pa.array(group.scores, from_pandas=True), pa.array(group.ranks + 1)]
                if details:
                    scores += pa.concat_tables(details).columns
                yield (
                    users.take(first_user + group.queries),
                    self._items.take(group.items),
                    pa.table(scores, schema=self.schemas[2]),
                )
                first_user += len(group)
                waiting = []
                details = []
            advance(len(numbers))

    def write(
        self, share: tuple[pa.Table, list[Path]], advance: Callable[[int], object] = int
    ) -> None:
        """Writes the lists of one share, which is some users and the three files for them."""
        users, paths = share
        with ExitStack() as files:
            pairs = zip(paths, self.schemas, strict=True)
            writers = [files.enter_context(pq.ParquetWriter(*pair)) for pair in pairs]
            for tables in self.tables(users, advance):
                for writer, table in zip(writers, tables, strict=True):
                    writer.write_table(table)

    def extended(self, rows: pa.Table) -> Iterator[tuple[pa.Table, pa.Table]]:
        """For Spark: yields the users' rows, repeated for each listed item, and the added columns."""
        for users, items, scores in self.tables(rows):
            yield users, pa.table([*items.columns, *scores.columns], schema=self.added)

    def findings(self) -> Findings:
        """Returns and resets the counts that the final warnings are made from."""
        findings = self._lists.findings()
        findings.counts["unlisted"] = self._unlisted
        self._unlisted = 0
        return findings

    def report(self, findings: Findings) -> None:
        """Emits the warnings for the findings of all processes together."""
        self._lists.report(findings)
        if not self._similar:
            return
        unlisted = findings.counts["unlisted"]
        if unlisted and len(self._items) > 1:
            cause = "the model knows neither its item nor one like it"
            if self._reorders:
                cause += ", or the rules leave none"
            text = f"No item is listed for {count_of(unlisted, 'row')}: {cause}."
            emit(Notice(text, warning=True))


def _distinct(dataset: Dataset) -> pa.Table:
    """The dataset's rows without duplicates, in their original order."""
    columns = ", ".join(map(quote_name, dataset.columns.names))
    # A name that is longer than every column's cannot clash with any.
    number = "n" * (1 + max(map(len, dataset.columns.names)))
    with quiet_duckdb() as database:
        numbered = f"SELECT *, row_number() OVER () - 1 AS {number} FROM {dataset.source(database)}"
        query = f"SELECT min({number}) FROM ({numbered}) GROUP BY {columns} ORDER BY 1"
        rows = database.sql(query).to_arrow_table()[0].to_numpy()
    return dataset.table().take(rows).combine_chunks()


def _warn_of_indistinguishable_items(items: pa.Table, read: list[str]) -> None:
    """Warns if some items differ only in columns that the model does not `read`."""
    used = list(filter(None, map(ColumnNames(items.column_names).find, read)))
    ignored = [name for name in items.column_names if name not in used]
    if not used or not ignored:
        return
    with quiet_duckdb() as database:
        distinct = len(database.from_arrow(items.select(used)).distinct())
    if distinct < len(items):
        text = (
            f"The model ignores {listing(ignored)}, and sees only {distinct:,} different items among "
            f"the {len(items):,}. So a list may repeat one {listing(used)}: select each once."
        )
        emit(Notice(text, warning=True))
