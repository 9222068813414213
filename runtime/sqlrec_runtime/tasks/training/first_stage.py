"""A ranker's examples among the candidates of a first stage that has not seen the answers."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sqlrec_runtime.catalog.loading import family_of
from sqlrec_runtime.catalog.models import find_model
from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.id_table import IdTable
from sqlrec_runtime.errors import Error, count_of
from sqlrec_runtime.families.base import RowFamily, Training
from sqlrec_runtime.families.events import EventFamily
from sqlrec_runtime.recommending.candidates import NO_ITEM, is_among
from sqlrec_runtime.recommending.clauses import Clauses, StatementLists
from sqlrec_runtime.recommending.event_model import FitContext
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.kinds import GOAL, EventArrays, pair_keys
from sqlrec_runtime.recommending.models import HistoryModel, ListModel, RowModel
from sqlrec_runtime.recommending.negatives import Interactions, Pairs
from sqlrec_runtime.recommending.splits import Split, SplitRule, before_any, split_events
from sqlrec_runtime.recommending.times import on_one_clock
from sqlrec_runtime.reporting import Meter, emit, filtering
from sqlrec_runtime.spec.columns import Label
from sqlrec_runtime.spec.events import Features, Notice, Update
from sqlrec_runtime.spec.lists.event_columns import side_columns
from sqlrec_runtime.spec.lists.rules import CANDIDATES, RETRIEVAL_COLUMNS
from sqlrec_runtime.spec.models.reading import read_settings
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.models.warm_start import inherited_options
from sqlrec_runtime.spec.values.names import ColumnNames
from sqlrec_runtime.tasks.training.recipe import Recipe
from sqlrec_runtime.tasks.training.tower_fitting import TowerFitting

if TYPE_CHECKING:
    from sqlrec_runtime.recommending.signals.for_rankers import RankerSignals

_HELD_SHARE = 0.2
_OF_A_FIT = ("train.epoch", "train.max_steps", "train.batch_size", "train.patience", "train.seed")


def among_candidates(
    recipe: Recipe,
    model: ListModel,
    events: Interactions,
    settings: TrainSettings,
    random: np.random.Generator,
) -> tuple[IdTable, Iterator[Pairs]]:
    """The items that the examples are numbered by, and the examples."""
    assert model.log is not None
    wanted = events.is_positive
    reads_signals = bool(settings.negatives.signals)
    follows_now = True  # Whether the wanted events all come after the first stage's
    if not model.log.columns.repeat:  # An item that a user already has is in none of their lists.
        wanted = events.first_of_each_pair(wanted)
    places = _places_in(model.log, events)
    is_new = wanted & (places < 0) & model.log.keeps_events
    if 2 * is_new.sum() >= wanted.sum():
        wanted = events.first_of_each_pair(is_new)
    else:
        split = _split(model.log, events, places, int(random.integers(2**32)), reads_signals)
        if split is None:
            raise Error(
                f"{model.stored} has seen these events, and no user has two at different times, so "
                "none can be kept from it. Select more."
            )
        wanted = events.first_of_each_pair(split.wanted)
        text = f"{model.stored} has seen these events, so a copy of it is fitted without"
        emit(
            Notice(f"{text} {count_of(int(wanted.sum()), 'event')}, which the ranker learns from.")
        )
        model = _copy(recipe, model, events, split, places)
        follows_now = split.period is not None
    items = _described(events.item_ids, model)
    signals = _signals_of(model, follows_now) if reads_signals else None
    count = settings.negatives.negatives or 1
    return items, _examples(model, events, items, wanted, count, signals, random)


def _signals_of(model: ListModel, with_clock: bool) -> "RankerSignals":
    # It imports Numba, which other trainings do without.
    from sqlrec_runtime.recommending.signals.for_rankers import RankerSignals, signal_columns

    columns = signal_columns(model.signals, with_clock)
    return RankerSignals(model.signals, model.own_sources.items, columns)


def _places_in(log: EventLog, events: Interactions) -> np.ndarray:
    """For each row, the place of its goal event in the log, or -1.

    That is the pair's first, or where lists hold repeats, the one of the row's time.
    """
    goals = np.flatnonzero(log.arrays.roles == GOAL)
    asked = pair_keys(log.users.numbers(events.rows), log.items.numbers(events.rows))
    fields = [np.append(log.histories.pairs[goals], asked)]
    if log.columns.repeat and log.times is not None and events.times is not None:
        times = on_one_clock(log.times[goals], log.columns.day, events.times, events.day)
        if times is not None:
            fields.append(np.unique(np.append(*times), return_inverse=True)[1])
    _, firsts, keys = np.unique(np.stack(fields), axis=1, return_index=True, return_inverse=True)
    # The log's events stand first, so a key that is first met among the rows is not in the log.
    return np.append(goals, np.full(len(asked), -1))[firsts[keys[len(goals) :]]]


def _split(
    log: EventLog, events: Interactions, places: np.ndarray, seed: int, prefers_a_period: bool
) -> Split | None:
    """Rows without a time of their own go by the first stage's. Those that it lacks come last.

    Only if all users are cut at one time can signals say what sells then, or what is due.
    """
    times = events.times
    day = events.day if log.columns.day else None
    if times is None and log.times is not None:
        day = log.columns.day
        after_all = np.nextafter(log.times.max(), np.inf)
        times = np.where(places < 0, after_all, log.times[places])
    roles = np.full(len(places), GOAL, np.int8)
    arrays = EventArrays(events.users, events.items, times, roles, events.is_positive)
    rule = SplitRule(day, log.columns.repeat, seed=seed)
    if prefers_a_period and day and (split := split_events(arrays, rule)) and split.period:
        # On the first stage's clock
        return split._replace(period_start=split.period_start / day * (log.columns.day or 1))
    return split_events(arrays, rule._replace(share=_HELD_SHARE))


def _copy(
    recipe: Recipe, model: ListModel, events: Interactions, split: Split, places: np.ndarray
) -> ListModel:
    assert model.log is not None
    is_kept = events.is_positive & split.training
    if isinstance(model, RowModel):
        rows = model.completed(model.completed(events.rows.filter(is_kept), "user"), "item")
        return _towers_on(recipe, model, rows)
    assert isinstance(model, HistoryModel)
    log = model.log
    if log.keeps_events and log.times is not None and split.period is not None:
        log = log.filter(log.times <= split.period_start)
    elif log.keeps_events:
        is_held = np.zeros(len(log.histories.items), bool)
        is_held[places[split.wanted & (places >= 0)]] = True
        keeps_earlier_copies = log.columns.repeat and log.times is None
        log = log.filter(~is_held if keeps_earlier_copies else before_any(log.arrays, is_held))
    else:
        log = _with_events_of(log, events, is_kept)
    metadata = model.stored.metadata
    ids = [*log.columns.user, *log.columns.item]
    model_type = find_model(metadata.type)
    family = family_of(model_type)
    assert isinstance(family, EventFamily)
    settings = read_settings(model_type, metadata.options)
    context = FitContext(
        settings.train.seed,
        tuple(each for each in metadata.features if each.column not in ids),
        earlier=model.model,
        batch_size=settings.train.batch_size,
        is_a_copy=True,
    )
    return HistoryModel(model.stored, family.fit(log, settings.own_options, context), log)


def _with_events_of(log: EventLog, events: Interactions, is_kept: np.ndarray) -> EventLog:
    """Gives a log that keeps no events those of the ranker, on the items that it knows."""
    items = log.items.numbers(events.rows)
    rows = np.flatnonzero(is_kept & (items >= 0))
    users, numbers = IdTable.of(events.rows.take(rows), log.columns.user, id_rule=log.users.id_rule)
    times = None
    if log.columns.time is not None:
        times = np.arange(len(is_kept), dtype=float) if events.times is None else events.times
    order = np.argsort(numbers, kind="stable")
    rows = rows[order]
    return replace(log, users=users).with_events(
        numbers[order], items[rows], np.ones(len(rows)), None if times is None else times[rows]
    )


def _towers_on(recipe: Recipe, model: RowModel, rows: pa.Table) -> ListModel:
    metadata = model.stored.metadata
    label = Label("", "retrieval")
    model_type = find_model(metadata.type)
    typed = {name: metadata.options[name] for name in _OF_A_FIT if name in metadata.options}
    settings = read_settings(model_type, inherited_options(metadata, model_type, typed))
    family = family_of(model_type)
    assert isinstance(family, RowFamily)
    family.set_up(settings, label)
    copy = Recipe(recipe.job, metadata.features, label, recipe.models, recipe.name)
    copy.id_rule = model.id_rule
    with tempfile.TemporaryDirectory(dir=recipe.job.folder) as folder, filtering(_is_no_summary):
        pq.write_table(rows, path := Path(folder, "events.parquet"))
        dataset = Dataset(path)
        training = Training(metadata.features, label, settings, Path(folder))
        fitting = TowerFitting(copy, family, training, [copy.read(dataset, settings)], None)
        scorer = fitting.fit(settings).fitted.scorer
        copy.keep_events(dataset, settings)
    return RowModel(model.stored, scorer, log=copy.log)


def _is_no_summary(event: Update) -> Update | None:
    """The table of the copy's features would be taken for the ranker's."""
    return None if isinstance(event, Features) else event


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
    items: IdTable,
    wanted: np.ndarray,
    count: int,
    signals: "RankerSignals | None",
    random: np.random.Generator,
) -> Iterator[Pairs]:
    """Each wanted event that is among its user's candidates, with `count` of the others."""
    rows = np.flatnonzero(wanted)
    numbers = items.numbers(events.rows)
    users, firsts, owners = np.unique(events.users[rows], return_index=True, return_inverse=True)
    rows_by_user = Histories.of(owners, rows, len(users))
    read = side_columns(model.stored.metadata.features, "user")
    present = filter(None, map(ColumnNames(events.rows.column_names).find, read))
    asking = events.rows.select(list(dict.fromkeys(present))).take(rows[firsts])
    lists = StatementLists(model, Clauses(), asking.schema)
    numbers_of_places = np.append(items.numbers(lists.items.rows), NO_ITEM)
    # Where lists hold repeats, an own item that the user did not take again is a rival too.
    is_no_rival = wanted if lists.history.repeat else events.is_positive
    liked = np.unique(pair_keys(events.users, numbers)[is_no_rival])
    meter = Meter("Finding candidates", len(users))
    hit_count = 0
    queries = lists.queries(asking)
    for batch, listed in lists.pipeline.lists(queries, max(CANDIDATES, 2 * count)):
        places, scores = listed.padded()
        candidates = numbers_of_places[places]
        asked = rows_by_user.take(batch)
        hits, hit_columns = np.nonzero(candidates[asked.rows] == numbers[asked.items][:, None])
        hit_lists = asked.rows[hits]
        hit_rows = asked.items[hits]
        is_liked = is_among(pair_keys(users[batch][:, None], candidates), liked)
        is_open = (candidates != NO_ITEM) & ~is_liked
        rivals_of, rival_columns = _rivals(hit_lists, is_open, count, random)
        cells = np.append(hit_lists, hit_lists[rivals_of]), np.append(hit_columns, rival_columns)
        added = dict(zip(RETRIEVAL_COLUMNS, (scores[cells], cells[1] + 1), strict=True))
        if signals is not None:
            entries = listed.starts[cells[0]] + cells[1]
            columns = signals.at(queries.histories.take(batch), listed)
            added |= {name: values[entries] for name, values in columns.items()}
        is_drawn = np.arange(len(cells[0])) >= len(hits)
        yield Pairs(np.append(hit_rows, hit_rows[rivals_of]), candidates[cells], is_drawn, added)
        hit_count += len(hits)
        meter.advance(len(batch))
    if not hit_count:
        raise Error(
            f"None of these events is among the candidates of {model.stored}. Check that their "
            "ids are its own."
        )
    text = f"The candidates of {model.stored} hold {hit_count:,} of {count_of(len(rows), 'event')}."
    emit(Notice(text))


def _rivals(
    hit_lists: np.ndarray, is_open: np.ndarray, count: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draws up to `count` open candidates for each hit. Returns each one's hit, and its column."""
    # A list's hits take turns from one shuffle of its candidates, so that none is drawn twice.
    shuffled = np.argsort(np.where(is_open, random.random(is_open.shape), 2), axis=1)
    hits_before = np.arange(len(hit_lists)) - np.searchsorted(hit_lists, hit_lists)
    turns = hits_before[:, None] * count + np.arange(count)
    hits, draws = np.nonzero(turns < is_open.sum(axis=1)[hit_lists, None])
    return hits, shuffled[hit_lists[hits], turns[hits, draws]]
