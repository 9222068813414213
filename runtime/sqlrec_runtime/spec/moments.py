"""A date or time that is written as text."""

import re
from contextlib import suppress
from datetime import UTC, datetime


def read_moment(text: str, written: str | None) -> datetime:
    """Parses by the strptime format `written`, or else as ISO 8601, into UTC without a zone."""
    found = None
    with suppress(ValueError, re.error):
        found = datetime.strptime(text.strip(), written) if written else None
    try:
        found = found or datetime.fromisoformat(text.strip())
        return found.astimezone(UTC).replace(tzinfo=None) if found.tzinfo else found
    except (ValueError, OverflowError):
        form = written or "2026-01-31"
        raise ValueError(
            f"{text[:60]!r} is no date like {form}. Say how dates are written in model.date_format."
        ) from None
