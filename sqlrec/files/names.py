"""Guesses from a column's name whether it holds ids or dates. docs/files.md states the rule in full."""

import re

# One word of a name in snake_case or camelCase. IDs counts as one word.
_WORD = re.compile(r"[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")
# The words that may be joined to "id". A list is needed because a name in one case, such as userid,
# does not show where its words end, and paid is not an id.
_JOINED_TO_ID = (
    "u|uu|gu|user|item|movie|product|ad|shop|store|customer|device|session|video|author|"
    "account|campaign|category|site|app|order|member|song|book|news"
)
_ID = re.compile(rf"(?:{_JOINED_TO_ID})?ids?")  # A word for an id: id, ids, userid and so on
_LAST_WORDS = ("sku", "code")  # A name that ends in one of these holds ids.
_WHOLE_NAMES = ("user", "item")  # So does a column with exactly such a name.
_DAY_WORDS = ("date", "day", "datum", "dt", "time", "timestamp", "at")


def names_ids(name: str) -> bool:
    """Whether a name says that its column holds ids, as sku, user, itemId, id_cliente and zip_code do."""
    words = _words_of(name)
    if not words:
        return False
    if name.lower() in _WHOLE_NAMES or words[-1] in _LAST_WORDS:
        return True
    return words[0] == "id" or bool(_ID.fullmatch(words[-1]))


def mentions_ids(name: str) -> bool:
    """Whether `names_ids` holds, or any word of the name is one for an id, as in user_id_hash.

    This looser test suits a column of whole numbers. A column such as user_id_mean passes it too,
    but would seldom hold only whole numbers.
    """
    return names_ids(name) or any(_ID.fullmatch(word) for word in _words_of(name))


def names_dates(name: str) -> bool:
    """Whether a name has a word for a date or a time, as day, created_at and DateId do."""
    return any(word in _DAY_WORDS for word in _words_of(name))


def _words_of(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]
