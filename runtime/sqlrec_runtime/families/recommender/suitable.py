"""Says which models a Recommender may try on a log of events, and which settings of each.

Each such model is a contender. Each of its settings has a ladder: the values that `search.py` may
step through, and where it starts. `SignalCounter` counts the signals (the trees' input features)
that model.members allows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from sqlrec_runtime.families.recommender.declaration import RecommenderOptions
from sqlrec_runtime.families.recommender.members import Settings
from sqlrec_runtime.recommending.event_model import FitContext
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.signals.links import (
    ATTRIBUTES,
    ORDER,
    SAME_USERS,
    Descriptions,
    Links,
)
from sqlrec_runtime.recommending.signals.signals import Signals
from sqlrec_runtime.recommending.sources import LARGE_CATALOGUE
from sqlrec_runtime.recommending.times import shortest_number
from sqlrec_runtime.spec.models.event_models import MODELS_THAT_STORE_EVENTS

# With more events than these limits, a graph filter takes tens of milliseconds for each list.
_GRAPH_EVENTS = 2_000_000  # The most for ChebyCF. GraphFilter may have twice as many.
_SHARPENED_EVENTS = 1_500_000  # The most with which GraphFilter's `sharpen` is tried
# These are tried only if model.members names them, since ChebyCF and the signals do their work.
_ONLY_IF_NAMED = ("GraphFilter", "Attributes")
# In a large catalogue, ChebyCF is too slow: each of its lists passes over all items.
_ONLY_IF_NAMED_IN_LARGE_CATALOGUE = (*_ONLY_IF_NAMED, "ChebyCF")


class Ladder(NamedTuple):
    values: Sequence[Any]
    start: int  # The position in `values` of the first trial


class Contender(NamedTuple):
    name: str
    ladders: dict[str, Ladder]  # By setting, in the order in which they are tuned

    @property
    def start(self) -> Settings:
        """The settings of the first trial."""
        return {name: values[start] for name, (values, start) in self.ladders.items()}


@dataclass(frozen=True)
class SignalCounter:
    """Counts the signals of `log`, or of any part of it that has the same items."""

    log: EventLog
    options: RecommenderOptions
    context: FitContext

    def signals(self, log: EventLog) -> Signals:
        return Signals.of(log, Links.of(log, self._descriptions, self._made_of))

    @property
    def _made_of(self) -> Sequence[str]:
        """The names of the models whose kinds of links between items are counted."""
        return self.options.members or (SAME_USERS, ORDER, ATTRIBUTES)

    @cached_property
    def _descriptions(self) -> Descriptions:
        attributes = self.context.attributes if ATTRIBUTES in self._made_of else ()
        return Descriptions.of(self.log, attributes)


def contenders(log: EventLog, named: list[str] | None, context: FitContext) -> list[Contender]:
    """Returns the models to try, the cheap and the promising first. `named` is model.members."""
    suitable = _suitable(log, bool(context.attributes))
    if not context.keeps_events:
        suitable = [
            contender for contender in suitable if contender.name not in MODELS_THAT_STORE_EVENTS
        ]
    if named is None:
        left_out = (
            _ONLY_IF_NAMED
            if len(log.items) < LARGE_CATALOGUE
            else _ONLY_IF_NAMED_IN_LARGE_CATALOGUE
        )
        return [contender for contender in suitable if contender.name not in left_out]
    return [contender for contender in suitable if contender.name in ("Popular", *named)]


def _suitable(log: EventLog, has_attributes: bool) -> list[Contender]:
    """Returns every model that can be fitted on this log, with ladders scaled to the log's size."""
    events = len(log.liked.items)
    has_time = log.times is not None
    smaller_side = min(len(log.users), len(log.items))
    recency = {"recency": Ladder((None, 30, 8, 2, 0.5), start=2)} if has_time else {}
    rarity = {"rarity": Ladder((-0.2, -0.1, 0, 0.1, 0.2, 0.3), start=2)}
    discount = {"user_discount": Ladder((0.5,), start=0)}
    # A penalty must grow with the events that an item has.
    l2 = 12 * np.sqrt(events / len(log.items))
    # Steps of a factor of 3 around that value, each rounded to two digits
    penalties = {"l2": Ladder([float(f"{l2 * 3.0**step:.2g}") for step in range(-3, 5)], start=3)}
    ranks = (8, 16, 32, 64, 128, 256, 512)
    rank = {"rank": Ladder(ranks, _nearest(ranks, smaller_side / 64))}
    dims = (16, 32, 64, 128)
    sharpen = Ladder((0, 2.5) if events <= _SHARPENED_EVENTS else (0,), start=0)
    response = {
        "degree_power": Ladder((0, 0.1, 0.2, 0.3, 0.4, 0.5), start=4),
        "flatness": Ladder((1, 1.5, 3, 8), start=1),
        "low_pass": Ladder((0, 0.2, 0.5), start=1),
    }
    factors = {
        "dim": Ladder(dims, _nearest(dims, smaller_side / 16)),
        "confidence": Ladder((2, 6, 20, 60), start=2),
    }
    ladders = {
        "Popular": {"half_life": _half_lives(log)},
        "ItemKNN": recency | rarity | discount | {"shrink": Ladder((0, 5, 25, 100), start=1)},
        "Attributes": recency | {"rarity": Ladder((-0.5, -0.25, 0), start=1)},
        "NextItem": rarity | penalties | {"decay": Ladder((0.5, 1, 2, 5, 12), start=2)},
        "SASRec": {},
        "EASE": recency | rarity | discount | penalties,
        "GraphFilter": recency | rarity | {"sharpen": sharpen} | rank,
        "ALS": recency | factors,
        "ChebyCF": recency | response | rank,
    }
    suits = {
        "Attributes": has_attributes,
        "NextItem": has_time,
        "ChebyCF": events <= _GRAPH_EVENTS,
        "GraphFilter": events <= 2 * _GRAPH_EVENTS,
        "SASRec": has_time and find_spec("tensorflow") is not None,
    }
    return [
        Contender(name, settings) for name, settings in ladders.items() if suits.get(name, True)
    ]


def _half_lives(log: EventLog) -> Ladder:
    """Returns Popular's half-lives: none, and then a quarter of the log's span, a sixteenth, and so on."""
    first, now = log.first_and_now
    lengths = [(now - first) / 4**step for step in range(1, 6)]
    shortest = shortest_number(log.columns.day)
    return Ladder([None, *(length for length in lengths if length > shortest)], start=0)


def _nearest(values: Sequence[int], target: float) -> int:
    """Returns the position of the value that is closest to `target`, by ratio."""
    return int(np.abs(np.log(np.divide(values, target))).argmin())
