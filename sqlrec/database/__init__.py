"""One interface, `base.Database`, to all databases. `sources.DATABASES` lists their classes."""

from pkgutil import resolve_name

from sqlrec.database.base import Database
from sqlrec.database.sources import DataSource
from sqlrec_runtime.errors import require_extra
from sqlrec_runtime.spec.events import Listener


def open_database(source: DataSource, lock_timeout: float, emit: Listener) -> Database:
    """Imports the class that serves a data source, and returns an instance of it.

    `lock_timeout` is how many seconds to wait for a database file that another process has locked.
    `emit` receives the database's notices and warnings.
    """
    kind = source.kind
    if kind.extra is not None:
        require_extra(kind.driver, kind.extra, f"{kind.schemes[0]}:// data sources")
    return resolve_name(kind.implementation)(source, lock_timeout, emit)
