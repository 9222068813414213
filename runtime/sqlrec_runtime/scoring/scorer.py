"""`Scorer`, the base class of every loaded model of rows, and its optional capabilities.

A scorer has an encoder, which turns columns into encoded rows, and an objective, which turns its
raw outputs into predictions. Callers test for a capability with `isinstance` and a protocol below.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import ClassVar, Protocol, TypeVar, runtime_checkable

import numpy as np

from sqlrec_runtime.features.encoded import Batch, Encoded
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.metrics.objective import Objective
from sqlrec_runtime.parallel import in_order
from sqlrec_runtime.store.stored import StoredModel

SCORING_BATCH = 8192  # The default for the most rows in one batch
Finished = TypeVar("Finished")


class Scorer(ABC):
    """A loaded scorer changes nothing as it scores, so threads may share it."""

    encoder: Encoder
    objective: Objective
    threads: ClassVar[int] = 1  # How many batches are scored side by side
    max_batch_floats: ClassVar[int] = 2**22  # A limit on a batch's rows times `floats_per_row`

    @abstractmethod
    def score(self, batch: Batch) -> np.ndarray:
        """Returns raw outputs of the shape (rows, outputs)."""

    @property
    def floats_per_row(self) -> int:
        """About how many floats one row needs while it is scored, which limits a batch's size."""
        return self.objective.label.outputs

    def outputs(
        self, data: Encoded, rows: np.ndarray | None = None, batch_size: int = SCORING_BATCH
    ) -> np.ndarray:
        """Returns the raw outputs for `rows` of `data`, or for all of it."""
        no_rows = np.zeros((0, self.objective.label.outputs), np.float32)
        return np.concatenate(
            [no_rows, *self.in_batches(data, lambda outputs: outputs, rows, batch_size)]
        )

    def in_batches(
        self,
        data: Encoded,
        finish: Callable[[np.ndarray], Finished],
        rows: np.ndarray | None = None,
        batch_size: int = SCORING_BATCH,
    ) -> Iterator[Finished]:
        """Yields `finish(outputs)` for each batch, so that not all outputs are held at once."""
        chosen = np.arange(len(data)) if rows is None else rows
        parts = list(self.slices(len(chosen), batch_size))

        def score(part: slice) -> Finished:
            return finish(self.score(data.take(chosen[part])))

        if len(parts) > 1 and self.threads > 1:
            return in_order(score, parts, self.threads)
        return map(score, parts)

    def losses(
        self, data: Encoded, rows: np.ndarray, labels: np.ndarray, outputs: np.ndarray | None = None
    ) -> np.ndarray:
        """Returns the loss of each of `rows`. Giving their `outputs` may spare a second pass."""
        outputs = self.outputs(data, rows) if outputs is None else outputs
        return self.objective.row_losses(outputs, labels)

    def slices(self, count: int, batch_size: int = SCORING_BATCH) -> Iterator[slice]:
        """Cuts `count` rows into batches that stay within `max_batch_floats`, or have one row."""
        size = max(1, min(batch_size, self.max_batch_floats // self.floats_per_row))
        return (slice(start, start + size) for start in range(0, count, size))


@runtime_checkable
class HasTowers(Protocol):
    def vectors(self, data: Encoded, rows: np.ndarray, side: str) -> np.ndarray:
        """Returns each row's "user" or "item" vector. A pair's score is their dot product."""


@runtime_checkable
class HasExtraOutput(Protocol):
    def extra_output(self, outputs: np.ndarray) -> np.ndarray:
        """Returns each row's number for predict.extra_outputs, given the raw outputs."""


@runtime_checkable
class KnowsContributions(Protocol):
    def contributions(self, data: Encoded) -> np.ndarray:
        """Returns exact SHAP values of the shape (rows, outputs, columns + 1), the base value last."""


@runtime_checkable
class CountsSplits(Protocol):
    def split_totals(self, kind: str) -> np.ndarray:
        """Returns, for each column, the splits on it ("weight") or their gain ("total_gain")."""


@runtime_checkable
class Exports(Protocol):
    def export(self, stored: StoredModel, folder: Path, wanted: str) -> str:
        """Writes the model in a form that needs no sqlrec, and returns that format's name.

        `wanted` is the value of export.format.
        """
