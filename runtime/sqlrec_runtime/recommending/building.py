"""Assembles a Pipeline, which makes lists, from a model, the recommend.* rules and an optional ranker.

A pipeline has three stages: retrieval takes candidates from the model's source, ordering scores
them again with the ranker or recommend.score, and selection applies quotas and diversity. Both
statements and the server build theirs here.

A *source* is the model as a finder of candidates, and a *ranker* is the model of THEN. A *query* is
one asker of a list. The ItemIndex holds the items that may be listed, and an item may have several
*rows* there, such as one for each shop that sells it.
"""

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from sqlrec_runtime.errors import Error, RequestError, listing
from sqlrec_runtime.recommending.chances import Exposures
from sqlrec_runtime.recommending.exploring import Exploration
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.history import EventTable, HistoryReader
from sqlrec_runtime.recommending.items import ItemIndex
from sqlrec_runtime.recommending.lookalikes import NewItems
from sqlrec_runtime.recommending.models import ListModel, RowModel, Sources
from sqlrec_runtime.recommending.ordering import Ordering
from sqlrec_runtime.recommending.pairs import PairScorer
from sqlrec_runtime.recommending.pipeline import Pipeline
from sqlrec_runtime.recommending.retrieval import Retrieval
from sqlrec_runtime.recommending.rules import PairColumns, PairRule, quota_column
from sqlrec_runtime.recommending.selection import Quota, Selection
from sqlrec_runtime.recommending.sources import Source
from sqlrec_runtime.spec.lists.rules import CANDIDATES, SIGNAL_PREFIX, Rules, is_first_stage_column
from sqlrec_runtime.spec.options.verbs import ExploreOptions, Repeat
from sqlrec_runtime.spec.values.names import ColumnNames

if TYPE_CHECKING:
    from sqlrec_runtime.recommending.signals.for_rankers import RankerSignals


def history_reader(
    model: ListModel,
    items: ItemIndex,
    new_items: NewItems | None,
    repeat: Repeat | None,
    borrowed: EventTable | None = None,
    now: float | None = None,
) -> HistoryReader:
    """Returns what finds each user's events for this model.

    If `repeat` is None, the model's own setting holds. `borrowed` are another model's events, which
    are used if this one keeps none.
    """
    if repeat is None:
        repeat = model.columns is not None and model.columns.repeat
    stored = borrowed
    if model.log is not None and model.log.keeps_events:
        stored = EventTable.of_log(model.log)
    return HistoryReader(items, model.log, repeat, stored, model.lookalikes, new_items, now)


def build_pipeline(
    model: ListModel,
    sources: Sources,
    source: Source,
    rules: Rules,
    ranker: RowModel | None,
    context: pa.Schema,
    prefix: str = "",
) -> Pipeline:
    """Builds the pipeline for these rules.

    `source` is the one of `sources` that is asked: that for users, or that for similar items.
    `context` is the schema of the queries' rows. The rules know the items' columns under `prefix`.
    """
    items = sources.items
    if ranker is None and not rules.any and not source.tells_rows_apart:
        return Pipeline.plain(items, source)
    has_ranker = ranker is not None
    columns = PairColumns(items, context, has_ranker, prefix)
    ranker_columns = [] if ranker is None else ranker.stored.metadata.columns
    columns.refuse_clashes(rules.names | {name.lower() for name in ranker_columns})
    scorer = None if ranker is None else _scorer_of(ranker, sources, columns)
    score = None if rules.score is None else PairRule(rules.score, columns)
    where = None if rules.where is None else PairRule(rules.where, columns)
    where_after_ranker = None
    if has_ranker and where is not None and where.names & {"score", "retrieval_rank"}:
        where_after_ranker = where
        where = None
    score_name = "retrieval_score" if has_ranker else "score"
    read_columns = [*rules.names, *ranker_columns, quota_column(rules, items, prefix) or ""]
    # If the rows of one item may fare differently, the candidates are rows rather than items.
    item_columns = [name.removeprefix(prefix) for name in read_columns]
    by_row = source.tells_rows_apart or items.rows_differ_in(item_columns)
    retrieval = Retrieval(source, items, where, score_name, by_row)
    signals = None if ranker is None else _signals_for(ranker, model, items)
    ordering = Ordering(source, scorer, score, where_after_ranker, signals)
    selection = _selection(model, sources, rules, prefix)
    pool_size = None
    if has_ranker or rules.candidates or rules.diversity:
        pool_size = rules.candidates or CANDIDATES
    # Some rules need every item as a candidate, since the source's order says nothing of a rule's
    # scores, or of a row that is not its item's best.
    may_pass_over_best_rows = source.tells_rows_apart and bool(where or selection)
    needs_all = score is not None or may_pass_over_best_rows
    orders_all = needs_all and not has_ranker and not rules.candidates
    return Pipeline(items, source, retrieval, ordering, selection, pool_size, orders_all)


def exploration_for(
    model: ListModel,
    items: ItemIndex,
    options: ExploreOptions,
    asking: pa.Schema,
    similar: bool,
    exposures: Exposures | None = None,
) -> Exploration:
    """Returns the settings of recommend.explore.

    `asking` is the schema of the queries' rows, which are items if `similar` and else users.
    `exposures` defaults to those of the training.
    """
    assert options.explore is not None
    side = "item" if similar else "user"
    ids = [] if model.columns is None else model.columns.of(side)
    # The ids seed each query's draws. Rows without them are told apart by all plain columns.
    if not ids or not all(map(ColumnNames(asking.names).find, ids)):
        ids = [field.name for field in asking if not pa.types.is_nested(field.type)]
    exposures = exposures or exposures_in_training(model, items)
    return Exploration(options.explore, exposures, options.seed, ids)


def exposures_in_training(model: ListModel, items: ItemIndex) -> Exposures:
    """Estimates how often each item has been shown, as its number of users in the training."""
    if model.log is None:
        return Exposures(np.zeros(len(items)))
    counts = model.log.user_counts
    if items.numbers is None:
        return Exposures(counts)
    return Exposures(np.where(items.numbers < 0, 0, counts[items.numbers]))


def _selection(model: ListModel, sources: Sources, rules: Rules, prefix: str) -> Selection | None:
    """Returns the stage for recommend.max_per and recommend.diversity, or None if neither is set."""
    items = sources.items
    quotas = []
    column = quota_column(rules, items, prefix)
    if rules.max_per and column:
        values = items.values(column, model.stored.metadata.features)
        quotas.append(Quota(values.numbered, rules.max_per[1]))
    if not quotas and not rules.diversity:
        return None
    # A further quota, of 1 for each item, keeps an item with several rows from being listed twice.
    if items.has_further_rows:
        rows = np.arange(len(items.rows))
        quotas.append(Quota(Histories.of(rows, items.places_of_rows(rows), len(rows)), limit=1))
    return Selection(quotas, rules.diversity, sources.likeness)


def _signals_for(ranker: RowModel, model: ListModel, items: ItemIndex) -> "RankerSignals | None":
    """Returns the signals of `model` that the ranker reads as columns, or None if it reads none."""
    columns = [name for name in ranker.stored.metadata.columns if name.startswith(SIGNAL_PREFIX)]
    if not columns:
        return None
    from sqlrec_runtime.recommending.signals.for_rankers import RankerSignals  # It imports Numba.

    signals = RankerSignals(model.signals, items, columns)
    if signals.lacking:
        raise RequestError(
            f"{ranker.stored} reads signals that {model.stored} lacks: {listing(signals.lacking)}. "
            "Train the ranker again, with train.negatives_from naming this model."
        )
    return signals


def _scorer_of(ranker: RowModel, sources: Sources, columns: PairColumns) -> PairScorer:
    """Returns the ranker's scorer of pairs, after checking that every column it reads is at hand."""
    offered = ColumnNames([*columns.of_users, *columns.of_items])
    needed = [name for name in ranker.scorer.encoder.columns if not is_first_stage_column(name)]
    try:
        bound = offered.bind_all(needed, "The pair of a user and an item")
    except Error as error:
        advice = "Give them with the users or the items."
        raise RequestError(f"{ranker.stored} cannot rank. {error} {advice}") from None
    item_columns = tuple(name for name in bound.values() if name in columns.of_items)
    return sources.scorer_of(ranker, item_columns)
