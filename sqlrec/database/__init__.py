"""One interface to the databases, and the choice among them."""

from importlib import import_module

from sqlrec.database.base import Database
from sqlrec.database.sources import DataSource
from sqlrec_runtime.errors import require_extra
from sqlrec_runtime.spec.events import Listener

_CLASSES = {"postgres": "Postgres", "mysql": "MySQL", "sqlite": "SQLite", "generic": "Generic"}
_DRIVERS = {"postgres": "psycopg", "mysql": "pymysql"}


def open_database(source: DataSource, lock_timeout: float, emit: Listener) -> Database:
    if source.kind == "duckdb":
        from sqlrec.database.duckdb import DuckDB

        return DuckDB(source.path, lock_timeout, emit)
    if source.kind in _DRIVERS:
        require_extra(_DRIVERS[source.kind], source.kind, f"{source.kind}:// data sources")
    module = import_module(f"sqlrec.database.{source.kind}")
    return getattr(module, _CLASSES[source.kind])(source, lock_timeout, emit)
