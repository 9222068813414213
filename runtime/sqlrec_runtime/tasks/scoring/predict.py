"""The task of TO PREDICT, which scores the query's rows with a stored model.

The rows may arrive as a folder of numbered Parquet files (*parts*) while the query still runs. The
unit of work for a scoring process is a *piece*: one row group of a file.
"""

from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from functools import partial
from itertools import chain, groupby
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sqlrec_runtime.catalog.loading import load_list_model
from sqlrec_runtime.catalog.outputs import choose_outputs, extra_column
from sqlrec_runtime.data import parts
from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.stage import has_index
from sqlrec_runtime.errors import count_of
from sqlrec_runtime.features.encoded import Batch, Encoded
from sqlrec_runtime.features.encoder import encode_all
from sqlrec_runtime.recommending.clauses import pair_scores
from sqlrec_runtime.recommending.models import RowModel
from sqlrec_runtime.reporting import Meter, emit
from sqlrec_runtime.scoring.findings import Findings
from sqlrec_runtime.scoring.outputs import scored_columns
from sqlrec_runtime.scoring.unseen import report_unseen
from sqlrec_runtime.spec.events import Finished, Notice
from sqlrec_runtime.spec.options.groups import statement_settings
from sqlrec_runtime.spec.options.verbs import PredictOptions
from sqlrec_runtime.spec.values.names import ColumnNames
from sqlrec_runtime.store.references import ModelRef
from sqlrec_runtime.store.store import open_store
from sqlrec_runtime.tasks.job import Job, task
from sqlrec_runtime.tasks.scoring.scoring_pool import ScoringPool, pinned_version

# How a model of events scores a pair whose user or item it does not know
_UNKNOWN_IDS = {"user": "they go by popularity", "item": "they go by its attributes, if it has any"}


@task
def predict(
    program: str,
    *,
    data: str,
    model: str,
    store: str,
    column: str,
    options: Mapping[str, object],
    output: str,
) -> None:
    """Writes the predictions to the Parquet file `output`, row for row with `data`.

    If both are folders, each part of `data` is scored as it appears, into a part of `output`. Both
    are in the folder of `program`, the generated program that calls this.
    """
    job = Job(program)
    settings = statement_settings("PREDICT", PredictOptions, options)
    source = job.folder / data
    target = job.folder / output
    # A name without a suffix is a folder of parts, unless it is a file already.
    is_in_parts = not (source.suffix or source.is_file() or target.suffix)
    workers = settings.num_workers or 1
    model = model if workers == 1 else pinned_version(store, model)
    load = partial(Predictor, store, model, column, dict(options))
    meter = None
    done = 0
    with ScoringPool(load, workers) as pool:
        datasets = _as_they_come(source) if is_in_parts else [Dataset(source)]
        pieces = (piece for dataset in datasets for piece in dataset.pieces())
        scored = pool.map(Predictor.of_piece, pieces)
        # An output file gets the pieces of one input part, or else all pieces.
        by_file = groupby(scored, lambda pair: pair[0].parts if is_in_parts else None)
        for number, (_, pairs) in enumerate(by_file):
            tables = (table for _, table in pairs)
            first = next(tables)
            with (
                parts.new_part(target, number) if is_in_parts else nullcontext(target) as file,
                pq.ParquetWriter(
                    file, first.schema, use_dictionary=False, compression="none"
                ) as writer,
            ):
                for table in chain([first], tables):
                    # Progress needs the total, which is known once the query has ended.
                    if meter is None and (not is_in_parts or parts.is_complete(source)):
                        meter = Meter("Scoring", Dataset(source).rows, done)
                    writer.write_table(table)
                    done += len(table)
                    if meter is not None:
                        meter.advance(len(table))
        if is_in_parts:
            parts.complete(target)
        pool.report()
    emit(Finished({"rows": done, "output": str(target)}))


def _as_they_come(folder: Path) -> Iterator[Dataset]:
    """Yields each part as it appears, and then any parts elsewhere that the folder's index lists."""
    yield from map(Dataset, parts.follow(folder))
    if has_index(folder):
        yield Dataset(folder)


class Predictor:
    """Makes the columns that TO PREDICT adds, in a scoring process or on one of Spark's executors.

    `added` is their schema. A model that learns from events has no scorer of rows, and scores each
    row's pair of a user and an item instead.
    """

    rows_at_a_time = 30_000  # How many rows one of Spark's executors gathers for a call

    def __init__(self, store: str, model: str, column: str, options: Mapping[str, object]) -> None:
        self._settings = statement_settings("PREDICT", PredictOptions, options)
        self._model = open_store(store).load(ModelRef.parse(model), load_list_model)
        self._findings = Findings()
        self._scorer = self._model.scorer if isinstance(self._model, RowModel) else None
        metadata = self._model.stored.metadata
        self._kinds = choose_outputs(metadata, self._settings.output, column)
        self._extra = extra_column(metadata, self._settings.extra_outputs, self._kinds)
        if self._scorer is None:
            self.added = pa.schema({column: pa.float64()})
        else:
            no_outputs = np.zeros((0, self._scorer.objective.label.outputs))
            self.added = self._table(no_outputs).schema

    def of_piece(self, piece: Dataset) -> pa.Table:
        """The added columns for rows in a file."""
        if self._scorer is None:
            return self.of_rows(piece.table(self._model.stored.metadata.columns))
        batches = encode_all(self._scorer.encoder, piece, self._findings.tally("model"))
        return pa.concat_tables([self.added.empty_table(), *map(self._scored, batches)])

    def of_rows(self, rows: pa.Table) -> pa.Table:
        """The added columns for rows in memory."""
        if not len(rows):
            return self.added.empty_table()
        names = ColumnNames(rows.column_names)
        if self._scorer is None:
            known = filter(None, map(names.find, self._model.stored.metadata.columns))
            scores = pair_scores(self._model, rows.select(list(known)))
            self._count_unknown_ids(rows)
            return pa.table([pa.array(scores, from_pandas=True)], schema=self.added)
        encoder = self._scorer.encoder
        spellings = names.bind_all(encoder.columns)
        columns = {name: rows[spelling].combine_chunks() for name, spelling in spellings.items()}
        return self._scored(encoder.encode(columns, self._findings.tally("model")))

    def extended(self, rows: pa.Table) -> Iterator[tuple[pa.Table, pa.Table]]:
        """For Spark: yields the rows with their added columns."""
        yield rows, self.of_rows(rows)

    def findings(self) -> Findings:
        """Returns and resets the counts of unknown ids."""
        findings = self._findings
        self._findings = Findings()
        return findings

    def report(self, findings: Findings) -> None:
        """Emits the notices for the findings of all processes together."""
        if self._scorer is not None:
            report_unseen(self._scorer.encoder, findings.tally("model"))
        for side, fate in _UNKNOWN_IDS.items():
            if count := findings.counts[side]:
                rows = count_of(findings.counts["rows"], "row")
                text = f"{self._model.stored} does not know the {side} in {count:,} of {rows}, so {fate}."
                emit(Notice(text))

    def _count_unknown_ids(self, rows: pa.Table) -> None:
        log = self._model.log
        assert log is not None
        counts = self._findings.counts
        counts["rows"] += len(rows)
        counts["user"] += int((log.users.numbers(rows) < 0).sum())
        counts["item"] += int((log.items.numbers(rows) < 0).sum())

    def _scored(self, batch: Batch) -> pa.Table:
        assert self._scorer is not None
        size = self._settings.batch_size
        return pa.concat_tables(
            self._scorer.in_batches(Encoded.of(batch), self._table, batch_size=size)
        )

    def _table(self, outputs: np.ndarray) -> pa.Table:
        assert self._scorer is not None
        return pa.table(scored_columns(self._scorer, outputs, self._kinds, self._extra))
