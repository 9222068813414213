"""What the tasks that make or measure recommendation lists share.

The *clauses* of a statement are FROM (the items to choose from), GIVEN (users' events), EXCEPT
(pairs to leave out), THEN (a model that ranks again) and the recommend.* rules. A model's *log* is
the items and the users' events that it stores. The *goal* is the kind of event that it predicts,
such as a purchase.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pyarrow as pa

from sqlrec_runtime.catalog.checks import check_ranker
from sqlrec_runtime.catalog.loading import load_list_model
from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.errors import Error, listing
from sqlrec_runtime.recommending.clauses import Clauses
from sqlrec_runtime.recommending.event_reading import liked_goals, refuse_misnamed_columns
from sqlrec_runtime.recommending.history import EventTable
from sqlrec_runtime.recommending.models import ListModel, RowModel
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.events import Notice, Started
from sqlrec_runtime.spec.lists.event_columns import side_columns
from sqlrec_runtime.spec.lists.rules import Rules
from sqlrec_runtime.spec.options.groups import statement_settings
from sqlrec_runtime.spec.options.verbs import RecommendOptions
from sqlrec_runtime.spec.values.names import ColumnNames
from sqlrec_runtime.store.references import ModelRef
from sqlrec_runtime.store.store import open_store
from sqlrec_runtime.tasks.job import Job


def open_list_model(store: str, model: str, label: str | None = None) -> ListModel:
    """Loads a stored version for making lists. `label` is the one to rank by, if it has several."""
    emit(Started("Loading the model"))
    return open_store(store).load(ModelRef.parse(model), lambda each: load_list_model(each, label))


def read_clauses(job: Job, verb: str, options: Mapping[str, Any], *files: str | None) -> Clauses:
    """Reads a statement's clauses.

    `files` are the Parquet files of FROM, GIVEN and EXCEPT, with None for a clause that is absent.
    """
    items, given, seen = (None if f is None else Dataset(job.folder / f).table() for f in files)
    settings = statement_settings(verb, RecommendOptions, options)
    rules = Rules.read(verb, options)
    return Clauses(items, given, seen, settings.repeat, rules, adds_given=settings.adds_given)


def open_ranker(ranker: Sequence[str] | None, label: str | None) -> RowModel | None:
    """Loads and checks the model after THEN, which `ranker` gives as (name, store)."""
    if ranker is None:
        return None
    name, store = ranker
    model = open_list_model(store, name, label)
    check_ranker(model.stored.metadata, label)
    return cast(RowModel, model)


def wanted_rows(
    models: Sequence[ListModel], rows: pa.Table, label_column: str | None = None
) -> np.ndarray:
    """The numbers of the rows that a good list should contain.

    These name a user and an item, and are a liked goal event for every one of the models. So all
    models are judged on the same rows, even if only one was trained with a LABEL.

    Raises an Error if there are none.
    """
    if label_column is None:
        _require_the_deciding_label(models, rows)
    is_wanted = np.ones(len(rows), bool)
    for model in models:
        if model.columns is None:
            continue
        metadata = model.stored.metadata
        # Measuring reads no weight, and needs no time, so only the other columns can be misnamed.
        columns = model.columns.model_copy(update={"time": None, "weight": None})
        if label_column is None:
            refuse_misnamed_columns(rows, columns, metadata, "The query")
        label = metadata.label
        if label_column and label.column:
            label = replace(label, column=label_column)
        is_wanted &= liked_goals(rows, model.columns, label)
    if not is_wanted.any():
        kinds = (kind for each in models if each.columns for kind in each.columns.kinds)
        goals = dict.fromkeys(kind.name for kind in kinds if kind.role == "goal")
        row = f"row of the kind {listing(goals)}" if goals else "row"
        raise Error(
            f"The query has no positive {row} with a user and an item. Check its filters and joins."
        )
    return np.flatnonzero(is_wanted)


def _require_the_deciding_label(models: Sequence[ListModel], rows: pa.Table) -> None:
    """Requires the label's column in the rows if only some of the models were trained with one.

    If disliked rows counted as wanted, the model that was trained without the label would win.
    """
    labels = [model.stored.metadata.label.column for model in models]
    if all(labels) or not any(labels):
        return
    for model, label in zip(models, labels, strict=True):
        if label and not ColumnNames(rows.column_names).find(label):
            raise Error(
                f"Of these models only some were trained with LABEL {label}, such as {model.stored}, "
                f"so the rows must say which are liked. Select {label} or, if all are, add true AS {label}."
            )


def clauses_for_measuring(
    model: ListModel, models: Sequence[ListModel], clauses: Clauses, rows: pa.Table
) -> Clauses:
    """Completes the clauses for measuring a model that stores no events.

    Such a model borrows the events of another among `models`. If none has any, a model of rows
    ranks only the items that occur in `rows`.
    """
    if model.log is not None and model.log.keeps_events:
        return clauses
    logs = (each.log for each in models if each.log is not None and each.log.keeps_events)
    log = next(logs, None)
    if log is not None:
        lacks_items = clauses.items is None and model.log is None
        items = log.items.table if lacks_items else clauses.items
        return replace(clauses, items=items, borrowed=EventTable.of_log(log))
    has_what_it_needs = model.log is not None and clauses.given is not None
    if not isinstance(model, RowModel) or clauses.items is not None or has_what_it_needs:
        return clauses
    if clauses.seen is None:
        emit(
            Notice(
                f"{model.stored} keeps no events, so only the items of these rows are ranked, and a "
                "user's own are not left out. To measure lists as they are served, add FROM (items) "
                "EXCEPT (events)."
            )
        )
    columns = {name.lower() for name in side_columns(model.stored.metadata.features, "item")}
    items = rows.select([name for name in rows.column_names if name.lower() in columns])
    # With no events to say what a user has already, lists must be allowed to repeat those items.
    return replace(clauses, items=items, repeat=True)
