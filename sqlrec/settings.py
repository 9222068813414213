"""A session's settings: where its data, its models and its jobs are.

Each comes from an argument, or else from an environment variable, or else from a default under the
home folder, which is SQLREC_HOME or ./.sqlrec.
"""

import os
from dataclasses import dataclass, field
from pathlib import Path

from sqlrec.addresses import data_source_address, live_store_address, stage_address, store_address
from sqlrec_runtime.paths import full_path
from sqlrec_runtime.store.locations import check_location

Place = str | os.PathLike[str] | None  # A URL or a path, as the user gives it

DATA_SOURCE_VARIABLES = ("SQLREC_DATASOURCE", "SQLFLOW_DATASOURCE")


@dataclass(frozen=True)
class Settings:
    data_source: str = field(repr=False)  # It may hold a password.
    models: str  # The model store: a folder, or a bucket's URL
    home: Path
    lock_timeout: float = 30.0  # Seconds to wait for a database file that another process locks
    trust_code: bool = False  # Whether Python code that is stored with a model may run
    # --stage: the folder or bucket for a query's rows while a statement runs. None means under `jobs`.
    stage: str | None = None
    # The live store that the user named, if any: see `live_store`.
    named_live_store: str | None = field(default=None, repr=False)  # It may hold a password.

    def __post_init__(self) -> None:
        check_location(self.models)
        check_location(self.stage or "", "stage")

    @classmethod
    def resolve(
        cls,
        data_source: Place = None,
        models: Place = None,
        trust_code: bool = False,
        stage: Place = None,
        live_store: Place = None,
    ) -> "Settings":
        """Returns the settings, with the environment or a default for each missing argument."""
        home = full_path(os.environ.get("SQLREC_HOME") or ".sqlrec")
        source = _first_given(data_source, *map(os.environ.get, DATA_SOURCE_VARIABLES))
        store = _first_given(models, os.environ.get("SQLREC_MODELS"))
        stage_location = _first_given(stage, os.environ.get("SQLREC_STAGE"))
        live_location = _first_given(live_store, os.environ.get("SQLREC_LIVE_STORE"))
        return cls(
            data_source_address(source) if source else str(home / "data.duckdb"),
            store_address(store) if store else str(home / "models"),
            home,
            trust_code=trust_code,
            stage=stage_location and stage_address(stage_location),
            named_live_store=live_location and live_store_address(live_location),
        )

    @property
    def live_store(self) -> str:
        """The address of the database in which the server keeps live events and served lists."""
        return self.named_live_store or str(self.home / "live.sqlite")

    @property
    def jobs(self) -> Path:
        return self.home / "jobs"


def _first_given(*places: Place) -> str | None:
    return next((os.fspath(place) for place in places if place), None)
