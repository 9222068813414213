"""Computes the result of SHOW EXPERIMENT from the logged lists and events.

In a split, each user gets the lists of one arm, the control or the treatment. The metrics are each
user's count of every kind of event, and the sum of their events' values. In interleaving, each user
gets a merged list, and the arm whose items drew more of their events wins that user.

The work is done in DuckDB, on the tables that `logged.py` makes and describes. A kind's role (goal,
evidence, undo or dislike) is the one that the control model gave it.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import duckdb
import pyarrow as pa

from sqlrec_runtime.errors import count_of, listing, suggest
from sqlrec_runtime.experiments.assignment import CONTROL, TREATMENT
from sqlrec_runtime.experiments.comparison import (
    WINS,
    Comparison,
    Design,
    compare_arms,
    compare_wins,
)
from sqlrec_runtime.experiments.logged import add_users, copy_log
from sqlrec_runtime.experiments.moments import Moments
from sqlrec_runtime.experiments.sum_query import Column, Metric, Question
from sqlrec_runtime.experiments.sums import add_up
from sqlrec_runtime.live.store import LiveStore
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.lists.event_columns import kind_name
from sqlrec_runtime.spec.options.declaration import OptionError
from sqlrec_runtime.spec.options.experiments import MAX_METRICS, ResultOptions
from sqlrec_runtime.spec.values.names import ColumnNames
from sqlrec_runtime.store.experiments import Experiment

VALUE = "value"  # The metric that sums the events' values
LISTS = "lists"  # How many lists a user got. It is a metric only if it is asked for.
_NO_KIND = "goal"  # For an event without a kind, if the model has no kinds either
# The advice for when the arms' sizes do not fit their planned shares
_IF_BROKEN = (
    "Check that every server logs to this live store, and that neither arm's requests time out."
)


@dataclass(frozen=True)
class Outcome:
    """Compares the arms of one experiment. It creates tables in `database`, so use it only once."""

    experiment: Experiment
    options: ResultOptions
    database: duckdb.DuckDBPyConnection

    def read(self, store: LiveStore | None, version_now: int | None) -> Comparison:
        """Copies the experiment's rows from the live store, and compares the arms.

        `version_now` is the version that the control's alias names now, or None if the experiment
        has stopped.
        """
        if self.experiment.method == "interleave":
            self._refuse_other_metrics()
        copy_log(store, self.experiment, self.database)
        return self.compare(version_now)

    def compare(self, version_now: int | None) -> Comparison:
        """As `read`, for a database that already has the tables `lists` and `events`."""
        add_users(self.experiment, self.database)
        counts_by_metric = self._map_kinds_to_metrics()
        if self.experiment.method == "interleave":
            comparison = self._compare_interleaving()
        else:
            comparison = self._compare_split(counts_by_metric)
        return replace(comparison, notes=[*self._notes(version_now), *comparison.notes])

    def _refuse_other_metrics(self) -> None:
        for option, is_given in (
            ("compare.metrics", self.options.metrics not in (None, [WINS])),
            ("compare.per", self.options.per is not None),
        ):
            if is_given:
                message = f"Interleaving has one metric, {WINS}. Leave {option} out."
                raise OptionError(option, message, in_value=False)

    def _map_kinds_to_metrics(self) -> Counter[str]:
        """Makes the table `kinds`, which maps each logged kind of event to its metric.

        Its column `is_welcome` is false for undoing and disliking. Returns each metric's count of
        events since the users' first lists.
        """
        rows = self._rows("SELECT kind, count(*) FILTER (counts) FROM user_events GROUP BY kind")
        roles = self.experiment.kinds
        goal = next((name for name, role in roles.items() if role == "goal"), _NO_KIND)
        names = [goal if kind is None else kind_name(kind) for kind, _ in rows]
        kinds = {
            "kind": pa.array([kind for kind, _ in rows], pa.string()),
            "metric": pa.array(map(_metric_of, names), pa.string()),
            "is_welcome": pa.array(
                [roles.get(name) not in ("undo", "dislike") for name in names], "bool"
            ),
        }
        self.database.from_arrow(pa.table(kinds)).create("kinds")
        counts = Counter(dict.fromkeys(map(_metric_of, [goal, *roles]), 0))
        for name, (_, count) in zip(names, rows, strict=True):
            counts[_metric_of(name)] += count
        return counts

    def _compare_split(self, counts_by_metric: Counter[str]) -> Comparison:
        """Compares the arms of a split.

        The metrics are those of compare.metrics, or else the goals, the commonest kinds and the
        value.
        """
        offered = [*sorted(counts_by_metric), VALUE, LISTS]
        per = self.options.per and _find_metric("compare.per", self.options.per, offered)
        goals = [_metric_of(name) for name, role in self.experiment.kinds.items() if role == "goal"]
        commonest = (name for name, count in counts_by_metric.most_common() if count)
        kind_metrics = list(dict.fromkeys([*goals, *commonest]))
        names = [
            metric for metric in [*sorted(kind_metrics[: MAX_METRICS - 1]), VALUE] if metric != per
        ]
        if self.options.metrics is not None:
            names = [
                _find_metric("compare.metrics", metric, offered) for metric in self.options.metrics
            ]
        elif not names:
            names = [LISTS]
        units, moments = self._sums(list(dict.fromkeys(names)), per)
        assert self.experiment.share is not None
        shares = {CONTROL: 1 - self.experiment.share, TREATMENT: self.experiment.share}
        design = Design(shares, CONTROL, self.options.final, "user", _IF_BROKEN)
        comparison = compare_arms(units, moments, design)
        if self.options.metrics is None and len(kind_metrics) >= MAX_METRICS:
            comparison.warn(
                f"Of {len(kind_metrics):,} kinds of event, these are the commonest. "
                "compare.metrics names others."
            )
        return comparison

    def _sums(
        self, names: list[str], per: str | None
    ) -> tuple[dict[str, int], dict[str, dict[str, Moments]]]:
        """Returns each arm's count of users, and the moments by metric and arm.

        `per` is the metric to divide the others by. An arm with no users yet is there too.
        """
        distinct_names = dict.fromkeys(filter(None, [*names, per]))
        numbers = {name: number for number, name in enumerate(distinct_names)}
        self._add_up_each_user(list(numbers))

        def during(name: str) -> Column:
            return Column(name, f"during_{numbers[name]}")

        # Where a metric is rare, a user's other events say more about it than its own past does.
        activity = Column("events", "all_before")
        metrics = [
            Metric(
                during(name),
                during(per) if per else None,
                (Column(name, f"before_{numbers[name]}"), activity),
            )
            for name in names
        ]
        sums = add_up(self._rows, Question("each_user", Column("arm", "arm"), metrics))
        nobody = Moments.of_no_units()
        units = {arm: sums.units.get(arm, 0) for arm in (CONTROL, TREATMENT)}
        moments = {
            name: {arm: by_arm.get(arm, nobody) for arm in (CONTROL, TREATMENT)}
            for name, by_arm in sums.metrics.items()
        }
        return units, moments

    def _add_up_each_user(self, names: list[str]) -> None:
        """Makes the table `each_user`, with the columns during_N and before_N for the Nth metric.

        A user with no events has zeros.
        """
        columns = ["any_value(arm) AS arm", "count(*) FILTER (is_before)::DOUBLE AS all_before"]
        kinds: list[str] = []  # The query's parameters, $1 and so on
        for number, name in enumerate(names):
            if name == LISTS:
                during = "any_value(lists)"
                before = "0"
            else:
                if name == VALUE:
                    amount = "value"
                else:
                    kinds.append(name)
                    amount = f"(metric = ${len(kinds)})::INTEGER"
                during = f"coalesce(sum({amount}) FILTER (counts), 0)"
                before = f"coalesce(sum({amount}) FILTER (is_before), 0)"
            columns += [
                f"{during}::DOUBLE AS during_{number}",
                f"{before}::DOUBLE AS before_{number}",
            ]
        self.database.execute(
            f"""CREATE TABLE each_user AS SELECT {", ".join(columns)}
            FROM users LEFT JOIN (
                FROM user_events JOIN kinds ON user_events.kind IS NOT DISTINCT FROM kinds.kind
            ) USING (user_id)
            GROUP BY user_id""",
            kinds,
        )

    def _compare_interleaving(self) -> Comparison:
        """Credits each welcome event to the arm that picked its item, and counts each arm's users won."""
        # An event that names no list goes to the last list that showed its item. That list must
        # surely be earlier, or an arm would win by listing what the user has just opened.
        ((control_wins, treatment_wins),) = self._rows(f"""
            WITH placed AS (
                SELECT user_id, request_id, time, unnest(items) AS item_id, unnest(item_arms) AS arm
                FROM lists
            ), welcome AS (
                FROM user_events JOIN kinds ON user_events.kind IS NOT DISTINCT FROM kinds.kind
                WHERE is_welcome
            ), credited AS (
                SELECT user_id, arm FROM welcome JOIN placed USING (user_id, item_id, request_id)
                UNION ALL
                SELECT e.user_id, arm FROM (FROM welcome WHERE request_id IS NULL) e
                ASOF JOIN placed p ON p.user_id = e.user_id AND p.item_id = e.item_id AND p.time <= e.happened
            ), leads AS (
                SELECT count(*) FILTER (arm = '{TREATMENT}') - count(*) FILTER (arm = '{CONTROL}') AS lead
                FROM credited GROUP BY user_id
            )
            SELECT count(*) FILTER (lead < 0), count(*) FILTER (lead > 0) FROM leads""")
        ((users,),) = self._rows("SELECT count(*) FROM users")
        wins = {CONTROL: control_wins, TREATMENT: treatment_wins}
        return compare_wins(wins, users, self.options.final)

    def _notes(self, version_now: int | None) -> list[Notice]:
        """Returns notes on what weakens the result: no lists, failed treatments, or a moved control."""
        experiment = self.experiment
        ((lists, treated_lists, failures),) = self._rows(
            f"SELECT count(*), count(*) FILTER (arm != '{CONTROL}'), sum(treatment_failed) FROM lists"
        )
        notes = []
        if not lists:
            text = (
                f"No list of {experiment.name} has been logged. That takes a request with a user for "
                f"{experiment.control}, to a server with --live and this live store."
            )
            notes.append(Notice(text))
        if failures:
            effect = "its own effect may be larger than it seems here"
            if failures == treated_lists:
                effect = "it has not been tested at all"
            text = (
                f"The treatment failed for {failures:,} of its {count_of(treated_lists, 'list')}, and "
                f"the server's log says why. Those users got the control's list and still count, so {effect}."
            )
            notes.append(Notice(text, warning=True))
        if text := self._alias_warning(version_now):
            notes.append(Notice(text, warning=True))
        return notes

    def _alias_warning(self, version_now: int | None) -> str:
        """Returns a warning if the control's alias has named several versions, or else an empty text."""
        experiment = self.experiment
        served = self._rows(
            f"SELECT version FROM lists WHERE arm != '{TREATMENT}' GROUP BY version ORDER BY min(time)"
        )
        versions = [experiment.first_version, *(version for (version,) in served), version_now]
        first, *later = dict.fromkeys(filter(None, versions))
        if not later:
            return ""
        text = (
            f"{experiment.control} has moved during the experiment. The control was version {first} "
            f"at first, and later {listing(later)}."
        )
        control, treatment, *_ = experiment.models
        if treatment.name == control.name and treatment.version in later:
            text += f" {treatment} is also the treatment's version, which hides the difference."
        return text

    def _rows(self, query: str) -> Sequence[Sequence[Any]]:
        return self.database.execute(query).fetchall()


def _metric_of(kind: str) -> str:
    """Returns the name of the metric that counts a kind. It avoids the names of the built-in metrics."""
    return f"{kind} events" if kind in (VALUE, LISTS) else kind


def _find_metric(option: str, name: str, offered: list[str]) -> str:
    """Returns the offered metric that an option's `name` means, or raises an OptionError."""
    metric = ColumnNames(offered).find(kind_name(name))
    if metric is None:
        raise OptionError(option, f"No event has had the kind {name}.{suggest(name, offered)}")
    return metric
