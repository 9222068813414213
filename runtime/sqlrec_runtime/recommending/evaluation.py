"""Measures the lists of a stored model for TO EVALUATE and TO PROMOTE.

Each row of the statement is a pair of a user and an item that the user wanted. Every user gets one
list, under the statement's clauses, and the metrics say how well it holds their wanted items.

An item's *place* is its position among the items that may be listed. A wanted item that is not
among them gets a place after the last, and counts as a miss.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.id_table import fingerprints, first_rows_of
from sqlrec_runtime.errors import Error, count_of
from sqlrec_runtime.recommending.clauses import Clauses, StatementLists
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.metrics import ListMeasures, measure_pipeline, wanted_places
from sqlrec_runtime.recommending.models import ListModel
from sqlrec_runtime.recommending.sources import Queries
from sqlrec_runtime.reporting import Meter, emit
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.lists.event_columns import side_columns
from sqlrec_runtime.spec.lists.rules import is_first_stage_column
from sqlrec_runtime.spec.values.names import ColumnNames

_NOTABLE_SHARE = 0.05  # A notice is given if a larger share of the wanted items is left out.


def measure_lists(
    model: ListModel,
    pairs: pa.Table,
    clauses: Clauses,
    names: Sequence[str],
    group: list[str] | None = None,
) -> ListMeasures:
    """Makes a list for each user of `pairs`, and measures it by the metrics of `names`.

    Users are identified by the columns of `group`, or else by the model's user id. The measures
    have them in the order of their first rows.
    """
    assert model.columns is not None
    user_ids = group or model.columns.user
    first_rows, owners = first_rows_of(fingerprints(pairs, user_ids, model.id_rule))
    user_columns = [*side_columns(model.stored.metadata.features, "user"), *user_ids]
    user_columns += _columns_for_ranker_and_rules(model, pairs, clauses, first_rows[owners])
    spellings = map(ColumnNames(pairs.column_names).find, user_columns)
    present = dict.fromkeys(name for name in spellings if name)
    users = pairs.select(list(present)).take(first_rows)
    lists = StatementLists(model, clauses, users.schema)
    queries = lists.queries(users)
    places = wanted_places(lists.items, pairs, model.columns)
    wanted = Histories.of(owners, places, len(users))
    _warn_of_absent_items(model, places >= len(lists.items))
    _warn_of_own_items(model, queries, wanted)
    shares = np.zeros(len(lists.items), np.float32)  # Of the users who have each item, for novelty
    if model.log is not None:
        # An item that the model does not know has the number -1, and so finds the appended 0. If
        # places are numbers, the slice only drops that 0 again.
        numbers = slice(-1) if lists.items.numbers is None else lists.items.numbers
        shares = np.append(model.log.shares, 0)[numbers]
    meter = Meter("Recommending", len(users))
    measures = measure_pipeline(lists.pipeline, queries, wanted, names, shares, meter.advance)
    lists.report(lists.findings())
    return measures


def _warn_of_absent_items(model: ListModel, is_absent: np.ndarray) -> None:
    if is_absent.mean() > 0.5:
        text = f"{model.stored} cannot list the items of {count_of(int(is_absent.sum()), 'row')}"
        emit(Notice(f"{text} of {len(is_absent):,}. They count as misses.", warning=True))


def _warn_of_own_items(model: ListModel, queries: Queries, wanted: Histories) -> None:
    """Warns if many wanted items are left out of their lists: as own, as disliked, or by EXCEPT."""
    left_out = int(np.isin(wanted.pairs, queries.left_out.pairs).sum())
    if left_out > _NOTABLE_SHARE * len(wanted.items):
        text = (
            f"In {count_of(left_out, 'row')} of {len(wanted.items):,}, the item is the user's own, "
            f"disliked, or named by EXCEPT, so {model.stored} does not list it, and the row is a "
            "miss. Test on later events with new items, as training does. To allow own items, set "
            "recommend.repeat = true."
        )
        emit(Notice(text, warning=left_out > len(wanted.items) / 2))


def _columns_for_ranker_and_rules(
    model: ListModel, pairs: pa.Table, clauses: Clauses, first_rows: np.ndarray
) -> list[str]:
    """Returns the users' columns of `pairs` that the ranker and the rules read.

    Each must have one value for each user. `first_rows` has, for each row, its user's first row.
    """
    read_names = clauses.rules.names - {"score"}
    if clauses.ranker is not None:
        read_names |= {name.lower() for name in clauses.ranker.stored.metadata.columns}
    read_names = {name for name in read_names if not is_first_stage_column(name)}
    for items in (clauses.items, None if model.log is None else model.log.items.table):
        if items is not None:
            read_names -= {name.lower() for name in items.column_names}
    names = [name for name in pairs.column_names if name.lower() in read_names]
    for name in names:
        if pa.types.is_nested(pairs[name].type):
            continue
        keys = fingerprints(pairs, [name], model.id_rule)
        if not np.array_equal(keys, keys[first_rows]):
            raise Error(
                f"{name} differs among the rows of one user, who gets one list. If it is the item's, "
                "select it in FROM (items). Else give each user one value."
            )
    return names
