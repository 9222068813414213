"""Builds the stages of a pipeline from a model's sources, the rules and a ranker."""

import pyarrow as pa

from sqlrec_runtime.errors import Error, RequestError
from sqlrec_runtime.recommending.history import EventTable, HistoryReader
from sqlrec_runtime.recommending.models import ListModel, RowModel, Sources
from sqlrec_runtime.recommending.ordering import Ordering
from sqlrec_runtime.recommending.pairs import PairScorer
from sqlrec_runtime.recommending.pipeline import Pipeline
from sqlrec_runtime.recommending.retrieval import Retrieval
from sqlrec_runtime.recommending.rules import PairColumns, PairRule, quota_column
from sqlrec_runtime.recommending.selection import Selection
from sqlrec_runtime.recommending.sources import Source
from sqlrec_runtime.spec.lists.rules import CANDIDATES, RETRIEVAL_COLUMNS, Rules
from sqlrec_runtime.spec.options.verbs import Repeat
from sqlrec_runtime.spec.values.names import ColumnNames


def history_reader(
    model: ListModel, sources: Sources, repeat: Repeat | None, borrowed: EventTable | None = None
) -> HistoryReader:
    """Without `repeat`, the model's own setting holds. `borrowed` events serve if it keeps none."""
    if repeat is None:
        repeat = model.columns is not None and model.columns.repeat
    stored = borrowed
    if model.log is not None and model.log.keeps_events:
        stored = EventTable.of_log(model.log)
    return HistoryReader(
        sources.items, model.log, repeat, stored, model.lookalikes, sources.new_items
    )


def build_pipeline(
    model: ListModel,
    sources: Sources,
    source: Source,
    rules: Rules,
    ranker: RowModel | None,
    context: pa.Schema,
    prefix: str = "",
) -> Pipeline:
    """`context` has the queries' columns, and the rules know the items' columns under `prefix`."""
    items = sources.items
    if ranker is None and not rules.any:
        return Pipeline.plain(items, source)
    columns = PairColumns(items, context, ranker is not None, prefix)
    ranker_columns = [] if ranker is None else ranker.stored.metadata.columns
    columns.refuse_clashes(rules.names | {name.lower() for name in ranker_columns})
    scorer = None if ranker is None else _scorer_of(ranker, sources, columns)
    selection = _selection(model, sources, rules, prefix)
    where = None if rules.where is None else PairRule(rules.where, columns)
    score = None if rules.score is None else PairRule(rules.score, columns)
    is_late = ranker and where and where.names & {"score", "retrieval_rank"}
    retrieval = Retrieval(
        source,
        items,
        where=None if is_late else where,
        score_name="retrieval_score" if ranker else "score",
        by_row=items.has_further_rows and bool(where or score),
    )
    ordering = Ordering(source, scorer, score, where if is_late else None)
    has_pool = ranker or rules.candidates or rules.diversity
    pool_size = (rules.candidates or CANDIDATES) if has_pool else None
    orders_all = ranker is None and score is not None and not rules.candidates
    return Pipeline(items, source, retrieval, ordering, selection, pool_size, orders_all)


def _selection(model: ListModel, sources: Sources, rules: Rules, prefix: str) -> Selection | None:
    quota = None
    if rules.max_per and (column := quota_column(rules, sources.items, prefix)):
        quota = sources.items.values(column, model.stored.metadata.features), rules.max_per[1]
    if quota is None and not rules.diversity:
        return None
    return Selection(quota, rules.diversity, sources.likeness)


def _scorer_of(ranker: RowModel, sources: Sources, columns: PairColumns) -> PairScorer:
    offered = ColumnNames([*columns.of_users, *columns.of_items, *RETRIEVAL_COLUMNS])
    try:
        read = offered.bind_all(ranker.scorer.encoder.columns, "The pair of a user and an item")
    except Error as error:
        advice = "Give them with the users or the items."
        raise RequestError(f"{ranker.stored} cannot rank. {error} {advice}") from None
    return sources.scorer_of(ranker, tuple(n for n in read.values() if n in columns.of_items))
