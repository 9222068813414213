"""How a statement names a model: name, name@3, name@alias, or a URL that ends in one of those."""

import re
from dataclasses import dataclass

from sqlrec_runtime.errors import Error
from sqlrec_runtime.store.locations import check_location

_NAME = re.compile(r"\w+(?:[.-]\w+)*")  # Words with single dots or dashes between them
_MAX_NAME_BYTES = 200  # For the name of a model, an alias or an experiment, in UTF-8
_MAX_VERSION_DIGITS = 9  # A longer number after @ is refused.


@dataclass(frozen=True)
class ModelRef:
    """A parsed reference to a model. `store` is None unless the reference is a URL."""

    name: str
    version: int | None = None
    alias: str | None = None
    store: str | None = None

    @classmethod
    def parse(cls, text: str) -> "ModelRef":
        store = None
        if "://" in text:
            store, _, text = text.rpartition("/")
            if not store.partition("://")[2]:
                raise Error("A model URL ends in the model's name: 's3://bucket/models/ctr@3'.")
            # A query string after the name may hold access keys. It is refused here, because the
            # message about an invalid name would repeat it.
            check_location(f"{store}/{text.replace('@', '')}" if "?" in text else store)
        name, at, tag = text.lower().partition("@")
        _check(name, "model name")
        if not at:
            return cls(name, store=store)
        if tag.isascii() and tag.isdigit() and len(tag) <= _MAX_VERSION_DIGITS:
            return cls(name, version=int(tag), store=store)
        return cls(name, alias=parse_alias(tag), store=store)

    @property
    def is_bare(self) -> bool:
        """Whether only a name is given. To open such a reference gives the newest version."""
        return self.version is None and self.alias is None

    def __str__(self) -> str:
        return self.name if self.is_bare else f"{self.name}@{self.alias or self.version}"


def parse_alias(text: str) -> str:
    """Returns the alias that a text names. Raises an Error if it is not a valid one."""
    _check(text, "alias")
    if text.isdigit():
        raise Error(f"An alias cannot be a number, as {text} is. Use a word, such as prod.")
    return text.lower()


def parse_experiment(text: str) -> str:
    _check(text, "name for an experiment")
    return text.lower()


def is_name(text: str) -> bool:
    return len(text.encode(errors="replace")) <= _MAX_NAME_BYTES and bool(_NAME.fullmatch(text))


def _check(text: str, what: str) -> None:
    if not is_name(text):
        raise Error(
            f"{text[:60]!r} is not a valid {what}. Use letters, digits and underscores, with "
            f"single dots or dashes between them, up to {_MAX_NAME_BYTES} bytes."
        )
