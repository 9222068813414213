"""Checks that a stored model suits a statement, where that depends on the model's type.

Only the model's metadata is read, so these checks can run before any query or worker starts.

A *model of rows* scores the rows that it is given, and a model of events makes lists of items. The
*candidates* are the items that a ranker, the model after THEN, puts in order.
"""

from sqlrec_runtime.catalog.models import find_model
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.lists.event_columns import side_columns
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.spec.models.list_checks import event_columns, no_vectors_error, require_label
from sqlrec_runtime.spec.options.declaration import OptionError
from sqlrec_runtime.spec.options.metrics import (
    canonical_metric,
    is_rank_metric,
    resolve_comparison_metric,
)
from sqlrec_runtime.spec.options.validation import IntervalOptions
from sqlrec_runtime.spec.outputs import ranked_label
from sqlrec_runtime.spec.values.names import ColumnNames


def needed_columns(model: ModelMetadata) -> list[str]:
    """Returns the columns that a row must have for the model to score it."""
    return find_model(model.type).needed_columns(model)


def require_rows_model(model: ModelMetadata, what: str) -> None:
    """Raises unless the model scores rows. `what` names the statement that needs it to."""
    find_model(model.type).require_scorer(model, what)


def check_ranker(model: ModelMetadata, label: str | None) -> None:
    """Raises unless the model can order candidates by its score for `label`."""
    find_model(model.type).require_ranker(model)
    ranked_label(model.label, label)


def promoted_by(model: ModelMetadata, asked: str | None, group: str | None) -> tuple[str, str, int]:
    """Returns the metric by which TO PROMOTE compares versions of this model.

    `asked` is promote.metric, and `group` is validation.group. The result holds the metric's name
    as shown (auc_clicked), its name without a label (auc), and the index of its label.
    """
    require_label(model)
    default = find_model(model.type).list_metric
    metric = resolve_comparison_metric(model.label, asked or default, group)
    if canonical_metric(metric[1]) == "coverage@k":
        raise OptionError(
            "promote.metric", "Coverage is no mean over users, so it cannot decide. Use ndcg@10."
        )
    return metric


def embedded_side(model: ModelMetadata, columns: ColumnNames, asked: str | None) -> str:
    """Returns "user" or "item": whose vector TO EMBED writes for a query with these columns.

    `asked` is embed.side. Without it, a query with the columns of both or of neither is refused.
    """
    if not find_model(model.type).has_vectors:
        raise no_vectors_error(model)
    id_columns = event_columns(model)
    needed = {
        side: id_columns.of(side) if id_columns else side_columns(model.features, side)
        for side in ("user", "item")
    }
    if asked is not None:
        columns.bind_all(needed[asked])
        return asked
    sides = [side for side, names in needed.items() if all(map(columns.find, names))]
    if len(sides) == 1:
        return sides[0]
    user, item = (", ".join(names) for names in needed.values())
    if sides:
        raise Error(f"The query has both {user} and {item}. Add WITH embed.side = user, or item.")
    raise Error(
        f"The query has neither the user's {user} nor the item's {item}. Select one of them."
    )


def has_loss_column(model: ModelMetadata, options: IntervalOptions, uses_lists: bool) -> bool:
    """Whether TO EVALUATE's result has the columns of a model of rows, which start with the loss.

    A TwoTower can be measured on rows or on lists. It has the loss unless the statement
    `uses_lists` (it has a clause such as GIVEN, or several models), asks for intervals, or names a
    metric other than recall@k and ndcg@k.
    """
    if find_model(model.type).list_metric is not None:
        return False
    if event_columns(model) is None:
        return True
    return not (uses_lists or options.interval) and all(map(is_rank_metric, options.metrics or ()))
