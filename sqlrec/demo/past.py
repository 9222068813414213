"""Gives the demo's console a past to show.

It fills the live store, which logs lists and events, as if the shop had served simulated shoppers
for a week and run two experiments. Times are microseconds since 1970.
"""

from collections import defaultdict
from contextlib import closing
from typing import NamedTuple

from sqlrec.demo.shop import BEST_SELLERS, PERSONAL
from sqlrec.demo.shoppers import LIST_LENGTH, SHOPPERS, Shoppers, Visitor
from sqlrec.session import Session
from sqlrec_runtime.experiments.assignment import TREATMENT, arm_of
from sqlrec_runtime.live.list_log import ShownList
from sqlrec_runtime.live.schema import EventRow, ListRow
from sqlrec_runtime.live.store import LiveStore
from sqlrec_runtime.spec.values.moments import DAY, SECOND, wall_clock
from sqlrec_runtime.store.experiments import Experiment
from sqlrec_runtime.store.references import ModelRef
from sqlrec_runtime.store.store import open_store

DAYS = 7  # How many days of visits are simulated
_MAX_PER_DEPARTMENT = 2  # The second experiment's limit on a list's products of one department
_SHARE = 0.5  # The share of the shoppers who get an experiment's treatment
_STRANGER = -1  # An id that no shopper has


class _Lists(NamedTuple):
    """What one version of the model lists for each shopper, as pairs of a product and a score."""

    version: int
    by_shopper: dict[int, list[tuple[int, float]]]
    max_per_department: int = LIST_LENGTH


class _Phase(NamedTuple):
    """A stretch of the week in which the same lists are served, with or without an experiment."""

    until: int
    control: _Lists
    experiment: str | None = None
    treatment: _Lists | None = None


def fill_live_store(session: Session, shoppers: Shoppers, start: int) -> None:
    """Simulates all visits from `start` until now, and records them with their two experiments.

    In the first experiment the Recommender beats the best sellers. The second, which is still
    running, tries a limit on the products of one department.
    """
    best_sellers = _lists_of(session, BEST_SELLERS)
    personal = _lists_of(session, PERSONAL)
    varied = personal._replace(max_per_department=_MAX_PER_DEPARTMENT)
    first = Experiment(
        name="personal_lists",
        control="home@prod",
        first_version=best_sellers.version,
        treatment=PERSONAL,
        ranker=None,
        options={},
        method="split",
        share=_SHARE,
        kinds={"purchase": "goal", "cart": "evidence", "view": "evidence"},
        started=start + DAY,
        stopped=start + 4 * DAY,
    )
    second = first.model_copy(
        update={
            "name": "more_variety",
            "first_version": personal.version,
            "treatment": "home@prod",
            "options": {"max_per": ["department", _MAX_PER_DEPARTMENT]},
            "started": start + 5 * DAY,
            "stopped": None,
        }
    )
    phases = [
        _Phase(first.started, best_sellers),
        _Phase(start + 4 * DAY, best_sellers, first.name, personal),
        _Phase(second.started, personal),
        _Phase(wall_clock(), personal, second.name, varied),
    ]
    week = _Week(shoppers)
    time = start
    for phase in phases:
        while time < phase.until:
            week.visit(time, phase)
            time += shoppers.pause_after(time) + 1
    store = LiveStore(session.settings.live_store)
    with closing(store.database):
        store.add_lists(week.lists)
        store.add_events(sorted(week.events, key=lambda event: event.arrived))
    for experiment in (first, second):
        open_store(session.settings.models).experiments().start(experiment)


def _lists_of(session: Session, model: str) -> _Lists:
    """Asks a model for every shopper's list, with spare products for those that they will buy."""
    shoppers = f"SELECT range AS shopper_id FROM range({_STRANGER}, {SHOPPERS})"
    rows = session.sql(f"{shoppers} TO RECOMMEND {6 * LIST_LENGTH} USING {model}").arrow()
    rows = rows.sort_by("rank").select(["shopper_id", "product_id", "score"])
    by_shopper = defaultdict(list)
    for shopper, product, score in zip(*rows.to_pydict().values(), strict=True):
        by_shopper[shopper].append((product, round(score, 4)))
    return _Lists(ModelRef.parse(model).version or 0, by_shopper)


class _Week:
    """Collects the live store's rows for simulated visits."""

    def __init__(self, shoppers: Shoppers) -> None:
        self.lists: list[ListRow] = []
        self.events: list[EventRow] = []
        self._shoppers = shoppers
        self._departments = shoppers.products["department"].to_pylist()
        self._now = wall_clock()

    def visit(self, time: int, phase: _Phase) -> None:
        """Shows the next visitor a list, and records it with what they then do."""
        visitor = self._shoppers.next_visitor()
        arm = phase.experiment and arm_of(phase.experiment, str(visitor.id), _SHARE)
        lists = phase.treatment if phase.treatment and arm == TREATMENT else phase.control
        scores = self._list_for(visitor, lists)
        is_guest = isinstance(visitor.id, str)
        shown = ShownList(
            request_id=f"{time:014x}{len(self.lists):018x}",
            time=time,
            user=visitor.id,
            is_guest=is_guest,
            model="home",
            version=lists.version,
            items=list(scores),
            scores=list(scores.values()),
            experiment=phase.experiment,
            arm=arm,
        )
        self.lists.append(shown.row())
        for step, action in enumerate(self._shoppers.actions_on(visitor, list(scores)), 1):
            happened = min(time + 10 * SECOND * step, self._now)
            event = EventRow(
                user_id=str(visitor.id),
                item_id=str(action.product),
                kind=action.kind,
                time=happened,
                arrived=happened,
                value=action.value,
                id=None,
                request_id=shown.request_id,
                user_is_integer=int(not is_guest),
                item_is_integer=1,
            )
            self.events.append(event)

    def _list_for(self, visitor: Visitor, lists: _Lists) -> dict[int, float]:
        """The visitor's best products that they have not bought, each with its score."""
        bought = self._shoppers.purchases[visitor.id]
        ranked = lists.by_shopper[visitor.id if isinstance(visitor.id, int) else _STRANGER]
        taken: dict[str, int] = defaultdict(int)
        scores = {}
        for product, score in ranked:
            department = self._departments[product]
            if product not in bought and taken[department] < lists.max_per_department:
                taken[department] += 1
                scores[product] = score
                if len(scores) == LIST_LENGTH:
                    break
        return scores
