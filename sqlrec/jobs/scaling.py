"""Changes the shape of a job's cluster while it trains."""

import json
import time
from dataclasses import replace

from sqlrec.jobs.record import JobFolder
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.cluster import SCALE_FILE, SERVERS_FILE, STATUS_FILE, Shape
from sqlrec_runtime.store.folder import FolderBlobs


def scale(job: JobFolder, workers: int | None, servers: int | None) -> Shape | None:
    """Waits for the new shape. None if the training ended first."""
    record = job.status()
    folder = FolderBlobs(job.work(record.done + 1), "the job folder")
    if record.state != "running" or (running := _running(folder)) is None:
        raise Error(
            f"Job {job.id} is not training on a cluster now. See `sqlrec logs {job.id}`; "
            "a statement starts one with train.num_workers or train.num_ps."
        )
    counts = {"workers": workers, "servers": servers}
    asked = {role: count for role, count in counts.items() if count is not None}
    wanted = replace(running, **asked)
    if bool(wanted.servers) != bool(running.servers):
        raise Error(
            f"Job {job.id} has {running}. Scaling cannot add the first server or remove the last, "
            "since that changes what a step is."
        )
    if wanted.servers < (needed := int(folder.get(SERVERS_FILE) or 0)):
        raise Error(
            f"The tables of job {job.id} call for {needed} servers. Give --ps at least that."
        )
    # Only what is given, so that train.max_ps can still drop the servers that it has added.
    folder.put(SCALE_FILE, json.dumps(json.loads(folder.get(SCALE_FILE) or b"{}") | asked).encode())
    while (running := _running(folder)) and running != running.as_asked(folder.get):
        if job.status().state != "running":
            return None
        time.sleep(0.1)
    return running


def _running(folder: FolderBlobs) -> Shape | None:
    status = folder.get(STATUS_FILE)
    return None if status is None else Shape(**json.loads(status)["shape"])
