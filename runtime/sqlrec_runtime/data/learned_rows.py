"""What an online model remembers of the rows that it has learned, in order to tell late ones."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from sqlrec_runtime.data.slices import Slice, respelled
from sqlrec_runtime.errors import Error
from sqlrec_runtime.store.arrays import add_array, map_array
from sqlrec_runtime.store.store import MissingModelError, StoredModel, Upload

_FOLDER = "slices/"
INDEX_FILE = f"{_FOLDER}index.json"
# Hashes are kept for the slices that were learned last, so that a model does not grow for ever.
_MAX_SLICES = 500
_MAX_HASHES = 10_000_000


@dataclass(frozen=True)
class RowHashes:
    hashes: np.ndarray  # Sorted, with one for each row of the slice that was ever learned
    column_digests: list[int]  # Of the slice, when it was last learned from

    @cached_property
    def file(self) -> str:
        """Named by its content, so that versions can share it."""
        return f"{_FOLDER}{hashlib.sha256(self.hashes.data).hexdigest()[:32]}.npy"

    def lacks(self, hashes: np.ndarray) -> np.ndarray:
        """A mask of the rows that were not learned. Of equal rows, the surplus ones are marked."""
        order = np.argsort(hashes, kind="stable")
        ordered = hashes[order]
        copies_before = np.arange(len(ordered)) - ordered.searchsorted(ordered)
        copies_learned = self.hashes.searchsorted(ordered, "right") - self.hashes.searchsorted(
            ordered
        )
        is_new = np.empty(len(hashes), bool)
        is_new[order] = copies_before >= copies_learned
        return is_new


@dataclass
class LearnedRows:
    """Of the slices of one column, by their names."""

    column: str
    counts: dict[str, int] = field(default_factory=dict)  # Labelled rows, when last learned from
    hashes: dict[str, RowHashes] = field(default_factory=dict)  # The last learned is last.
    digests: dict[str, int] = field(default_factory=dict)  # Of all those rows together
    of_this_job: list[str] = field(default_factory=list)  # The slices that the saving job learned

    @classmethod
    def load(cls, stored: StoredModel | None, column: str, slices: list[Slice]) -> "LearnedRows":
        """The slices take the names that they have in `slices`."""
        learned = cls(column.lower())
        if stored is None:
            return learned
        learned.counts = respelled(stored.metadata.slices.get(learned.column, {}), slices)
        if INDEX_FILE not in stored.manifest.files:
            return learned
        index = stored.json(INDEX_FILE)
        if index["column"] == learned.column:
            learned.of_this_job = index["of_this_job"]
            learned.digests = respelled(index["digests"], slices)
            for name, entry in respelled(index["slices"], slices).items():
                hashes = map_array(stored, entry["file"])
                learned.hashes[name] = RowHashes(hashes, entry["column_digests"])
        return learned

    def add(self, name: str, count: int, digest: int, hashes: RowHashes | None) -> None:
        self.counts[name] = count
        self.digests[name] = digest
        self.of_this_job.append(name)
        self.hashes.pop(name, None)
        if hashes is None:
            return
        self.hashes[name] = hashes
        total = sum(len(each.hashes) for each in self.hashes.values())
        while len(self.hashes) > _MAX_SLICES or (total > _MAX_HASHES and len(self.hashes) > 1):
            oldest = next(iter(self.hashes))
            total -= len(self.hashes.pop(oldest).hashes)

    def save(self, upload: Upload, previous: StoredModel | None) -> None:
        """The counts are not saved here: they belong to the model's metadata."""
        for each in self.hashes.values():
            if each.file not in upload.files and not _share(upload, previous, each.file):
                add_array(upload, each.file, each.hashes)
        slices = {
            name: {"file": each.file, "column_digests": each.column_digests}
            for name, each in self.hashes.items()
        }
        index = {
            "column": self.column,
            "of_this_job": self.of_this_job,
            "digests": self.digests,
            "slices": slices,
        }
        upload.add(INDEX_FILE, json.dumps(index).encode())


def carry_over_learned_rows(upload: Upload, base: StoredModel) -> None:
    """For a warm start that is not online, so that a later online one can still tell late rows."""
    files = base.files(_FOLDER)
    try:
        copies = {file: base.read(file) for file in files if not _share(upload, base, file)}
    except MissingModelError:  # The base was dropped meanwhile. The counts then have to do.
        return
    for file, data in copies.items():
        upload.add(file, data)


def _share(upload: Upload, stored: StoredModel | None, file: str) -> bool:
    """False if `stored` lacks the file, lies under another name, or has been dropped meanwhile."""
    if stored is None or file not in stored.manifest.files:
        return False
    try:
        upload.reuse(file, stored, file)
    except Error:
        return False
    return True
