"""The models that suit a log, where each starts, and the values that its settings may move through."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.times import shortest_number

# Past these, a graph filter takes tens of milliseconds for each list.
_GRAPH_EVENTS = 4_000_000
_SHARPENED_EVENTS = 1_500_000


class Ladder(NamedTuple):
    values: Sequence[Any]
    start: int


class Candidate(NamedTuple):
    name: str
    ladders: dict[str, Ladder]  # In the order in which they are climbed

    @property
    def start(self) -> dict[str, Any]:
        return {name: values[start] for name, (values, start) in self.ladders.items()}


def candidates_for(log: EventLog, has_attributes: bool) -> list[Candidate]:
    """The cheap and the likely first."""
    events = len(log.liked.items)
    has_time = log.times is not None
    recency = {"recency": Ladder((None, 30, 8, 2, 0.5), 2)} if has_time else {}
    rarity = {"rarity": Ladder((-0.2, -0.1, 0, 0.1, 0.2, 0.3), 2)}
    # A penalty must grow with the events that an item has.
    l2 = 12 * np.sqrt(events / len(log.items))
    penalties = Ladder([float(f"{l2 * 3.0**step:.2g}") for step in range(-3, 5)], 3)
    found = [
        Candidate("Popular", {"half_life": _half_lives(log)}),
        Candidate(
            "ItemKNN",
            {
                **recency,
                **rarity,
                "user_discount": Ladder((0.5,), 0),
                "shrink": Ladder((0, 5, 25, 100), 1),
            },
        ),
    ]
    if has_attributes:
        found.append(Candidate("Attributes", {**recency, "rarity": Ladder((-0.5, -0.25, 0), 1)}))
    if has_time:
        found.append(
            Candidate(
                "NextItem", {**rarity, "l2": penalties, "decay": Ladder((0.5, 1, 2, 5, 12), 2)}
            )
        )
    found.append(
        Candidate(
            "EASE", {**recency, **rarity, "user_discount": Ladder((0.5,), 0), "l2": penalties}
        )
    )
    if events <= _GRAPH_EVENTS:
        ranks = (8, 16, 32, 64, 128, 256, 512)
        graph = {
            "sharpen": Ladder((0, 2.5) if events <= _SHARPENED_EVENTS else (0,), 0),
            "rank": Ladder(ranks, _nearest(ranks, min(len(log.users), len(log.items)) / 64)),
        }
        found.append(Candidate("GraphFilter", {**recency, **rarity, **graph}))
    if has_time and find_spec("tensorflow"):
        found.append(Candidate("SASRec", {}))
    dims = (16, 32, 64, 128)
    factors = {
        "dim": Ladder(dims, _nearest(dims, min(len(log.users), len(log.items)) / 16)),
        "confidence": Ladder((2, 6, 20, 60), 2),
    }
    return [*found, Candidate("ALS", {**recency, **factors})]


def _half_lives(log: EventLog) -> Ladder:
    first, now = log.first_and_now
    lengths = [(now - first) / 4**step for step in range(1, 6)]
    return Ladder([None, *(each for each in lengths if each > shortest_number(log.columns.day))], 0)


def _nearest(values: Sequence[int], wanted: float) -> int:
    return int(np.abs(np.log(np.divide(values, wanted))).argmin())
