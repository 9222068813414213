"""The signals of a first stage's log, as the columns that train.signals gives a ranker."""

from dataclasses import dataclass

import numpy as np

from sqlrec_runtime.recommending.candidates import Candidates
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.items import ItemIndex
from sqlrec_runtime.recommending.signals.items import NEVER
from sqlrec_runtime.recommending.signals.meanings import may_be_absent, needs_a_clock
from sqlrec_runtime.recommending.signals.pairs import Columns
from sqlrec_runtime.recommending.signals.signals import Signals
from sqlrec_runtime.spec.lists.rules import SIGNAL_PREFIX


@dataclass(frozen=True)
class RankerSignals:
    signals: Signals
    items: ItemIndex
    columns: list[str]  # Those that the ranker reads

    def at(self, histories: Histories, pairs: Candidates) -> Columns:
        """`pairs` have rows of the index. A new item, and what has never happened, give NULL."""
        numbers = self.items.places_of_rows(pairs.items)
        if self.items.numbers is not None:
            numbers = self.items.numbers[numbers]
        is_known = numbers >= 0
        known = Candidates(pairs.starts, numbers, pairs.scores).filter(is_known)
        by_column = {_column(k): v for k, v in self.signals.at(histories, known).items()}
        columns = {}
        for name in self.columns:
            values = np.full(len(numbers), np.nan, np.float32)
            values[is_known] = by_column.get(name, 0)
            values[values >= NEVER] = np.nan
            columns[name] = values
        return columns

    @property
    def lacking(self) -> list[str]:
        """The ranker's columns that this first stage cannot give."""
        offered = signal_columns(self.signals, with_clock=True)
        absent = [name.removeprefix(SIGNAL_PREFIX) for name in self.columns if name not in offered]
        return [name for name in absent if not may_be_absent(name)]


def signal_columns(signals: Signals, with_clock: bool) -> list[str]:
    nobody = Candidates.unscored(np.zeros(0, np.intp), np.zeros(0, np.intp), 1)
    names = signals.at(Histories.empty(1), nobody)
    return list(dict.fromkeys(_column(n) for n in names if with_clock or not needs_a_clock(n)))


def _column(signal: str) -> str:
    return SIGNAL_PREFIX + signal.lower()
