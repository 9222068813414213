"""One interface to the databases, and the choice among them."""

from sqlrec.database.base import Database
from sqlrec.database.sources import DataSource
from sqlrec_runtime.spec.events import Listener


def open_database(source: DataSource, lock_timeout: float, emit: Listener) -> Database:
    from sqlrec.database.duckdb import DuckDB

    return DuckDB(source.path, lock_timeout, emit)
