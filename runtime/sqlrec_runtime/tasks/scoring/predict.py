"""TO PREDICT."""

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
from sqlrec_runtime.tasks.scoring.scoring_pool import ScoringPool, pinned

# What a model of events scores by, where it does not know one side of a pair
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
    """Write the predictions to the Parquet file `output`, row for row with `data`.

    If both are folders, each part of `data` is scored as it appears, into a part of `output`.
    """
    job = Job(program)
    settings = statement_settings("PREDICT", PredictOptions, options)
    source = job.folder / data
    target = job.folder / output
    is_in_parts = not (source.suffix or source.is_file() or target.suffix)
    workers = settings.num_workers or 1
    model = model if workers == 1 else pinned(store, model)
    load = partial(Predictor, store, model, column, dict(options))
    meter = None
    done = 0
    with ScoringPool(load, workers) as pool:
        datasets = _as_they_come(source) if is_in_parts else [Dataset(source)]
        scored = pool.map(Predictor.of_piece, (p for each in datasets for p in each.pieces()))
        files = groupby(scored, lambda pair: is_in_parts and pair[0].parts)
        for number, (_, pairs) in enumerate(files):
            first = next(pairs)
            with (
                parts.new_part(target, number) if is_in_parts else nullcontext(target) as file,
                pq.ParquetWriter(
                    file, first[1].schema, use_dictionary=False, compression="none"
                ) as writer,
            ):
                for _, table in chain([first], pairs):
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
    yield from map(Dataset, parts.follow(folder))
    if has_index(folder):
        yield Dataset(folder)


class Predictor:
    """Makes the columns that TO PREDICT adds, in a worker or on one of Spark's executors."""

    rows_at_a_time = 30_000

    def __init__(self, store: str, model: str, column: str, options: Mapping[str, object]) -> None:
        self._settings = statement_settings("PREDICT", PredictOptions, options)
        self._model = open_store(store).load(ModelRef.parse(model), load_list_model)
        self._found = Findings()
        self._scorer = self._model.scorer if isinstance(self._model, RowModel) else None
        metadata = self._model.stored.metadata
        self._kinds = choose_outputs(metadata, self._settings.output, column)
        self._extra = extra_column(metadata, self._settings.extra_outputs, self._kinds)
        self.added = (
            pa.schema({column: pa.float64()})
            if self._scorer is None
            else self._table(np.zeros((0, self._scorer.objective.label.outputs))).schema
        )

    def of_piece(self, piece: Dataset) -> pa.Table:
        if self._scorer is None:
            return self.of_rows(piece.table(self._model.stored.metadata.columns))
        batches = encode_all(self._scorer.encoder, piece, self._found.tally("model"))
        return pa.concat_tables([self.added.empty_table(), *map(self._scored, batches)])

    def of_rows(self, rows: pa.Table) -> pa.Table:
        if not len(rows):
            return self.added.empty_table()
        names = ColumnNames(rows.column_names)
        if self._scorer is None:
            known = filter(None, map(names.find, self._model.stored.metadata.columns))
            scores = pair_scores(self._model, rows.select(list(known)))
            self._count_unknown_ids(rows)
            return pa.table([pa.array(scores, from_pandas=True)], schema=self.added)
        encoder = self._scorer.encoder
        columns = {k: rows[v].combine_chunks() for k, v in names.bind_all(encoder.columns).items()}
        return self._scored(encoder.encode(columns, self._found.tally("model")))

    def extended(self, rows: pa.Table) -> Iterator[tuple[pa.Table, pa.Table]]:
        yield rows, self.of_rows(rows)

    def findings(self) -> Findings:
        found, self._found = self._found, Findings()
        return found

    def report(self, found: Findings) -> None:
        if self._scorer is not None:
            report_unseen(self._scorer.encoder, found.tally("model"))
        for side, fate in _UNKNOWN_IDS.items():
            if count := found.counts[side]:
                rows = count_of(found.counts["rows"], "row")
                text = f"{self._model.stored} does not know the {side} in {count:,} of {rows}, so {fate}."
                emit(Notice(text))

    def _count_unknown_ids(self, rows: pa.Table) -> None:
        log = self._model.log
        assert log is not None
        counts = self._found.counts
        counts["rows"] += len(rows)
        counts["user"] += int((log.users.numbers(rows) < 0).sum())
        counts["item"] += int((log.items.numbers(rows) < 0).sum())

    def _scored(self, batch: Batch) -> pa.Table:
        assert self._scorer is not None
        size = self._settings.batch_size
        return pa.concat_tables(self._scorer.in_batches(Encoded.of(batch), self._table, None, size))

    def _table(self, outputs: np.ndarray) -> pa.Table:
        assert self._scorer is not None
        return pa.table(scored_columns(self._scorer, outputs, self._kinds, self._extra))
