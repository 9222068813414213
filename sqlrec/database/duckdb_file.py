"""Shares a DuckDB file between processes.

Only one process at a time can open the file. So the connection lives in memory, with the
temporary tables and data frames, and attaches the file only while a statement runs.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb

from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.events import Listener, Notice
from sqlrec_runtime.spec.values.sql import quote_name, quote_text

# A file cannot be attached under these names.
_RESERVED_CATALOGS = ("memory", "main", "system", "temp")
_IN_USE = ("Could not set lock", "Unique file handle conflict")  # In DuckDB's error messages
_QUIET_SECONDS = 2.0  # A longer wait for the file is announced to the user.
_RETRY_SECONDS = 0.02  # The pause between tries to attach the file


class SharedFile:
    """Attaches a database file to an in-memory connection on demand, and detaches it afterwards."""

    def __init__(
        self, connection: duckdb.DuckDBPyConnection, path: Path, timeout: float, emit: Listener
    ) -> None:
        self._connection = connection
        self._path = path
        self._timeout = timeout
        self._emit = emit
        stem = path.name.lstrip(".").partition(".")[0] or "data"
        self._catalog = quote_name(f"{stem}_db" if stem.lower() in _RESERVED_CATALOGS else stem)
        self._search_path = ""  # The session's search path, kept while the file is detached
        self._open_blocks = 0  # How many `attached` blocks are nested at present
        self._attached = False

    @contextmanager
    def attached(self, timeout: float | None = None) -> Iterator[None]:
        """Attaches the file for the block, or until an open transaction has ended."""
        self._open_blocks += 1
        try:
            if not self._attached:
                self._attach(self._timeout if timeout is None else timeout)
            yield
        finally:
            self._open_blocks -= 1
            if self._attached and not self._open_blocks and not in_transaction(self._connection):
                self._detach()

    def _attach(self, timeout: float) -> None:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise Error(
                f"Cannot create {self._path}: {error.strerror}. Set SQLREC_HOME to a folder that "
                "you can write to, or give a data source such as :memory:."
            ) from None
        read_only = self._path.exists() and not os.access(self._path, os.W_OK)
        options = "TYPE duckdb, READ_ONLY" if read_only else "TYPE duckdb"
        self._run_when_free(
            f"ATTACH {quote_text(str(self._path))} AS {self._catalog} ({options})", timeout
        )
        self._attached = True
        self._connection.execute(f"USE {self._catalog}")
        if self._search_path:
            with suppress(duckdb.CatalogException):  # Its schema has been dropped since.
                self._connection.execute(f"SET search_path = {quote_text(self._search_path)}")

    def _run_when_free(self, attach: str, timeout: float) -> None:
        """Retries an ATTACH statement for up to `timeout` seconds, while the file is in use."""
        started = time.monotonic()
        announced = False
        while True:
            try:
                self._connection.execute(attach)
                return
            except duckdb.Error as error:
                if not any(sign in str(error) for sign in _IN_USE):
                    raise
                waited = time.monotonic() - started
                if waited > timeout:
                    holder = str(error).partition("is held in ")[2].partition(". See")[0]
                    raise Error(
                        f"{self._path} is still in use by {holder or 'another connection'} after "
                        f"{timeout:g} s. Close it there, or let its statement or "
                        "transaction end, then try again."
                    ) from None
            if waited > _QUIET_SECONDS and not announced:
                self._emit(Notice(f"Waiting for {self._path}, which another process is using."))
                announced = True
            time.sleep(_RETRY_SECONDS)

    def _detach(self) -> None:
        setting = self._connection.execute("SELECT current_setting('search_path')").fetchall()
        self._search_path = setting[0][0]
        self._connection.execute(f"USE memory; DETACH DATABASE IF EXISTS {self._catalog}")
        self._attached = False


def in_transaction(connection: duckdb.DuckDBPyConnection) -> bool:
    """Whether a transaction is open. Outside one, each statement gets a transaction id of its own."""
    try:
        ids = [connection.execute("SELECT txid_current()").fetchall() for _ in range(2)]
    except duckdb.Error:  # A failed transaction takes nothing but ROLLBACK.
        return True
    return ids[0] == ids[1]
