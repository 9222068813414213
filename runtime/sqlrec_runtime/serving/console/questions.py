"""The JSON bodies of the requests that the console's page sends. `routes.py` says which goes where."""

from typing import Annotated

from msgspec import Meta, Struct

from sqlrec_runtime.serving import schemas
from sqlrec_runtime.summaries.periods import Period, PeriodName

_Text = Annotated[str, Meta(max_length=schemas.MAX_ID_CHARACTERS)]
_Name = Annotated[str, Meta(max_length=200)]


class Nothing(Struct):
    """The empty body of a route that needs no arguments."""


class OfPeriod(Struct):
    """Names a period such as the last week, in the viewer's time zone, and maybe one model."""

    name: PeriodName
    utc_offset_minutes: Annotated[int, Meta(ge=-24 * 60, le=24 * 60)]
    model: _Name | None = None

    @property
    def period(self) -> Period:
        return Period(self.name, self.utc_offset_minutes)


class OfExperiment(Struct):
    """Names an experiment."""

    name: _Name


class Search(Struct):
    """The text that a person has typed to find items or users."""

    text: _Text


class OfKeys(Struct):
    """Names items by their keys.

    A key is an id as the live store spells it, so that it is one text in the page's address.
    """

    keys: Annotated[list[_Text], Meta(max_length=1000)]


class OfUser(Struct):
    """Names a user."""

    user: schemas.Id
