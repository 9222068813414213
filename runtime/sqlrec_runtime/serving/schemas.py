"""The JSON bodies of the HTTP server's requests and replies, as msgspec structs.

One declaration gives the decoder with its checks, and /openapi.json. So users read the docstrings
and descriptions here.
"""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

# Limits on one request, which is refused beyond them
MAX_INSTANCES = 10_000  # Rows to score
MAX_EVENTS = 10_000
MAX_IDS = 100_000  # In each of history, recent, exclude and items
MAX_CONTEXT_KEYS = 1000
MAX_ID_CHARACTERS = 10_000


_KIND = "The kind of event. By default, the one that the model predicts."


class _Strict(Struct, forbid_unknown_fields=True, kw_only=True):
    pass


class Binary(_Strict):
    """Bytes, as TensorFlow Serving spells them."""

    b64: bytes


# The values of a row's columns
Scalar = str | int | float | bool | None
Values = list[Scalar | Binary]
# An object is a map of weights or, with the one key b64, bytes.
Value = Scalar | Values | dict[str, float | str | None]
Row = dict[str, Value]
Column = Annotated[list[Value], Meta(max_length=MAX_INSTANCES)]
Instances = Annotated[list[Row | Scalar | Values], Meta(max_length=MAX_INSTANCES)]
# The id of a user or an item. An id of several columns is a list of their values.
IdPart = Annotated[str, Meta(max_length=MAX_ID_CHARACTERS)] | int | float | bool
Id = IdPart | Annotated[list[IdPart | None], Meta(max_length=100)]
Ids = Annotated[list[Id], Meta(max_length=MAX_IDS)]
Count = Annotated[int, Meta(ge=1, lt=2**31)]


class PredictRequest(_Strict, kw_only=True):
    """Rows to score. Send either instances or inputs.

    A model that reads one column also takes a list of its bare values.
    """

    instances: Annotated[Instances | UnsetType, Meta(description="An object for each row.")] = UNSET
    inputs: Annotated[
        dict[str, Column] | Column | UnsetType, Meta(description="A list for each column.")
    ] = UNSET
    signature_name: Literal["", "serving_default"] = ""


class Options(_Strict, kw_only=True):
    """The recommend.* options that hold no SQL."""

    max_per: Annotated[
        tuple[str, Count] | None,
        Meta(description="[column, n]: at most n listed items share a value of that column."),
    ] = None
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
        Meta(description="The chance that each position of the list goes to a random item."),
    ] = None
    seed: Annotated[
        Annotated[int, Meta(ge=0)] | None,
        Meta(description="Makes the draws of explore repeatable."),
    ] = None


class ListRequest(_Strict, kw_only=True):
    """The fields that :recommend and :similar share."""

    k: Annotated[int, Meta(ge=1, description="The list's length.")] = 10
    exclude: Annotated[Ids | None, Meta(description="Items to leave out.")] = None
    items: Annotated[Ids | None, Meta(description="The only items that may be listed.")] = None
    context: Annotated[
        Annotated[Row, Meta(max_length=MAX_CONTEXT_KEYS)] | None,
        Meta(description="More columns of the user, for the rules and a ranker to read."),
    ] = None
    options: Options | None = None
    columns: Annotated[bool, Meta(description="Also return each item's other columns.")] = False


class GivenEvent(_Strict, kw_only=True):
    """An entry of history or recent that names its kind."""

    item: Id
    kind: Annotated[str | int | bool | None, Meta(description=_KIND)] = None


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
    """A user's interaction with an item."""

    user: Id
    item: Id
    kind: Annotated[str | int | bool | None, Meta(description=_KIND)] = None
    time: Annotated[
        str | int | float | None, Meta(description="ISO 8601 or a Unix time. By default, now.")
    ] = None
    value: Annotated[float | None, Meta(description="Such as the price that was paid.")] = None
    id: Annotated[
        str | int | None, Meta(description="Events that are sent with the same id count once.")
    ] = None
    request_id: Annotated[
        str | None, Meta(description="The request_id of the list that led to the event.")
    ] = None


class EventsRequest(_Strict, kw_only=True):
    events: Annotated[list[Event], Meta(max_length=MAX_EVENTS)]


class Accepted(_Strict, kw_only=True):
    accepted: Annotated[
        int, Meta(description="The count of the request's events. All are on disk.")
    ]


class Source(_Strict, kw_only=True):
    """The model version that has answered."""

    model: str
    version: int


class Predictions(Source, kw_only=True):
    """What TO PREDICT writes. Where it writes several columns, they are an object."""

    predictions: Annotated[list[Any] | UnsetType, Meta(description="The reply to instances.")] = (
        UNSET
    )
    outputs: Annotated[
        list[Any] | dict[str, list[Any]] | UnsetType, Meta(description="The reply to inputs.")
    ] = UNSET


class Item(_Strict, kw_only=True):
    """One item of a list."""

    item: Annotated[
        Any, Meta(description="The item's id. It is text if any id of the model is beyond 2^53.")
    ]
    score: float | UnsetType | None = UNSET
    propensity: Annotated[
        float | UnsetType | None,
        Meta(description="With the option explore, the chance that it got this position."),
    ] = UNSET
    arm: Annotated[
        str | UnsetType | None, Meta(description="In an interleaved list, the arm that picked it.")
    ] = UNSET
    reason: Annotated[
        str | UnsetType, Meta(description="With the option reasons, why it is listed.")
    ] = UNSET
    because: Annotated[Any, Meta(description="The history's item that led to it, or null.")] = UNSET
    columns: dict[str, Any] | UnsetType = UNSET


class Items(Source, kw_only=True):
    items: list[Item]


class List(Items, kw_only=True):
    """A list of items, best first."""

    request_id: str
    known_user: Annotated[bool, Meta(description="Whether the user has stored or live events.")]
    unknown_items: Annotated[
        list[Any], Meta(description="The request's items that the model knows nothing of.")
    ]
    experiment: Annotated[
        str | None, Meta(description="The experiment that the user takes part in.")
    ]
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
    version: Annotated[int, Meta(description="The version that this name leads to.")]
    aliases: dict[str, int]
    methods: list[str]


class Model(ModelSummary, kw_only=True):
    versions: Annotated[
        list[Version], Meta(description="The newest hundred versions, and any with an alias.")
    ]
    columns: Annotated[
        dict[str, str], Meta(description="The columns that :predict reads, with their kinds.")
    ]
    user: Annotated[list[str], Meta(description="The columns of a user's id.")]
    item: Annotated[list[str], Meta(description="The columns of an item's id.")]


class Models(_Strict, kw_only=True):
    models: list[ModelSummary]


class Health(_Strict, kw_only=True):
    status: str


class Fault(_Strict, kw_only=True):
    """The body of every reply with a status from 400."""

    error: str
