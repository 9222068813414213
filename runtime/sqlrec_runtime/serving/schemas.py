"""The bodies of requests and replies. Their checks and /openapi.json both come from here."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

MAX_INSTANCES = 10_000
MAX_EVENTS = 10_000
MAX_IDS = 100_000
MAX_CONTEXT_KEYS = 1000
MAX_ID_CHARACTERS = 10_000


class _Strict(Struct, forbid_unknown_fields=True, kw_only=True):
    pass


class Binary(_Strict):
    """Bytes, as TensorFlow Serving spells them."""

    b64: bytes


Scalar = str | int | float | bool | None
Values = list[Scalar | Binary]
# An object is a map of weights or, with the one key b64, bytes.
Value = Scalar | Values | dict[str, float | str | None]
Row = dict[str, Value]
Column = Annotated[list[Value], Meta(max_length=MAX_INSTANCES)]
Instances = Annotated[list[Row | Scalar | Values], Meta(max_length=MAX_INSTANCES)]
IdPart = Annotated[str, Meta(max_length=MAX_ID_CHARACTERS)] | int | float | bool
Id = IdPart | Annotated[list[IdPart | None], Meta(max_length=100)]
Ids = Annotated[list[Id], Meta(max_length=MAX_IDS)]
Count = Annotated[int, Meta(ge=1, lt=2**31)]


class PredictRequest(_Strict, kw_only=True):
    """Either instances or inputs. A model that reads one column also takes its bare values."""

    instances: Annotated[Instances | UnsetType, Meta(description="An object for each row.")] = UNSET
    inputs: Annotated[
        dict[str, Column] | Column | UnsetType, Meta(description="A list for each column.")
    ] = UNSET
    signature_name: Literal["", "serving_default"] = ""


class Options(_Strict, kw_only=True):
    """The recommend.* options that hold no SQL."""

    max_per: Annotated[tuple[str, Count] | None, Meta(description="[column, n]")] = None
    diversity: Annotated[float, Meta(ge=0, le=1)] | None = None
    reasons: Annotated[bool | None, Meta(description="Add reason and because to each item.")] = None
    candidates: Annotated[int, Meta(ge=1, le=10_000)] | None = None
    repeat: Annotated[
        bool | Literal["only"] | None,
        Meta(description="Whether the user's own items may be listed, or only those."),
    ] = None
    label: Annotated[
        str | None, Meta(description="Of a ranker's several labels, the one to order by.")
    ] = None
    skip_shown: Annotated[
        str | float | None,
        Meta(description="Leave out what the user was shown within this time, such as '1 day'."),
    ] = None
    explore: Annotated[
        Annotated[float, Meta(ge=0, le=1)] | None,
        Meta(description="The chance that a place goes to a random item."),
    ] = None
    seed: Annotated[Annotated[int, Meta(ge=0)] | None, Meta(description="For explore.")] = None


class ListRequest(_Strict, kw_only=True):
    k: Annotated[int, Meta(ge=1, description="The list's length.")] = 10
    exclude: Annotated[Ids | None, Meta(description="Items to leave out.")] = None
    items: Annotated[Ids | None, Meta(description="The only items that may be listed.")] = None
    context: Annotated[
        Annotated[Row, Meta(max_length=MAX_CONTEXT_KEYS)] | None,
        Meta(description="The user's columns."),
    ] = None
    options: Options | None = None
    columns: Annotated[bool, Meta(description="Also return each item's other columns.")] = False


class GivenEvent(_Strict, kw_only=True):
    item: Id
    kind: Annotated[str | int | bool | None, Meta(description="By default, the goal.")] = None


GivenEvents = Annotated[list[Id | GivenEvent], Meta(max_length=MAX_IDS)]


class RecommendRequest(ListRequest, kw_only=True):
    user: Annotated[Id | None, Meta(description="An id of several columns is a list.")] = None
    history: Annotated[
        GivenEvents | None, Meta(description="Oldest first, in place of the user's events.")
    ] = None
    recent: Annotated[
        GivenEvents | None, Meta(description="Oldest first, added to the user's events.")
    ] = None
    then: Annotated[str | None, Meta(description="A ranker that orders the candidates.")] = None


class SimilarRequest(ListRequest, kw_only=True):
    item: Id


class Event(_Strict, kw_only=True):
    user: Id
    item: Id
    kind: Annotated[str | int | bool | None, Meta(description="By default, the goal.")] = None
    time: Annotated[
        str | int | float | None, Meta(description="ISO 8601 or a Unix time. By default, now.")
    ] = None
    value: Annotated[float | None, Meta(description="Such as the price that was paid.")] = None
    id: Annotated[str | int | None, Meta(description="An id that is sent twice counts once.")] = (
        None
    )
    request_id: Annotated[str | None, Meta(description="That of the list that led to it.")] = None


class EventsRequest(_Strict, kw_only=True):
    events: Annotated[list[Event], Meta(max_length=MAX_EVENTS)]


class Accepted(_Strict, kw_only=True):
    accepted: Annotated[int, Meta(description="The events of the request. All are on disk.")]


class Source(_Strict, kw_only=True):
    model: str
    version: int


class Predictions(Source, kw_only=True):
    """What TO PREDICT writes. Where it writes several columns, they are an object."""

    predictions: Annotated[list[Any] | UnsetType, Meta(description="For instances.")] = UNSET
    outputs: Annotated[
        list[Any] | dict[str, list[Any]] | UnsetType, Meta(description="For inputs.")
    ] = UNSET


class Item(_Strict, kw_only=True):
    item: Annotated[Any, Meta(description="Text, if any id of the model is beyond 2^53.")]
    score: float | UnsetType | None = UNSET
    propensity: Annotated[
        float | UnsetType | None, Meta(description="With the option explore.")
    ] = UNSET
    arm: Annotated[
        str | UnsetType | None, Meta(description="In an interleaved list, its side.")
    ] = UNSET
    reason: Annotated[str | UnsetType, Meta(description="With the option reasons.")] = UNSET
    because: Annotated[Any, Meta(description="The history's item that led to it, or null.")] = UNSET
    columns: dict[str, Any] | UnsetType = UNSET


class Items(Source, kw_only=True):
    items: list[Item]


class List(Items, kw_only=True):
    request_id: str
    known_user: Annotated[bool, Meta(description="Whether the user has stored or live events.")]
    unknown_items: Annotated[list[Any], Meta(description="The request's ids that it cannot place.")]
    experiment: Annotated[str | None, Meta(description="The one that the user takes part in.")]
    arm: Annotated[str | None, Meta(description="control, treatment or interleaved.")]
    then: Source | UnsetType = UNSET


class Version(_Strict, kw_only=True):
    version: int
    type: str
    created: datetime
    aliases: list[str]
    metrics: dict[str, float | None]


class ModelSummary(_Strict, kw_only=True):
    name: str
    type: str
    version: Annotated[int, Meta(description="The one that this name leads to.")]
    aliases: dict[str, int]
    methods: list[str]


class Model(ModelSummary, kw_only=True):
    versions: Annotated[
        list[Version], Meta(description="The newest hundred, and any with an alias.")
    ]
    columns: Annotated[
        dict[str, str], Meta(description="Those of a row to predict, with their kinds.")
    ]
    user: list[str]
    item: list[str]


class Models(_Strict, kw_only=True):
    models: list[ModelSummary]


class Health(_Strict, kw_only=True):
    status: str


class Fault(_Strict, kw_only=True):
    error: str
