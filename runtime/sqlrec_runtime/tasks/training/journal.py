"""The journal: the checkpoints and notes that let an interrupted training job resume."""

import hashlib
import json
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from sqlrec_runtime.data.parts import files_of
from sqlrec_runtime.data.stage import INDEX, has_index, parts_of
from sqlrec_runtime.errors import Error
from sqlrec_runtime.families.base import Team
from sqlrec_runtime.store.locations import open_blobs
from sqlrec_runtime.tasks.job import Job


class Journal:
    """The folder of a job's checkpoints and small JSON notes.

    It is cleared if the program or its input files have changed since it was written. In a cluster,
    only the chief process reads and writes the notes, and the `team` passes them on to the others.
    """

    def __init__(self, job: Job, inputs: list[str], team: Team) -> None:
        self._team = team
        self.blobs = open_blobs(f"{job.place}/checkpoints", "the checkpoint folder")
        digests = _digests(job, inputs)
        if team.agreed(lambda: digests) not in (None, digests):
            raise Error(
                "This host's program or input differs from the chief's. Copy the folder again."
            )
        program_digest, input_digest = digests
        # The first release noted only the program's digest.
        is_unchanged = self.recall("program") == program_digest
        if not is_unchanged or self.recall("input") not in (None, input_digest):
            self.clear()
            self.note("program", program_digest)
        self.note("input", input_digest)

    def recall(self, name: str) -> Any:
        """Reads a note, or None, for the whole team. Every process must call this at the same point."""
        return self._team.agreed(lambda: self.read(name))

    def read(self, name: str) -> Any:
        """Reads a note, or None, without passing it on to the team. Only the chief may call this."""
        return json.loads(self.blobs.get(f"{name}.json") or b"null")

    def note(self, name: str, value: Any) -> None:
        """Writes a note. It does nothing in a process that is not the chief."""
        if self._team.is_chief:
            self.blobs.put(f"{name}.json", json.dumps(value).encode())

    def clear(self) -> None:
        if not self._team.is_chief:
            return
        if "://" not in self.blobs.location:
            shutil.rmtree(self.blobs.location, ignore_errors=True)
            return
        for blob in self.blobs.blobs(""):
            self.blobs.delete(blob.key)


def _digests(job: Job, inputs: list[str]) -> list[str]:
    """Two SHA-256 digests: of the program with each input's last 64 KiB, and of the whole inputs.

    The first keeps that form so that a journal of the first release still matches.
    """
    ends = hashlib.sha256(job.program.read_bytes())
    whole = hashlib.sha256()
    files = [file for name in inputs for file in _files(job.folder / name)]
    for file in files:
        with suppress(OSError), file.open("rb") as stream:
            whole.update(hashlib.file_digest(stream, "sha256").digest())
            size = stream.seek(0, os.SEEK_END)
            stream.seek(max(0, size - 2**16))
            ends.update(stream.read())
    return [ends.hexdigest(), whole.hexdigest()]


def _files(stage: Path) -> list[Path]:
    """The local files to hash for one input, which is a Parquet file or a folder of parts.

    A file in a bucket is written once, under a new random name, so the index that lists it is
    enough.
    """
    if not has_index(stage):
        return files_of(stage)
    return [stage / INDEX, *(Path(part.location) for part in parts_of(stage) if not part.is_remote)]
