"""Time zones by name."""

from contextlib import suppress
from datetime import datetime, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError


def find_zone(name: str) -> tzinfo | None:
    """The zone of a name such as Europe/Berlin, or of an offset such as +01:00."""
    with suppress(ValueError):
        return datetime.strptime(name, "%z").tzinfo
    with suppress(ZoneInfoNotFoundError, ValueError, OSError):
        return ZoneInfo(name)
    return None
