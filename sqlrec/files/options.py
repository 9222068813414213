"""The flags of `sqlrec import`, and the errors that ask for them."""

from dataclasses import dataclass

from sqlrec_runtime.errors import Error, listing


@dataclass(frozen=True)
class Options:
    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    header_row: int | None = None  # 0 says that there is none.
    first_row: int | None = None
    last_row: int | None = None
    decimal: str | None = None
    date_order: str | None = None
    text: tuple[str, ...] = ()
    number: tuple[str, ...] = ()

    def refuse(self, kind: str, *names: str) -> None:
        changed = (name for name in names if getattr(self, name) != getattr(Options, name))
        if given := ["--" + name.replace("_", "-") for name in changed]:
            raise Error(f"{listing(given)} does not apply to {kind}. Leave it out.")


class Unclear(Error):
    """A file that cannot be read without a guess, and the flags that would settle it."""

    def __init__(self, problem: str, flags: str) -> None:
        super().__init__(f"{problem} Correct the file, or import it with {flags}.")
        self.problem = problem
        self.flags = flags


class Empty(Exception):
    """A file without a row."""


def shown(value: str) -> str:
    return repr(value if len(value) <= 60 else value[:60] + "…")
