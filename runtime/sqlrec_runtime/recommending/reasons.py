"""recommend.reasons: says why each item is in its list, and which item of the user's history led to it.

The first of these reasons that applies is given:

- explored: the item was drawn at random.
- own: the user has had a goal event on it, such as a purchase.
- viewed: the user has had an event of evidence on it, such as a view.
- popular: nothing in the history led to it.
- similar: its attributes are like those of an item in the history.
- related: other users' events connect it with an item in the history.

The *pipeline* makes the lists. Its first stage is the model that finds the candidates, and `log`
has that model's items. A *cause* is the item of the history that led to a listed one.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.data.values import plain
from sqlrec_runtime.recommending.candidates import NO_ITEM, Candidates, is_among
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.exploring import ExploredLists
from sqlrec_runtime.recommending.kinds import EVIDENCE, pair_keys
from sqlrec_runtime.recommending.pipeline import Pipeline
from sqlrec_runtime.recommending.sources import Queries
from sqlrec_runtime.spec.lists.rules import REASON_COLUMNS
from sqlrec_runtime.spec.values.names import ColumnNames


def reasons_schema(log: EventLog) -> pa.Schema:
    """Returns the two added columns: the reason, and the id of the item that it refers to."""
    (id_column,) = log.items.names
    types = (pa.string(), log.items.table[id_column].type)
    return pa.schema(zip(REASON_COLUMNS, types, strict=True))


def reasons_for(
    pipeline: Pipeline, log: EventLog, queries: Queries, listed: Candidates
) -> pa.Table:
    """Returns a row for each listed item.

    After THEN, the reasons are still those of the first stage.
    """
    items = pipeline.items
    places = Candidates(listed.starts, items.places_of_rows(listed.items), listed.scores)
    keys = places.pairs
    history = queries.placed
    assert history is not None
    is_own = is_among(keys, history.own().pairs)
    is_viewed = np.zeros(len(keys), bool)
    if history.roles is not None:
        is_viewed = is_among(keys, history.filter(history.roles == EVIDENCE).pairs)
    is_explored = np.zeros(len(keys), bool)
    if isinstance(listed, ExploredLists):
        is_explored = listed.is_explored
    needs_cause = ~(is_own | is_viewed | is_explored)
    causes = pipeline.source.causes(queries, places.filter(needs_cause))
    because = np.full(len(keys), NO_ITEM)
    because[needs_cause] = causes.because
    is_similar = np.zeros(len(keys), bool)
    is_similar[needs_cause] = causes.is_similar

    # A cause is named by its id. If it only stands in for a new item, that item's id is given.
    schema = reasons_schema(log)
    id_type = schema.types[1]
    new_rows = _stood_for(queries, pair_keys(places.queries, because))
    ids = plain(log.items.table[0].take(pa.array(because, mask=because == NO_ITEM)))
    if queries.new_items is not None and (new_rows >= 0).any():
        new_ids = _ids_in(queries.new_items.take(np.maximum(new_rows, 0)), log, id_type)
        ids = pc.if_else(new_rows >= 0, new_ids, ids)
    # An own or viewed item is its own cause.
    listed_ids = _ids_in(items.rows.take(listed.items), log, id_type)
    ids = pc.if_else(needs_cause | is_explored, ids, listed_ids)
    reasons = np.select(
        [is_explored, is_own, is_viewed, because == NO_ITEM, is_similar | (new_rows >= 0)],
        ["explored", "own", "viewed", "popular", "similar"],
        "related",
    )
    return pa.table([pa.array(reasons, pa.string()), ids], schema=schema)


def _stood_for(queries: Queries, causes: np.ndarray) -> np.ndarray:
    """Returns, for each cause that stands in for a new item, that item's row, and otherwise -1.

    A history's item that the model does not know is replaced by similar known ones, its stand-ins.
    `causes` are keys of a query and an item.
    """
    events = queries.histories
    if events.stands_for is None:
        return np.full(len(causes), -1)
    # Of an item's several events, one that is no stand-in comes first.
    order = np.lexsort((events.stands_for, events.pairs))
    positions = events.pairs[order].searchsorted(causes)
    return np.where(causes < 0, -1, events.stands_for[order].take(positions, mode="clip"))


def _ids_in(rows: pa.Table, log: EventLog, id_type: pa.DataType) -> pa.Array:
    """Returns the rows' item ids in the type of the model's. A new id that this cannot hold is NULL."""
    numbers = log.items.numbers(rows)
    known = plain(log.items.table[0].take(pa.array(numbers, mask=numbers < 0)))
    if (numbers >= 0).all():
        return known
    written = rows[ColumnNames(rows.column_names).bind(log.items.names[0])]
    try:
        return pc.coalesce(known, plain(written).cast(id_type))
    except pa.ArrowException:
        return known
