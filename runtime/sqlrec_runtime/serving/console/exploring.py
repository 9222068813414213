"""The explorer's lists. They are made as served ones are, but join no experiment and are never logged."""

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
from sqlrec_runtime.serving.arms import Side
from sqlrec_runtime.serving.asking import Answer
from sqlrec_runtime.serving.console.cards import Card, cards_of, cards_of_a_list
from sqlrec_runtime.serving.handlers import Call
from sqlrec_runtime.serving.loaded import LoadedModel
from sqlrec_runtime.spec.models.list_checks import check_reasons


class Abilities(Struct):
    """What the explorer may ask of a version."""

    user_columns: list[str]
    item_id_columns: list[str]
    item_columns: list[str]
    kinds: list[tuple[str, str]]  # Each with its role
    has_reasons: bool


class Entry(Struct):
    key: str
    score: float | None
    propensity: float | None
    reason: str | None
    because: str | None  # A key


class Arm(Struct):
    experiment: str
    arm: str


class ExploredList(Struct):
    model: str
    version: int
    type: str
    ranker: str | None
    is_personal: bool  # False if a user's events never change the order
    goes_by_the_id: bool
    kinds: list[str]
    known_user: bool
    similar_to: str | None  # A key
    unknown_items: list[str]
    entries: list[Entry]
    cards: dict[str, Card]
    arm: Arm | None  # What the user would be in, if the site asked


class Cards(Struct):
    cards: list[Card]


def abilities(call: Call) -> Struct:
    model = call.model()
    if (columns := model.list_model.columns) is None:
        raise RequestError(f"{model.stored} scores rows, and makes no lists. Models has its form.")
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
    side = lists.side_asked_for(call, call.body)
    return _explored(call, side, lambda: lists.make_list(call, side))


def similar(call: Call) -> Struct:
    side = lists.side_of_similar(call, call.body)
    return _explored(call, side, lambda: side.model.answer_similar(side.ask))


def find_items(call: Call) -> Struct:
    model = call.model()
    with lists.hiding_stored_values(model, None):
        matches = model.search(call.body.text, lists.FOUND_ITEMS)
        keys = [id_text(entry["item"]) for entry in matches]
        return Cards(list(cards_of(model.items, keys, call.settings.image_column).values()))


def cards(call: Call) -> Struct:
    model = call.model()
    with lists.hiding_stored_values(model, None):
        found = cards_of(model.items, call.body.keys, call.settings.image_column)
    return Cards(list(found.values()))


def _explored(call: Call, side: Side, make_list: Callable[[], Answer]) -> ExploredList:
    model, ranker, ask = side
    columns = model.list_model.columns
    with lists.hiding_stored_values(model, call.body.context):
        answer = make_list()
        entries = list(map(_entry_of, answer.entries))
        named = [entry.because for entry in entries if entry.because is not None]
        named += [] if ask.item is None else [id_text(ask.item)]
        image_column = call.settings.image_column
        cards = cards_of(model.items, named, image_column)
        cards |= cards_of_a_list(model.items, answer, image_column)
        return ExploredList(
            model=model.metadata.name,
            version=model.metadata.version,
            type=model.metadata.type,
            ranker=None if ranker is None else ranker.metadata.title,
            is_personal=isinstance(model.list_model, RowModel) or model.list_model.needs_history,
            goes_by_the_id=_goes_by_the_id(model),
            kinds=[kind.name for kind in columns.kinds] if columns else [],
            known_user=answer.known_user,
            similar_to=None if ask.item is None else id_text(ask.item),
            unknown_items=list(map(id_text, answer.unknown_items)),
            entries=entries,
            cards=cards,
            arm=_arm_of(call, ask.user),
        )


def _goes_by_the_id(model: LoadedModel) -> bool:
    """Two towers that keep no events have learned a vector for each user, and know no causes."""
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
    running = call.experiments.on(call.registry.reference(call.model_name))
    if running is None or user is None or not (key := id_text(user)):
        return None
    experiment = running.experiment
    share = experiment.share
    arm = INTERLEAVED if share is None else arm_of(experiment.name, key, share)
    return Arm(experiment.name, arm)
