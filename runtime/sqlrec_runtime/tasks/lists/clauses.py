"""What the tasks that make lists share: their clauses, and whose events they go by."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.id_table import fingerprints
from sqlrec_runtime.errors import Error
from sqlrec_runtime.families.base import load_retriever
from sqlrec_runtime.recommending.events import EventLog, Events
from sqlrec_runtime.recommending.lists import Clauses
from sqlrec_runtime.recommending.retrievers import Retriever, RowRetriever
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.columns import Label
from sqlrec_runtime.spec.events import Notice, Started
from sqlrec_runtime.spec.lists.checks import check_ranker
from sqlrec_runtime.spec.lists.event_columns import side_columns
from sqlrec_runtime.spec.lists.rules import Rules
from sqlrec_runtime.spec.options.groups import statement_settings
from sqlrec_runtime.spec.options.verbs import RecommendOptions
from sqlrec_runtime.store.references import ModelRef
from sqlrec_runtime.store.store import open_store
from sqlrec_runtime.tasks.job import Job


def open_retriever(store: str, model: str, label: str | None = None) -> Retriever:
    emit(Started("Loading the model"))
    return open_store(store).load(ModelRef.parse(model), lambda each: load_retriever(each, label))


def pinned(store: str, model: str) -> str:
    """The model's name with its present version, so that all processes load the same."""
    return str(open_store(store).open(ModelRef.parse(model)))


def read_clauses(job: Job, verb: str, options: Mapping[str, Any], *files: str | None) -> Clauses:
    """`files` are those of FROM, GIVEN and EXCEPT."""
    items, given, seen = (None if f is None else Dataset(job.folder / f).table() for f in files)
    repeat = statement_settings(verb, RecommendOptions, options).repeat
    return Clauses(items, given, seen, repeat, rules=Rules.read(verb, options))


def open_ranker(ranker: Sequence[str] | None, label: str | None) -> RowRetriever | None:
    """`ranker` is the model after THEN, with its store."""
    if ranker is None:
        return None
    found = open_retriever(ranker[1], ranker[0], label)
    check_ranker(found.stored.metadata, label)
    return cast(RowRetriever, found)


def wanted_rows(model: Retriever, rows: pa.Table, label: Label) -> np.ndarray:
    """The rows that name a user and an item, and are positive if they have the label."""
    assert model.columns is not None
    columns = model.columns.model_copy(update={"time": None, "weight": None})
    is_wanted = Events.read(rows, columns, label).weights > 0
    for names in (columns.user, columns.item):
        is_wanted &= fingerprints(rows, names) != 0
    if not is_wanted.any():
        raise Error(
            "The query has no positive row with a user and an item. Check its filters and joins."
        )
    return np.flatnonzero(is_wanted)


def first_with_events(models: Sequence[Retriever]) -> EventLog | None:
    return next((m.log for m in models if m.log is not None and m.log.keeps_events), None)


def for_measuring(
    model: Retriever, known: EventLog | None, clauses: Clauses, rows: pa.Table
) -> Clauses:
    """Two towers with no events to go by are ranked among the rows' own items."""
    if known is not None or not isinstance(model, RowRetriever) or clauses.items is not None:
        return clauses
    if model.log is not None and clauses.given is not None:
        return clauses
    if clauses.seen is None:
        emit(Notice(unserved_text(str(model.stored))))
    wanted = {name.lower() for name in side_columns(model.stored.metadata.features, "item")}
    return replace(
        clauses, items=rows.select([n for n in rows.column_names if n.lower() in wanted])
    )


def unserved_text(model: str) -> str:
    return (
        f"{model} keeps no events, so only the items of these rows are ranked, and a user's own are "
        "not left out. To measure lists as they are served, add FROM (items) EXCEPT (events)."
    )
