"""The base class of every error that a user can cause, and helpers for wording messages.

The message of each `Error` passes through `redact`, which hides passwords and access keys.
"""

import difflib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

# Matches passwords, tokens and keys. In each alternative, the group is the text before the secret,
# which is kept.
_SECRET = re.compile(
    # A password in a URL. The user's name before it may be an email address.
    r"""(://[^\s:/@'"]{0,256}(?:@[^\s:/@'"]{1,256}(?!:\d+[/?]))?:)[^\s'"]{1,256}(?=@)"""
    r"""|((?:\b(?:password|passwd|pwd)|(?<=[;?&])(?:access_)?token"""
    # A setting in an address, such as spark.hadoop.fs.s3a.secret.key
    r"""|(?<=[;?&])[\w.:-]{0,99}(?:secret(?:.?key)?|(?:access|account).?key[\w.-]{0,99}"""
    # The warehouses' own: Snowflake's key, BigQuery's key file, ODBC's string
    r"""|private_key|passcode|_pwd|credentials_base64|odbc_connect"""
    r"""|password|[._-]token|authorization))=)[^\s&;'"]+"""
    r"""|(\b(?:password|secret|session_token|identified\s+by)\s+')(?!\{\{\w+\}\}')(?:[^']|'')+"""
    # Trino's settings whose values are JSON
    r"""|([?&](?:http_headers|extra_credential)=)(?:"[^"\n]*"|[,:] |[^\s&'])+""",
    re.IGNORECASE,
)
# A line that is an address, perhaps after a command: there a password may hold any character.
_ADDRESS = re.compile(
    r"""^((?:\\\w+\s+)?['"]?[\w+]+://[^\s:/@]*:)(?!\d+/).+(?=@[^@\s]*$)""", re.MULTILINE
)
# Access keys in a store's URL: before an @, or in a query string
_STORE_KEYS = re.compile(
    r"""(\b(?:s3|oss)://)(?:[^\s/:'"]*:[^\s@'"]*(?=@)|([^\s?'"]*\?)[^\s'"]+)"""
)
# Matches the names of variables that hold secrets, such as DB_PASSWORD or api_key
_SECRET_NAME = re.compile(r"passw|(^|_)(pass|pwd?)$|secret|token$|(access|api)_?key", re.IGNORECASE)

NOT_SAVED = ", so no version was saved"  # A clause for the messages of failed trainings


class Error(Exception):
    """A fault in a statement, its data or its surroundings. The message names the fix."""

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))


class RequestError(Error):
    """The request is at fault. The message quotes no stored value, so a server may send it."""


@contextmanager
def blamed_on_request() -> Iterator[None]:
    """Turns any `Error` in the block into a `RequestError`.

    Use it only around code that reads nothing but the request, so that its errors can quote nothing
    else.
    """
    try:
        yield
    except RequestError:
        raise
    except Error as error:
        raise RequestError(str(error)) from None


def redact(text: str) -> str:
    """Replaces the passwords and keys in URLs, connection strings and SQL with ***."""
    text = _STORE_KEYS.sub(r"\1\2***", _ADDRESS.sub(r"\1***", text))
    return _SECRET.sub(lambda match: f"{''.join(match.groups(''))}***", text)


def is_secret(variable: str, value: str) -> bool:
    """Whether a variable's name or value suggests that it holds a secret."""
    return bool(_SECRET_NAME.search(variable)) or redact(value) != value


def closest(word: str, candidates: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Returns the candidate that `word` is most likely a misspelling of, or None.

    `cutoff` is the least similarity, from 0 to 1. Only the start of a very long word is compared.
    """
    by_folded = {candidate.casefold(): candidate for candidate in candidates}
    matches = difflib.get_close_matches(word.casefold()[:200], by_folded, cutoff=cutoff)
    # Matches that only have their letters swapped come first.
    matches.sort(key=lambda match: sorted(match) != sorted(word.casefold()))
    return by_folded[matches[0]] if matches else None


def suggest(word: str, candidates: Iterable[str]) -> str:
    """Returns a sentence to end a message with: the likely spelling, or else the choices."""
    names = list(candidates)
    if match := closest(word, names):
        return f" Did you mean {match}?"
    return f" Choose from: {listing(names, limit=20)}." if names else ""


def listing(items: Iterable[object], limit: int = 8) -> str:
    """Joins the first `limit` items with commas, and says how many more there are."""
    texts = [str(item) for item in items]
    more = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + more


def count_of(number: int, noun: str) -> str:
    """Returns a count with its noun, such as '1 row' or '1,200 rows'."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def with_article(name: str) -> str:
    """Puts 'a' or 'an' before a name, by its sound: an FM, an XGBoost, but a UserKNN."""
    starts_with_vowel = name.upper().startswith((*"AEIO", "FM", "XG", "XD", "MM"))
    return f"an {name}" if starts_with_vowel else f"a {name}"


def require_extra(module: str, extra: str, user: str) -> None:
    """Raises unless an optional package is installed.

    `extra` is the extra of sqlrec that installs it. `user` starts the message, and names what needs
    the package in the plural, such as "Live stores in PostgreSQL".
    """
    if find_spec(module) is None:
        raise Error(f"{user} need the package {module}. Install it: pip install 'sqlrec[{extra}]'")


def import_extra(module: str, extra: str, user: str) -> ModuleType:
    require_extra(module, extra, user)
    return import_module(module)
