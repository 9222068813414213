"""Implements train.negatives: adds drawn negative rows to a file of positive ones.

A negative is a positive row with another item in it. Items are drawn by popularity, or with
train.negatives_from among the candidates of a stored model, the *first stage*. A model that learns
from the result is a *ranker*. *Signals* are statistics of the first stage's events that it may read
too. The *goal* is the kind of event that the first stage predicts, such as a purchase.
"""

import uuid
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sqlrec_runtime.catalog.loading import load_list_model
from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.id_table import IdTable
from sqlrec_runtime.data.values import floats, plain, reading
from sqlrec_runtime.errors import Error, count_of
from sqlrec_runtime.recommending.event_reading import liked_goals
from sqlrec_runtime.recommending.events import Events
from sqlrec_runtime.recommending.negatives import Interactions, Pairs
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.columns import Label
from sqlrec_runtime.spec.events import Notice, Started
from sqlrec_runtime.spec.lists.event_columns import EventColumns, ranker_ids
from sqlrec_runtime.spec.lists.rules import SIGNAL_PREFIX
from sqlrec_runtime.spec.models.column_policy import first_stage_features
from sqlrec_runtime.spec.models.list_checks import require_log
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.values.names import ColumnNames
from sqlrec_runtime.store.references import ModelRef
from sqlrec_runtime.tasks.training.first_stage import examples_among_candidates
from sqlrec_runtime.tasks.training.journal import Journal
from sqlrec_runtime.tasks.training.recipe import Recipe


def with_negatives(
    recipe: Recipe, settings: TrainSettings, inputs: list[str], journal: Journal | None
) -> list[str]:
    """Writes a file with negatives for each of `inputs`, and returns the new files' names.

    A job that resumes keeps the files that it drew before.
    """
    outputs = [f"{Path(each).stem}_with_negatives.parquet" for each in inputs]
    were_drawn = journal is not None and journal.recall("drawn")
    for source, target in zip(inputs, map(recipe.job.folder.joinpath, outputs), strict=True):
        if not (were_drawn and target.exists()):
            _draw(recipe, settings, Dataset(recipe.job.folder / source), target)
    if journal is not None:
        journal.note("drawn", value=True)
    _add_signal_features(recipe, settings, recipe.job.folder / outputs[0])
    return outputs


def _add_signal_features(recipe: Recipe, settings: TrainSettings, examples: Path) -> None:
    """Adds a feature for each column of train.signals, unless a warm start has inherited them.

    Which signals there are depends on the first stage's events, so the program cannot list them.
    """
    is_inherited = any(each.column.startswith(SIGNAL_PREFIX) for each in recipe.features)
    if not settings.negatives.signals or is_inherited:
        return
    columns = [name for name in pq.read_schema(examples).names if name.startswith(SIGNAL_PREFIX)]
    recipe.features = recipe.features + first_stage_features(columns, settings)


def _draw(recipe: Recipe, settings: TrainSettings, dataset: Dataset, target: Path) -> None:
    """Writes the dataset's rows with their negatives to `target`."""
    emit(Started("Drawing negatives"))
    count = settings.negatives.negatives or 1
    source = settings.negatives.negatives_from
    random = np.random.default_rng(settings.train.seed)
    model = None
    if source is None:
        ids = ranker_ids(recipe.features, recipe.sides)
        user_columns = ", ".join(ids.user)
        item_columns = ", ".join(ids.item)
        emit(Notice(f"A user is each {user_columns}, and an item each {item_columns}."))
    else:
        ref = ModelRef.parse(source)
        store = recipe.job.store(ref.store) if ref.store else recipe.models
        model = store.load(ref, load_list_model)
        ids = require_log(model.stored.metadata, "train.negatives_from")
    events = _read(recipe, _rows_to_learn_from(recipe, dataset, ids), ids)
    if model is None:
        items = events.item_ids
        examples = events.drawn_by_popularity(count, random)
    else:
        items, examples = examples_among_candidates(recipe, model, events, settings, random)
    tables = _tables(recipe.label, events, items, examples)
    first = next(tables)
    # The draft has a unique name, since the workers of a cluster may share the folder.
    draft = target.with_suffix(f".{uuid.uuid4().hex}")
    with pq.ParquetWriter(draft, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)
    draft.replace(target)


def _rows_to_learn_from(recipe: Recipe, dataset: Dataset, ids: EventColumns) -> pa.Table:
    """All rows, or only the goal events if they have the first stage's kinds and no label."""
    rows = dataset.table()
    has_kinds = ids.kind is not None and dataset.columns.find(ids.kind)
    if not has_kinds or any(map(dataset.columns.find, recipe.label.columns)):
        return rows
    is_goal = liked_goals(rows, ids, Label("", "retrieval"))
    if not is_goal.all():
        text = f"By their {ids.kind}, {is_goal.sum():,} of {count_of(len(rows), 'row')} are goal events"
        emit(Notice(f"{text} of the first stage. The ranker learns from those."))
    return rows.filter(is_goal)


def _read(recipe: Recipe, rows: pa.Table, ids: EventColumns) -> Interactions:
    """Reads the rows as interactions. A positive row has the positive class, or a label above 0."""
    label = recipe.label
    names = ColumnNames(rows.column_names)
    user = list(names.bind_all(ids.user).values())
    item = list(names.bind_all(ids.item).values())
    item_attributes = list(names.bind_all(recipe.sides["item"]).values())
    columns = EventColumns(
        user=user, item=item, listed=item, time=recipe.time_column, date_order=recipe.date_order
    )
    # A label without classes is a number. It is left out here, and read as the weights below.
    parsed = Events.read(rows, columns, label if label.classes else replace(label, column=""))
    rows = parsed.rows
    weights = parsed.weights
    numeric_label = None if label.classes else names.find(label.column)
    if numeric_label:
        with reading(numeric_label, rows[numeric_label], "numbers"):
            weights = floats(rows[numeric_label])
    events = Interactions.of(
        rows, weights > 0, parsed.times, parsed.day, user, item, item_attributes
    )
    if not events.is_positive.any():
        raise Error(
            "No positive row has both a user and an item. Check the query's filters and joins."
        )
    if dropped := len(rows) - len(events.rows):
        emit(
            Notice(f"Left out {count_of(dropped, 'row')} without a user or an item.", warning=True)
        )
    return events


def _tables(
    label: Label, events: Interactions, items: IdTable, examples: Iterator[Pairs]
) -> Iterator[pa.Table]:
    """Yields each batch of examples as a table with the query's columns and the label.

    Real rows get their item's latest attributes, as drawn rows do. Otherwise the model could tell
    them apart by their older values.
    """
    drawn_count = 0
    for rows, numbers, is_drawn, added in examples:
        columns = {name: events.rows[name].take(rows) for name in events.rows.column_names}
        columns |= {name: items.table[name].take(numbers) for name in items.table.column_names}
        is_positive = events.is_positive[rows] & ~is_drawn
        if label.classes:
            columns[label.column] = pa.array(label.classes).take(is_positive.astype(np.int8))
        else:
            grades = floats(plain(columns[label.column])) if label.column in columns else 1.0
            columns[label.column] = np.where(is_drawn, 0.0, grades)
        drawn_count += int(is_drawn.sum())
        yield pa.table(columns | added)
    if not drawn_count:
        raise Error(
            "There are no negatives to draw: these users have every item. "
            "Name the ids first FOR user and FOR item, or select more items."
        )
