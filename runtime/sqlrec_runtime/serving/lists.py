"""The handlers of the endpoints :recommend, :similar and /items.

A handler turns the request's body into a `ListSetup`: the model, maybe a ranker, and the list's
arguments. It has the list made, which `arms.py` may hand to an experiment's treatment. It then
builds the reply, and logs the list in the live store if the server has one. The console's explorer
shares the first steps.
"""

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
from sqlrec_runtime.serving.arms import ListSetup, Served, served_list
from sqlrec_runtime.serving.bodies import plain_row
from sqlrec_runtime.serving.handlers import Call
from sqlrec_runtime.serving.list_args import ListArgs, Listed, ListResult, shown_list
from sqlrec_runtime.serving.loaded import LoadedModel
from sqlrec_runtime.serving.replies import json_value
from sqlrec_runtime.serving.rows import count_values, with_columns
from sqlrec_runtime.spec.events import Notice

FOUND_ITEMS = 20  # The most matches that a search returns
_MAX_QUOTED_CHARACTERS = 60  # Of a context's key that an error repeats


def recommend(call: Call) -> Struct:
    usual = recommend_setup(call, call.body)
    running = call.experiments.running_on(call.registry.reference(call.model_name))
    with hiding_stored_values(usual.model, call.body.context):
        served = served_list(usual, running, partial(make_list, call))
        return _logged_reply(call, served)


def recommend_setup(call: Call, body: schemas.RecommendRequest) -> ListSetup:
    """Returns the models and the arguments that a :recommend request names."""
    model = call.model()
    ranker = None if body.then is None else call.model(body.then)
    args = _shared_args(call, body, [model, ranker] if ranker else [model])
    args.user = body.user
    args.history = _with_dicts(body.history)
    args.recent = _with_dicts(body.recent)
    return ListSetup(model, ranker, args)


def _with_dicts(events: schemas.GivenEvents | None) -> list[Any] | None:
    """Turns the events that name a kind into dicts, as Python's callers give them."""
    if events is None:
        return None
    return [asdict(event) if isinstance(event, Struct) else event for event in events]


def make_list(call: Call, setup: ListSetup) -> ListResult:
    """Reads the user's live events, unless that has been done, and makes their list."""
    args = setup.args
    if call.live is not None and args.live_user is None:
        # `turn.aside()` lets other requests run while this one waits. Reading SQLite is too quick
        # to need that, unless skip_shown must first wait for a write.
        may_wait = call.live.store.database.is_remote or args.skip_shown is not None
        with call.turn.aside() if may_wait else nullcontext():
            args.live_user = call.live.user(args.user, args.skip_shown)
    return setup.model.make_list(args, setup.ranker)


def similar(call: Call) -> Struct:
    setup = similar_setup(call, call.body)
    with hiding_stored_values(setup.model, call.body.context):
        return _logged_reply(call, Served(setup, setup.model.make_similar_list(setup.args)))


def similar_setup(call: Call, body: schemas.SimilarRequest) -> ListSetup:
    """Returns the model and the arguments that a :similar request names."""
    model = call.model()
    args = _shared_args(call, body, readers=[])
    args.item = body.item
    return ListSetup(model, ranker=None, args=args)


def find_items(call: Call) -> Struct:
    model = call.model()
    with hiding_stored_values(model, context=None):
        items = _items_of(model, model.search(call.search_text, FOUND_ITEMS))
    return schemas.Items(items=items, model=model.metadata.name, version=model.metadata.version)


def _shared_args(call: Call, body: schemas.ListRequest, readers: list[LoadedModel]) -> ListArgs:
    """Checks and converts the fields that both kinds of list share.

    `readers` are the models that read the context.
    """
    if body.k > call.settings.max_k:
        raise RequestError(f"k is at most {call.settings.max_k:,} here. --max-k raises that.")
    context = plain_row(body.context or {})
    count_values(context, crosses=[], place="The context")  # Raises if there are too many
    if context:
        for reader in readers:  # A model that crosses lists multiplies their values.
            if crosses := crosses_of_lists(reader.metadata.features):
                count_values(with_columns(context, reader.metadata.columns), crosses, "The context")
    options = asdict(body.options) if body.options else {}
    options = {name: value for name, value in options.items() if value is not None}
    return ListArgs(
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
    """Builds the reply, and logs the list if the server is live."""
    model, ranker, args = served.setup
    result = served.result
    reply = schemas.List(
        items=_items_of(model, result.entries),
        model=model.metadata.name,
        version=model.metadata.version,
        request_id=new_request_id(),
        known_user=result.known_user,
        unknown_items=result.unknown_items,
        experiment=served.experiment,
        arm=served.arm,
    )
    if ranker is not None:
        reply.then = schemas.Source(model=ranker.metadata.name, version=ranker.metadata.version)
    if call.live is not None:
        shown = shown_list(model.metadata, reply.request_id, args, result)
        if served.experiment is not None:
            shown = shown._replace(
                experiment=served.experiment,
                arm=served.arm,
                treatment_failed=served.treatment_failed,
            )
        call.live.lists.add(shown)
        # Log it now, since the next page may be asked of another worker.
        if args.skip_shown is not None:
            with call.turn.aside():
                call.live.lists.write_for_a_request()
    return reply


def _items_of(model: LoadedModel, listed: Listed) -> list[schemas.Item]:
    """Converts a list's entries to the reply's items, with values that JSON holds exactly."""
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
    """Logs any error but a RequestError, and raises a general one in its place.

    Such an error may quote a user's or an item's stored value, which a client must not see.
    """
    try:
        yield
    except RequestError:
        raise
    except Error as error:
        emit(Notice(f"A list from {model.stored} failed. {error}", warning=True))
        text = "The list cannot be made, and the server's log says why."
        if context:
            keys = listing(key[:_MAX_QUOTED_CHARACTERS] for key in context)
            text += f" Check the types in the context: {keys}."
        raise RequestError(text) from None
