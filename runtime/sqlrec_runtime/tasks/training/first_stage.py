"""A ranker's examples among the candidates of a first stage that has not seen the answers."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sqlrec_runtime.catalog.loading import family_of
from sqlrec_runtime.catalog.models import find_model
from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.id_table import IdTable
from sqlrec_runtime.data.split import split_rows
from sqlrec_runtime.errors import Error, count_of
from sqlrec_runtime.families.base import RowFamily, Training
from sqlrec_runtime.families.events import EventFamily
from sqlrec_runtime.recommending.clauses import Clauses, StatementLists
from sqlrec_runtime.recommending.event_model import FitContext
from sqlrec_runtime.recommending.events import EventLog, Events
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.models import HistoryModel, ListModel, RowModel
from sqlrec_runtime.recommending.negatives import Interactions, Pairs
from sqlrec_runtime.recommending.tower_events import extended_log
from sqlrec_runtime.reporting import Meter, emit
from sqlrec_runtime.spec.columns import Label
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.lists.event_columns import side_columns
from sqlrec_runtime.spec.lists.rules import CANDIDATES, RETRIEVAL_COLUMNS
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.models.warm_start import inherited_options
from sqlrec_runtime.spec.values.names import ColumnNames
from sqlrec_runtime.tasks.training.recipe import Recipe

_HELD_SHARE = 0.2
_OF_A_FIT = ("train.epoch", "train.max_steps", "train.batch_size", "train.patience", "train.seed")


def among_candidates(
    recipe: Recipe, model: ListModel, events: Interactions, count: int, random: np.random.Generator
) -> tuple[IdTable, Iterator[Pairs]]:
    """The items that the examples are numbered by, and the examples."""
    assert model.log is not None
    wanted, places = events.first_of_each_pair(), _places_in(model.log, events)
    is_new = wanted & (places < 0) & model.log.keeps_events
    if 2 * is_new.sum() >= wanted.sum():
        wanted = is_new
    else:
        order = events.times if events.times is not None else random.random(len(wanted))
        if events.times is None and model.log.times is not None:
            order = np.where(places < 0, np.inf, places)
        wanted = events.latest(wanted, order, _HELD_SHARE)
        if not wanted.any():
            raise Error(
                f"{model.stored} has seen these events, and no user has two, so none can be "
                "kept from it. Select more."
            )
        text = f"{model.stored} has seen these events, so a copy of it is fitted without"
        emit(
            Notice(f"{text} {count_of(int(wanted.sum()), 'event')}, which the ranker learns from.")
        )
        model = _copy(recipe, model, events, wanted, places)
    catalog = _described(events.catalog, model)
    return catalog, _examples(model, events, catalog, wanted, count, random)


def _places_in(log: EventLog, events: Interactions) -> np.ndarray:
    """Of each row's first event in the log's histories, or -1."""
    known = log.histories
    keys, firsts = np.unique(events.keys(known.rows, known.items), return_index=True)
    who, what = log.users.numbers(events.rows), log.items.numbers(events.rows)
    own = events.keys(who, what)
    places = np.searchsorted(keys, own)
    return np.where(np.append(keys, -1)[places] == own, np.append(firsts, -1)[places], -1)


def _copy(
    recipe: Recipe, model: ListModel, events: Interactions, held: np.ndarray, places: np.ndarray
) -> ListModel:
    assert model.log is not None
    metadata, log = model.stored.metadata, model.log
    pairs = events.keys(events.users, events.items)
    is_kept = events.is_positive & ~np.isin(pairs, pairs[held])
    rows = events.rows.filter(is_kept)
    if isinstance(model, RowModel):
        return _towers_on(recipe, model, model.completed(model.completed(rows, "user"), "item"))
    assert isinstance(model, HistoryModel)
    attributes = [
        each for each in metadata.features if each.column not in log.columns.user + log.columns.item
    ]
    if log.keeps_events:
        log = log.without(places[held & (places >= 0)])
    else:
        times = None if log.columns.time is None else np.arange(len(rows)) * 1.0
        own = EventLog.of(
            Events(
                rows, np.ones(len(rows)), times if events.times is None else events.times[is_kept]
            ),
            log.columns,
        )
        items = log.items.numbers(own.items.table)[own.histories.items]
        histories = replace(own.histories, items=items).filter(items >= 0)
        log = replace(own, items=log.items).with_events(
            histories, None if own.times is None else own.times[items >= 0]
        )
    kind = find_model(metadata.type)
    family = family_of(kind)
    assert isinstance(family, EventFamily)
    settings = TrainSettings.read(kind, metadata.options)
    context = FitContext(
        settings.train.seed,
        tuple(attributes),
        earlier=model.model,
        batch_size=settings.train.batch_size,
        is_a_copy=True,
    )
    return HistoryModel(model.stored, family.fit(log, settings.own_options, context), log)


def _towers_on(recipe: Recipe, model: RowModel, rows: pa.Table) -> ListModel:
    metadata, label = model.stored.metadata, Label("", "retrieval")
    kind, features = find_model(metadata.type), metadata.features
    typed = {name: metadata.options[name] for name in _OF_A_FIT if name in metadata.options}
    settings = TrainSettings.read(kind, inherited_options(metadata, kind, typed))
    family = family_of(kind)
    assert isinstance(family, RowFamily)
    family.set_up(settings, label)
    assert model.columns is not None
    with tempfile.TemporaryDirectory(dir=recipe.job.folder) as folder:
        pq.write_table(rows, path := Path(folder, "events.parquet"))
        dataset = Dataset(path)
        everything = replace(recipe, features=features, label=label).read(dataset, settings)
        own, validation, _ = split_rows([everything], label, settings)
        training = Training(
            features, label, settings.suited_to(len(own.rows), features), Path(folder)
        )
        fitted = family.fit(training, family.prepare(training, [own], validation, False))
        columns = model.columns.model_copy(update={"time": None, "weight": None})
        log = extended_log(None, dataset, columns, features, label)
    return RowModel(model.stored, fitted.scorer, log=log)


def _described(items: IdTable, model: ListModel) -> IdTable:
    """With the first stage's other items too, if it keeps all the columns that the ranker reads."""
    assert model.log is not None
    kept = model.log.items.table
    names = [ColumnNames(kept.column_names).find(name) for name in items.table.column_names]
    if not all(names):
        return items
    others = kept.select(names).rename_columns(items.table.column_names)
    try:
        others = others.filter(items.numbers(others) < 0).cast(items.table.schema)
    except pa.ArrowException:
        return items
    return IdTable.of(pa.concat_tables([items.table, others]), items.names, others.column_names)[0]


def _examples(
    model: ListModel,
    events: Interactions,
    catalog: IdTable,
    wanted: np.ndarray,
    count: int,
    random: np.random.Generator,
) -> Iterator[Pairs]:
    """Each wanted event that is among its user's candidates, with `count` of the others."""
    assert model.columns is not None
    rows, numbers = np.flatnonzero(wanted), catalog.numbers(events.rows)
    _, firsts, who = np.unique(events.users[rows], return_index=True, return_inverse=True)
    names = ColumnNames(events.rows.column_names)
    own = dict.fromkeys(
        filter(None, map(names.find, side_columns(model.stored.metadata.features, "user")))
    )
    asking = events.rows.select(list(own)).take(rows[firsts])
    lists = StatementLists(model, Clauses(repeat=False), asking.schema)
    by_user = Histories.of(who, rows, len(firsts))
    in_catalog = catalog.numbers(lists.items.rows)
    liked = events.keys(events.users, numbers)[events.is_positive]
    liked = np.append(np.unique(liked), -1)
    meter = Meter("Finding candidates", len(firsts))
    found = 0
    for users, listed in lists.lists(asking, max(CANDIDATES, 2 * count)):
        places, scores = listed.padded()
        items = np.where(places >= 0, in_catalog[places], -1)
        asked = by_user.take(users)
        hits, columns = np.nonzero(items[asked.rows] == numbers[asked.items][:, None])
        owners, real = asked.rows[hits], asked.items[hits]
        keys = events.keys(events.users[rows[firsts[users]]][:, None], items)
        is_open = (items >= 0) & (liked[np.searchsorted(liked[:-1], keys)] != keys)
        # A user's positives share one shuffle of the candidates, so that none is drawn twice.
        shuffled = np.argsort(np.where(is_open, random.random(items.shape), 2), axis=1)
        turns = (np.arange(len(owners)) - np.searchsorted(owners, owners))[
            :, None
        ] * count + np.arange(count)
        each, _ = is_left = np.nonzero(turns < is_open.sum(axis=1)[owners, None])
        at = (
            np.append(owners, owners[each]),
            np.append(columns, shuffled[owners[each], turns[is_left]]),
        )
        added = dict(zip(RETRIEVAL_COLUMNS, (scores[at], at[1] + 1), strict=True))
        yield Pairs(
            np.append(real, real[each]), items[at], np.arange(len(at[0])) >= len(real), added
        )
        found += len(real)
        meter.advance(len(users))
    if not found:
        raise Error(
            f"None of these events is among the candidates of {model.stored}. Check that their "
            "ids are its own."
        )
    emit(
        Notice(
            f"The candidates of {model.stored} hold {found:,} of {count_of(len(rows), 'event')}."
        )
    )
