"""The bodies of the page's requests."""

from typing import Annotated

from msgspec import Meta, Struct

from sqlrec_runtime.serving import schemas
from sqlrec_runtime.summaries.periods import Period, PeriodName

_Text = Annotated[str, Meta(max_length=schemas.MAX_ID_CHARACTERS)]
_Name = Annotated[str, Meta(max_length=200)]


class Nothing(Struct):
    pass


class OfPeriod(Struct):
    name: PeriodName
    utc_offset_minutes: Annotated[int, Meta(ge=-24 * 60, le=24 * 60)]
    model: _Name | None = None

    @property
    def period(self) -> Period:
        return Period(self.name, self.utc_offset_minutes)


class OfExperiment(Struct):
    name: _Name


class Search(Struct):
    text: _Text


class OfKeys(Struct):
    """A key is an id as the live store spells it, so that it is one text in the page's address."""

    keys: Annotated[list[_Text], Meta(max_length=1000)]


class OfUser(Struct):
    user: schemas.Id
