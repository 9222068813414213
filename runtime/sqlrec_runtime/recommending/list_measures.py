"""Measures the lists that a model serves, against rows of held-out pairs."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.id_table import fingerprints, first_rows_of
from sqlrec_runtime.errors import Error, count_of
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.lists import Clauses, Lister
from sqlrec_runtime.recommending.metrics import ListMeasures
from sqlrec_runtime.recommending.retrievers import Retriever, RowRetriever
from sqlrec_runtime.reporting import Meter, emit
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.lists.event_columns import side_columns
from sqlrec_runtime.spec.lists.rules import RETRIEVAL_COLUMNS
from sqlrec_runtime.spec.values.names import ColumnNames


def measure_lists(
    model: Retriever,
    pairs: pa.Table,
    clauses: Clauses,
    names: Sequence[str],
    group: list[str] | None = None,
    known: EventLog | None = None,
) -> ListMeasures:
    """A user is each value of `group`, or else of the model's id. They are in their rows' order."""
    assert model.columns is not None
    firsts, who = first_rows_of(fingerprints(pairs, group or model.columns.user, model.id_rule))
    columns = ColumnNames(pairs.column_names)
    own = [*side_columns(model.stored.metadata.features, "user"), *(group or ())]
    own += _read_later(model, pairs, clauses, known, firsts[who])
    users = pairs.select(list(dict.fromkeys(filter(None, map(columns.find, own))))).take(firsts)
    lister = Lister(model, clauses, users, known, each_once=True)
    count, wanted = len(lister.catalog.items), lister.places(pairs)
    if len(absent := np.flatnonzero(wanted < 0)):
        others = fingerprints(pairs.take(absent), model.columns.item, model.id_rule)
        wanted[absent] = count + np.unique(others, return_inverse=True)[1]
        if len(absent) > len(pairs) / 2:
            text = f"{model.stored} cannot list the items of {count_of(len(absent), 'row')}"
            emit(Notice(f"{text} of {len(pairs):,}. They count as misses.", warning=True))
    had, width = lister.users()[1], np.int64(count + len(pairs))
    repeats = int(np.isin(who * width + wanted, had.rows * width + had.items).sum())
    if repeats > len(pairs) / 2:
        text = (
            f"In {count_of(repeats, 'row')} of {len(pairs):,}, the item is the user's own, which "
            f"{model.stored} does not list. Test on later events, or set recommend.repeat = true."
        )
        emit(Notice(text, warning=True))
    shares = np.zeros(count, np.float32)
    if lister.known is not None:
        shares = np.append(lister.known.shares, 0)[lister.known.items.numbers(lister.catalog.items)]
    measures = ListMeasures(names, Histories.of(who, wanted, len(users)), shares)
    meter = Meter("Recommending", len(users))
    for rows, items, _ in lister.lists(measures.depth):
        measures.add(rows, items)
        meter.advance(len(rows))
    lister.report(lister.findings())
    return measures


def _read_later(
    model: Retriever, pairs: pa.Table, clauses: Clauses, known: EventLog | None, firsts: np.ndarray
) -> list[str]:
    """The users' columns that the ranker and the rules read. `firsts` is each row's user's first."""
    read = clauses.rules.names
    if clauses.ranker is not None:
        read |= {name.lower() for name in clauses.ranker.stored.metadata.columns}
    logs = filter(None, (model.log, known if isinstance(model, RowRetriever) else None))
    tables: list[pa.Table] = [
        *(log.items.table for log in logs),
        *[clauses.items] * isinstance(clauses.items, pa.Table),
    ]
    read -= {
        "score",
        *RETRIEVAL_COLUMNS,
        *(name.lower() for each in tables for name in each.column_names),
    }
    names = [name for name in pairs.column_names if name.lower() in read]
    for name in (each for each in names if not pa.types.is_nested(pairs[each].type)):
        if not np.array_equal(keys := fingerprints(pairs, [name], model.id_rule), keys[firsts]):
            raise Error(
                f"{name} differs among the rows of one user, who gets one list. If it is the item's, "
                "select it in FROM (items). Else give each user one value."
            )
    return names
