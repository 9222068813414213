"""Gives a ranker the signals of its first stage, as the extra columns of train.signals.

The first stage is the model that proposes the ranker's candidates. Signals are features that are
counted from that model's log of events, such as an item's share of recent sales.
"""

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
    """Looks up the signals that one ranker reads, for candidates from one table of items."""

    signals: Signals
    items: ItemIndex
    columns: list[str]  # The signals that the ranker reads, under their column names

    def at(self, histories: Histories, pairs: Candidates) -> Columns:
        """Returns each column's value for each pair of a user and a row of the ItemIndex.

        The value is NaN for an item that the model does not know, and for the time since something
        that never happened.
        """
        numbers = self.items.places_of_rows(pairs.items)
        if self.items.numbers is not None:
            numbers = self.items.numbers[numbers]
        is_known = numbers >= 0
        known = Candidates(pairs.starts, numbers, pairs.scores).filter(is_known)
        signals = self.signals.at(histories, known)
        by_column = {_column(name): values for name, values in signals.items()}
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
    """Returns the column names of all signals. Those that need real dates come only `with_clock`."""
    nobody = Candidates.unscored(np.zeros(0, np.intp), np.zeros(0, np.intp), query_count=1)
    names = list(signals.at(Histories.empty(1), nobody))
    if not with_clock:
        names = [name for name in names if not needs_a_clock(name)]
    return list(dict.fromkeys(map(_column, names)))


def _column(signal: str) -> str:
    return SIGNAL_PREFIX + signal.lower()
