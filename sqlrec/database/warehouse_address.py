"""Parses the URL of a warehouse (Spark, Hive, ClickHouse or MaxCompute), and explains mistakes."""

import re
from collections.abc import Iterable, Sequence
from urllib.parse import SplitResult, quote, urlsplit

from sqlrec_runtime.errors import Error, suggest


def split_address(url: str) -> SplitResult:
    """Splits a URL as SQLAlchemy would, so that a password may hold / and # without escapes."""
    # The groups are scheme://user:, the password and the rest. A port and a path are no password.
    if login := re.match(r"(\w+://[^:/@]*:)(?!\d+/.*\?)([^@]*)(@.*)", url, re.DOTALL):
        url = login[1] + quote(login[2], safe="%") + login[3]
    try:
        parts = urlsplit(url)
        _ = parts.port  # Reading the port checks that it is a number.
    except ValueError:
        raise Error(
            "The data source is not a valid URL: its host is wrong, or its port is not a number."
        ) from None
    if not parts.hostname:
        raise Error(f"The data source names no host. Write one after {parts.scheme}://")
    return parts


def check_parameters(scheme: str, given: Iterable[str], known: Sequence[str]) -> None:
    """Refuses any of a URL's `given` parameters that is not `known`."""
    if wrong := sorted(set(given).difference(known)):
        raise Error(f"{scheme}:// has no parameter {wrong[0]}.{suggest(wrong[0], known)}")
