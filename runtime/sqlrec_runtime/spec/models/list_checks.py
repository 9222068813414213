"""What a stored model can do with lists, known from its metadata alone."""

from typing import NamedTuple

from sqlrec_runtime.errors import Error, listing, with_article
from sqlrec_runtime.spec.lists.event_columns import EventColumns, tower_columns
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.spec.options.verbs import Repeat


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


def event_columns(model: ModelMetadata) -> EventColumns | None:
    """The columns of a retriever's users and items. None for a ranker, or a tower without an id."""
    is_retriever = model.label.task == "retrieval"
    return model.events or (tower_columns(model.features) if is_retriever else None)


def check_recommending(model: ModelMetadata, asked: Asked, similar: bool) -> None:
    if similar and event_columns(model) is None:
        raise Error(f"{model.title} cannot tell similar items. A Recommender or a TwoTower can.")
    if similar and (asked.given or asked.repeat is not None):
        raise Error("SIMILAR is the same for every user. Leave GIVEN and recommend.repeat out.")
    if not asked.items:
        require_log(model, "TO RECOMMEND without FROM (items)")
    _check_events(model, asked)


def check_reasons(model: ModelMetadata, similar: bool) -> None:
    if similar:
        raise Error("SIMILAR has one reason for all its items. Leave recommend.reasons out.")
    if len(ids := require_log(model, "recommend.reasons").item) > 1:
        raise Error(
            f"recommend.reasons names an item by one column, and {model.title} knows an item by "
            f"{listing(ids)}. Train it with one id FOR item."
        )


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


def require_label(model: ModelMetadata) -> None:
    if model.label.is_unsupervised:
        raise Error(
            f"{model.title} finds {model.label.task} without a label, so there is nothing to measure "
            "it against. Look at what TO PREDICT writes, and set an alias with ALTER MODEL."
        )


def check_measuring(model: ModelMetadata, asked: Asked) -> None:
    require_label(model)
    if asked.any and event_columns(model) is None:
        raise Error(
            f"{model.title} is measured on its rows, not on lists. Leave out THEN, FROM, GIVEN, "
            "EXCEPT and recommend.*."
        )
    _check_events(model, asked)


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
