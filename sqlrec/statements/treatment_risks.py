"""Why a treatment may fail once it is served.

These are only warnings, since a server's --items and --users can give any column.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from sqlrec_runtime.errors import Error, listing
from sqlrec_runtime.spec.lists.rules import Rules, is_of_the_first_stage
from sqlrec_runtime.store.arrays import map_table
from sqlrec_runtime.store.store import StoredModel

_ITEMS = "events/items.arrow"
_TRIED_ITEMS = 1000
_FALLS_BACK = "its users get the control's list"


def risks_of(
    control: StoredModel, treatment: StoredModel, ranker: StoredModel | None, rules: Rules
) -> Iterator[str]:
    kept = {"score", *(name.lower() for name in treatment.metadata.columns)}
    read = [*rules.names, *(ranker.metadata.columns if ranker else ())]
    if rules.max_per is not None:
        read.append(rules.max_per[0])
    outside = {
        name for name in read if name.lower() not in kept and not is_of_the_first_stage(name)
    }
    if outside:
        yield (
            f"The treatment reads {listing(sorted(outside))}, which {treatment} does not keep. Unless "
            f"--items, --users or each request's context gives that, {_FALLS_BACK}."
        )
    ids = control.metadata.events.item if control.metadata.events else []
    described = [name for name in _first_items(control).column_names if name not in ids]
    if lacking := [name for name in described if name.lower() not in kept]:
        yield (
            f"{control} keeps its items' {listing(lacking)}, and {treatment} does not. If --where, "
            f"--score or a request's rule or ranker reads that, serve with --items, or {_FALLS_BACK}."
        )
    yield from _failures_of(rules, _first_items(treatment))


def _failures_of(rules: Rules, items: pa.Table) -> Iterator[str]:
    """Tries the rules that read nothing but these items and a score."""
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
    return map_table(model, _ITEMS)[:_TRIED_ITEMS] if model.files(_ITEMS) else pa.table({})
