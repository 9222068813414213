"""What a stored model can do with lists, known from its metadata alone."""

from typing import NamedTuple

from sqlrec_runtime.errors import Error, listing, with_article
from sqlrec_runtime.spec.lists.event_columns import EventColumns, side_columns, tower_columns
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.spec.models.catalog import find_model
from sqlrec_runtime.spec.options.declaration import OptionError
from sqlrec_runtime.spec.options.metrics import canonical_metric, is_of_ranks, promotion_metric
from sqlrec_runtime.spec.options.shared import IntervalOptions
from sqlrec_runtime.spec.options.verbs import Repeat
from sqlrec_runtime.spec.outputs import ranked_label
from sqlrec_runtime.spec.values.names import ColumnNames


class Asked(NamedTuple):
    """Which of FROM, GIVEN and EXCEPT a statement has, its recommend.repeat, and any rules or THEN."""

    items: bool
    given: bool
    seen: bool
    repeat: Repeat | None
    reorders: bool = False

    @property
    def any(self) -> bool:
        return self.items or self.given or self.seen or self.repeat is not None or self.reorders

    @property
    def needs_events(self) -> bool:
        return not self.items or self.given or self.repeat in (False, "only")


def learned_from_events(model: ModelMetadata) -> bool:
    return find_model(model.type).learns_from_events


def event_columns(model: ModelMetadata) -> EventColumns | None:
    """The columns of a retriever's users and items. None for a ranker, or a tower without an id."""
    is_retriever = model.label.task == "retrieval"
    return model.events or (tower_columns(model.features) if is_retriever else None)


def needed_columns(model: ModelMetadata) -> list[str]:
    """The columns that a row must have. A model of events knows the rest of its own items."""
    ids = model.events if learned_from_events(model) else None
    return model.columns if ids is None else [*ids.user, *ids.item]


def check_recommending(model: ModelMetadata, asked: Asked, similar: bool) -> None:
    if similar and event_columns(model) is None:
        raise Error(f"{model.title} cannot tell similar items. A Recommender or a TwoTower can.")
    if similar and (asked.given or asked.repeat is not None):
        raise Error("SIMILAR is the same for every user. Leave GIVEN and recommend.repeat out.")
    if not asked.items:
        require_log(model, "TO RECOMMEND without FROM (items)")
    _check_events(model, asked)


def _check_events(model: ModelMetadata, asked: Asked) -> None:
    if asked.given:
        require_log(model, "GIVEN")
    if asked.repeat in (False, "only"):
        require_log(model, f"recommend.repeat = {str(asked.repeat).lower()}")


def refuse_shared_columns(users: list[str], items: list[str]) -> None:
    of_users = {name.lower() for name in users}
    if both := [name for name in items if name.lower() in of_users]:
        raise Error(
            f"Both the users and the items have {listing(both)}. Rename it on one side, or leave "
            "it out."
        )


def _require_label(model: ModelMetadata) -> None:
    if model.label.is_unsupervised:
        raise Error(
            f"{model.title} finds {model.label.task} without a label, so there is nothing to measure "
            "it against. Look at what TO PREDICT writes, and set an alias with ALTER MODEL."
        )


def check_measuring(model: ModelMetadata, asked: Asked) -> None:
    _require_label(model)
    if asked.any and event_columns(model) is None:
        raise Error(
            f"{model.title} is measured on its rows, not on lists. Leave out THEN, FROM, GIVEN, "
            "EXCEPT and recommend.*."
        )
    _check_events(model, asked)


def check_ranker(model: ModelMetadata, label: str | None) -> None:
    if learned_from_events(model):
        raise Error(
            f"{model.title} is {with_article(model.type)}, which finds candidates. THEN takes a model that "
            "scores rows, such as a DeepFM trained with train.negatives."
        )
    ranked_label(model.label, label)


def promoted_by(model: ModelMetadata, asked: str | None, group: str | None) -> tuple[str, str, int]:
    _require_label(model)
    default = "ndcg@10" if learned_from_events(model) else None
    found = promotion_metric(model.label, asked or default, group)
    if canonical_metric(found[1]) == "coverage@k":
        raise OptionError(
            "promote.metric", "Coverage is no mean over users, so it cannot decide. Use ndcg@10."
        )
    return found


def require_rows_model(model: ModelMetadata, what: str) -> None:
    if learned_from_events(model):
        raise Error(
            f"{model.title} is {with_article(model.type)}, which learns from events, and "
            f"{what} needs a model "
            "that learns from rows. Use TO RECOMMEND, TO EMBED or sqlrec.load_model."
        )


def require_log(model: ModelMetadata, clause: str) -> EventColumns:
    """`clause` is what a statement asks of the model's items and events."""
    if model.events is not None:
        return model.events
    if event_columns(model) is not None:
        advice = "Train it again, and it will"
    elif model.label.task == "retrieval":
        advice = "For that, train it with an id on each side"
    else:
        advice = "A Recommender or a TwoTower does"
    raise Error(f"{model.title} keeps no items or events, which {clause} needs. {advice}.")


def no_vectors(model: ModelMetadata) -> Error:
    return Error(
        f"{model.title} is {with_article(model.type)} without vectors of users and items. ALS, SASRec and "
        "TwoTower have them, and so does a Recommender that had the time to fit one of the first two."
    )


def embedded_side(model: ModelMetadata, columns: ColumnNames, asked: str | None) -> str:
    """The side whose vector TO EMBED writes, for a query with these columns."""
    if model.label.task != "retrieval" or not getattr(find_model(model.type), "has_vectors", True):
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
    if learned_from_events(model) or event_columns(model) is None:
        return not learned_from_events(model)
    return not (uses_lists or options.interval) and all(map(is_of_ranks, options.metrics or ()))
