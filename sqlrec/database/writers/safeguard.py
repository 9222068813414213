"""Decides what a write may replace and what it must keep, for every database.

A result table's comment carries a *mark*: the verb that wrote the table, and *fingerprints* of its
rows, each a count and a hash. Rows that still match the mark are sqlrec's own, and are simply
replaced. Any other rows may be the user's, so they are first kept in a *copy* beside the table.

A *partition* is all rows with one value in the column that partition_by names.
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
_DIGEST_LENGTH = 10  # The hexadecimal digits of a fingerprint's hash
_MARK_BYTES = 40  # Room for a mark without any partitions, and the space before it
# The verbs in a mark that stand for SHOW … INTO. Any other stands for TO <verb>.
_SHOW_VERBS = (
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
# Matches a mark, and captures the fields of `Mark` in their order
_MARK = re.compile(r" ?\[sqlrec ([A-Z]+) (whole|parts) (\w+|-)((?: \w+)*)\]")


class Fingerprint(NamedTuple):
    rows: int
    digest: str

    @classmethod
    def of(cls, summary: Sequence[object], columns: list[str]) -> "Fingerprint":
        """Makes a fingerprint from a `summary`: a count of rows, then hashes of their values."""
        text = repr([*map(str, summary), *columns])
        return cls(int(str(summary[0])), hashlib.sha256(text.encode()).hexdigest()[:_DIGEST_LENGTH])


class Target(Protocol):
    """What the Safeguard asks about the table that is written. Every writer implements it."""

    max_comment_bytes: int

    def comment(self) -> str:
        """Returns the table's comment, which is empty if it has none."""

    def fingerprint(self) -> Fingerprint:
        """Returns the table's count of rows, and a digest that changes when its rows do."""

    def partitions(self, only_incoming: bool) -> list[Fingerprint]:
        """Returns a fingerprint of each partition, up to one more than MAX_PARTITIONS.

        With `only_incoming`, only the partitions that the new rows have are looked at.
        """

    def name_beside(self, suffix: str) -> str | None:
        """Returns the table's name with a suffix, or None if that name is taken."""


class FinishedWrite(Protocol):
    """A finished write, which knows how to undo itself from a copy."""

    is_marked: bool

    def restore_script(self, copy: "Copy") -> list[str]:
        """Returns the statements with which a user brings the copied rows back."""

    def copy_count_query(self, copy: "Copy") -> str:
        """Returns a query of the number of rows in the copy."""


@dataclass(frozen=True)
class Mark:
    """The note in a table's comment, such as [sqlrec PREDICT whole 0a1b2c3d4e]."""

    verb: str
    is_whole: bool  # Whether the table is one statement's whole result, and not written in parts
    table: str | None  # The digest of all rows, if one was taken
    partitions: tuple[str, ...] = ()  # The digests of the partitions that were written last

    @classmethod
    def find(cls, comment: str) -> "Mark | None":
        match = _MARK.search(comment)
        if match is None:
            return None
        verb, extent, table, partitions = match.groups()
        return cls(
            verb, extent == "whole", None if table == "-" else table, tuple(partitions.split())
        )

    def __str__(self) -> str:
        words = [self.verb, "whole" if self.is_whole else "parts", self.table or "-"]
        return f"[sqlrec {' '.join([*words, *self.partitions])}]"


@dataclass(frozen=True)
class Copy:
    """The decision to keep old rows in a table of this name."""

    name: str
    is_whole: bool  # All rows, or else only those of the partitions that are written
    reason: str  # Why they are kept, as the first half of a sentence
    rows: str  # Such as "its 3 rows"

    @property
    def question(self) -> str:
        return f"{self.reason}. Go on, and keep {self.rows} in {self.name}?"

    def warning(self, statements: list[str], is_marked: bool) -> str:
        """Returns the warning that names the copy, and the statements that restore it."""
        text = f"{self.reason}, so sqlrec kept {self.rows} in {self.name}. "
        if not is_marked:
            text += (
                "The table cannot take sqlrec's mark, so each run will make a copy. To avoid that, "
                "drop the table before the statement. A TO PREDICT of the whole table can instead "
                "set predict.mode = replace. "
            )
        return f"{text}To restore it: {'; '.join(statements)};"


class NeedsConsent(Exception):
    """Raised to ask the user about a copy. It ends the write's transaction, so that no lock is held."""

    def __init__(self, copy: Copy) -> None:
        self.copy = copy


class Safeguard:
    """Guards one write. Its writer calls a `before_…` method with the table locked, then `comment_after`.

    A `before_…` method returns the copy that the writer must make, or None. With `asks`, it raises
    NeedsConsent instead of returning a copy.
    """

    def __init__(self, name: str, write: Write, new_rows: int, asks: bool) -> None:
        self.write = write
        self.copy: Copy | None = None
        self._name = name
        self._new_rows = new_rows
        self._asks = asks
        self._comment = ""
        self._mark: Mark | None = None
        self._owns_every_row = True  # Whether the mark may vouch for all rows after this write
        self.has_room_for_mark = True  # False if the user's own comment leaves too little room
        self._checked: Fingerprint | None = None  # The rows that `before_replacing` saw

    def before_replacing(self, table: Target) -> Copy | None:
        """Decides whether the rows need a copy before all of them are replaced."""
        self._read_mark(table)
        # Even with `replace`, an empty result keeps a copy, since it is likely to be a mistake.
        if self.write.replace and self._new_rows:
            return None
        current = table.fingerprint()
        self._checked = current
        mark = self._mark
        if not current.rows:
            return None
        if not self._new_rows:
            reason = f"There are no rows to write into {self._name}"
        elif mark is None or mark.verb != self.write.verb:
            reason = f"The table {self._name} {self._origin()}"
        elif not mark.is_whole:
            reason = f"The table {self._name} was written in parts, by partition_by or append"
        elif mark.table != current.digest:
            reason = f"The table {self._name} has changed since it was written"
        else:
            return None
        return self._keep(
            table, is_whole=True, reason=reason, rows=f"its {count_of(current.rows, 'row')}"
        )

    def before_dropping(self, old_table: Target, table: Target) -> Copy | None:
        """Plans a copy if the old rows changed after `before_replacing`. It never asks the user.

        It serves a writer that cannot lock. `old_table` is the table that has just been renamed
        aside, and `table` is the target, after which the copy is named.
        """
        if self._checked is None:
            return None
        current = old_table.fingerprint()
        if current == self._checked:
            return None
        self._asks = False  # The table has been replaced already.
        reason = f"The table {self._name} was changed during this write"
        return self._keep(
            table, is_whole=True, reason=reason, rows=f"its {count_of(current.rows, 'row')}"
        )

    def before_replacing_partitions(self, table: Target, incoming: int) -> Copy | None:
        """Decides whether old rows need a copy. The new rows have `incoming` distinct partitions."""
        self._read_mark(table)
        mark = self._mark if self._mark and self._mark.verb == self.write.verb else None
        old = table.partitions(only_incoming=True)
        marked = set(mark.partitions if mark else ())
        are_known = len(old) <= MAX_PARTITIONS and all(
            partition.digest in marked for partition in old
        )
        is_broad = incoming > self._room_for_digests(table)  # Too many to list in the mark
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
            rows = sum(partition.rows for partition in old)
            return self._keep(
                table, is_whole=False, reason=reason, rows=f"{count_of(rows, 'row')} of it"
            )
        # The partitions are too many to track. After a whole copy, one digest vouches for them all.
        self._owns_every_row = True
        return self._keep(
            table,
            is_whole=True,
            reason=reason,
            rows=f"its {count_of(table.fingerprint().rows, 'row')}",
        )

    def comment_after(self, table: Target, merged: bool = False) -> str:
        """Returns the table's new comment: the user's own text, and a mark of the rows it has now.

        `merged` says that only some partitions were replaced.
        """
        text = _MARK.sub("", self._comment)
        verb = self.write.verb
        max_digests = self._room_for_digests(table)
        self.has_room_for_mark = max_digests >= 0
        if verb is None or not self.has_room_for_mark:
            return text
        if self.write.partition_by is None:
            mark = Mark(verb, not self.write.append, table.fingerprint().digest)
        else:
            partitions = table.partitions(only_incoming=merged and not self._owns_every_row)
            is_broad = self._owns_every_row and len(partitions) > max_digests
            if is_broad and merged:  # The newest partitions are the likeliest to be written again.
                partitions = table.partitions(only_incoming=True) + partitions
            current = [partition.digest for partition in partitions]
            earlier = self._mark.partitions if self._mark and self._mark.verb == verb else ()
            digests = tuple(dict.fromkeys([*current, *earlier]))
            table_digest = table.fingerprint().digest if is_broad else None
            mark = Mark(verb, is_whole=False, table=table_digest, partitions=digests[:max_digests])
        return f"{text} {mark}".lstrip()

    def _room_for_digests(self, table: Target) -> int:
        """Returns how many digests the comment has room for. The number is negative if no mark fits."""
        user_bytes = len(_MARK.sub("", self._comment).encode())
        room = table.max_comment_bytes - user_bytes - _MARK_BYTES
        # Each digest has a space before it.
        return min(room // (_DIGEST_LENGTH + 1), MAX_PARTITIONS)

    def _read_mark(self, table: Target) -> None:
        self._comment = table.comment()
        self._mark = Mark.find(self._comment)

    def _origin(self) -> str:
        if self._mark is not None:
            return f"was written by {_statement(self._mark.verb)}"
        return f"is not marked as a result of {_statement(self.write.verb)}"

    def _keep(self, table: Target, is_whole: bool, reason: str, rows: str) -> Copy:
        """Plans a copy under the first free name, and raises NeedsConsent if the user must agree."""
        name = next(filter(None, map(table.name_beside, copy_suffixes())))
        self.copy = Copy(name, is_whole, reason, rows)
        if self._asks:
            raise NeedsConsent(self.copy)
        return self.copy


def copy_suffixes() -> Iterator[str]:
    """Yields, without end, what a copy's name may add to the table's. The first free one is used."""
    yield "_replaced"
    for number in count(2):
        yield f"_replaced_{number}"


def _statement(verb: str | None) -> str:
    """Returns how a message names the statement that has this verb."""
    if verb is None:
        return "sqlrec"
    return f"SHOW {verb}" if verb in _SHOW_VERBS else f"TO {verb}"
