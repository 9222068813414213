"""The console's handlers for the whole server: its models, its health, its traffic and experiments.

The page polls `server` for what is served. The other figures come from the hub, which all workers
share. It counts the replies, and caches the summaries of the live store. The structs are sent to
the page as JSON.
"""

from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from sqlrec_runtime import __version__
from sqlrec_runtime.catalog.models import find_model
from sqlrec_runtime.errors import Error, RequestError
from sqlrec_runtime.serving.console.versions import Version, version_of
from sqlrec_runtime.serving.handlers import Call, NotLiveError
from sqlrec_runtime.serving.hub import HealthQuestion, Question
from sqlrec_runtime.serving.registry import Registry
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.spec.models.list_checks import event_columns
from sqlrec_runtime.store.references import ModelRef
from sqlrec_runtime.summaries.questions import ExperimentQuestion, TrafficQuestion


class Name(Struct):
    """One name under which a model can be asked for, and the version that the store has for it."""

    alias: str | None  # None for the bare name
    version: Version
    # The version that this worker still serves under it, if that is another
    held_version: int | None
    # False if the store lacks the name or cannot read it. `version` is then the loaded one.
    is_in_store: bool


class ServedModel(Struct):
    name: str
    default: str  # What the bare name stands for, such as home@prod
    names: list[Name] = []
    unreadable: list[str] = []  # Other names, under which nothing answers
    versions: list[int] = []
    # These describe the version of the first of `names`.
    makes_lists: bool = False
    can_rank: bool = False  # Whether it can order another model's candidates
    labels: list[str] = []


class Server(Struct):
    version: str  # Of sqlrec
    is_live: bool
    is_demo: bool
    rules: dict[str, str]  # --where and --score
    tables: str  # A text that changes when --items and --users are read again
    models: list[ServedModel]
    experiments: list[dict[str, Any]]
    can_read_experiments: bool


class FromHub(Struct):
    """Passes the hub's JSON on without decoding it."""

    answer: msgspec.Raw


def server(call: Call) -> Struct:
    settings = call.settings
    with call.turn.aside():
        names = {ref.name for ref in call.registry.followed() if ref.version is None}
        names.update(call.registry.names())
        models = [_served_model(call.registry, name) for name in sorted(names)]
    return Server(
        version=__version__,
        is_live=call.live is not None,
        is_demo=settings.is_demo,
        rules=settings.rules,
        tables=str(call.registry.tables_written),
        models=models,
        experiments=[experiment.model_dump() for experiment, _ in call.experiments.served()],
        can_read_experiments=call.experiments.can_be_read,
    )


def health(call: Call) -> Struct:
    return _ask_hub(call, HealthQuestion(call.body.period))


def traffic(call: Call) -> Struct:
    _require_live(call)
    return _ask_hub(call, TrafficQuestion(call.body.period, call.body.model))


def experiment_results(call: Call) -> Struct:
    """Returns the latest summary of the named experiment's result.

    Raises a RequestError if the server's models have no such experiment.
    """
    _require_live(call)
    for experiment, control in call.experiments.served():
        if experiment.name == call.body.name:
            version_now = None
            if experiment.is_running:
                with call.turn.aside():
                    aliases = call.registry.store(control).aliases(control.name).current()
                version_now = aliases.get(str(control.alias))
            question = ExperimentQuestion(experiment.model_dump_json(), version_now)
            return _ask_hub(call, question)
    raise RequestError(f"There is no experiment {call.body.name} on the models of this server.")


def _require_live(call: Call) -> None:
    if call.live is None:
        raise NotLiveError("This server logs no lists or events. Start it with --live.")


def _ask_hub(call: Call, question: Question) -> FromHub:
    with call.turn.aside():
        return FromHub(msgspec.Raw(call.hub.ask(question)))


def _served_model(registry: Registry, name: str) -> ServedModel:
    """Describes a model and each of its names. A damaged one is noted, and hides no other."""
    default = registry.reference(name)
    model = ServedModel(name, str(default))
    store = registry.store(default)
    aliases = {ref.alias for ref in registry.followed() if ref.name == name and ref.alias}
    try:
        model.versions = store.versions(name)
        aliases.update(store.aliases(name).current())
    except Error:
        model.unreadable.append(f"The aliases of {name}")
    alias_refs = (ModelRef(name, alias=alias, store=default.store) for alias in sorted(aliases))
    for ref in dict.fromkeys([default, *alias_refs]):
        loaded = registry.peek(ref)
        loaded_metadata = loaded.metadata if loaded else None
        stored_metadata = None
        with suppress(Error):
            stored_metadata = registry.metadata(ref)
        metadata = stored_metadata or loaded_metadata
        if metadata is None:
            model.unreadable.append(str(ref))
            continue
        held_version = None
        if loaded_metadata and loaded_metadata.version != metadata.version:
            held_version = loaded_metadata.version
        if not model.names:
            _fill_in_capabilities(model, metadata)
        is_in_store = stored_metadata is not None
        model.names.append(Name(ref.alias, version_of(metadata), held_version, is_in_store))
    return model


def _fill_in_capabilities(model: ServedModel, metadata: ModelMetadata) -> None:
    model.makes_lists = event_columns(metadata) is not None
    model.labels = metadata.label.columns
    with suppress(Error):
        find_model(metadata.type).require_ranker(metadata)
        model.can_rank = True
