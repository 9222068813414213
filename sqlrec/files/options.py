"""The flags of `sqlrec import` that say how to read a file, and the errors that ask for them."""

from dataclasses import dataclass

from sqlrec_runtime.errors import Error, listing

_SHOWN_CHARACTERS = 60  # How much of a value a message shows


@dataclass(frozen=True)
class Options:
    """One field for each flag. With its default, the reader decides from the file."""

    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    header_row: int | None = None  # Lines count from 1, and 0 says that there is no header.
    first_row: int | None = None
    last_row: int | None = None
    decimal: str | None = None  # "point" or "comma"
    date_order: str | None = None  # "dmy", "mdy" or "ymd"
    text: tuple[str, ...] = ()  # The columns to read as text
    number: tuple[str, ...] = ()  # The columns to read as numbers

    def refuse(self, kind: str, *names: str) -> None:
        """Raises if any of the named options is set, since none applies to this `kind` of file."""
        changed = (name for name in names if getattr(self, name) != getattr(Options, name))
        if flags := ["--" + name.replace("_", "-") for name in changed]:
            raise Error(f"{listing(flags)} does not apply to {kind}. Leave it out.")


class Unclear(Error):
    """Raised for a file that cannot be read without a guess. It names the flags that would settle it."""

    def __init__(self, problem: str, flags: str) -> None:
        super().__init__(f"{problem} Correct the file, or import it with {flags}.")
        self.problem = problem
        self.flags = flags


class Empty(Exception):
    """Raised for a file without any row."""


def shown(value: str) -> str:
    """Returns a value for a message: in quotes, and cut short if it is long."""
    if len(value) > _SHOWN_CHARACTERS:
        value = value[:_SHOWN_CHARACTERS] + "…"
    return repr(value)
