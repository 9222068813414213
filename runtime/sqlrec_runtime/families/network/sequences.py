"""SASRec as it is stored and scored: NumPy gathers the items' vectors, and an ONNX graph reads them.

SASRec is a transformer that turns a user's latest events into a vector. An item's score is the
product of that vector and the item's own. training/sequences.py fits the model.
"""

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

_TYPICAL_EPOCHS = 25  # How long `needs` expects a training to run
_LEAST_WIDTH = 8  # Histories are padded to at least this many events, if `length` allows.


@dataclass(frozen=True)
class SASRec(VectorModel):
    """A fitted SASRec. Its fields are what is stored.

    The graph takes the items' vectors as (users, events, dim), latest last and padded in front, and
    a (users, events) mask of the real events. It gives (users, dim).
    """

    graph: np.ndarray  # The bytes of the ONNX model
    length: int  # The most events that it reads of a user
    epochs: int
    updates: int  # The training steps

    @classmethod
    def needs(cls, log: EventLog, options: SASRecOptions) -> Needs:
        """Returns rough estimates of the bytes and the seconds that training takes."""
        events = len(log.liked.items)
        items = len(log.items)
        dim = options.dim
        candidates = min(options.negatives or items, items)
        # The coefficients are rough. A step has up to 4,096 events by default. Each takes memory
        # for its candidates' logits, and for each block's activations and attention weights.
        step_bytes = 4096 * (
            20 * candidates + 40 * options.blocks * (6 * dim + options.heads * options.length)
        )
        # An event costs time in the softmax over the candidates, in the blocks, and in its share of
        # updating all items' vectors.
        seconds_per_event = (
            candidates * (dim + 100) / 1e10 + options.blocks * dim / 5e6 + items * dim / 4e11
        )
        # TensorFlow takes 1 GB, an event 60 bytes, and each float of an item's vector 40 bytes with
        # its gradient, optimizer state and copies. Starting and compiling take 20 seconds.
        memory = 1e9 + step_bytes + 60 * events + 40 * items * dim
        seconds = 20 + _TYPICAL_EPOCHS * events * seconds_per_event
        return Needs(memory, seconds)

    @classmethod
    def fit(cls, log: EventLog, options: SASRecOptions, context: FitContext) -> Self:
        return with_tensorflow("training.sequences").fit_sasrec(log, options, context)

    @property
    def steps(self) -> int:
        return self.updates

    def user_vectors(self, histories: Histories) -> np.ndarray:
        """Returns a vector for each history, as (histories, dim)."""
        # Without times, `latest` counts single events and not baskets, so at most `length` remain.
        # Events at the same time (a basket) come in the order of a hash. That does no harm, since
        # training has shuffled them.
        recent = replace(histories, times=None).latest(self.length)
        vectors = np.zeros((len(recent), self.item_vectors.shape[1]), np.float32)
        # Most histories are short, so each is padded only to the next power of two.
        widths = np.maximum(2 ** np.ceil(np.log2(np.maximum(recent.lengths, 1))), _LEAST_WIDTH)
        widths = np.minimum(widths, self.length).astype(int)
        for width in np.unique(widths):
            rows = np.flatnonzero(widths == width)
            group = recent.take(rows)
            events = np.zeros((len(rows), width, vectors.shape[1]), np.float32)
            is_event = np.zeros((len(rows), width), np.float32)
            places = group.rows, width - 1 - group.steps_back
            events[places] = self.item_vectors[group.items]
            is_event[places] = 1
            vectors[rows] = self._transformer([events, is_event])[0]
        return vectors

    @cached_property
    def _transformer(self) -> Graph:
        # The item vectors are the graph's one "table" input, and the mask is its "numbers".
        return onnx_graph(self.graph.tobytes(), tables=1)
