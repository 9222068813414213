"""What a stored model can do, where that depends on its type. No file of it is read."""

from sqlrec_runtime.catalog.models import find_model
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.lists.event_columns import side_columns
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.spec.models.list_checks import event_columns, no_vectors, require_label
from sqlrec_runtime.spec.options.declaration import OptionError
from sqlrec_runtime.spec.options.metrics import canonical_metric, is_of_ranks, promotion_metric
from sqlrec_runtime.spec.options.shared import IntervalOptions
from sqlrec_runtime.spec.outputs import ranked_label
from sqlrec_runtime.spec.values.names import ColumnNames


def needed_columns(model: ModelMetadata) -> list[str]:
    """The columns that a row must have."""
    return find_model(model.type).needed_columns(model)


def require_rows_model(model: ModelMetadata, what: str) -> None:
    find_model(model.type).require_scorer(model, what)


def check_ranker(model: ModelMetadata, label: str | None) -> None:
    find_model(model.type).require_ranker(model)
    ranked_label(model.label, label)


def promoted_by(model: ModelMetadata, asked: str | None, group: str | None) -> tuple[str, str, int]:
    require_label(model)
    default = find_model(model.type).list_metric
    found = promotion_metric(model.label, asked or default, group)
    if canonical_metric(found[1]) == "coverage@k":
        raise OptionError(
            "promote.metric", "Coverage is no mean over users, so it cannot decide. Use ndcg@10."
        )
    return found


def embedded_side(model: ModelMetadata, columns: ColumnNames, asked: str | None) -> str:
    """The side whose vector TO EMBED writes, for a query with these columns."""
    if not find_model(model.type).has_vectors:
        raise no_vectors(model)
    ids = event_columns(model)
    needed = {
        side: ids.of(side) if ids else side_columns(model.features, side)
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

    A TwoTower's does, unless the statement `uses_lists`: it has a clause of lists or several models.
    """
    if find_model(model.type).list_metric is not None:
        return False
    if event_columns(model) is None:
        return True
    return not (uses_lists or options.interval) and all(map(is_of_ranks, options.metrics or ()))
