"""Picks the SQLite or PostgreSQL backend for the address of a live store.

The live store is the database in which a server keeps users' events and the lists that it showed.
"""

import re
from pathlib import Path
from typing import Any

from sqlrec_runtime.errors import Error, require_extra
from sqlrec_runtime.live.database import LiveDatabase
from sqlrec_runtime.live.sqlite import SqliteDatabase

# Also matches postgresql+driver://
_POSTGRES = re.compile(r"postgres(ql)?(\+\w+)?://", re.IGNORECASE)


def open_database(address: str) -> LiveDatabase[Any]:
    """Returns the database at `address`, a postgresql:// URL or a file's path, without connecting.

    Raises an Error for any other URL, and for :memory:.
    """
    if scheme := _POSTGRES.match(address):
        require_extra("psycopg", "postgres", "Live stores in PostgreSQL")
        from sqlrec_runtime.live.postgres import PostgresDatabase

        return PostgresDatabase(f"postgresql://{address[scheme.end() :]}")
    if "://" in address or address == ":memory:":
        raise Error(
            "The live store is a SQLite file or a PostgreSQL database. Give a file's path, or "
            "postgresql://user:…@host:5432/database."
        )
    return SqliteDatabase(Path(address))
