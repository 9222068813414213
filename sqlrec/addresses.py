"""Tells a file's path from a mistyped address, which may hold a password."""

import os
import re
import shlex
from urllib.parse import quote, urlencode

from sqlrec_runtime.errors import Error
from sqlrec_runtime.paths import full_path

_KEYWORDS = re.compile(
    r"\s*(host|hostaddr|port|dbname|user|password|sslmode|service)\s*=[^;]*(\s\w+\s*=.*)?", re.S
)
_SCHEMES = "postgres(ql)?|mysql|mariadb|clickhouse|hive|maxcompute|spark|sc|s3|oss"
_NO_PATH = re.compile(
    r"(?i)(^|[\s;])(password|pwd|token|server|driver|data source)\s*="  # ODBC's and ADO's strings
    rf"|^({_SCHEMES})(\+\w+)?:?[/\\]{{2}}"  # A URL without its colon
    rf"|^({_SCHEMES})(\+\w+)?:"  # Or without its slashes
    r"|^[^/@]*(:/|//)?[^/:@]*:.*@"  # user:password@
    r"|^[^/:@]+/[^/@]+@[^/]+:\d+"  # Oracle's user/password@host:port
)


def data_source_address(text: str) -> str:
    """A URL, or a path that keeps its meaning when the working folder changes."""
    if _KEYWORDS.fullmatch(text) and not _exists(text):
        return _postgres_url(text)
    return _anchored(text, "data source", "postgresql://user:…@host:5432/database")


def store_address(text: str) -> str:
    return _anchored(text, "model store", "s3://bucket/prefix or oss://bucket/prefix")


def stage_address(text: str) -> str:
    return _anchored(text, "stage", "s3://bucket/prefix or oss://bucket/prefix")


def live_store_address(text: str) -> str:
    """As for a data source, sqlite:/// may stand before a file's path."""
    path_or_url = data_source_address(text) if _KEYWORDS.fullmatch(text) else text
    path_or_url = re.sub(r"(?i)^sqlite:///(?=.)", "", path_or_url)
    return _anchored(path_or_url, "live store", "postgresql://user:…@host:5432/database")


def _anchored(text: str, what: str, example: str) -> str:
    if text == ":memory:" or re.match(r"[\w+:.-]+://", text):
        return text
    if (_NO_PATH.search(text) or "://" in text) and not _exists(text):
        raise Error(
            f"The {what} looks like a mistyped address, which is not shown because it may hold a "
            f"password. Write it as {example}, or start a path with ./"
        )
    return str(full_path(text))


def _postgres_url(keywords: str) -> str:
    """From libpq's form: host=… user=… password=…"""
    try:
        words = shlex.split(re.sub(r"(^|\s)(\w+)\s*=\s*", r"\1\2=", keywords))
        settings = dict(word.split("=", 1) for word in words)
    except ValueError:
        raise Error(
            "The data source is no list of keyword=value. Put single quotes around a value with "
            "spaces, or write a postgresql:// URL."
        ) from None
    user, password, name = (quote(settings.pop(k, ""), "") for k in ("user", "password", "dbname"))
    login = f"{user}:{password}@" if password else user and f"{user}@"
    return f"postgresql://{login}/{name}?{urlencode(settings)}".removesuffix("?")


def _exists(text: str) -> bool:
    # Path.exists can raise, as for a long name, with a message that would show the password.
    return os.path.exists(text)  # noqa: PTH110
