"""SASRec as it is stored and scored: NumPy gathers the items' vectors, and an ONNX graph reads them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from sqlrec_runtime.families.network.graphs import Graph, onnx_graph
from sqlrec_runtime.families.network.lazy import with_tensorflow
from sqlrec_runtime.families.network.options import SASRecOptions
from sqlrec_runtime.recommending.event_model import FitContext, Needs, VectorModel
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.histories import Histories

_TYPICAL_EPOCHS = 25
_LEAST_WIDTH = 8


@dataclass(frozen=True)
class SASRec(VectorModel):
    """The graph takes (users, events, dim) and which of those are events, latest last."""

    graph: np.ndarray  # Its bytes
    length: int
    epochs: int
    updates: int

    @classmethod
    def needs(cls, log: EventLog, options: SASRecOptions) -> Needs:
        events = len(log.liked.items)
        items = len(log.items)
        dim = options.dim
        candidates = min(options.negatives or items, items)
        step = 4096 * (
            20 * candidates + 40 * options.blocks * (6 * dim + options.heads * options.length)
        )
        per_event = (
            candidates * (dim + 100) / 1e10 + options.blocks * dim / 5e6 + items * dim / 4e11
        )
        return Needs(
            1e9 + step + 60 * events + 40 * items * dim, 20 + _TYPICAL_EPOCHS * events * per_event
        )

    @classmethod
    def fit(cls, log: EventLog, options: SASRecOptions, context: FitContext) -> Self:
        return with_tensorflow("training.sequences").fit_sasrec(log, options, context)

    @property
    def steps(self) -> int:
        return self.updates

    def user_vectors(self, histories: Histories) -> np.ndarray:
        # A basket's items stand in the order of a hash, and training has shuffled them.
        recent = replace(histories, times=None).latest(self.length)
        vectors = np.zeros((len(recent), self.item_vectors.shape[1]), np.float32)
        # Most histories are short, and need not be padded to the longest.
        widths = np.maximum(2 ** np.ceil(np.log2(np.maximum(recent.lengths, 1))), _LEAST_WIDTH)
        widths = np.minimum(widths, self.length).astype(int)
        for width in np.unique(widths):
            own = recent.take(rows := np.flatnonzero(widths == width))
            events = np.zeros((len(rows), width, vectors.shape[1]), np.float32)
            is_event = np.zeros((len(rows), width), np.float32)
            places = own.rows, width - 1 - own.steps_back
            events[places] = self.item_vectors[own.items]
            is_event[places] = 1
            vectors[rows] = self._read([events, is_event])[0]
        return vectors

    @cached_property
    def _read(self) -> Graph:
        return onnx_graph(self.graph.tobytes(), 1)
