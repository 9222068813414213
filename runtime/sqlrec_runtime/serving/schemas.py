"""The bodies of requests and replies. /openapi.json is made from them."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

MAX_INSTANCES, MAX_IDS = 10_000, 100_000

Scalar = str | int | float | bool | None
Value = Scalar | list[Scalar] | dict[str, float]
Id = str | int | float | bool | list[Scalar]
Ids = Annotated[list[Id], Field(max_length=MAX_IDS)]


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class PredictRequest(_Body):
    instances: list[dict[str, Value]] = Field(
        max_length=MAX_INSTANCES, description="Rows, by column."
    )
    signature_name: Annotated[str, Field(pattern="^(serving_default)?$")] = ""


class Options(_Body):
    """The recommend.* options that hold no SQL."""

    max_per: tuple[str, Annotated[int, Field(ge=1)]] | None = Field(None, description="[column, n]")
    diversity: Annotated[float, Field(ge=0, le=1)] | None = None
    candidates: Annotated[int, Field(ge=1, le=10_000)] | None = None
    repeat: bool | None = Field(None, description="Whether the user's own items may be listed.")
    label: str | None = Field(
        None, description="Of a ranker's several labels, the one to order by."
    )


class _ListRequest(_Body):
    k: int = Field(10, ge=1, description="The list's length.")
    exclude: Ids | None = Field(None, description="Items to leave out.")
    items: Ids | None = Field(None, description="The only items that may be listed.")
    context: dict[str, Value] | None = Field(
        None, max_length=1000, description="The user's columns."
    )
    options: Options | None = None
    columns: bool = Field(False, description="Also return each item's other columns.")


class RecommendRequest(_ListRequest):
    user: Id | None = Field(None, description="An id of several columns is a list.")
    history: Ids | None = Field(None, description="Oldest first, in place of the user's events.")
    then: str | None = Field(None, description="A ranker that orders the candidates.")


class SimilarRequest(_ListRequest):
    item: Id


class _Reply(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Source(_Reply):
    model: str
    version: int


class Predictions(Source):
    predictions: list[Any] = Field(
        description="What TO PREDICT writes. Several columns are an object."
    )


class Item(_Reply):
    item: Any
    score: float | None = None
    columns: dict[str, Any] | None = None


class Items(Source):
    items: list[Item]
    then: Source | None = None


class Version(_Reply):
    version: int
    type: str
    created: datetime
    aliases: list[str]
    metrics: dict[str, float | None]


class ModelSummary(_Reply):
    name: str
    type: str
    version: int = Field(description="The one that this name leads to.")
    aliases: dict[str, int]
    methods: list[str]


class Model(ModelSummary):
    versions: list[Version] = Field(description="The newest hundred, and any with an alias.")
    columns: dict[str, str] = Field(description="Those of a row to predict, with their kinds.")
    user: list[str]
    item: list[str]


class Models(_Reply):
    models: list[ModelSummary]


class Health(_Reply):
    status: str


class Fault(_Reply):
    error: str
