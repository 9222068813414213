"""What train.negatives adds to a training: two sides, a label, and the first stage's columns.

With that option, a ranker learns from positive rows and from negative rows that sqlrec makes by
keeping a row's user and drawing another item. So each column must be on the user's side or the
item's. With train.negatives_from, the items are drawn from the candidates of a retrieval model, the
first stage, whose results become features too.
"""

from dataclasses import replace

from sqlrec.compiler.binding import Binding
from sqlrec.compiler.columns import columns_requested
from sqlrec_runtime.errors import Error, listing
from sqlrec_runtime.spec.columns import Feature, Label
from sqlrec_runtime.spec.lists.rules import RETRIEVAL_COLUMNS, is_first_stage_column
from sqlrec_runtime.spec.models.column_policy import column_policy, first_stage_features
from sqlrec_runtime.spec.models.settings import TrainSettings


def sides_of(binding: Binding, columns: list[str], settings: TrainSettings) -> dict[str, list[str]]:
    """Returns the columns of the user's side and of the item's. Each feature must be on one.

    Raises an Error if a column is on both sides or on neither, or has a reserved name.
    """
    sides = {
        side: columns_requested([pair for pair in binding.features if pair[1].group == side])
        for side in ("user", "item")
    }
    if both := [name for name in sides["user"] if name in sides["item"]]:
        raise Error(
            f"{listing(both)} cannot be both the user's and the item's. List it either "
            "FOR user or FOR item."
        )
    if unassigned := [
        name for name in binding.columns if name not in sides["user"] + sides["item"]
    ]:
        raise Error(
            "train.negatives changes the item and keeps the user. "
            f"List {listing(unassigned)} FOR one of them."
        )
    reserved = [name for name in columns if is_first_stage_column(name.lower())]
    if reserved and settings.negatives.negatives_from:
        raise Error(
            f"train.negatives_from adds a column {reserved[0]} of its own. Rename this one."
        )
    return sides


def ranker_label(positives: Label, columns: list[str], settings: TrainSettings) -> Label:
    """Returns the label of the rows once the negatives are added to them.

    Without LABEL, it gets a name that no column has.
    """
    name = positives.column or "is_positive"
    while not positives.column and name in map(str.lower, columns):
        name += "_"
    if column_policy(settings).purpose == "regressor":
        return Label(name, "regression")
    return replace(positives, column=name, task="binary", classes=positives.classes or [0, 1])


def retrieval_features(settings: TrainSettings) -> list[Feature]:
    """Returns the features that the first stage adds, or none without train.negatives_from."""
    if settings.negatives.negatives_from is None:
        return []
    return first_stage_features(RETRIEVAL_COLUMNS, settings)
