"""What an online model remembers of the rows that it has learned, so that it can tell late ones.

Online training learns one *slice* at a time: the rows with one value of train.online_by. For each
slice a version stores a hash of every learned row. slice_plan.py compares a later query with them.
"""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from sqlrec_runtime.data.slices import Slice, respelled
from sqlrec_runtime.errors import Error
from sqlrec_runtime.store.arrays import add_array, map_array
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.store.upload import Upload
from sqlrec_runtime.store.versions import MissingModelError

_FOLDER = "slices/"
INDEX_FILE = f"{_FOLDER}index.json"
# Hashes are kept for the slices that were learned last, so that a model does not grow for ever.
_MAX_SLICES = 500
_MAX_HASHES = 10_000_000  # Of all slices together. The latest slice is kept even if it has more.


@dataclass(frozen=True)
class RowHashes:
    """The hashes of one slice's learned rows."""

    hashes: np.ndarray  # Sorted, with one for each row of the slice that was ever learned
    column_digests: list[int]  # A checksum of each column, as of the last training on the slice

    @cached_property
    def file(self) -> str:
        """The file's name in a version. It depends only on the content, so versions can share it."""
        return f"{_FOLDER}{hashlib.sha256(self.hashes.data).hexdigest()[:32]}.npy"

    def lacks(self, hashes: np.ndarray) -> np.ndarray:
        """Marks the `hashes` that were not learned. Of equal rows, only the surplus copies are marked."""
        order = np.argsort(hashes, kind="stable")
        ordered = hashes[order]
        copies_before = np.arange(len(ordered)) - ordered.searchsorted(ordered)
        starts = self.hashes.searchsorted(ordered)
        copies_learned = self.hashes.searchsorted(ordered, "right") - starts
        is_new = np.empty(len(hashes), bool)
        is_new[order] = copies_before >= copies_learned
        return is_new


@dataclass
class LearnedRows:
    """The record of the learned slices of one `column`. Each dict is keyed by a slice's name."""

    column: str
    counts: dict[str, int] = field(default_factory=dict)  # Labelled rows, when last learned from
    hashes: dict[str, RowHashes] = field(default_factory=dict)  # In the order of learning
    digests: dict[str, int] = field(default_factory=dict)  # A checksum of the labelled rows
    of_this_job: list[str] = field(default_factory=list)  # The slices that the saving job learned

    @classmethod
    def load(cls, stored: StoredModel | None, column: str, slices: list[Slice]) -> "LearnedRows":
        """Loads a version's record, with its slices renamed to their spelling in `slices`."""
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
        """Records a learned slice, and drops the oldest slices' hashes if there are too many."""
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
        """Adds the record to a new version, sharing unchanged files with `previous`.

        The counts are not saved here: they belong to the model's metadata.
        """
        for row_hashes in self.hashes.values():
            if row_hashes.file not in upload.files and not _share(
                upload, previous, row_hashes.file
            ):
                add_array(upload, row_hashes.file, row_hashes.hashes)
        slices = {
            name: {"file": row_hashes.file, "column_digests": row_hashes.column_digests}
            for name, row_hashes in self.hashes.items()
        }
        index = {
            "column": self.column,
            "of_this_job": self.of_this_job,
            "digests": self.digests,
            "slices": slices,
        }
        upload.add(INDEX_FILE, json.dumps(index).encode())


def carry_over_learned_rows(upload: Upload, base: StoredModel) -> None:
    """Copies the record of `base` into a new version that was not trained online.

    A later online training can then still tell late rows.
    """
    files = base.files(_FOLDER)
    try:
        copies = {file: base.read(file) for file in files if not _share(upload, base, file)}
    except MissingModelError:  # The base was dropped meanwhile. The counts then have to do.
        return
    for file, data in copies.items():
        upload.add(file, data)


def _share(upload: Upload, stored: StoredModel | None, file: str) -> bool:
    """Tries to reuse a file of `stored` in the upload, and returns whether that worked.

    It fails if `stored` lacks the file, belongs to another model, or has been dropped meanwhile.
    """
    if stored is None or file not in stored.manifest.files:
        return False
    try:
        upload.reuse(file, stored, file)
    except Error:
        return False
    return True
