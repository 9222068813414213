"""Binds the name that a user typed to a column."""

from collections import defaultdict
from collections.abc import Iterable

from sqlrec_runtime.errors import Error, closest, listing, suggest


class ColumnNames:
    """Names match exactly, or else ignoring case where that leaves one choice."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = list(names)
        self._by_folded: dict[str, list[str]] = defaultdict(list)
        for name in self.names:
            self._by_folded[name.casefold()].append(name)

    def find(self, name: str) -> str | None:
        matches = self._by_folded.get(name.casefold(), [])
        if name in matches:
            return name
        if len(matches) > 1:
            raise Error(f"{name} could be {' or '.join(matches)}. Spell it in the exact case.")
        return matches[0] if matches else None

    def bind(self, name: str) -> str:
        found = self.find(name)
        if found is None:
            raise Error(f"The query has no column {name}.{suggest(name, self.names)}")
        return found

    def bind_all(self, names: Iterable[str], data: str = "The query") -> dict[str, str]:
        """Maps each name that a model needs to the data's spelling of it."""
        found = {name: self.find(name) for name in names}
        if missing := [name for name, match in found.items() if match is None]:
            near = closest(missing[0], set(self.names) - set(found.values()), cutoff=0.75)
            hint = f" Did you mean {near} AS {missing[0]}?" if near else ""
            what = "a column" if len(missing) == 1 else "columns"
            raise Error(f"{data} lacks {what} that the model needs: {listing(missing)}.{hint}")
        return {name: str(match) for name, match in found.items()}
