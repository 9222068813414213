"""Writes and restores checkpoints, from which a killed training goes on as if it had not stopped.

A resumed training counts and encodes its data anew, which gives each id the same row of the
embedding tables as before. In this file, a row is always such a table row. A checkpoint has the rest:

    <step>/dense.npz     weights, dropout's random state and the dense optimizer's state
    <step>/rows-*.npz    table rows with their slots: all, or those changed since the last checkpoint
    <step>/best.npz      as dense.npz, for the state with the best validation loss so far
    <step>/best-*.npz    the table rows of that best state, only where they may differ from the present
    <step>/average.npz   the running average of the weights, if there is one
    <step>/state.json    the loop's state and the checkpoints that this builds on; written last

The * is the table's number and then the file's. Only a training that stops early has a best state.
A chain is a full checkpoint and the later ones, which hold only the table rows that have changed.
Slots are the optimizer's state for a row. The chief is the one process of a cluster that writes.
"""

import json
import time
import zipfile
from collections.abc import Iterator
from dataclasses import asdict
from itertools import chain
from typing import Any, Protocol

import numpy as np

from sqlrec_runtime.families.network.training.average import Average
from sqlrec_runtime.families.network.training.schedule import LoopState
from sqlrec_runtime.families.network.training.snapshot import Snapshot
from sqlrec_runtime.families.network.training.step import Trainer
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.options.shared import TrainOptions
from sqlrec_runtime.store.arrays import packed, unpacked
from sqlrec_runtime.store.blobs import Blobs

_LONGEST_CHAIN = 16  # After this many checkpoints in a chain, the next is a full one.
_UNREADABLE = (ValueError, KeyError, EOFError, zipfile.BadZipFile)  # What a damaged file raises


class Sharing(Protocol):
    """What checkpoints need of the processes that share a training."""

    is_chief: bool
    checkpoint_seconds: float

    def shared(self, blobs: Blobs) -> Blobs:
        """Returns a view of the chief's blobs from which all processes read the same."""


class Checkpoints:
    """The checkpoints of one fit, stored in `blobs` under `prefix`."""

    def __init__(
        self, blobs: Blobs, prefix: str, trainer: Trainer, options: TrainOptions, team: Sharing
    ) -> None:
        self._team = team
        self._blobs = blobs
        self._prefix = prefix
        self._trainer = trainer
        self._tables = trainer.model.tables
        self._changed = [table.watch() for table in self._tables]
        self._every_steps = options.save_checkpoints_steps
        default_seconds = None if self._every_steps else team.checkpoint_seconds
        self._every_seconds = options.save_checkpoints_secs or default_seconds
        self._keep = options.keep_checkpoint_max
        self._saved_at = time.monotonic()
        self._chain: list[int] = []  # The steps of the current chain
        self._chain_rows = 0  # The changed rows that it holds after its full checkpoint

    def is_due(self, step: int) -> bool:
        if not self._team.is_chief:
            return False
        if self._every_steps and step % self._every_steps == 0:
            return True
        seconds = self._every_seconds
        return seconds is not None and time.monotonic() - self._saved_at >= seconds

    def save(self, state: LoopState, best: Snapshot | None, average: Average | None = None) -> None:
        """Writes a checkpoint of the present state, and deletes those that are no longer needed."""
        changed = sum(map(np.count_nonzero, self._changed))
        self._chain_rows += int(changed)
        outgrown = self._chain_rows >= sum(table.capacity for table in self._tables)
        if outgrown or not 0 < len(self._chain) < _LONGEST_CHAIN:
            # Start a new chain, with all rows.
            self._chain = []
            self._chain_rows = 0
            for mask in self._changed:
                mask[:] = True
        self._chain.append(state.step)
        files = []
        averaged = [("average", average.state)] if average else []
        for name, arrays in chain(self._parts(best), averaged):
            self._blobs.put(self._key(state.step, f"{name}.npz"), packed(arrays))
            files.append(name)
        record = {"loop": asdict(state), "chain": self._chain, "files": files}
        self._blobs.put(self._key(state.step, "state.json"), json.dumps(record).encode())
        for mask in self._changed:
            mask[:] = False
        self._prune(state.step)
        self._saved_at = time.monotonic()

    def restore(self, best: Snapshot | None, average: Average | None = None) -> LoopState | None:
        """Loads the newest undamaged checkpoint and returns its loop state, or None without one."""
        local_blobs = self._blobs
        self._blobs = self._team.shared(local_blobs)
        try:
            return self._restore(best, average)
        finally:
            self._blobs = local_blobs

    def _restore(self, best: Snapshot | None, average: Average | None) -> LoopState | None:
        for step in reversed(self.steps()):
            try:
                # Read it all first, so that a damaged one changes nothing.
                for link, name in self._needed(step):
                    self._read(link, name)
            except _UNREADABLE:
                emit(Notice(f"The checkpoint of step {step:,} is damaged.", warning=True))
                continue
            self._load(step, best, average)
            emit(Notice(f"Going on from the checkpoint of step {step:,}."))
            return LoopState(**self._record(step)["loop"])
        return None

    def _parts(self, best: Snapshot | None) -> Iterator[tuple[str, list[np.ndarray]]]:
        """Yields the name and the arrays of each file of a new checkpoint, except the average."""
        for index, (table, changed) in enumerate(zip(self._tables, self._changed, strict=True)):
            for part, rows in enumerate(table.chunks(np.flatnonzero(changed))):
                yield f"rows-{index}-{part}", [rows, table.read(rows), table.last_steps[rows]]
        yield "dense", [variable.numpy() for variable in self._trainer.dense_variables]
        if best is not None and best.dense:
            yield "best", best.dense
            for part, (index, rows, values) in enumerate(best.differences()):
                yield f"best-{index}-{part}", [rows, values]

    def _load(self, step: int, best: Snapshot | None, average: Average | None) -> None:
        for link, name in self._needed(step):
            arrays = self._read(link, name)
            kind, *numbers = name.split("-")  # The table's number and the file's, if it has rows
            if kind == "rows":
                table = self._tables[int(numbers[0])]
                rows, values, steps = arrays
                table.write(rows, values)
                table.last_steps[rows] = steps
            elif kind == "dense":
                for variable, value in zip(self._trainer.dense_variables, arrays, strict=True):
                    variable.assign(value)
            elif kind == "average":
                if average is not None:
                    average.state = arrays
            elif best is not None and numbers:  # Rows in which the best state differs
                best.set_rows(int(numbers[0]), *arrays)
            elif best is not None:  # The best dense state, which comes before those rows
                best.take()
                best.dense = arrays

    def _needed(self, step: int) -> Iterator[tuple[int, str]]:
        """Yields the step and name of each file to load: the chain's rows, and all of this step's own."""
        for link in self._record(step)["chain"]:
            names = self._record(link)["files"]
            yield from ((link, name) for name in names if link == step or name.startswith("rows"))

    def _prune(self, newest: int) -> None:
        """Deletes all but the newest checkpoints and the chains that they build on."""
        kept_steps = [step for step in self.steps() if step <= newest][-self._keep :]
        needed = set(kept_steps)
        for step in kept_steps:
            try:
                needed.update(self._record(step)["chain"])
            except _UNREADABLE:
                continue
        keys = [blob.key for blob in self._blobs.blobs(self._prefix)]
        # state.json goes first, so that a half-deleted checkpoint never looks complete.
        for key in sorted(keys, key=lambda key: not key.endswith("state.json")):
            if self._step_of(key) not in needed:
                self._blobs.delete(key)

    def steps(self) -> list[int]:
        """Returns the steps of the complete checkpoints, in order."""
        keys = (blob.key for blob in self._blobs.blobs(self._prefix))
        return sorted(self._step_of(key) for key in keys if key.endswith("/state.json"))

    def _step_of(self, key: str) -> int:
        return int(key.removeprefix(self._prefix).partition("/")[0])

    def _record(self, step: int) -> dict[str, Any]:
        return json.loads(self._blobs.get(self._key(step, "state.json")) or b"")

    def _read(self, step: int, name: str) -> list[np.ndarray]:
        return unpacked(self._blobs.get(self._key(step, f"{name}.npz")) or b"")

    def _key(self, step: int, file: str) -> str:
        return f"{self._prefix}{step:012}/{file}"
