"""`sqlrec scale`: changes the numbers of workers and servers (the shape) of a job while it trains.

The request is a file in the statement's work folder. The cluster starts again from a checkpoint in
the new shape, and reports that in a status file.

A *server* is a parameter server, which holds embedding tables.
"""

import json
import time
from dataclasses import replace

from sqlrec.jobs.record import JobFolder
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.cluster import SCALE_FILE, SERVERS_FILE, STATUS_FILE, Shape
from sqlrec_runtime.store.folder import FolderBlobs


def scale(job: JobFolder, workers: int | None, servers: int | None) -> Shape | None:
    """Asks for a new shape, waits for it, and returns it.

    Returns None if the training ends first. Raises if the job is not training on a cluster, or
    cannot have that many servers.
    """
    record = job.status()
    folder = FolderBlobs(job.work(record.done + 1), "the job folder")
    running = _running_shape(folder) if record.state == "running" else None
    if running is None:
        raise Error(
            f"Job {job.id} is not training on a cluster now. See `sqlrec logs {job.id}`; "
            "a statement starts one with train.num_workers or train.num_ps."
        )
    counts = {"workers": workers, "servers": servers}
    asked = {role: count for role, count in counts.items() if count is not None}
    new_shape = replace(running, **asked)
    if bool(new_shape.servers) != bool(running.servers):
        raise Error(
            f"Job {job.id} has {running}. Scaling cannot add the first server or remove the last, "
            "since that changes what a step is."
        )
    needed = int(folder.get(SERVERS_FILE) or 0)
    if new_shape.servers < needed:
        raise Error(
            f"The tables of job {job.id} call for {needed} servers. Give --ps at least that."
        )
    # Only the given counts are written, so that train.max_ps can still drop servers that it added.
    asked_before = json.loads(folder.get(SCALE_FILE) or b"{}")
    folder.put(SCALE_FILE, json.dumps(asked_before | asked).encode())
    # Wait until the cluster reports the shape that the file asks for, or reports none.
    while (running := _running_shape(folder)) and running != running.as_asked(folder.get):
        if job.status().state != "running":
            return None
        time.sleep(0.1)
    return running


def _running_shape(folder: FolderBlobs) -> Shape | None:
    status = folder.get(STATUS_FILE)
    return None if status is None else Shape(**json.loads(status)["shape"])
