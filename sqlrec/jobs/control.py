"""Submits, resumes, cancels and removes jobs.

A job is a script that runs in the background, in a process of its own called the driver
(driver.py). Its state is a record in its folder (record.py). Secrets are never written there: they
reach the driver through a pipe, and must be given again to resume the job.
"""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from sqlrec.addresses import data_source_address
from sqlrec.jobs.record import DIED, JobFolder, Record
from sqlrec.launch.code import Code
from sqlrec.launch.targets import Target, platform_of
from sqlrec.settings import DATA_SOURCE_VARIABLES, Settings
from sqlrec_runtime.errors import Error, is_secret, listing, redact
from sqlrec_runtime.spec.events import Listener

_GRACE_SECONDS = 15.0  # How long a driver gets to end after each signal
_POLL_SECONDS = 0.1  # The pause between two checks of a running job


@dataclass(frozen=True)
class Orders:
    """The part of a job that may hold secrets. It goes to the driver through a pipe."""

    script: str
    variables: dict[str, str]
    data_source: str
    live_store: str | None = None


def submit(
    settings: Settings,
    orders: Orders,
    name: str,
    statements: int,
    target: Target | None = None,
    code: Code | None = None,
) -> JobFolder:
    """Creates a job's folder, and starts its driver. `name` is the script's name, for display."""
    job = JobFolder.create(settings.jobs)
    if code is not None:
        try:
            code.copy_to(job.code)
        except OSError as error:
            shutil.rmtree(job.path)
            raise Error(f"Cannot copy --code into the job's folder: {error}") from None
    withheld = [
        variable for variable, value in orders.variables.items() if is_secret(variable, value)
    ]
    job.script.write_bytes(redact(orders.script).encode())
    job.log.touch()
    record = Record(
        script=name,
        statements=statements,
        directory=str(Path.cwd()),
        data_source=redact(orders.data_source),
        models=settings.models,
        trust_code=settings.trust_code,
        stage=settings.stage,
        live_store=orders.live_store and redact(orders.live_store),
        variables={
            variable: value
            for variable, value in orders.variables.items()
            if variable not in withheld
        },
        withheld=withheld,
        script_is_redacted=redact(orders.script) != orders.script,
        target=target,
    )
    with job.locked() as lock:
        _start(job, record, orders, lock)
    return job


def resume(
    job: JobFolder,
    script: str | None,
    variables: Mapping[str, str],
    flags: Mapping[str, object],
    again: bool = False,
    skip: bool = False,
) -> None:
    """Starts a new driver for a job that has failed or was cancelled.

    `flags` holds the settings that the command line gives anew. A statement is *in doubt* if the
    job ended during it, and running it twice would change rows twice. `again` runs such a statement
    again, and `skip` counts it as done.
    """
    with job.locked() as lock:
        record = job.read()
        if record.state == "succeeded":
            raise Error(f"Job {job.id} has succeeded, so there is nothing to resume.")
        if job.forgotten.exists():
            raise Error(
                f"The script of job {job.id} named users whom FORGET has since erased from it. "
                "Submit the rest of the script as a new job."
            )
        if flags.get("models") not in (None, record.models):
            raise Error(f"Job {job.id} keeps its models in {record.models}. Leave out --models.")
        if flags.get("stage") not in (None, record.stage):
            where = f"in {record.stage}" if record.stage else "in its own folder"
            raise Error(f"Job {job.id} keeps its rows {where}. Leave out --stage.")
        _settle_doubt(job, record, again, skip)
        record.trust_code |= bool(flags.get("trust_code"))
        orders = Orders(
            _script(job, record, script),
            _variables(job, record, variables),
            str(flags.get("data_source") or _data_source(job, record)),
            str(flags["live_store"]) if "live_store" in flags else _live_store(job, record),
        )
        record.live_store = orders.live_store and redact(orders.live_store)
        record.data_source = redact(orders.data_source)
        job.cancel_request.unlink(missing_ok=True)
        _start(job, record, orders, lock)


def _settle_doubt(job: JobFolder, record: Record, again: bool, skip: bool) -> None:
    """Applies --again or --skip. Raises if a statement is in doubt and neither is given.

    It also refuses --skip if no statement is in doubt.
    """
    if skip and not record.is_in_doubt:
        raise Error(f"No statement of job {job.id} is in doubt. Leave out --skip.")
    if record.is_in_doubt and not (again or skip):
        raise Error(
            f"Job {job.id} was stopped during statement {record.done + 1}, which may have taken "
            f"effect and would then change its rows twice. `sqlrec logs {job.id}` shows it. Look at "
            "its table, and resume with --again if the change is missing, or --skip if it is there."
        )
    if skip:
        record.done += 1
    record.unrepeatable = None


def wait(job: JobFolder, seconds: float | None = None) -> Record:
    """Waits until the job has ended or `seconds` have passed, and returns its record."""
    deadline = None if seconds is None else time.monotonic() + seconds
    while (record := job.status()).state == "running":
        if deadline is not None and time.monotonic() >= deadline:
            break
        time.sleep(_POLL_SECONDS)
    return record


def cancel(job: JobFolder) -> Record:
    """Stops the job's driver and any pods, and returns its record. It can be resumed later."""
    record = job.status()
    if record.state == "running":
        record = _stop_driver(job, record)
    if record.target is None or record.state == "running":
        return record
    # Pods outlive a driver that has died, or that was cut off from the cluster.
    with job.locked():
        _withdraw(job, record, keep_checkpoints=record.state != "succeeded")
        if record.error == DIED:  # With this file, `status` calls the job cancelled and not failed.
            job.cancel_request.touch()
    return job.status()


def remove(job: JobFolder, emit: Listener) -> None:
    """Deletes a job that is not running, with its pods, checkpoints and staged rows."""
    with job.locked():
        try:
            record = job.read()
        except Error:  # A damaged record must not keep its folder alive.
            record = None
        if record is not None and record.state != "succeeded":
            try:
                _withdraw(job, record, keep_checkpoints=False)
            except Error as error:
                raise Error(f"{error} If it is gone for good, delete {job.path}.") from None
            job.discard(record, record.done + 1, emit)
        shutil.rmtree(job.path)


def _withdraw(job: JobFolder, record: Record, keep_checkpoints: bool) -> None:
    """Removes what the job has on Kubernetes or PAI, and in the store."""
    if record.target is not None:
        from sqlrec.launch.pods.launcher import withdraw

        withdraw(platform_of(record.target), record.models, job.id, keep_checkpoints)


def _stop_driver(job: JobFolder, record: Record) -> Record:
    if record.host != socket.gethostname():
        raise Error(f"Job {job.id} runs on {record.host}. Cancel it there.")
    job.cancel_request.touch()
    for number in (signal.SIGTERM, signal.SIGKILL):
        # While the lock is held the driver lives, so the process id is still its own.
        if record.state == "running" and record.pid:
            with suppress(ProcessLookupError):
                os.kill(record.pid, number)
        record = wait(job, _GRACE_SECONDS)
    return record


def _start(job: JobFolder, record: Record, orders: Orders, lock: int) -> None:
    """Starts the driver, which inherits the descriptor `lock` and so holds the job while it lives."""
    if not Path(record.directory).is_dir():
        raise Error(f"Job {job.id} ran in {record.directory}, which is gone. Make it again.")
    record.state = "running"
    record.ended = None
    record.error = ""
    with (job.path / "driver.log").open("ab") as crashes:
        driver = subprocess.Popen(
            [sys.executable, "-P", "-m", "sqlrec.jobs.driver", str(job.path)],
            stdin=subprocess.PIPE,
            stdout=crashes,
            stderr=crashes,
            cwd=record.directory,
            pass_fds=[lock],
            start_new_session=True,
        )
    record.host = socket.gethostname()
    record.pid = driver.pid
    job.write(record)  # The driver reads it only once its orders have come.
    assert driver.stdin is not None
    with driver.stdin as pipe:
        pipe.write(json.dumps(asdict(orders)).encode())


def _script(job: JobFolder, record: Record, supplied: str | None) -> str:
    """Returns the script to resume: the stored one, or the same one given again with its secrets."""
    stored = job.script.read_bytes().decode()
    if supplied is not None and redact(supplied) != stored:
        raise Error(f"That is not the script of job {job.id}. Submit it as a new job.")
    if supplied is None and record.script_is_redacted:
        raise Error(
            f"The script of job {job.id} holds a secret, which was not kept. "
            f"Give the script again: sqlrec resume {job.id} -f FILE."
        )
    return supplied or stored


def _variables(job: JobFolder, record: Record, supplied: Mapping[str, str]) -> dict[str, str]:
    """Returns the stored variables together with the secret ones, which must be given again."""
    missing = [name for name in record.withheld if name not in supplied]
    if missing:
        raise Error(f"Secrets are not kept with a job. Give {listing(missing)} again with --var.")
    changed = [
        name for name, value in record.variables.items() if supplied.get(name, value) != value
    ]
    if changed:
        raise Error(f"Job {job.id} has run with another {listing(changed)}. Submit a new job.")
    return record.variables | dict(supplied)


def _live_store(job: JobFolder, record: Record) -> str | None:
    """Returns the live store's address, taking a hidden password from the environment."""
    if "***" not in (record.live_store or ""):
        return record.live_store
    address = Settings.resolve().live_store
    if redact(address) == record.live_store:
        return address
    raise Error(
        f"Job {job.id} uses {record.live_store}, whose password was not kept. "
        "Give the URL again, with --live-store or SQLREC_LIVE_STORE."
    )


def _data_source(job: JobFolder, record: Record) -> str:
    """Returns the data source's address, taking a hidden password from the environment."""
    if "***" not in record.data_source:
        return record.data_source
    for text in filter(None, map(os.environ.get, DATA_SOURCE_VARIABLES)):
        address = data_source_address(text)
        if redact(address) == record.data_source:
            return address
    raise Error(
        f"Job {job.id} uses {record.data_source}, whose password was not kept. "
        "Give the URL again, with --data-source or SQLREC_DATASOURCE."
    )
