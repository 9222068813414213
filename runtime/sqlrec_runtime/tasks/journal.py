"""What earlier attempts at a training have left in its folder."""

import hashlib
import json
import shutil
from contextlib import suppress
from typing import Any

from sqlrec_runtime.store.folder import FolderBlobs
from sqlrec_runtime.tasks.job import Job


class Journal:
    """Checkpoints and small notes. They hold for one program and its input, as they were."""

    def __init__(self, job: Job, inputs: list[str]) -> None:
        self._folder = job.folder / "checkpoints"
        self.blobs = FolderBlobs(self._folder, "the checkpoint folder")
        digest = hashlib.sha256(job.program.read_bytes())
        for file in inputs:
            with suppress(OSError), (job.folder / file).open("rb") as stream:
                # Parquet ends in the size and the range of every column.
                stream.seek(max(0, stream.seek(0, 2) - 2**16))
                digest.update(stream.read())
        if self.recall("program") != digest.hexdigest():
            self.clear()
            self.note("program", digest.hexdigest())

    def recall(self, name: str) -> Any:
        return json.loads(self.blobs.get(f"{name}.json") or b"null")

    def note(self, name: str, value: Any) -> None:
        self.blobs.put(f"{name}.json", json.dumps(value).encode())

    def clear(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
