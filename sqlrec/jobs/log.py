"""A job's log: a line of JSON for each event, and an Arrow file for each result."""

import json
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from sqlrec.jobs.record import JobFolder
from sqlrec.result import Result
from sqlrec_runtime.errors import redact
from sqlrec_runtime.spec import events

KEPT_ROWS = 10_000
_PROGRESS_SECONDS = 5.0


class Entry(NamedTuple):
    time: float
    item: events.Update | Result


class LogWriter:
    """A listener. It masks `secrets` wherever they appear."""

    def __init__(self, job: JobFolder, secrets: list[str]) -> None:
        self._job = job
        self._secrets = secrets
        self._progress_at = 0.0
        self._append("")  # Ends any line that a killed driver left unfinished

    def __call__(self, event: events.Update) -> None:
        if isinstance(event, events.Progress) and event.done == event.total and event.loss is None:
            return
        is_round = isinstance(event, events.Validated) and event.is_round
        if is_round or isinstance(event, events.Progress):
            if time.monotonic() - self._progress_at < _PROGRESS_SECONDS:
                return
            self._progress_at = time.monotonic()
        elif isinstance(event, events.Notice):
            event = replace(event, text=self.masked(event.text))
        self._append(json.dumps({"time": time.time(), "event": events.to_json(event)}))

    def masked(self, text: str) -> str:
        for secret in filter(None, self._secrets):
            text = text.replace(secret, "***")
        return redact(text)

    def result(self, number: int, result: Result) -> None:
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
    """With `follow`, until the job has ended."""
    with job.log.open("rb") as file:
        while True:
            more_to_come = follow and job.status().state == "running"
            while (line := file.readline()).endswith(b"\n"):
                if entry := _entry(job, line):
                    yield entry
            if not more_to_come:
                return
            file.seek(-len(line), 1)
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
