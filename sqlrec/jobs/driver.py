"""The driver: the background process that runs one submitted job's script.

    python -m sqlrec.jobs.driver JOB_FOLDER

control.py starts it. Its script, variables and data source come on stdin, since they may hold
secrets. It runs the statements in a session, and notes in the job's record how many are done, so
that a resumed job can go on from there.
"""

import json
import signal
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from sqlrec.compiler.training import check_train
from sqlrec.jobs.control import Orders
from sqlrec.jobs.log import KEPT_ROWS, LogWriter
from sqlrec.jobs.record import JobFolder, Record
from sqlrec.jobs.recovery import Recovery
from sqlrec.language import syntax
from sqlrec.language.list_values import value_and_item_texts
from sqlrec.launch.attempt import Attempt
from sqlrec.launch.code import make_importable
from sqlrec.launch.pods.training import Training
from sqlrec.launch.targets import platform_of
from sqlrec.launch.worker import WorkerDiedError
from sqlrec.result import Result
from sqlrec.session import Session
from sqlrec.settings import Settings
from sqlrec_runtime.errors import Error, is_secret, listing
from sqlrec_runtime.spec.events import Failed, Listener, Notice

# How long to wait for a locked database. Nobody is at a prompt, so a job can wait out another's
# long query.
_LOCK_SECONDS = 3600.0
_ENDINGS = {"succeeded": "succeeded", "cancelled": "was cancelled"}  # For "The job …", by its state


def main() -> None:
    job = JobFolder(Path(sys.argv[1]))
    signal.signal(signal.SIGTERM, _interrupt)
    signal.signal(signal.SIGINT, _interrupt)
    orders = Orders(**json.load(sys.stdin))
    record = job.read()
    secrets = [value for name, value in orders.variables.items() if is_secret(name, value)]
    log = LogWriter(job, [text for secret in secrets for text in value_and_item_texts(secret)])
    try:
        _run(job, record, orders, log)
        record.state = "succeeded"
    except KeyboardInterrupt:
        cancelled = job.cancel_request.exists()
        record.state = "cancelled" if cancelled else "failed"
        record.error = "" if cancelled else "The job was stopped by a signal."
    except Exception as error:
        kind = "" if isinstance(error, Error) else f"{type(error).__name__}: "
        record.state = "failed"
        record.error = log.masked(f"{kind}{error}")
    _ignore_signals()
    if record.state == "succeeded":
        job.clear_work()
    log(Failed(record.error) if record.error else Notice(f"The job {_ENDINGS[record.state]}."))
    record.ended = time.time()
    job.write(record)


def _run(job: JobFolder, record: Record, orders: Orders, log: LogWriter) -> None:
    """Runs the statements that are not done yet, after restoring the session's settings."""
    home = job.path.parents[1]
    settings = Settings(
        orders.data_source,
        record.models,
        home,
        _LOCK_SECONDS,
        record.trust_code,
        record.stage,
        orders.live_store,
    )
    if job.code.exists():
        make_importable(job.code)
    with Session(settings, log) as session:
        statements = session.check(orders.script, orders.variables)
        recovery = Recovery.plan(statements[: record.done], session.dialect, session.in_memory)
        if recovery.lost:
            tables = listing(sorted(set(recovery.lost.values())))
            log(Notice(f"These temporary tables cannot be restored: {tables}.", warning=True))
        rest = statements[recovery.first :]
        session.warm_up([statement for statement in rest if not _runs_in_pods(record, statement)])
        for setting in recovery.replayed:
            session.execute(setting, max_rows=0)
        unrepeatable = recovery.unrepeatable(statements)
        for number, statement in enumerate(rest, recovery.first + 1):
            summary = _shortened(log.masked(_without_ids(statement)))
            log(Notice(f"Statement {number} of {len(statements)}: {summary}"))
            attempt = _attempt(job, record, statement, number)
            if not attempt.is_prepared:
                recovery.require_tables(statement)
                recovery.require_variables(statement)
            discard = partial(job.discard, record, number, log)
            if number in unrepeatable:
                record.unrepeatable = number
                job.write(record)
            if not recovery.skips_drop(statement):
                try:
                    log.result(number, _execute(session, statement, attempt, record, discard))
                finally:
                    # FORGET has masked ids in the stored record, which must not be written back.
                    if job.forgotten.exists():
                        record.variables = job.read().variables
            record.done = number
            job.write(record)
            discard()


def _runs_in_pods(record: Record, statement: syntax.Statement) -> bool:
    return record.target is not None and isinstance(statement, syntax.Training)


def _attempt(job: JobFolder, record: Record, statement: syntax.Statement, number: int) -> Attempt:
    """Returns the statement's work folder, and for a training in pods the way to launch it."""
    if not _runs_in_pods(record, statement):
        return Attempt(f"{job.id}-{number}", job.work(number))
    assert record.target is not None and isinstance(statement, syntax.Training)
    from sqlrec.launch.pods.launcher import launch  # It loads the Parquet reader.

    target = record.target
    folder = job.work(number)
    training = Training(record.models, job.id, number, check_train(statement).settings.cluster)

    def run_in_pods(emit: Listener) -> object:
        return launch(platform_of(target), training, folder, job.code, emit)

    return Attempt(training.id, folder, run_in_pods)


def _execute(
    session: Session,
    statement: syntax.Statement,
    attempt: Attempt,
    record: Record,
    discard: Callable[[], None],
) -> Result:
    """Runs one statement.

    `discard` deletes its work folder, if a failure leaves nothing to keep.
    """
    try:
        return session.execute(statement, KEPT_ROWS, attempt)
    except Error as error:
        record.unrepeatable = None  # It has failed, so it can run again.
        # The fault may lie in the rows. With no training to lose, read them anew next time.
        if not isinstance(error, WorkerDiedError) and not attempt.has_checkpoints:
            discard()
        raise


def _without_ids(statement: syntax.Statement) -> str:
    """Returns the statement's text for the log.

    A FORGET's query is left out, since it may spell out the very ids that are to leave no trace.
    """
    text = statement.source.text
    query = getattr(statement, "forgotten", None)
    if query is None:
        return text
    return f"{text[: query.span.start]}…{text[query.span.end :]}"


def _shortened(statement: str) -> str:
    """Returns a statement on one line of at most 100 characters, by leaving out its middle."""
    text = " ".join(statement.split())
    return text if len(text) <= 100 else f"{text[:40]} … {text[-57:]}"


def _interrupt(*_: object) -> None:
    _ignore_signals()
    raise KeyboardInterrupt


def _ignore_signals() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)


if __name__ == "__main__":
    main()
