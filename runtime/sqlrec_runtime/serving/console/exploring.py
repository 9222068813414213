"""The handlers behind the console's Explorer, the screen on which a person tries a model's lists.

Its lists are made as served ones are, but they join no experiment and are never logged. The structs
are sent to the page as JSON. There, an item is named by its key, which is its id as text, and is
shown as a card with its title and columns.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec import Struct

from sqlrec_runtime.errors import Error, RequestError
from sqlrec_runtime.experiments.assignment import arm_of
from sqlrec_runtime.live.ids import id_text
from sqlrec_runtime.live.schema import INTERLEAVED
from sqlrec_runtime.recommending.models import RowModel
from sqlrec_runtime.serving import lists
from sqlrec_runtime.serving.arms import ListSetup
from sqlrec_runtime.serving.console.cards import Card, cards_of, cards_of_a_list
from sqlrec_runtime.serving.handlers import Call
from sqlrec_runtime.serving.list_args import ListResult
from sqlrec_runtime.serving.loaded import LoadedModel
from sqlrec_runtime.spec.models.list_checks import check_reasons


class Abilities(Struct):
    """What the explorer may ask of a version."""

    user_columns: list[str]  # The columns of a user's id
    item_id_columns: list[str]
    item_columns: list[str]
    kinds: list[tuple[str, str]]  # Each kind of event, with its role, such as ("view", "evidence")
    has_reasons: bool  # Whether it can say why an item is listed


class Entry(Struct):
    key: str
    score: float | None
    propensity: float | None
    reason: str | None
    because: str | None  # The key of the history's item that led to this one


class Arm(Struct):
    experiment: str
    arm: str


class ExploredList(Struct):
    """A list that was made for the Explorer. The name has nothing to do with the option explore."""

    model: str
    version: int
    type: str
    ranker: str | None
    is_personal: bool  # False if a user's events never change the order
    goes_by_the_id: bool  # Whether the model knows a user by their id, and not by their events
    kinds: list[str]
    known_user: bool
    similar_to: str | None  # For a list of similar items, the key of the item that they are like
    unknown_items: list[str]
    entries: list[Entry]
    cards: dict[str, Card]
    arm: Arm | None  # The experiment's arm that this user would be in, on the real site


class Cards(Struct):
    cards: list[Card]


def abilities(call: Call) -> Struct:
    """Returns what the console can ask of a model. Raises a RequestError if it makes no lists."""
    model = call.model()
    columns = model.list_model.columns
    if columns is None:
        raise RequestError(
            f"{model.stored} scores rows, and makes no lists. Try it on the screen Models."
        )
    has_reasons = False
    with suppress(Error):
        check_reasons(model.metadata, similar=False)
        has_reasons = not _goes_by_the_id(model)
    return Abilities(
        user_columns=columns.user,
        item_id_columns=columns.item,
        item_columns=model.items.columns,
        kinds=[(kind.name, kind.role) for kind in columns.kinds],
        has_reasons=has_reasons,
    )


def recommend(call: Call) -> Struct:
    """Answers as :recommend does, but with an `ExploredList`, and outside any experiment."""
    setup = lists.recommend_setup(call, call.body)
    return _explored(call, setup, lambda: lists.make_list(call, setup))


def similar(call: Call) -> Struct:
    setup = lists.similar_setup(call, call.body)
    return _explored(call, setup, lambda: setup.model.make_similar_list(setup.args))


def find_items(call: Call) -> Struct:
    model = call.model()
    with lists.hiding_stored_values(model, context=None):
        matches = model.search(call.body.text, lists.FOUND_ITEMS)
        keys = [id_text(entry["item"]) for entry in matches]
        return Cards(list(cards_of(model.items, keys, call.settings.image_column).values()))


def cards(call: Call) -> Struct:
    model = call.model()
    with lists.hiding_stored_values(model, context=None):
        cards_by_key = cards_of(model.items, call.body.keys, call.settings.image_column)
    return Cards(list(cards_by_key.values()))


def _explored(call: Call, setup: ListSetup, make_list: Callable[[], ListResult]) -> ExploredList:
    """Makes the list, and adds the cards and the facts that the page shows with it."""
    model, ranker, args = setup
    columns = model.list_model.columns
    with lists.hiding_stored_values(model, call.body.context):
        result = make_list()
        entries = list(map(_entry_of, result.entries))
        mentioned_keys = [entry.because for entry in entries if entry.because is not None]
        if args.item is not None:
            mentioned_keys.append(id_text(args.item))
        image_column = call.settings.image_column
        cards = cards_of(model.items, mentioned_keys, image_column)
        cards |= cards_of_a_list(model.items, result, image_column)
        return ExploredList(
            model=model.metadata.name,
            version=model.metadata.version,
            type=model.metadata.type,
            ranker=None if ranker is None else ranker.metadata.title,
            is_personal=isinstance(model.list_model, RowModel) or model.list_model.needs_history,
            goes_by_the_id=_goes_by_the_id(model),
            kinds=[kind.name for kind in columns.kinds] if columns else [],
            known_user=result.known_user,
            similar_to=None if args.item is None else id_text(args.item),
            unknown_items=list(map(id_text, result.unknown_items)),
            entries=entries,
            cards=cards,
            arm=_arm_of(call, args.user),
        )


def _goes_by_the_id(model: LoadedModel) -> bool:
    """Whether the model is two towers that keep no events.

    Such a model has learned a vector for each user's id, and cannot name the event behind an item.
    """
    log = model.list_model.log
    return isinstance(model.list_model, RowModel) and (log is None or not log.keeps_events)


def _entry_of(listed: dict[str, Any]) -> Entry:
    because = listed.get("because")
    return Entry(
        key=id_text(listed["item"]),
        score=listed["score"],
        propensity=listed.get("propensity"),
        reason=listed.get("reason"),
        because=None if because is None else id_text(because),
    )


def _arm_of(call: Call, user: object) -> Arm | None:
    running = call.experiments.running_on(call.registry.reference(call.model_name))
    key = "" if user is None else id_text(user)
    if running is None or not key:
        return None
    experiment = running.experiment
    share = experiment.share
    arm = INTERLEAVED if share is None else arm_of(experiment.name, key, share)
    return Arm(experiment.name, arm)
