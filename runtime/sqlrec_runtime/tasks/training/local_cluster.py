"""Runs a training as a cluster of processes on this machine.

A supervisor process (`sqlrec_runtime.cluster`) starts the cluster, and each of its processes runs
the job's program again. They have no network. So each remote model store is replaced by a local
folder, its *mirror*, and the versions that they save are copied to the real store afterwards.
"""

import json
import os
import subprocess
import sys
from dataclasses import asdict
from typing import Any

from sqlrec_runtime.data.stage import fetch_parts
from sqlrec_runtime.errors import Error
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec import events
from sqlrec_runtime.spec.cluster import PLACE_VARIABLE, SERVERS_FILE, STATUS_FILE, Shape
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.store import mirror
from sqlrec_runtime.store.locations import store_variables
from sqlrec_runtime.store.store import ModelStore, open_store
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.tasks.job import MIRRORS_VARIABLE
from sqlrec_runtime.tasks.training.recipe import Recipe

_RESOURCES = ("_cpu", "_gpu", "_memory")  # Endings of the options that ask for hardware


def train_on_local_cluster(
    recipe: Recipe, settings: TrainSettings, base: StoredModel | None
) -> list[dict[str, Any]]:
    """Trains on a local cluster, and returns the result rows. `base` is a warm start's version."""
    job = recipe.job
    options = settings.cluster
    unused = options.model_fields_set - ({"ps_memory"} if options.max_ps else set())
    resource_options = [f"train.{name}" for name in sorted(unused) if name.endswith(_RESOURCES)]
    if resource_options:
        emit(events.Notice(f"{', '.join(resource_options)} take effect only on Kubernetes or PAI."))
    if options.max_ps and not options.ps_memory:
        text = "Without train.ps_memory, each server is taken to have all of this machine's memory."
        emit(events.Notice(text))
    stores = [recipe.models.location]
    if base:
        stores.append(base.blobs.location)
    mirrors = {
        url: str(job.folder / "stores" / str(stores.index(url))) for url in stores if "://" in url
    }
    if base is not None and base.is_remote:
        mirror.copy_into(mirrors[base.blobs.location], base)
    for stage in job.folder.glob("*.parquet"):  # An input may have parts in a bucket.
        fetch_parts(stage)
    # Without a network, the processes have no use for the stores' settings or for a proxy.
    hidden_variables = {
        *store_variables(),
        PLACE_VARIABLE,
        "TF_CONFIG",
        "http_proxy",
        "https_proxy",
        "grpc_proxy",
    }
    environment = {
        name: value for name, value in os.environ.items() if name not in hidden_variables
    }
    environment |= {
        "SQLREC_JOB_ID": job.id,
        "SQLREC_RESUMABLE": "1",
        MIRRORS_VARIABLE: json.dumps(mirrors),
    }
    orders = {
        "program": str(job.program),
        "shape": asdict(Shape.of(options)),
        "max_restarts": options.max_restarts,
    }
    try:
        results = _supervised(orders, environment)["results"]
    finally:
        for file in (STATUS_FILE, SERVERS_FILE):
            (job.folder / file).unlink(missing_ok=True)
    if recipe.models.location in mirrors:
        emit(events.Started("Saving"))
        _commit(results, open_store(mirrors[recipe.models.location]), recipe, base)
        recipe.keep_newest(settings.train.keep_versions)
    # The cluster read a local copy of a base in a bucket, so it could not see a FORGET there.
    if base is not None and base.is_remote and results and results[-1]["version"]:
        saved = recipe.models.open_version(recipe.name, results[-1]["version"])
        recipe.warn_of_forgotten_users(saved, base)
    return results


def _commit(
    results: list[dict[str, Any]],
    mirror_store: ModelStore,
    recipe: Recipe,
    base: StoredModel | None,
) -> None:
    """Copies each saved version from the mirror to the real store, and renumbers it in `results`.

    Versions that train.keep_versions has already dropped are skipped.
    """
    mirrored_versions = mirror_store.versions(recipe.name)
    for result in results:
        version = result["version"]
        result["version"] = None
        if version in mirrored_versions:
            saved = mirror_store.open_version(recipe.name, version)
            result["version"] = mirror.commit_copy(saved, recipe.models, base, recipe.job.id)
            base = recipe.models.open_version(recipe.name, result["version"])


def _supervised(orders: dict[str, Any], environment: dict[str, str]) -> dict[str, Any]:
    """Runs the supervisor, passes on its progress updates, and returns its result.

    `orders` say which program to run, on how many processes, and how often they may restart.
    """
    reading, writing = os.pipe()
    command = [sys.executable, "-P", "-m", "sqlrec_runtime.cluster", str(writing)]
    log = None if os.environ.get("SQLREC_DEBUG") else subprocess.DEVNULL
    with (
        os.fdopen(reading, "rb") as pipe,
        subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            pass_fds=[writing],
            env=environment,
            start_new_session=True,
        ) as supervisor,
    ):
        os.close(writing)
        assert supervisor.stdin is not None
        supervisor.stdin.write(json.dumps(orders).encode() + b"\n")
        supervisor.stdin.flush()
        for update in map(events.from_json, pipe):
            if isinstance(update, events.Finished):
                return update.result
            if isinstance(update, events.Failed):
                raise Error(update.message)
            emit(update)
    raise Error(f"The cluster's supervisor ended with code {supervisor.returncode}. Run it again.")
