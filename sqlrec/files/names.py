"""What a column's name says about its values. docs/files.md states this rule in full."""

import re

_WORD = re.compile(r"[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")
# A name in one case, such as userid, does not show where its words end, and paid is no id.
_JOINED_TO_ID = (
    "u|uu|gu|user|item|movie|product|ad|shop|store|customer|device|session|video|author|"
    "account|campaign|category|site|app|order|member|song|book|news"
)
_ID = re.compile(rf"(?:{_JOINED_TO_ID})?ids?")
_LAST_WORDS = ("sku", "code")
_WHOLE_NAMES = ("user", "item")
_DAY_WORDS = ("date", "day", "datum", "dt", "time", "timestamp", "at")


def names_ids(name: str) -> bool:
    """As sku, user, itemId, id_cliente and zip_code do."""
    words = _words_of(name)
    if not words:
        return False
    if name.lower() in _WHOLE_NAMES or words[-1] in _LAST_WORDS:
        return True
    return words[0] == "id" or bool(_ID.fullmatch(words[-1]))


def mentions_ids(name: str) -> bool:
    """Also as user_id_hash does. That is enough for whole numbers, which user_id_mean seldom holds."""
    return names_ids(name) or any(_ID.fullmatch(word) for word in _words_of(name))


def names_days(name: str) -> bool:
    """As day, created_at and DateId do."""
    return any(word in _DAY_WORDS for word in _words_of(name))


def _words_of(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]
