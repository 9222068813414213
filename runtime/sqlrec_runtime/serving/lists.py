"""What the endpoints of lists answer."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import asdict

from sqlrec_runtime.errors import Error, RequestError, listing
from sqlrec_runtime.features.cross_size import crosses_of_lists
from sqlrec_runtime.live.list_log import new_request_id
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.serving import schemas
from sqlrec_runtime.serving.arms import Served, Side, served_list
from sqlrec_runtime.serving.asking import Answer, Ask, Listed
from sqlrec_runtime.serving.bodies import plain_row
from sqlrec_runtime.serving.handlers import Call
from sqlrec_runtime.serving.loaded import LoadedModel
from sqlrec_runtime.serving.replies import json_value
from sqlrec_runtime.serving.rows import count_values, with_columns
from sqlrec_runtime.spec.events import Notice

FOUND_ITEMS = 20


def recommend(call: Call) -> Struct:
    usual = side_asked_for(call, call.body)
    running = call.experiments.on(call.registry.reference(call.model_name))
    with hiding_stored_values(usual.model, call.body.context):
        served = served_list(usual, running, partial(make_list, call))
        return _logged_reply(call, served)


def side_asked_for(call: Call, body: schemas.RecommendRequest) -> Side:
    model = call.model()
    ranker = None if body.then is None else call.model(body.then)
    ask = _ask_of(call, body, [model, ranker] if ranker else [model])
    ask.user = body.user
    ask.history = _with_dicts(body.history)
    ask.recent = _with_dicts(body.recent)
    return Side(model, ranker, ask)


def _with_dicts(events: schemas.GivenEvents | None) -> list[Any] | None:
    """As Python's callers spell them."""
    if events is None:
        return None
    return [asdict(each) if isinstance(each, Struct) else each for each in events]


def make_list(call: Call, side: Side) -> Answer:
    ask = side.ask
    if call.live is not None and ask.live_user is None:
        may_wait = call.live.store.database.is_remote or ask.skip_shown is not None
        with call.turn.aside() if may_wait else nullcontext():
            ask.live_user = call.live.user(ask.user, ask.skip_shown)
    return side.model.answer(ask, side.ranker)


def similar(call: Call) -> Struct:
    side = side_of_similar(call, call.body)
    with hiding_stored_values(side.model, call.body.context):
        return _logged_reply(call, Served(side, side.model.answer_similar(side.ask)))


def side_of_similar(call: Call, body: schemas.SimilarRequest) -> Side:
    model = call.model()
    ask = _ask_of(call, body, [])
    ask.item = body.item
    return Side(model, None, ask)


def find_items(call: Call) -> Struct:
    model = call.model()
    with hiding_stored_values(model, None):
        items = _items_of(model, model.search(call.search_text, FOUND_ITEMS))
    return schemas.Items(items=items, model=model.metadata.name, version=model.metadata.version)


def _ask_of(call: Call, body: schemas.ListRequest, readers: list[LoadedModel]) -> Ask:
    """`readers` are the models that read the context."""
    if body.k > call.settings.max_k:
        raise RequestError(f"k is at most {call.settings.max_k:,} here. --max-k raises that.")
    context = plain_row(body.context or {})
    count_values(context, [], "The context")
    for reader in readers if context else ():
        if crosses := crosses_of_lists(reader.metadata.features):
            count_values(with_columns(context, reader.metadata.columns), crosses, "The context")
    options = asdict(body.options) if body.options else {}
    options = {name: value for name, value in options.items() if value is not None}
    return Ask(
        k=body.k,
        exclude=body.exclude,
        items=body.items,
        context=context,
        options=options | call.settings.rules,
        with_columns=body.columns,
        with_facts=True,
        live=call.live,
    )


def _logged_reply(call: Call, served: Served) -> schemas.List:
    model, ranker, ask = served.side
    answer = served.answer
    reply = schemas.List(
        items=_items_of(model, answer.entries),
        model=model.metadata.name,
        version=model.metadata.version,
        request_id=new_request_id(),
        known_user=answer.known_user,
        unknown_items=answer.unknown_items,
        experiment=served.experiment,
        arm=served.arm,
    )
    if ranker is not None:
        reply.then = schemas.Source(model=ranker.metadata.name, version=ranker.metadata.version)
    if call.live is not None:
        shown = model.shown(reply.request_id, ask, answer)
        if served.experiment is not None:
            shown = shown._replace(
                experiment=served.experiment,
                arm=served.arm,
                treatment_failed=served.treatment_failed,
            )
        call.live.lists.add(shown)
        if ask.skip_shown is not None:  # The next page may be asked of another worker.
            with call.turn.aside():
                call.live.lists.write_for_a_request()
    return reply


def _items_of(model: LoadedModel, listed: Listed) -> list[schemas.Item]:
    large = model.items.large_integers
    items = []
    for entry in listed:
        columns: dict[str, Any] | UnsetType = UNSET
        if "columns" in entry:
            columns = {
                name: json_value(value, name in large.columns)
                for name, value in entry["columns"].items()
            }
        item = schemas.Item(
            item=json_value(entry["item"], large.in_ids),
            score=entry.get("score", UNSET),
            propensity=entry.get("propensity", UNSET),
            arm=entry.get("arm", UNSET),
            reason=entry.get("reason", UNSET),
            because=json_value(entry.get("because", UNSET), large.in_ids),
            columns=columns,
        )
        items.append(item)
    return items


@contextmanager
def hiding_stored_values(model: LoadedModel, context: schemas.Row | None) -> Iterator[None]:
    """Any error but a RequestError may quote a user's or an item's value, so only the log gets it."""
    try:
        yield
    except RequestError:
        raise
    except Error as error:
        emit(Notice(f"A list from {model.stored} failed. {error}", warning=True))
        text = "The list cannot be made, and the server's log says why."
        if context:
            text += f" Check the types in the context: {listing(key[:60] for key in context)}."
        raise RequestError(text) from None
