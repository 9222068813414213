"""Simulated shoppers. Each likes a few departments, and one line of products more than the others."""

import math
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import accumulate
from typing import NamedTuple

import pyarrow as pa

from sqlrec.demo.products import DEPARTMENTS, LINES, products
from sqlrec_runtime.spec.values.moments import DAY, SECOND

SHOPPERS = 4000  # Their ids count from 0.
LIST_LENGTH = 8  # The products in a list that a visitor sees
_VISITS_A_DAY = 15_000
_BUSIEST_HOUR = 17  # In local time
_SHARE_OF_GUESTS = 0.17
_TRAINING_DAYS = 56  # How many days of browsing the models train on
# A product's appeal is multiplied by these if it is not in a shopper's departments, or their line.
_OFF_DEPARTMENT = 0.02
_OFF_LINE = 0.2
_CHANCE_OF_A_VIEW = 0.2  # For a product of full appeal in a list's first place
# The chance that a view leads to the cart, and that the cart leads to a purchase
_CHANCES_OF_GOING_ON = {"cart": 0.45, "purchase": 0.55}


class Visitor(NamedTuple):
    id: int | str  # A guest has a session's id.
    taste: int  # The number of the shopper whose taste they have


class Action(NamedTuple):
    product: int
    kind: str
    value: float | None


class Shoppers:
    """The demo shop's customers. Their choices are random, from a fixed seed."""

    def __init__(self) -> None:
        self.products = products()
        self.purchases: defaultdict[int | str, set[int]] = defaultdict(set)
        chance = random.Random(1)
        self.chance = chance
        self._rows = self.products.to_pylist()
        # Each product's appeal to a shopper whose taste it meets
        self._fame = [chance.uniform(0.45, 1) for _ in self._rows]
        # Earlier departments are liked by more shoppers.
        by_rank = [1 / (rank + 4) for rank in range(len(DEPARTMENTS))]
        self._departments = [
            set(chance.choices(DEPARTMENTS, by_rank, k=3)) for _ in range(SHOPPERS)
        ]
        self._lines = chance.choices(list(LINES), k=SHOPPERS)

    def table(self) -> pa.Table:
        """A row for each shopper, with a budget that hints at their favourite line."""
        budgets = [
            round(100 * LINES[line][0] * self.chance.uniform(0.8, 1.2)) for line in self._lines
        ]
        return pa.table({"shopper_id": range(SHOPPERS), "budget": budgets})

    def browsing_until(self, end: int) -> pa.Table:
        """The events of the eight weeks before `end` (in microseconds), which models train on."""
        chance = self.chance
        every_product = range(len(self._rows))
        rows = []
        for shopper in range(SHOPPERS):
            weights = list(accumulate(self._appeal(shopper, product) for product in every_product))
            viewed = chance.choices(every_product, cum_weights=weights, k=chance.randint(4, 18))
            for product in dict.fromkeys(viewed):
                second = (end - chance.randrange(DAY // 24, _TRAINING_DAYS * DAY)) // SECOND
                for step, action in enumerate(self._from_a_view(shopper, product)):
                    rows.append((shopper, product, action.kind, second + 60 * step))
        types = {"shopper_id": pa.int64(), "product_id": pa.int64(), "event": pa.string()}
        schema = pa.schema(types | {"happened_at": pa.timestamp("s")})
        return pa.table(list(zip(*rows, strict=True)), schema)

    def pause_after(self, time: int) -> int:
        """The microseconds from `time` to the next visit. Evenings are busier than nights."""
        local = datetime.fromtimestamp(time / SECOND)
        hours_from_peak = local.hour + local.minute / 60 - _BUSIEST_HOUR
        # It swings by 55% around its mean over a day.
        busyness = 1 + 0.55 * math.cos(2 * math.pi * hours_from_peak / 24)
        return round(self.chance.expovariate(busyness * _VISITS_A_DAY / DAY))

    def next_visitor(self) -> Visitor:
        shopper = self.chance.randrange(SHOPPERS)
        if self.chance.random() < _SHARE_OF_GUESTS:
            return Visitor(f"session-{self.chance.getrandbits(40):010x}", shopper)
        return Visitor(shopper, shopper)

    def actions_on(self, visitor: Visitor, listed: Sequence[int]) -> Iterator[Action]:
        """What a visitor does with a list. Products further down get less attention."""
        for place, product in enumerate(listed, 1):
            appeal = self._appeal(visitor.taste, product)
            if self.chance.random() < _CHANCE_OF_A_VIEW * appeal / math.sqrt(place):
                yield from self._from_a_view(visitor.id, product)

    def _from_a_view(self, visitor: int | str, product: int) -> Iterator[Action]:
        """A view, and by chance the cart and the purchase that follow it."""
        yield Action(product, "view", value=None)
        for kind, chance in _CHANCES_OF_GOING_ON.items():
            if self.chance.random() > chance:
                return
            if kind == "purchase":
                self.purchases[visitor].add(product)
            yield Action(
                product, kind, self._rows[product]["price"] if kind == "purchase" else None
            )

    def _appeal(self, shopper: int, product: int) -> float:
        """How much a shopper likes a product, from 0 to 1."""
        row = self._rows[product]
        appeal = self._fame[product]
        if row["department"] not in self._departments[shopper]:
            appeal *= _OFF_DEPARTMENT
        if row["line"] != self._lines[shopper]:
            appeal *= _OFF_LINE
        return appeal
