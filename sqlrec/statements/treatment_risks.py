"""Warns, at START EXPERIMENT, of reasons why the treatment may fail once it is served.

The control is the model that is served now, and the treatment is the model, ranker and rules that
the experiment tries against it. These are only warnings, since a server's --items and --users can
supply any column that the models lack.

The *rules* are options such as recommend.where and recommend.score.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from sqlrec_runtime.errors import Error, listing
from sqlrec_runtime.spec.lists.expressions import CLOCK_WORDS
from sqlrec_runtime.spec.lists.rules import Rules, is_first_stage_column
from sqlrec_runtime.store.arrays import map_table
from sqlrec_runtime.store.stored import StoredModel

_ITEMS = "events/items.arrow"  # The file in which a version stores its items
_TRIED_ITEMS = 1000  # The rules are tried on this many of the first items.
_FALLS_BACK = "its users get the control's list"  # How each warning ends


def risks_of(
    control: StoredModel, treatment: StoredModel, ranker: StoredModel | None, rules: Rules
) -> Iterator[str]:
    """Yields the text of a warning for each risk."""
    available = {"score", *(name.lower() for name in treatment.metadata.columns)}
    needed = [*(rules.names - CLOCK_WORDS), *(ranker.metadata.columns if ranker else ())]
    if rules.max_per is not None:
        needed.append(rules.max_per[0])
    missing = {
        name for name in needed if name.lower() not in available and not is_first_stage_column(name)
    }
    if missing:
        yield (
            f"The treatment reads {listing(sorted(missing))}, which {treatment} does not keep. Unless "
            f"--items, --users or each request's context gives that, {_FALLS_BACK}."
        )
    ids = control.metadata.events.item if control.metadata.events else []
    attributes = [name for name in _first_items(control).column_names if name not in ids]
    if lacking := [name for name in attributes if name.lower() not in available]:
        yield (
            f"{control} keeps its items' {listing(lacking)}, and {treatment} does not. If --where, "
            f"--score or a request's rule or ranker reads that, serve with --items, or {_FALLS_BACK}."
        )
    yield from _failures_of(rules, _first_items(treatment))


def _failures_of(rules: Rules, items: pa.Table) -> Iterator[str]:
    """Runs the rules that read only the items' columns and a score, and yields any errors."""
    if not len(items):
        return
    scored = items.append_column("score", pa.array(np.zeros(len(items))))
    columns = {name.lower() for name in scored.column_names}
    for rule in (rules.where, rules.score):
        if rule is None or not rule.names <= columns:
            continue
        try:
            rule.values(scored)
        except Error as error:
            yield f"{error} Unless --items changes that, {_FALLS_BACK}."


def _first_items(model: StoredModel) -> pa.Table:
    """Returns a sample of the items that a model stores, or an empty table if it stores none."""
    return map_table(model, _ITEMS)[:_TRIED_ITEMS] if model.files(_ITEMS) else pa.table({})
