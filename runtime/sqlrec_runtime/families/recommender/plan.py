"""Budgets train.seconds for the search of a Recommender.

The search asks the plan whether it can afford to try a member (a model such as EASE), to tune it,
or to make its scores a signal (an input feature) of the trees. All costs are estimates in seconds
and never measurements, so the plan gives the same answers on any machine.

A *cut* is an earlier point of the log of events, at which the trees' training examples are made.
"""

from sqlrec_runtime.families.recommender.members import FAMILIES, Settings, options_of
from sqlrec_runtime.families.recommender.tree_training import TreeTrainer
from sqlrec_runtime.recommending.event_model import FitContext
from sqlrec_runtime.recommending.splits import HeldOut

_TUNING_SHARE = 0.1  # The part of train.seconds that tuning may take
# Costs on two cores: of linking items, of making one user's list, and of a row for the trees.
# Linking items means counting the tables of related items, which give signals.
_LINK_SECONDS_PER_EVENT = 3e-6
_SECONDS_PER_LIST = 2.5e-4
_SECONDS_PER_ROW = 1.2e-5
# The share of a model's own estimate of its fit that is budgeted. That estimate is for slow cores,
# and the network, SASRec, mostly stops early.
_USUAL_SHARE = 0.75
_NETWORK_SHARE = 0.5
_NETWORK_START_SECONDS = 20  # TensorFlow must start, and compile its step.


class Plan:
    """The seconds that are left for members, once counting signals and growing trees are paid for."""

    def __init__(
        self, held_out: HeldOut, trial_users: int, trainer: TreeTrainer, context: FitContext
    ) -> None:
        """`trial_users` is the number of held-out users on whom each trial is measured."""
        self._log = held_out.log
        self._trial_users = trial_users
        self._trainer = trainer
        self._final_fits = int(context.refits)  # 1 if a fit on all events will follow
        # Lists are made to learn from, to choose by, to validate and to learn from again.
        self._lists = trainer.list_count + trial_users + 2 * len(held_out)
        counted_logs = 1 + self._final_fits + len(trainer.cuts)
        self._seconds = context.seconds
        self._seconds -= counted_logs * _LINK_SECONDS_PER_EVENT * len(self._log.histories.items)
        self._seconds -= (self._lists + trainer.list_count + trial_users) * _SECONDS_PER_LIST
        # Trees are grown three times: without members, with members, and on all events.
        self._seconds -= 3 * trainer.row_count * _SECONDS_PER_ROW
        self._tuning_seconds = _TUNING_SHARE * context.seconds

    def allows(self, seconds: float) -> bool:
        return seconds <= self._seconds

    def spend(self, seconds: float) -> None:
        self._seconds -= seconds

    def try_to_spend_on_tuning(self, seconds: float) -> bool:
        """Spends the seconds if the budget for tuning allows it, and returns whether it did."""
        if seconds > min(self._tuning_seconds, self._seconds):
            return False
        self._tuning_seconds -= seconds
        self.spend(seconds)
        return True

    def trial_cost(self, name: str, settings: Settings, needs_fit: bool = True) -> float:
        """The seconds to fit a member and to measure its lists."""
        fit_seconds = self._fit_cost(name, settings) if needs_fit else 0
        return fit_seconds + self._trial_users * self._list_cost(name, settings)

    def signal_cost(self, name: str, settings: Settings) -> float:
        """The further seconds that a tried member takes if the trees read its scores.

        It is then fitted again at each earlier cut of the log, unless it is the network.
        """
        fits = self._final_fits + (0 if name == "SASRec" else len(self._trainer.cuts))
        return fits * self._fit_cost(name, settings) + self._lists * self._list_cost(name, settings)

    def _fit_cost(self, name: str, settings: Settings) -> float:
        seconds = FAMILIES[name].model.needs(self._log, options_of(name, settings)).seconds
        if name == "SASRec":
            return max(_NETWORK_SHARE * seconds, _NETWORK_START_SECONDS)
        return _USUAL_SHARE * seconds

    def _list_cost(self, name: str, settings: Settings) -> float:
        """The seconds that a member takes to score every item for one user of a batch."""
        items = len(self._log.items)
        events = len(self._log.histories.items)
        # The small factors here are seconds, and the large divisors are operations a second.
        overhead = 1.5e-4 if name == "SASRec" else 2e-5
        vector_width = settings.get("rank") or settings.get("dim") or 0
        dense_seconds = items * (2e-9 + vector_width / 6e10)
        # How many times each graph filter multiplies by the matrix of all events
        graph_steps = {"ChebyCF": 14, "GraphFilter": 10 if settings.get("sharpen") else 2}
        graph_terms = graph_steps.get(name, 0) * (events + 2 * len(self._log.users))
        # A ridge regression adds a row of weights for each event, and keeps about 2**24 in all.
        ridge_terms = 0.0
        if name in ("EASE", "NextItem"):
            ridge_terms = events / len(self._log.users) * min(items, 2**24 / items)
        return overhead + dense_seconds + graph_terms / 8e9 + ridge_terms / 1e9
