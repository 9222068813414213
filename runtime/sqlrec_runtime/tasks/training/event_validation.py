"""Chooses the events that a recommending model is validated on, and compares it with baselines.

An *event* is one interaction of a user with an item, and a *log* is all users' events. The held-out
events are the *wanted* ones, which good lists should contain. A *repeat* is an event on an item
that the user already had. The choice is reported to the user as a notice.

Where events have kinds, the *goal* is the kind to predict, such as a purchase, and *evidence* is a
kind that may lead to it, such as a view. A *basket* is one user's events at one time.
"""

import re
from typing import NamedTuple

import numpy as np

from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.errors import Error, count_of, listing
from sqlrec_runtime.recommending.baselines import RECENT_DAYS, BestSellers, BoughtBefore
from sqlrec_runtime.recommending.events import EventLog, Events, LoggedEvents
from sqlrec_runtime.recommending.held_out import HeldOutLists
from sqlrec_runtime.recommending.splits import (
    HeldOut,
    Split,
    SplitRule,
    split_events,
    without_selected,
)
from sqlrec_runtime.recommending.times import spelled_time
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.columns import Label
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.lists.event_columns import EventColumns
from sqlrec_runtime.spec.lists.event_options import PeriodOptions
from sqlrec_runtime.spec.metadata import Baselines
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.values.sql import quote_text
from sqlrec_runtime.tasks.training.fitting import Metrics

_NAME_OF_AN_UNDOING = re.compile("refund|return|cancel", re.IGNORECASE)
# Validation may score all items for each user, so on a large log it takes a sample of the users.
_VALIDATED_SCORES = 2**28  # Users times items
_VALIDATED_USERS = (3000, 25_000)  # The least and the most users in that sample
_MANY_REPEATS = 0.2  # From this share of repeats on, model.repeat is suggested.
_USERS_FOR_AN_INTERVAL = 30  # With fewer held-out users, no interval of the gain is given.
_NORMAL_95 = 1.96  # The standard errors on each side of a 95% interval


class Validation(NamedTuple):
    held_out: HeldOut
    training: np.ndarray  # A mask of the log's events that the validated fit may see
    split: Split | None  # None if the wanted events are those of validation.select


def hold_out(
    logged: LoggedEvents, selected: Events | None, settings: TrainSettings, knows_strangers: bool
) -> Validation | None:
    """Chooses the validation events. Returns None if nothing can be held out.

    `selected` are the rows of any validation.select. `knows_strangers` says that the model can
    serve a user without events, as two towers can from the user's columns.
    """
    log = logged.log
    max_users = int(np.clip(_VALIDATED_SCORES // len(log.items), *_VALIDATED_USERS))
    if selected is not None:
        # Two towers are measured on all the selected rows, so no sample of users is drawn for them.
        validation = _on_selected(logged, selected, None if knows_strangers else max_users)
        if validation is not None:
            return validation
    rule = SplitRule(
        day=log.columns.day,
        repeat=log.columns.repeat,
        last=settings.group(PeriodOptions).last,
        share=settings.validation.split,
        seed=settings.train.seed,
        max_users=max_users,
        may_hold_users=knows_strangers,
    )
    split = split_events(log.arrays, rule)
    if split is None:
        what = "two items" if log.times is None else "a new item after their first basket"
        text = f"No user has {what}, so none is held out and nothing is validated."
        emit(Notice(text, warning=True))
        return None
    held_out = HeldOut.of_split(logged, split)
    # A sample has only about `max_users` users, so a count near that limit may be that of a sample.
    sample = f", sampled if over {max_users:,}" if len(held_out) > 0.9 * max_users else ""
    emit(Notice(f"Validating on {split.title}: {_size_of(held_out)}{sample}."))
    day = log.columns.day
    if split.period is not None and day is not None:
        assert log.times is not None
        start = spelled_time(log.times[log.times > split.period_start].min(), day)
        end = spelled_time(log.first_and_now[1], day)
        emit(Notice(f"That period runs from {start} to {end}."))
    _report_repeats(log, split.share_of_repeats, "are left out of validation")
    return Validation(held_out, split.training, split)


def read_selected(dataset: Dataset, columns: EventColumns, label: Label) -> Events:
    """Reads the rows of validation.select as events. Only the id columns are required."""
    ids = [*columns.user, *columns.item]
    dataset.columns.bind_all(ids, dataset.title)
    return Events.read(dataset.table([*ids, *columns.describing, *label.columns]), columns, label)


def report_kinds(log: EventLog) -> None:
    """Tells the user the weight of each kind of event that counts as evidence."""
    evidence = [kind for kind in log.columns.kinds if kind.role == "evidence"]
    if evidence:
        weights = listing((f"{kind.name} {kind.weight:.3g}" for kind in evidence), limit=20)
        emit(Notice(f"Evidence is weighed by how often it leads to the goal: {weights}."))
    for kind in evidence:
        if _NAME_OF_AN_UNDOING.search(kind.name):
            text = (
                f"The kind {kind.name} counts as a sign of interest. If it takes back a purchase, "
                f"add model.undo = {quote_text(kind.name)}."
            )
            emit(Notice(text))


def compare_with_baselines(
    name: str, metrics: Metrics, lists: HeldOutLists, by_user: np.ndarray | None = None
) -> Baselines:
    """Measures simple baselines on the same lists, and returns all their metrics.

    A notice compares the model with them in the metric `name`. With `by_user`, which is the model's
    value of that metric for each user, a second notice gives the interval of its gain.
    """
    value = metrics[name]
    if value is None:
        return {}
    names = list(metrics)
    columns = lists.log.columns
    recent = f"the recent best sellers ({RECENT_DAYS} days)"
    best_sellers = lists.measures(BestSellers.of(lists.log), names)
    text = f"Validation {name} is {value:.4g}; "
    text += f"{recent if columns.day else 'the best sellers'} get {best_sellers.means()[name]:.4g}"
    rivals = {"the best sellers": best_sellers}
    baselines: Baselines = {"best sellers": {**best_sellers.means()}}
    if columns.repeat:
        bought_before = lists.measures(BoughtBefore.of(lists.log), names)
        text += f', and "bought before" gets {bought_before.means()[name]:.4g}'
        rivals['"bought before"'] = bought_before
        baselines["bought before"] = {**bought_before.means()}
    emit(Notice(f"{text}."))
    if by_user is not None and len(by_user) >= _USERS_FOR_AN_INTERVAL:
        leads = [
            f"{_with_interval(by_user - rival.by_user()[name])} over {title}"
            for title, rival in rivals.items()
        ]
        emit(Notice(f"With its 95% interval, the gain is {', and '.join(leads)}."))
    return baselines


def _with_interval(differences: np.ndarray) -> str:
    """Formats the mean of the users' gains, with its 95% interval."""
    mean = differences.mean()
    margin = _NORMAL_95 * differences.std(ddof=1) / np.sqrt(len(differences))
    return f"{mean:+.4f} ({mean - margin:+.4f} to {mean + margin:+.4f})"


def _on_selected(
    logged: LoggedEvents, selected: Events, max_users: int | None
) -> Validation | None:
    """Validates on the rows of validation.select. Returns None if they leave nothing to learn from."""
    training = without_selected(logged.log, selected)
    log = logged.log
    if shared := int((~training).sum()):
        if not log.histories.weights[training].any():
            emit(
                Notice("validation.select returns the training's own rows, so a part is held out.")
            )
            return None
        text = f"{count_of(shared, 'event')} of the query are in validation.select too"
        emit(Notice(f"{text}. They are kept out of the validated fit."))
        log = logged.part(training)
    held_out = HeldOut.of_selected(log, selected)
    if held_out is None:
        raise Error("validation.select returned no positive rows. Check its filters and joins.")
    held_out = held_out.sample(max_users or len(held_out))
    emit(Notice(f"Validating on validation.select: {_size_of(held_out)}."))
    _report_repeats(log, held_out.share_of_repeats, "count as misses")
    return Validation(held_out, training, split=None)


def _size_of(held_out: HeldOut) -> str:
    return f"{count_of(len(held_out.wanted.items), 'event')} of {count_of(len(held_out), 'user')}"


def _report_repeats(log: EventLog, share: float, fate: str) -> None:
    """Reports the share of held-out repeats. `fate` says what becomes of them if lists exclude them."""
    text = f"{share:.0%} of the held-out events are repeats of a user's own items."
    if log.columns.repeat:
        emit(Notice(text))
    elif share >= _MANY_REPEATS:
        advice = "To list them, set model.repeat = true."
        emit(Notice(f"{text} No list holds those, so they {fate}. {advice}"))
