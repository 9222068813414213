"""What earlier attempts at a training have left in its folder."""

import hashlib
import json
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
    """Checkpoints and small notes. They hold for one program and its input, as they were."""

    def __init__(self, job: Job, inputs: list[str], team: Team) -> None:
        self._team = team
        self.blobs = open_blobs(f"{job.place}/checkpoints", "the checkpoint folder")
        found = _digests(job, inputs)
        if team.agreed(lambda: found) not in (None, found):
            raise Error(
                "This host's program or input differs from the chief's. Copy the folder again."
            )
        # The first release noted only the first digest.
        if self.recall("program") != found[0] or self.recall("input") not in (None, found[1]):
            self.clear()
            self.note("program", found[0])
        self.note("input", found[1])

    def recall(self, name: str) -> Any:
        return self._team.agreed(lambda: self.read(name))

    def read(self, name: str) -> Any:
        """A note, without telling the team. Only the chief may call it."""
        return json.loads(self.blobs.get(f"{name}.json") or b"null")

    def note(self, name: str, value: Any) -> None:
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
    """Of the program with the end of each input, and of the inputs whole."""
    ends = hashlib.sha256(job.program.read_bytes())
    whole = hashlib.sha256()
    for file in (file for name in inputs for file in _files(job.folder / name)):
        with suppress(OSError), file.open("rb") as stream:
            whole.update(hashlib.file_digest(stream, "sha256").digest())
            stream.seek(max(0, stream.seek(0, 2) - 2**16))
            ends.update(stream.read())
    return [ends.hexdigest(), whole.hexdigest()]


def _files(stage: Path) -> list[Path]:
    """A part in a bucket is written once, under a new random name, so the index stands for it."""
    if not has_index(stage):
        return files_of(stage)
    return [stage / INDEX, *(Path(part.location) for part in parts_of(stage) if not part.is_remote)]
