"""Shares out train.seconds by estimates of the work, so that the choices are the same on any machine."""

from sqlrec_runtime.families.recommender.lessons import Lessons
from sqlrec_runtime.families.recommender.members import FAMILIES, Settings, options_of
from sqlrec_runtime.recommending.event_model import FitContext
from sqlrec_runtime.recommending.splits import HeldOut

_TUNING_SHARE = 0.1
# What two cores take
_LINK_SECONDS_PER_EVENT = 3e-6
_SECONDS_PER_LIST = 2.5e-4
_SECONDS_PER_ROW = 1.2e-5
# A model's own estimate is for slow cores, and a network mostly stops before its estimate does.
_USUAL_SHARE = 0.75
_NETWORK_SHARE = 0.5


class Plan:
    """The counted signals and the trees are paid for first."""

    def __init__(
        self, held_out: HeldOut, judged: int, lessons: Lessons, context: FitContext
    ) -> None:
        self._log = held_out.log
        self._judged = judged
        self._lessons = lessons
        self._refits = context.refits
        # Lists are made to learn from, to choose by, to validate and to learn from again.
        self._lists = lessons.list_count + judged + 2 * len(held_out)
        counts = 1 + context.refits + len(lessons.cuts)
        self._seconds = context.seconds
        self._seconds -= counts * _LINK_SECONDS_PER_EVENT * len(self._log.histories.items)
        self._seconds -= (self._lists + lessons.list_count + judged) * _SECONDS_PER_LIST
        # Trees are grown on the counted signals, then with members, and then on all events.
        self._seconds -= 3 * lessons.row_count * _SECONDS_PER_ROW
        self._tuning_seconds = _TUNING_SHARE * context.seconds

    def allows(self, seconds: float) -> bool:
        return seconds <= self._seconds

    def spend(self, seconds: float) -> None:
        self._seconds -= seconds

    def spends_on_tuning(self, seconds: float) -> bool:
        if seconds > min(self._tuning_seconds, self._seconds):
            return False
        self._tuning_seconds -= seconds
        self.spend(seconds)
        return True

    def trial(self, name: str, settings: Settings, needs_fit: bool = True) -> float:
        fit = self.fit(name, settings) if needs_fit else 0
        return fit + self._judged * self._one_list(name, settings)

    def source(self, name: str, settings: Settings) -> float:
        """What a model that has had its trial takes to give the trees its signals."""
        fits = self._refits + (0 if name == "SASRec" else len(self._lessons.cuts))
        return fits * self.fit(name, settings) + self._lists * self._one_list(name, settings)

    def fit(self, name: str, settings: Settings) -> float:
        seconds = FAMILIES[name].model.needs(self._log, options_of(name, settings)).seconds
        if name == "SASRec":
            return max(_NETWORK_SHARE * seconds, 20)  # TensorFlow must start, and compile its step.
        return _USUAL_SHARE * seconds

    def _one_list(self, name: str, settings: Settings) -> float:
        """It scores every item, for one user of a batch."""
        items = len(self._log.items)
        events = len(self._log.histories.items)
        width = settings.get("rank") or settings.get("dim") or 0
        graph_steps = {"ChebyCF": 14, "GraphFilter": 10 if settings.get("sharpen") else 2}
        graph_terms = graph_steps.get(name, 0) * (events + 2 * len(self._log.users))
        terms = 0.0
        if name in ("EASE", "NextItem"):
            terms = events / len(self._log.users) * min(items, 2**24 / items)
        start = 1.5e-4 if name == "SASRec" else 2e-5
        return start + items * (2e-9 + width / 6e10) + graph_terms / 8e9 + terms / 1e9
