"""Checks whether a stored model can make or measure the lists that a statement asks for.

The checks read only the model's metadata, so they can run before any query. A *retriever* finds
items for a user, whereas a *ranker* scores the rows that it is given. A model's *log* is the items
and the users' events that it stores.
"""

from typing import NamedTuple

from sqlrec_runtime.errors import Error, listing, with_article
from sqlrec_runtime.spec.lists.event_columns import EventColumns, tower_columns
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.spec.options.verbs import Repeat


class ListRequirements(NamedTuple):
    """What a statement asks of its lists."""

    items: bool  # Whether it has FROM (items)
    given: bool  # Whether it has GIVEN (events)
    seen: bool  # Whether it has EXCEPT (events)
    repeat: Repeat | None  # Its recommend.repeat
    reorders: bool = False  # Whether it has THEN, or a rule such as recommend.where

    @property
    def any(self) -> bool:
        """Whether the statement has any clause or option that applies only to lists."""
        return self.items or self.given or self.seen or self.repeat is not None or self.reorders

    @property
    def needs_events(self) -> bool:
        """Whether the lists depend on the model's log."""
        return not self.items or self.given or self.repeat in (False, "only")


def event_columns(model: ModelMetadata) -> EventColumns | None:
    """The columns of a retriever's users and items. None for a ranker, or if either has no id."""
    is_retriever = model.label.task == "retrieval"
    return model.events or (tower_columns(model.features) if is_retriever else None)


def check_recommending(model: ModelMetadata, asked: ListRequirements, similar: bool) -> None:
    """Raises an Error if the model cannot serve this TO RECOMMEND. `similar` is its SIMILAR."""
    if similar and event_columns(model) is None:
        raise Error(f"{model.title} cannot tell similar items. A Recommender or a TwoTower can.")
    if similar and (asked.given or asked.repeat is not None):
        raise Error("SIMILAR is the same for every user. Leave GIVEN and recommend.repeat out.")
    if not asked.items:
        require_log(model, "TO RECOMMEND without FROM (items)")
    _check_events(model, asked)


def check_reasons(model: ModelMetadata, similar: bool) -> None:
    """Raises an Error if the model cannot give recommend.reasons."""
    if similar:
        raise Error("SIMILAR has one reason for all its items. Leave recommend.reasons out.")
    ids = require_log(model, "recommend.reasons").item
    if len(ids) > 1:
        raise Error(
            f"recommend.reasons names an item by one column, and {model.title} knows an item by "
            f"{listing(ids)}. Train it with one id FOR item."
        )


def _check_events(model: ModelMetadata, asked: ListRequirements) -> None:
    if asked.given:
        require_log(model, "GIVEN")
    if asked.repeat in (False, "only"):
        require_log(model, f"recommend.repeat = {str(asked.repeat).lower()}")


def refuse_shared_columns(users: list[str], items: list[str]) -> None:
    """Raises an Error if a name is among both the users' columns and the items' columns."""
    of_users = {name.lower() for name in users}
    if both := [name for name in items if name.lower() in of_users]:
        raise Error(
            f"Both the users and the items have {listing(both)}. Rename it for the users or for "
            "the items, or leave it out."
        )


def require_label(model: ModelMetadata) -> None:
    """Raises an Error for a model that learns without a label, and so cannot be measured."""
    if model.label.is_unsupervised:
        raise Error(
            f"{model.title} finds {model.label.task} without a label, so there is nothing to measure "
            "it against. Look at what TO PREDICT writes, and set an alias with ALTER MODEL."
        )


def check_measuring(model: ModelMetadata, asked: ListRequirements) -> None:
    """Raises an Error if the model cannot be measured as TO EVALUATE or TO PROMOTE asks."""
    require_label(model)
    if asked.any and event_columns(model) is None:
        raise Error(
            f"{model.title} is measured on its rows, not on lists. Leave out THEN, FROM, GIVEN, "
            "EXCEPT and recommend.*."
        )
    _check_events(model, asked)


def require_log(model: ModelMetadata, clause: str) -> EventColumns:
    """Returns the columns of the model's log, or raises an Error which says that `clause` needs one."""
    if model.events is not None:
        return model.events
    if event_columns(model) is not None:
        advice = "Train it again, and it will"
    elif model.label.task == "retrieval":
        advice = "For that, train it with an id FOR user and an id FOR item"
    else:
        advice = "A Recommender or a TwoTower does"
    raise Error(f"{model.title} keeps no items or events, which {clause} needs. {advice}.")


def no_vectors_error(model: ModelMetadata) -> Error:
    """The error for a model that is asked for vectors and has none."""
    return Error(
        f"{model.title} is {with_article(model.type)} without vectors of users and items. ALS, SASRec and "
        "TwoTower have them, and so does a Recommender that had the time to fit one of the first two."
    )
