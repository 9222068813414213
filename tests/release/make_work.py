"""Run by a release's own Python, in an empty folder: `python make_work.py CACHE_FOLDER`.

It leaves a copy of that folder in `kept`, and what the release answered in `record.json`.
"""

import json
import os
import shutil
import signal
import sys
import time
from pathlib import Path

import recommenders
import scenario
import server
import spellings
import sqlrec
import surface
from releases import RELEASES


def main(folder):
    assert Path(sqlrec.__file__).is_relative_to(folder), "this is not the release's own code"
    plan = RELEASES[folder.name]
    source = folder / "source"
    for example in source.glob("examples/own_*.py"):
        shutil.copy(example, ".")
    with sqlrec.connect() as session:
        for script in plan.tables:
            session.sql(script)
        for name, training in plan.trainings.items():
            session.sql(f"{training} INTO {name}")
        session.sql(scenario.ALIASES)
        trainings = {
            name: f"{plan.trainings[name]} INTO kept_{name}" for name in plan.training_programs
        }
        for name, statement in (plan.programs | trainings).items():
            session.compile(statement, f"programs/{name}")
        record = {
            "spellings": spellings.train(session),
            "predicted": {name: scenario.predicted(session, name) for name in plan.versions},
            "loaded": {name: scenario.loaded_scores(session, name) for name in plan.versions},
            "answers": {q: scenario.plain(session.sql(q).arrow()) for q in plan.questions},
            "statements": surface.documented_statements(session, source),
            "options": surface.option_statements(session, source),
            "flags": surface.flags(),
            "python": surface.python_names(),
        }
        if plan.serves_lists:
            record["loaded_lists"] = recommenders.loaded_lists(session)
            record["replies"] = server.replies()
    record["job"], record["checkpoint"] = kill_a_job()
    shutil.copytree(".", folder / "kept")

    # What the release itself makes of the programs and the job
    scenario.run_programs({Path(output).parts[0] for output in plan.outputs})
    record["outputs"] = scenario.program_outputs(plan.outputs)
    scenario.command("resume", record["job"])
    scenario.command("wait", record["job"])
    with sqlrec.connect() as session:
        record["resumed"] = scenario.loaded_scores(session, "resumed")
    (folder / "record.json").write_text(json.dumps(record))


def kill_a_job():
    """Returns its id, and the step of its last checkpoint."""
    job = scenario.command("submit", "-e", scenario.JOB).strip()
    folder = Path(".sqlrec/jobs", job)

    def last_checkpoint():
        files = folder.glob("work/*/checkpoints/*/*/state.json")
        return max((int(file.parent.name) for file in files), default=0)

    deadline = time.monotonic() + 600
    while last_checkpoint() < 200:
        assert time.monotonic() < deadline, scenario.command("logs", job)
        time.sleep(0.01)
    driver = json.loads((folder / "job.json").read_text())["pid"]
    children = Path(f"/proc/{driver}/task/{driver}/children").read_text().split()
    for process in (driver, *map(int, children)):
        os.kill(process, signal.SIGKILL)
    while "running" in scenario.command("jobs", "--format", "csv"):
        time.sleep(0.1)
    assert last_checkpoint() < 600, "the training ended before it was killed"
    return job, last_checkpoint()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
