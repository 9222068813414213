"""What every model in memory does, and what only some can."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import ClassVar, Protocol, TypeVar, runtime_checkable

import numpy as np

from sqlrec_runtime.features.encoded import Batch, Encoded
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.metrics.objective import Objective
from sqlrec_runtime.parallel import in_order
from sqlrec_runtime.store.store import StoredModel

SCORING_BATCH = 8192
Finished = TypeVar("Finished")


class Scorer(ABC):
    """A loaded scorer changes nothing as it scores, so threads may share it."""

    encoder: Encoder
    objective: Objective
    threads: ClassVar[int] = 1  # That score batches side by side
    max_batch_floats: ClassVar[int] = 2**22

    @abstractmethod
    def score(self, batch: Batch) -> np.ndarray:
        """(rows, outputs) of raw outputs, which the objective turns into predictions."""

    @property
    def floats_per_row(self) -> int:
        """About how many a row takes on its way, by which batches are sized."""
        return self.objective.label.outputs

    def outputs(
        self, data: Encoded, rows: np.ndarray | None = None, batch_size: int = SCORING_BATCH
    ) -> np.ndarray:
        """The raw outputs for `rows` of `data`, or for all of it."""
        no_rows = np.zeros((0, self.objective.label.outputs), np.float32)
        return np.concatenate(
            [no_rows, *self.in_batches(data, lambda each: each, rows, batch_size)]
        )

    def in_batches(
        self,
        data: Encoded,
        finish: Callable[[np.ndarray], Finished],
        rows: np.ndarray | None = None,
        batch_size: int = SCORING_BATCH,
    ) -> Iterator[Finished]:
        """What `finish` makes of each batch's outputs, so that all need not be held at once."""
        chosen = np.arange(len(data)) if rows is None else rows
        parts = list(self.slices(len(chosen), batch_size))

        def score(part: slice) -> Finished:
            return finish(self.score(data.take(chosen[part])))

        return (
            in_order(score, parts, self.threads)
            if parts[1:] and self.threads > 1
            else map(score, parts)
        )

    def losses(
        self, data: Encoded, rows: np.ndarray, labels: np.ndarray, outputs: np.ndarray | None = None
    ) -> np.ndarray:
        """The loss of each of `rows`. Their `outputs`, if at hand, may spare a second pass."""
        outputs = self.outputs(data, rows) if outputs is None else outputs
        return self.objective.row_losses(outputs, labels)

    def slices(self, count: int, batch_size: int = SCORING_BATCH) -> Iterator[slice]:
        size = max(1, min(batch_size, self.max_batch_floats // self.floats_per_row))
        return (slice(start, start + size) for start in range(0, count, size))


@runtime_checkable
class HasTowers(Protocol):
    def vectors(self, data: Encoded, rows: np.ndarray, side: str) -> np.ndarray:
        """The vector of each row's "user" or "item". A pair's score is their product."""


@runtime_checkable
class HasExtraOutput(Protocol):
    def extra_output(self, outputs: np.ndarray) -> np.ndarray:
        """From raw outputs, each row's number for predict.extra_outputs."""


@runtime_checkable
class KnowsContributions(Protocol):
    def contributions(self, data: Encoded) -> np.ndarray:
        """Exact SHAP values: (rows, outputs, columns + 1), with the base value last."""


@runtime_checkable
class CountsSplits(Protocol):
    def split_totals(self, kind: str) -> np.ndarray:
        """For each column, the splits on it ("weight") or their gain ("total_gain")."""


@runtime_checkable
class Exports(Protocol):
    def export(self, stored: StoredModel, folder: Path, wanted: str) -> str:
        """Writes a form that needs no sqlrec, for export.format = `wanted`. Returns its name."""
