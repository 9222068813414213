"""Where the data, the models and the jobs are: from arguments, the environment, then defaults."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from sqlrec.addresses import data_source_address, live_store_address, stage_address, store_address
from sqlrec_runtime.paths import full_path
from sqlrec_runtime.store.locations import check_location

Place = str | os.PathLike[str] | None

DATA_SOURCE_VARIABLES = ("SQLREC_DATASOURCE", "SQLFLOW_DATASOURCE")


@dataclass(frozen=True)
class Settings:
    data_source: str = field(repr=False)  # It may hold a password.
    models: str
    home: Path
    lock_timeout: float = 30.0
    trust_code: bool = False
    stage: str | None = None  # Without it, a statement's rows are staged under `home`.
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
        home = full_path(os.environ.get("SQLREC_HOME") or ".sqlrec")
        source = _first(data_source, *map(os.environ.get, DATA_SOURCE_VARIABLES))
        store = _first(models, os.environ.get("SQLREC_MODELS"))
        shared = _first(stage, os.environ.get("SQLREC_STAGE"))
        live = _first(live_store, os.environ.get("SQLREC_LIVE_STORE"))
        return cls(
            data_source_address(source) if source else str(home / "data.duckdb"),
            store_address(store) if store else str(home / "models"),
            home,
            trust_code=trust_code,
            stage=shared and stage_address(shared),
            named_live_store=live and live_store_address(live),
        )

    @property
    def live_store(self) -> str:
        return self.named_live_store or str(self.home / "live.sqlite")

    @property
    def jobs(self) -> Path:
        return self.home / "jobs"


def _first(*places: Place) -> str | None:
    return next((os.fspath(place) for place in places if place), None)
