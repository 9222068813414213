"""Writes and reads a job's log: a line of JSON for each update, and an Arrow file for each result.

An *update* is a progress message of a running statement, such as a notice or a loss. In the log, it
is under the key "event".
"""

import json
import os
import re
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from sqlrec.jobs.record import JobFolder
from sqlrec.language.source import secret_pattern
from sqlrec.result import Result
from sqlrec_runtime.errors import redact
from sqlrec_runtime.spec import events

KEPT_ROWS = 10_000  # The most rows of a result that are stored
_PROGRESS_SECONDS = 5.0  # The least time between two lines of progress


class Entry(NamedTuple):
    time: float
    item: events.Update | Result


class LogWriter:
    """A listener that appends updates to the log. It masks `secrets` in the text of notices."""

    def __init__(self, job: JobFolder, secrets: list[str]) -> None:
        self._job = job
        self._secrets = secrets
        self._progress_at = 0.0
        self._append("")  # Ends any line that a killed driver left unfinished

    def __call__(self, update: events.Update) -> None:
        # The end of a progress bar says nothing new, unless it has a loss.
        if (
            isinstance(update, events.Progress)
            and update.done == update.total
            and update.loss is None
        ):
            return
        is_round = isinstance(update, events.Validated) and update.is_round
        if is_round or isinstance(update, events.Progress):
            if time.monotonic() - self._progress_at < _PROGRESS_SECONDS:
                return
            self._progress_at = time.monotonic()
        elif isinstance(update, events.Notice):
            update = replace(update, text=self.masked(update.text))
        self._append(json.dumps({"time": time.time(), "event": events.to_json(update)}))

    def masked(self, text: str) -> str:
        for secret in filter(None, self._secrets):
            text = re.sub(secret_pattern(secret), "***", text)
        return redact(text)

    def result(self, number: int, result: Result) -> None:
        """Logs the result of the statement with this number."""
        if not result.returns_rows:
            self(events.Notice(result.message or "Done."))
            return
        file = f"result-{number}.arrow"
        with pa.ipc.new_stream(str(self._job.path / file), result.arrow().schema) as writer:
            writer.write_table(result.arrow())
        self._append(json.dumps({"time": time.time(), "result": file, "cut": result.truncated}))

    def _append(self, line: str) -> None:
        with self._job.log.open("a") as file:
            file.write(line + "\n")


def read_log(job: JobFolder, follow: bool) -> Iterator[Entry]:
    """Yields the log's entries. With `follow`, it waits for more until the job has ended."""
    with job.log.open("rb") as file:
        while True:
            more_to_come = follow and job.status().state == "running"
            while (line := file.readline()).endswith(b"\n"):
                if entry := _entry(job, line):
                    yield entry
            if not more_to_come:
                return
            # Go back to the start of a line that is not yet complete.
            file.seek(-len(line), os.SEEK_CUR)
            time.sleep(0.1)


def _entry(job: JobFolder, line: bytes) -> Entry | None:
    try:
        fields = json.loads(line)
        if "event" in fields:
            return Entry(fields["time"], events.from_json(fields["event"]))
        table = pa.ipc.open_stream((job.path / fields["result"]).read_bytes()).read_all()
    except (ValueError, OSError):  # Cut short by a kill
        return None
    return Entry(fields["time"], Result(table, truncated=fields["cut"]))
