"""Sets up the making of lists for a statement: TO RECOMMEND, TO EVALUATE, or TO PREDICT.

It turns the statement's clauses into a pipeline, and its rows into the pipeline's queries. A query
is a user or, with SIMILAR, an item. It also warns of users and items that the model does not know.

An item's *place* is its position in the ItemIndex, which holds the items that may be listed.
"""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.id_table import fingerprints, first_rows_of
from sqlrec_runtime.errors import count_of
from sqlrec_runtime.pacing import give_way
from sqlrec_runtime.recommending.building import build_pipeline, history_reader
from sqlrec_runtime.recommending.candidates import Candidates
from sqlrec_runtime.recommending.event_reading import (
    given_events,
    refuse_misnamed_columns,
    warn_of_odd_rows,
)
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.history import EventTable, joined, similar_queries
from sqlrec_runtime.recommending.models import ListModel, RowModel
from sqlrec_runtime.recommending.seen import seen_pairs
from sqlrec_runtime.recommending.sources import Queries
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.scoring.findings import Findings
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.lists.rules import Rules
from sqlrec_runtime.spec.models.list_checks import ListRequirements
from sqlrec_runtime.spec.options.verbs import Repeat

# The notice about users without known events (strangers) is a warning only if their count is above
# this, and above half of all users.
_FEW_USERS = 9


@dataclass(frozen=True)
class Clauses:
    """FROM, GIVEN, EXCEPT, THEN and the recommend.* options."""

    items: pa.Table | None = None  # FROM: the items that lists may hold
    given: pa.Table | None = None  # GIVEN: the users' events
    seen: pa.Table | None = None  # EXCEPT: pairs of a user and an item that must not be listed
    repeat: Repeat | None = None  # recommend.repeat: whether a user's own items may be listed
    rules: Rules = field(default_factory=Rules)
    ranker: RowModel | None = None  # THEN: a model that scores the candidates a second time
    borrowed: EventTable | None = None  # Another model's events, for one that keeps none
    adds_given: bool = False  # Whether GIVEN adds to the stored events, rather than replacing them

    @property
    def asked(self) -> ListRequirements:
        """Which clauses are present, for the checks of what a model can do."""
        return ListRequirements(
            items=self.items is not None,
            given=self.given is not None,
            seen=self.seen is not None,
            repeat=self.repeat,
            reorders=bool(self.ranker or self.rules.any),
        )


class StatementLists:
    """The pipeline of one statement, and the means to make its queries and to report on them.

    `asking` is the schema of the statement's rows. Those are users or, if `similar`, the items for
    which similar ones are sought.
    """

    def __init__(
        self, model: ListModel, clauses: Clauses, asking: pa.Schema, similar: bool = False
    ) -> None:
        self._model = model
        self._clauses = clauses
        self._similar = similar
        self._counts: Counter[str] = Counter()
        sources = model.sources(clauses.items, () if similar else asking.names)
        self.items = sources.items
        prefix = "similar_" if similar else ""
        # The items' columns, under the names that they have in the result and in EXCEPT
        self.listed = self.items.rows.rename_columns(
            [prefix + name for name in self.items.rows.column_names]
        )
        self.history = history_reader(
            model, self.items, sources.new_items, clauses.repeat, clauses.borrowed
        )
        self._given = None
        if clauses.given is not None:
            assert model.columns is not None
            metadata = model.stored.metadata
            refuse_misnamed_columns(clauses.given, model.columns, metadata, "GIVEN")
            events = given_events(clauses.given, model.columns, metadata.label)
            as_table = EventTable.to_add if clauses.adds_given else EventTable.of_events
            self._given = as_table(events, model.columns, model.log)
        source = sources.chosen(similar)
        context = self._completed(asking.empty_table()).schema
        self.pipeline = build_pipeline(
            model, sources, source, clauses.rules, clauses.ranker, context, prefix
        )

    def queries(self, asking: pa.Table) -> Queries:
        """Turns rows of the statement into queries, with their histories and the pairs of EXCEPT."""
        rows = self._completed(asking)
        queries = similar_queries(rows, self.items) if self._similar else self._of_users(rows)
        seen = self._clauses.seen
        if seen is None:
            return queries
        owners, seen_rows = seen_pairs(
            asking, self.listed, seen, self._model.log, self._model.id_rule
        )
        excepted = Histories.of(owners, self.items.places_of_rows(seen_rows), len(rows))
        return replace(queries, left_out=joined([queries.left_out, excepted], len(rows)))

    def findings(self) -> Findings:
        """Returns the counts of unknown users and values since the last call, and resets them."""
        tallies = {"model": self.pipeline.source.take_tally()}
        if (ranker := self.pipeline.ordering.ranker) is not None:
            tallies["ranker"] = ranker.take_tally()
        findings = Findings(self._counts, tallies)
        self._counts = Counter()
        return findings

    def report(self, findings: Findings) -> None:
        """Emits the notices for these findings, which may be the sum of several processes'."""
        self._model.check_items(self.items)
        self.pipeline.source.report(findings.tally("model"))
        if (ranker := self.pipeline.ordering.ranker) is not None:
            ranker.report(findings.tally("ranker"))
        self._report_unknown_given()
        if strangers := findings.counts["strangers"]:
            users = findings.counts["users"]
            fallback = "no list" if self.history.repeat == "only" else self._model.strangers_get
            text = (
                f"{self._model.stored} knows no events of {strangers:,} of the "
                f"{count_of(users, 'user')}, so they get {fallback}. Check their ids, or supply their "
                "events with GIVEN."
            )
            emit(Notice(text, warning=strangers > max(users / 2, _FEW_USERS)))

    def _completed(self, asking: pa.Table) -> pa.Table:
        """Adds the columns that the model reads and the rows lack, from those that it has stored."""
        if self._similar:
            return self._model.completed(asking, "item")
        return self._model.completed(asking, "user", self.items.rows.column_names)

    def _of_users(self, users: pa.Table) -> Queries:
        """Makes users' queries from their stored or given events, and counts the users who have none."""
        model = self._model
        has_events = self.history.stored is not None or self._given is not None
        if not has_events:
            model.check_without_events(self.history.repeat, self._clauses.seen is not None)
        if self._given is None:
            queries = self.history.queries(users)
        elif self._clauses.adds_given:
            stored = self.history.stored_of(users)
            queries = self.history.queries_adding(users, stored, self._given.added_for(users))
        else:
            queries = self.history.queries(users, self._given.of_users(users))
        if has_events and model.log is not None:
            self._counts["users"] += len(users)
            self._counts["strangers"] += int((queries.histories.lengths == 0).sum())
        return queries

    def _report_unknown_given(self) -> None:
        """Reports the rows of GIVEN whose time, kind or item the model cannot use."""
        given = self._clauses.given
        log = self._model.log
        if given is None or log is None:
            return
        warn_of_odd_rows(given, log.columns, "GIVEN")
        given = given.filter(fingerprints(given, log.items.names) != 0)
        if unknown := int((log.items.numbers(given) < 0).sum()):
            text = (
                f"{self._model.stored} does not know the item in {count_of(unknown, 'row')} of "
                f"GIVEN's {len(given):,}. Such a row counts only by the item's attributes, if it has "
                "any. If these items are not new, check their ids."
            )
            emit(Notice(text, warning=unknown > len(given) / 2))


def pair_scores(model: ListModel, rows: pa.Table) -> np.ndarray:
    """Returns the score that each row's item would have in its user's list, or NaN for a NULL item."""
    assert model.columns is not None
    first_rows, users = first_rows_of(fingerprints(rows, model.columns.user, model.id_rule))
    lists = StatementLists(model, Clauses(items=rows, repeat=True), rows.schema)
    queries = lists.queries(rows.take(first_rows))
    places = lists.items.places(rows)
    by_user = np.flatnonzero(places >= 0)  # The rows that have an item, sorted by their user
    by_user = by_user[np.argsort(users[by_user], kind="stable")]
    pairs = Candidates.unscored(users[by_user], places[by_user], len(queries))
    source = lists.pipeline.source
    scores = np.full(len(rows), np.nan)
    if not len(by_user):
        return scores
    for batch in lists.pipeline.batches(len(queries)):
        give_way()
        scored = by_user[pairs.starts[batch[0]] : pairs.starts[batch[-1] + 1]]
        scores[scored] = source.shown(source.score(queries.take(batch), pairs.take(batch)))
    return scores
