"""Decides what a write may replace and what it must keep, for every database.

A result table's comment carries a mark: the verb that wrote it, and fingerprints of its rows.
Rows that the mark does not vouch for are copied before they are replaced.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple, Protocol

from sqlrec.database.base import Write
from sqlrec_runtime.errors import count_of

MAX_PARTITIONS = 100  # The most fingerprints in a mark. A short comment has room for fewer.
_DIGEST_LENGTH = 10
_MARK_BYTES = 40  # Of a mark without any partitions, and the space before it
# Marks of SHOW … INTO
_SHOWN = (
    "MODELS",
    "VERSIONS",
    "TRAIN",
    "FEATURES",
    "TRIALS",
    "EMBEDDINGS",
    "LIVE",
    "EXPERIMENT",
    "EXPERIMENTS",
)
_MARK = re.compile(r" ?\[sqlrec ([A-Z]+) (whole|parts) (\w+|-)((?: \w+)*)\]")


class Fingerprint(NamedTuple):
    rows: int
    digest: str

    @classmethod
    def of(cls, summary: Sequence[object], columns: list[str]) -> "Fingerprint":
        """`summary` is the count of some rows, then values that change when any of them does."""
        text = repr([*map(str, summary), *columns])
        return cls(int(str(summary[0])), hashlib.sha256(text.encode()).hexdigest()[:_DIGEST_LENGTH])


class Target(Protocol):
    """The table that is written."""

    max_comment_bytes: int

    def comment(self) -> str: ...

    def fingerprint(self) -> Fingerprint: ...

    def partitions(self, only_incoming: bool) -> list[Fingerprint]:
        """One for each value of the partition column, up to one more than MAX_PARTITIONS."""

    def name_beside(self, suffix: str) -> str | None:
        """The table's name with a suffix, or None if that is taken."""


class Written(Protocol):
    """A finished write, which knows how to undo itself from a copy."""

    is_marked: bool

    def restoring_script(self, copy: "Copy") -> list[str]: ...

    def counting(self, copy: "Copy") -> str: ...


@dataclass(frozen=True)
class Mark:
    verb: str
    is_whole: bool  # One statement's whole result
    table: str | None  # The digest of all rows
    partitions: tuple[str, ...] = ()  # The digests of the partitions that were written last

    @classmethod
    def find(cls, comment: str) -> "Mark | None":
        if (found := _MARK.search(comment)) is None:
            return None
        verb, extent, table, partitions = found.groups()
        return cls(
            verb, extent == "whole", None if table == "-" else table, tuple(partitions.split())
        )

    def __str__(self) -> str:
        words = [self.verb, "whole" if self.is_whole else "parts", self.table or "-"]
        return f"[sqlrec {' '.join([*words, *self.partitions])}]"


@dataclass(frozen=True)
class Copy:
    """Old rows that must be kept, in a table of this name."""

    name: str
    is_whole: bool  # All rows, or else only those of the partitions that are written
    reason: str  # A sentence's first half
    rows: str  # Such as "its 3 rows"

    @property
    def question(self) -> str:
        return f"{self.reason}. Go on, and keep {self.rows} in {self.name}?"

    def warning(self, restoring: list[str], is_marked: bool) -> str:
        text = f"{self.reason}, so sqlrec kept {self.rows} in {self.name}. "
        if not is_marked:
            text += (
                "The table cannot take sqlrec's mark, so each run will make a copy: drop the "
                "table before the statement, or write WITH predict.mode = replace. "
            )
        return f"{text}To restore it: {'; '.join(restoring)};"


class NeedsConsent(Exception):
    """Leaves the write's transaction, so that no lock is held while the user thinks."""

    def __init__(self, copy: Copy) -> None:
        self.copy = copy


class Safeguard:
    """Serves one write. A writer calls `before_…` with the table locked, then `comment_after`."""

    def __init__(self, name: str, write: Write, new_rows: int, asks: bool) -> None:
        self.write = write
        self.copy: Copy | None = None
        self._name = name
        self._new_rows = new_rows
        self._asks = asks
        self._comment = ""
        self._mark: Mark | None = None
        self._owns_every_row = True
        self.has_room_for_mark = True  # Beside the user's own comment
        self._checked: Fingerprint | None = None  # The rows that `before_replacing` saw

    def before_replacing(self, table: Target) -> Copy | None:
        self._read_mark(table)
        if self.write.replace and self._new_rows:
            return None
        found = self._checked = table.fingerprint()
        mark = self._mark
        if not found.rows:
            return None
        if not self._new_rows:
            reason = f"There are no rows to write into {self._name}"
        elif mark is None or mark.verb != self.write.verb:
            reason = f"The table {self._name} {self._origin()}"
        elif not mark.is_whole:
            reason = f"The table {self._name} was written in parts, by partition_by or append"
        elif mark.table != found.digest:
            reason = f"The table {self._name} has changed since it was written"
        else:
            return None
        return self._keep(table, True, reason, f"its {count_of(found.rows, 'row')}")

    def before_dropping(self, old_table: Target, table: Target) -> Copy | None:
        """For a writer that cannot lock the table: keeps rows that came after `before_replacing`."""
        if self._checked is None or (found := old_table.fingerprint()) == self._checked:
            return None
        self._asks = False  # The table has been replaced already.
        reason = f"The table {self._name} was changed during this write"
        return self._keep(table, True, reason, f"its {count_of(found.rows, 'row')}")

    def before_replacing_partitions(self, table: Target, incoming: int) -> Copy | None:
        """`incoming` counts the partitions in the new rows."""
        self._read_mark(table)
        mark = self._mark if self._mark and self._mark.verb == self.write.verb else None
        old = table.partitions(only_incoming=True)
        known = set(mark.partitions if mark else ())
        are_known = len(old) <= MAX_PARTITIONS and all(each.digest in known for each in old)
        is_broad = incoming > self._partitions_in_mark(table)
        # Reading the whole table is the last resort: a history may be very long.
        self._owns_every_row = bool(
            mark
            and mark.table
            and (is_broad or not are_known or not mark.partitions)
            and mark.table == table.fingerprint().digest
        )
        if are_known or self._owns_every_row or self.write.replace:
            return None
        reason = f"The table {self._name} has rows in these partitions that were not "
        reason += f"written by {_statement(self.write.verb)}, or have changed since"
        if not is_broad:
            rows = sum(each.rows for each in old)
            return self._keep(table, False, reason, f"{count_of(rows, 'row')} of it")
        # Too many to track one by one. After a whole copy, one digest vouches for them all.
        self._owns_every_row = True
        return self._keep(table, True, reason, f"its {count_of(table.fingerprint().rows, 'row')}")

    def comment_after(self, table: Target, merged: bool = False) -> str:
        """The user's own comment, with the mark of what the table holds now."""
        text = _MARK.sub("", self._comment)
        verb = self.write.verb
        most = self._partitions_in_mark(table)
        self.has_room_for_mark = most >= 0
        if verb is None or not self.has_room_for_mark:
            return text
        if self.write.partition_by is None:
            mark = Mark(verb, not self.write.append, table.fingerprint().digest)
        else:
            found = table.partitions(only_incoming=merged and not self._owns_every_row)
            is_broad = self._owns_every_row and len(found) > most
            if is_broad and merged:  # The newest are the likeliest to be written again.
                found = table.partitions(only_incoming=True) + found
            earlier = self._mark.partitions if self._mark and self._mark.verb == verb else ()
            digests = tuple(dict.fromkeys([*(each.digest for each in found), *earlier]))
            whole = table.fingerprint().digest if is_broad else None
            mark = Mark(verb, False, whole, digests[:most])
        return f"{text} {mark}".lstrip()

    def _partitions_in_mark(self, table: Target) -> int:
        """How many fingerprints the comment has room for. It is negative if no mark fits."""
        own_bytes = len(_MARK.sub("", self._comment).encode())
        room = table.max_comment_bytes - own_bytes - _MARK_BYTES
        return min(room // (_DIGEST_LENGTH + 1), MAX_PARTITIONS)

    def _read_mark(self, table: Target) -> None:
        self._comment = table.comment()
        self._mark = Mark.find(self._comment)

    def _origin(self) -> str:
        if self._mark is not None:
            return f"was written by {_statement(self._mark.verb)}"
        return f"is not marked as a result of {_statement(self.write.verb)}"

    def _keep(self, table: Target, is_whole: bool, reason: str, rows: str) -> Copy:
        name = next(filter(None, map(table.name_beside, copy_suffixes())))
        self.copy = Copy(name, is_whole, reason, rows)
        if self._asks:
            raise NeedsConsent(self.copy)
        return self.copy


def copy_suffixes() -> Iterator[str]:
    """What a copy's name may add to the table's. The first that is free is used."""
    return ("_replaced" if n == 1 else f"_replaced_{n}" for n in count(1))


def _statement(verb: str | None) -> str:
    return "sqlrec" if verb is None else f"{'SHOW' if verb in _SHOWN else 'TO'} {verb}"
