"""Takes a warehouse's address apart, and explains what is wrong with it."""

import re
from collections.abc import Iterable, Sequence
from urllib.parse import SplitResult, quote, urlsplit

from sqlrec_runtime.errors import Error, suggest


def split_address(url: str) -> SplitResult:
    """As SQLAlchemy reads one: a password may hold / and # as they are."""
    if login := re.match(r"(\w+://[^:/@]*:)(?!\d+/.*\?)([^@]*)(@.*)", url, re.DOTALL):
        url = login[1] + quote(login[2], safe="%") + login[3]
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:
        raise Error(
            "The data source is not a valid URL: its host is wrong, or its port is no number."
        ) from None
    if not parts.hostname:
        raise Error(f"The data source names no host. Write one after {parts.scheme}://")
    return parts


def check_parameters(scheme: str, given: Iterable[str], known: Sequence[str]) -> None:
    if wrong := sorted(set(given).difference(known)):
        raise Error(f"{scheme}:// has no parameter {wrong[0]}.{suggest(wrong[0], known)}")
