"""Normalizes the addresses of the data source, the model store, the stage and the live store.

Each function returns a URL, or an absolute path. Text that looks like a mistyped URL is refused
instead of being taken as a path: it may hold a password, which would end up in a file's name.

The *stage* is the folder or bucket of --stage, which holds a query's rows while its statement runs.
The *live store* is the database in which a server keeps events and served lists.
"""

import os
import re
import shlex
from urllib.parse import quote, urlencode

from sqlrec_runtime.errors import Error
from sqlrec_runtime.paths import full_path

# Matches PostgreSQL's other form of address, such as `host=db user=ann`
_LIBPQ_KEYWORDS = re.compile(
    r"\s*(host|hostaddr|port|dbname|user|password|sslmode|service)\s*=[^;]*(\s\w+\s*=.*)?", re.S
)
_SCHEMES = "postgres(ql)?|mysql|mariadb|clickhouse|hive|maxcompute|spark|sc|s3|oss"
_MISTYPED_ADDRESS = re.compile(
    r"(?i)(^|[\s;])(password|pwd|token|server|driver|data source)\s*="  # ODBC's and ADO's strings
    rf"|^({_SCHEMES})(\+\w+)?:?[/\\]{{2}}"  # A URL without its colon
    rf"|^({_SCHEMES})(\+\w+)?:"  # Or without its slashes
    r"|^[^/@]*(:/|//)?[^/:@]*:.*@"  # user:password@
    r"|^[^/:@]+/[^/@]+@[^/]+:\d+"  # Oracle's user/password@host:port
)


def data_source_address(text: str) -> str:
    """Returns a URL, or an absolute path, which stays valid when the working folder changes."""
    if _LIBPQ_KEYWORDS.fullmatch(text) and not _exists(text):
        return _postgres_url(text)
    return _url_or_absolute_path(text, "data source", "postgresql://user:…@host:5432/database")


def store_address(text: str) -> str:
    return _url_or_absolute_path(text, "model store", "s3://bucket/prefix or oss://bucket/prefix")


def stage_address(text: str) -> str:
    return _url_or_absolute_path(text, "stage", "s3://bucket/prefix or oss://bucket/prefix")


def live_store_address(text: str) -> str:
    """Returns a URL or an absolute path. As in a data source, sqlite:/// may precede a path."""
    path_or_url = data_source_address(text) if _LIBPQ_KEYWORDS.fullmatch(text) else text
    path_or_url = re.sub(r"(?i)^sqlite:///(?=.)", "", path_or_url)
    return _url_or_absolute_path(
        path_or_url, "live store", "postgresql://user:…@host:5432/database"
    )


def _url_or_absolute_path(text: str, what: str, example: str) -> str:
    """Returns a URL unchanged, and makes a path absolute. `what` and `example` word the error."""
    if text == ":memory:" or re.match(r"[\w+:.-]+://", text):
        return text
    if (_MISTYPED_ADDRESS.search(text) or "://" in text) and not _exists(text):
        raise Error(
            f"The {what} looks like a mistyped address, which is not shown because it may hold a "
            f"password. Write it as {example}, or start a path with ./"
        )
    return str(full_path(text))


def _postgres_url(keywords: str) -> str:
    """Converts libpq's form, such as `host=db user=ann password=secret`, to a URL."""
    try:
        words = shlex.split(re.sub(r"(^|\s)(\w+)\s*=\s*", r"\1\2=", keywords))
        settings = dict(word.split("=", 1) for word in words)
    except ValueError:
        raise Error(
            "The data source is not a valid list of keyword=value. Put single quotes around a "
            "value with spaces, or write a postgresql:// URL."
        ) from None
    user = quote(settings.pop("user", ""), safe="")
    password = quote(settings.pop("password", ""), safe="")
    database = quote(settings.pop("dbname", ""), safe="")
    if password:
        login = f"{user}:{password}@"
    elif user:
        login = f"{user}@"
    else:
        login = ""
    return f"postgresql://{login}/{database}?{urlencode(settings)}".removesuffix("?")


def _exists(text: str) -> bool:
    # Path.exists can raise, as for a long name, with a message that would show the password.
    return os.path.exists(text)  # noqa: PTH110
