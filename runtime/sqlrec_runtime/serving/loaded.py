"""A stored model, scoring in the caller's own process."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.frames import arrays_of, few_rows_of
from sqlrec_runtime.families.base import load_retriever
from sqlrec_runtime.features.encoded import Batch, Encoded, Tally
from sqlrec_runtime.features.few_rows import FewRowsEncoder
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.scoring.lists import pair_scores
from sqlrec_runtime.scoring.outputs import prediction_columns
from sqlrec_runtime.scoring.retrievers import RowRetriever
from sqlrec_runtime.scoring.scorer import Scorer
from sqlrec_runtime.scoring.unseen import unknown_columns
from sqlrec_runtime.serving import requests
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.groups import statement_settings
from sqlrec_runtime.spec.lists import needed_columns
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.spec.options import PredictOptions
from sqlrec_runtime.spec.outputs import Output, choose_outputs
from sqlrec_runtime.store.store import StoredModel

_ROWS_AT_A_TIME = 131_072
_FEW_ROWS = 512


class LoadedModel:
    """Threads may share it."""

    def __init__(self, stored: StoredModel) -> None:
        self.metadata: ModelMetadata = stored.metadata
        self._retriever = load_retriever(stored)
        self._warned: set[str] = set()
        self._kinds = choose_outputs(self.metadata, None, "p")

    def predict(
        self, frame: Any, output: Literal["probability", "class"] | None = None
    ) -> np.ndarray:
        """What TO PREDICT would write for each row of a pandas, Polars or Arrow frame, or of a
        list of dicts. Several labels give a column each."""
        kinds = self._kinds
        if output is not None:
            settings = statement_settings("PREDICT", PredictOptions, {"predict.output": output})
            kinds = choose_outputs(self.metadata, settings.output, "p")
        if not isinstance(self._retriever, RowRetriever):
            names = needed_columns(self.metadata)
            return pair_scores(self._retriever, pa.table(arrays_of(frame, names), names))
        scorer, finish = self._scorer, partial(self._targets, kinds)
        found = []
        for batch in self._encoded(frame):
            if len(batch.numbers) * scorer.floats_per_row <= scorer.max_batch_floats:
                found.append(finish(scorer.score(batch)))
            else:
                found += scorer.in_batches(Encoded.of(batch), finish)
        if len(found) == 1:
            return found[0]
        return np.concatenate(found or [finish(np.zeros((0, scorer.objective.label.outputs)))])

    def recommend(
        self,
        user: Any = None,
        k: int = 10,
        *,
        history: Iterable[Any] | None = None,
        exclude: Iterable[Any] | None = None,
        items: Iterable[Any] | None = None,
        context: Mapping[str, Any] | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> list[dict[str, Any]]:
        """The list that TO RECOMMEND would give, as {"item": …, "score": …}, best first.

        `history`, oldest first, takes the place of the user's events. `items` limits the
        candidates, `context` holds more columns of the user, and `options` are recommend.*.
        An id of several columns is a tuple.
        """
        return requests.recommend(
            self._retriever, user, k, history, exclude, items, context, options
        )

    def similar(
        self,
        item: Any,
        k: int = 10,
        *,
        exclude: Iterable[Any] | None = None,
        items: Iterable[Any] | None = None,
    ) -> list[dict[str, Any]]:
        """The items most like this one. There are none for an item that the model does not know."""
        return requests.similar(self._retriever, item, k, exclude, items)

    @property
    def _scorer(self) -> Scorer:
        assert isinstance(self._retriever, RowRetriever)
        return self._retriever.scorer

    def _encoded(self, frame: Any) -> Iterator[Batch]:
        encoder = self._scorer.encoder
        suspects: set[str] = set()
        lists = few_rows_of(frame, encoder.columns, _FEW_ROWS)
        if lists is not None and len(lists[0]):
            yield (batch := self._few_rows.encode(lists, Tally()))
            if not (suspects := self._few_rows.mostly_unseen(batch) - self._warned):
                return
        tally = Tally()
        columns = dict(zip(encoder.columns, arrays_of(frame, encoder.columns), strict=True))
        for start in range(0, len(columns[encoder.columns[0]]), _ROWS_AT_A_TIME):
            part = {name: array.slice(start, _ROWS_AT_A_TIME) for name, array in columns.items()}
            batch = encoder.encode(part, tally)
            if lists is None:  # Else they are encoded again only for the warning.
                yield batch
        for column, text in unknown_columns(encoder, tally).items():
            if column not in self._warned:
                self._warned.add(column)
                emit(Notice(text, warning=True))
        self._warned |= suspects

    def _targets(self, kinds: dict[str, Output], outputs: np.ndarray) -> np.ndarray:
        objective = self._scorer.objective
        if objective.label.task in ("regression", "binary") and "class" not in kinds.values():
            return objective.predictions(outputs)
        found = prediction_columns(objective, outputs, kinds)
        targets = [found[name].to_numpy(zero_copy_only=False, writable=True) for name in kinds]
        return np.column_stack(targets) if objective.label.task == "several" else targets[0]

    @cached_property
    def _few_rows(self) -> FewRowsEncoder:
        return FewRowsEncoder(self._scorer.encoder)

    def __repr__(self) -> str:
        return f"<{self.metadata.type} {self.metadata.name}@{self.metadata.version}>"
