"""The commands that submit and manage jobs.

A job is a script that runs in the background, with a folder that holds its record and its log.
`sqlrec.jobs` does the work, and this module is its command line.
"""

import sys
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

from sqlrec.jobs import control
from sqlrec.jobs.record import DIED, JobFolder, Record
from sqlrec.launch.code import Code
from sqlrec.launch.targets import plan_for
from sqlrec.result import Result, Row
from sqlrec.session import Session
from sqlrec.shell import wording
from sqlrec.shell.flags import Flags, common_flags, pass_flags, script_flags
from sqlrec.shell.target_flags import TargetFlags, target_flags
from sqlrec_runtime.errors import Error, count_of, redact
from sqlrec_runtime.spec import events

_job_id = click.argument("job_id", metavar="ID")


@click.command()
@script_flags
@target_flags
@click.option(
    "--code",
    type=click.Path(exists=True, path_type=Path),
    help="A file or folder with the Python code of your own models. The job gets a copy.",
)
@click.option(
    "--dry-run",
    is_flag=True,
    help="Check the script and print what it would create, without starting it.",
)
@pass_flags
def submit(flags: Flags, /, code: Path | None, dry_run: bool, **target_options: Any) -> None:
    """Run a script in the background, and print its job id."""
    target = TargetFlags(**target_options).target()
    script = flags.script()
    settings = flags.settings
    shipped = Code.at(code) if code else None
    if shipped is not None:
        sys.path.append(str(shipped.root))  # The check looks for the models' modules.
    with Session(settings) as session:
        statements = session.check(script, flags.variables)
    count = len(statements)
    if not count:
        raise Error("The script has no statements.")
    if target is not None:
        plan = plan_for(target, statements, settings, shipped)
        for warning in plan.warnings:
            _to_stderr(events.Notice(warning, warning=True))
        if dry_run:
            click.echo(plan.as_text(), nl=False)
            return
        target = plan.approved()
    if dry_run:
        click.echo(f"Would run {count_of(count, 'statement')} on {redact(settings.data_source)}.")
        return
    orders = control.Orders(
        script, flags.variables, settings.data_source, settings.named_live_store
    )
    if flags.files:
        name = flags.files[0]
    elif flags.sql:
        name = "-e"
    else:
        name = "-"
    click.echo(control.submit(settings, orders, name, count, target, shipped).id)


@click.command()
@common_flags
@pass_flags
def jobs(flags: Flags) -> None:
    """List the jobs, newest first."""
    import pyarrow as pa

    rows = []
    for job in JobFolder.all(flags.settings.jobs):
        try:
            rows.append((job.status(), job.id))
        except Error as error:  # One damaged record must not hide the others.
            _to_stderr(events.Notice(str(error), warning=True))
    rows.sort(key=lambda row: -row[0].submitted)
    types = dict.fromkeys(("id", "state", "statement"), pa.string())
    types |= {"submitted": pa.timestamp("s", "UTC"), "seconds": pa.int64()}
    types |= dict.fromkeys(("script", "error"), pa.string())
    _print(Result.of([_row(*row) for row in rows], types), flags)


@click.command()
@common_flags
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the job ends.")
@_job_id
@pass_flags
def logs(flags: Flags, job_id: str, follow: bool) -> None:
    """Print a job's progress and results."""
    from sqlrec.jobs.log import KEPT_ROWS, read_log  # It loads Arrow.

    job = JobFolder.find(flags.settings.jobs, job_id)
    data_only = flags.format != "table"  # Standard output then gets nothing but the rows.
    lacks_rows = False
    for moment, item in read_log(job, follow):
        if isinstance(item, Result):
            _print(item, flags)
            lacks_rows |= item.truncated
        else:
            stamp = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))
            click.echo(f"{stamp}  {wording.log_text(item)}", err=data_only)
    if job.status().error == DIED:
        click.echo(f"Error: {DIED}", err=data_only)
    if data_only and lacks_rows:  # A script must not take these rows for the whole result.
        raise Error(
            f"Rows are missing above: a job's log keeps only the first {KEPT_ROWS:,} of a result. "
            "Have the job write that result into a table."
        )


@click.command()
@common_flags
@click.option(
    "--timeout",
    type=click.FloatRange(0),
    metavar="SECONDS",
    help="Stop waiting after this long. The job goes on running.",
)
@_job_id
@pass_flags
def wait(flags: Flags, job_id: str, timeout: float | None) -> None:
    """Wait for a job to end.

    The exit code is 0 only if the job succeeded.
    """
    record = control.wait(JobFolder.find(flags.settings.jobs, job_id), timeout)
    click.echo(record.state)
    if record.state == "running":
        raise Error(f"Job {job_id} is still running after {timeout:g} s.")
    if record.state != "succeeded":
        if record.state == "failed":
            cause = f"failed at statement {record.done + 1}: {record.error}"
        else:
            cause = "was cancelled."
        raise Error(f"Job {job_id} {cause}\nTo go on from there: sqlrec resume {job_id}")


@click.command()
@common_flags
@_job_id
@pass_flags
def cancel(flags: Flags, job_id: str) -> None:
    """Stop a job. It can still be resumed."""
    record = control.cancel(JobFolder.find(flags.settings.jobs, job_id))
    if record.state not in ("cancelled", "running"):
        click.echo(f"Job {job_id} had already {record.state}.", err=True)
    click.echo(record.state)


@click.command()
@script_flags
@click.option(
    "--again",
    is_flag=True,
    help="Run the interrupted statement again, although it may already have taken effect.",
)
@click.option(
    "--skip",
    is_flag=True,
    help="Skip the interrupted statement that may already have taken effect.",
)
@_job_id
@pass_flags
def resume(flags: Flags, job_id: str, again: bool, skip: bool) -> None:
    """Continue a failed or cancelled job from where it stopped."""
    if again and skip:
        raise click.UsageError("Give --again or --skip, and not both.")
    settings = flags.settings
    job = JobFolder.find(settings.jobs, job_id)
    names = ("data_source", "models", "stage", "live_store", "trust_code")
    overrides = {name: getattr(settings, name) for name in names if getattr(flags, name)}
    script = flags.script() if flags.sql or flags.files else None
    control.resume(job, script, flags.variables, overrides, again, skip)
    click.echo(job.id)


@click.command()
@common_flags
@click.option("--workers", type=click.IntRange(1, 1024), help="The new number of workers.")
@click.option("--ps", type=click.IntRange(0, 1024), help="The new number of parameter servers.")
@_job_id
@pass_flags
def scale(flags: Flags, job_id: str, workers: int | None, ps: int | None) -> None:
    """Change the size of a running job's cluster.

    The training continues from a checkpoint.
    """
    from sqlrec.jobs import scaling

    if workers is None and ps is None:
        raise click.UsageError("Give --workers, --ps or both.")
    shape = scaling.scale(JobFolder.find(flags.settings.jobs, job_id), workers, ps)
    click.echo(f"Job {job_id} now has {shape}." if shape else "The training ended first.", err=True)


@click.command()
@common_flags
@_job_id
@pass_flags
def remove(flags: Flags, job_id: str) -> None:
    """Delete an ended job's log, staged rows and checkpoints."""
    control.remove(JobFolder.find(flags.settings.jobs, job_id), _to_stderr)


COMMANDS = [submit, jobs, logs, wait, cancel, resume, scale, remove]


def _row(record: Record, job_id: str) -> Row:
    return {
        "id": job_id,
        "state": record.state,
        "statement": f"{min(record.done + 1, record.statements)} of {record.statements}",
        "submitted": datetime.fromtimestamp(int(record.submitted), UTC),
        "seconds": round((record.ended or time.time()) - record.submitted),
        "script": record.script,
        "error": record.error.partition("\n")[0],
    }


def _print(result: Result, flags: Flags) -> None:
    from sqlrec.shell.formats import write_result  # It loads Arrow.

    write_result(result, flags.format, sys.stdout, _to_stderr)


def _to_stderr(update: events.Update) -> None:
    click.echo(wording.log_text(update), err=True)
