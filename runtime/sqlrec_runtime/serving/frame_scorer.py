"""Encodes and scores the frame of one call to `LoadedModel.predict`, a batch at a time.

A frame is a pandas, Polars or Arrow table, or a list of dicts. Encoding turns its values into the
model's numbers. A few rows take an encoder that works on Python's values, since Arrow's overhead
would be most of their time.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from sqlrec_runtime.data.frames import arrays_of, few_rows_of
from sqlrec_runtime.features.encoded import Batch, Encoded, Tally
from sqlrec_runtime.features.few_rows import FewRowsEncoder
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.scoring.outputs import prediction_columns
from sqlrec_runtime.scoring.scorer import Scorer
from sqlrec_runtime.scoring.unseen import unknown_columns
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.outputs import Output

_ROWS_AT_A_TIME = 131_072
_FEW_ROWS = 512  # Up to this many rows take the encoder that works on Python's values.

Finished = TypeVar("Finished")


class FrameScorer:
    """Scores frames with one model. It warns once of each column whose ids are mostly unknown."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        self._warned_columns: set[str] = set()

    def predict(self, frame: Any, kinds: dict[str, Output]) -> np.ndarray:
        """Returns each row's prediction. `kinds` says what each output column is to hold."""
        batches = self.score(frame, partial(self._predictions, kinds))
        return batches[0] if len(batches) == 1 else np.concatenate(batches)

    def score(self, frame: Any, finish: Callable[[np.ndarray], Finished]) -> list[Finished]:
        """Returns `finish(raw outputs)` for each batch. A frame with no rows is one empty batch."""
        scorer = self._scorer
        finished = []
        for batch in self.encode(frame):
            if len(batch.numbers) * scorer.floats_per_row <= scorer.max_batch_floats:
                finished.append(finish(scorer.score(batch)))
            else:
                finished += scorer.in_batches(Encoded.of(batch), finish)
        return finished or [finish(np.zeros((0, scorer.objective.label.outputs)))]

    def encode(self, frame: Any) -> Iterator[Batch]:
        """Yields the frame's encoded batches, and then warns of columns with unknown ids."""
        encoder = self._scorer.encoder
        suspect_columns: set[str] = set()
        few_rows = few_rows_of(frame, encoder.columns, _FEW_ROWS)  # A list for each column
        if few_rows is not None and len(few_rows[0]):
            batch = self._few_rows_encoder.encode(few_rows, Tally())
            yield batch
            suspect_columns = self._few_rows_encoder.mostly_unseen(batch) - self._warned_columns
            if not suspect_columns:
                return

        tally = Tally()
        columns = dict(zip(encoder.columns, arrays_of(frame, encoder.columns), strict=True))
        for start in range(0, len(columns[encoder.columns[0]]), _ROWS_AT_A_TIME):
            part = {name: array.slice(start, _ROWS_AT_A_TIME) for name, array in columns.items()}
            batch = encoder.encode(part, tally)
            if few_rows is None:  # Otherwise the rows are encoded again only for the warning.
                yield batch

        for column, text in unknown_columns(encoder, tally).items():
            if column not in self._warned_columns:
                self._warned_columns.add(column)
                emit(Notice(text, warning=True))
        self._warned_columns |= suspect_columns

    def _predictions(self, kinds: dict[str, Output], outputs: np.ndarray) -> np.ndarray:
        """Turns a batch's raw outputs into predictions. Several labels give a column each."""
        objective = self._scorer.objective
        if objective.label.task in ("regression", "binary") and "class" not in kinds.values():
            return objective.predictions(outputs)
        columns = prediction_columns(objective, outputs, kinds)
        arrays = [columns[name].to_numpy(zero_copy_only=False, writable=True) for name in kinds]
        return np.column_stack(arrays) if objective.label.task == "several" else arrays[0]

    @cached_property
    def _few_rows_encoder(self) -> FewRowsEncoder:
        return FewRowsEncoder(self._scorer.encoder)
