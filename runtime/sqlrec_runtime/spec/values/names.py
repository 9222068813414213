"""Matches the column names that a user typed, or that a model needs, to the columns of some data."""

from collections import defaultdict
from collections.abc import Iterable

from sqlrec_runtime.errors import Error, closest, listing, suggest
from sqlrec_runtime.spec.values.sql import name_as_typed


class ColumnNames:
    """Looks up columns by name: exactly, or else ignoring case if that leaves one choice."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = list(names)
        self._by_folded: dict[str, list[str]] = defaultdict(list)
        for name in self.names:
            self._by_folded[name.casefold()].append(name)

    def find(self, name: str) -> str | None:
        """The data's spelling of `name`, or None if there is no such column.

        Raises an Error if the name could be several columns that differ only in case.
        """
        matches = self._by_folded.get(name.casefold(), [])
        if name in matches:
            return name
        if len(matches) > 1:
            raise Error(f"{name} could be {' or '.join(matches)}. Spell it in the exact case.")
        return matches[0] if matches else None

    def bind(self, name: str) -> str:
        """Like `find`, but a missing column is an Error."""
        match = self.find(name)
        if match is None:
            hint = suggest(name, map(name_as_typed, self.names))
            raise Error(f"The query has no column {name}.{hint}")
        return match

    def bind_all(self, names: Iterable[str], data: str = "The query") -> dict[str, str]:
        """Maps each name that a model needs to the data's spelling. `data` names the data in errors."""
        matches = {name: self.find(name) for name in names}
        if missing := [name for name, match in matches.items() if match is None]:
            likely_name = closest(missing[0], set(self.names) - set(matches.values()), cutoff=0.75)
            hint = ""
            if likely_name:
                hint = f" Did you mean {name_as_typed(likely_name)} AS {name_as_typed(missing[0])}?"
            what = "a column" if len(missing) == 1 else "columns"
            raise Error(f"{data} lacks {what} that the model needs: {listing(missing)}.{hint}")
        return {name: str(match) for name, match in matches.items()}
