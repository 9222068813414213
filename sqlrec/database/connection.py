"""Wraps one SQLAlchemy connection: opens it on first use, reopens it, and translates its errors."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from shutil import disk_usage
from typing import Any

import sqlalchemy as sa

from sqlrec.database.base import DatabaseError, Row, full_disk
from sqlrec.database.dialects.known import traits_of
from sqlrec.database.dialects.traits import SqlType
from sqlrec_runtime.errors import Error, is_secret, redact, require_extra
from sqlrec_runtime.scratch import says_disk_is_full

# What SQLAlchemy and pymssql add to a database's own message
_BOILERPLATE = re.compile(
    r"\s*\(Background on this error at: \S+\)|DB-Lib error message 20018\b.*", re.DOTALL
)
# pip's name for a driver, where that differs from its module's
_PACKAGE_OF_MODULE = {"psycopg2": "psycopg2-binary", "MySQLdb": "mysqlclient"}
_SQLITE_IS_FULL = "database or disk is full"  # SQLite's error message
_MIN_SECRET_LENGTH = 4  # Hiding a shorter secret in a message would blank out ordinary words.


class Connection:
    """A connection that can be opened again after the server has dropped it.

    With `autocommit`, a user's own BEGIN and COMMIT work as typed. `arguments` go to the driver,
    except for those that the URL sets itself.
    """

    def __init__(
        self,
        url: str | sa.URL,
        preamble: str | None = None,
        autocommit: bool = True,
        **arguments: object,
    ) -> None:
        self._autocommit = autocommit
        self._preamble = preamble  # Run first on each connection
        self._arguments = arguments
        self._connection: sa.Connection | None = None
        # The user's SET and USE statements, which are run again on reconnecting
        self.settings: list[str] = []
        try:
            self.url = sa.make_url(url)
        except (sa.exc.ArgumentError, ValueError):
            raise Error(
                "The data source is not a valid URL. Write it as "
                "postgresql://user:password@host:5432/database."
            ) from None
        self.traits = traits_of(self.url)
        self.engine = self._engine()

    @property
    def opened(self) -> sa.Connection:
        """The SQLAlchemy connection. Reading this property connects, if that has not happened.

        Raises a DatabaseError if connecting fails.
        """
        if self._connection is None:
            try:
                connection = self.engine.connect()
            except Exception as error:
                raise DatabaseError(
                    f"Cannot connect to {self._address}: {self.error_message(error)}"
                ) from None
            if self._autocommit:
                connection.execution_options(isolation_level="AUTOCOMMIT")
            # With no_parameters, the driver does not take a % in the SQL for a placeholder.
            self._connection = connection.execution_options(no_parameters=True)
            for statement in filter(None, [self._preamble, self.traits.preamble, *self.settings]):
                self.run(statement)
            if not self._autocommit:
                connection.commit()  # Or else the next rollback would undo those settings.
        return self._connection

    @property
    def driver(self) -> Any:
        """The driver's own connection object, beneath SQLAlchemy."""
        return self.opened.connection.driver_connection

    @property
    def is_open(self) -> bool:
        return self._connection is not None

    def run(self, sql: str) -> list[Row]:
        result = self.opened.exec_driver_sql(sql)
        return list(map(tuple, result)) if result.returns_rows else []

    def stored(self, name: str) -> str:
        """Returns a name that SQLAlchemy has reflected, in the case in which the database stores it."""
        dialect = self.engine.dialect
        return dialect.denormalize_name(name) if dialect.requires_name_normalize else name

    def type_text(self, kind: SqlType) -> str:
        """Returns the SQL for a type, or an empty text if the dialect does not know the type."""
        return "" if isinstance(kind, sa.types.NullType) else kind.compile(self.engine.dialect)

    def close_if_lost(self) -> bool:
        """Closes the connection if the server has dropped it, and returns whether that was so.

        A server may do that during a long training. The next use opens a new connection.
        """
        if self._connection is None:
            return False
        try:
            if not self._connection.invalidated and self.engine.dialect.do_ping(self.driver):
                return False
        except Exception:
            pass
        self.close()
        return True

    def switch(self, database: str) -> None:
        """Connects to another database. The old connection ends only once the new one works."""
        old_connection = self._connection
        old_url = self.url
        old_engine = self.engine
        old_settings = self.settings
        self.url = old_url.set(database=database)
        self._connection = None
        self.settings = []
        self.engine = self._engine()
        try:
            self.run("SELECT 1")
        except BaseException:
            self.url = old_url
            self.engine = old_engine
            self._connection = old_connection
            self.settings = old_settings
            raise
        if old_connection is not None:
            old_connection.invalidate()

    def close(self) -> None:
        if self._connection is not None:
            with suppress(Exception):
                self._connection.invalidate()
                self._connection.close()
            self._connection = None

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        """Turns the errors that the driver raises in the block into DatabaseErrors."""
        try:
            yield
        except Exception as error:
            if not self._is_from_the_driver(error):
                raise
            complaint = self.error_message(error)
            if complaint == _SQLITE_IS_FULL:
                raise self._sqlite_is_full() from None
            if says_disk_is_full(complaint):
                raise full_disk(self._address, complaint) from None
            raise DatabaseError(complaint) from None

    def _is_from_the_driver(self, error: Exception) -> bool:
        error_types = (sa.exc.SQLAlchemyError, self.engine.dialect.loaded_dbapi.Error, UnicodeError)
        package = type(error).__module__.partition(".")[0]
        return isinstance(error, error_types) or package in self.traits.error_modules

    def _sqlite_is_full(self) -> DatabaseError:
        """Returns the error for a full disk.

        SQLite does not say whether it failed to write the database or a temporary file. The error
        blames the database alone only if its disk is at least as full as the temporary folder's.
        """
        file = Path(self.url.database or ":memory:")
        folders = [os.environ.get("SQLITE_TMPDIR"), os.environ.get("TMPDIR"), "/var/tmp", "/tmp"]
        temporary = next((folder for folder in folders if folder and Path(folder).is_dir()), ".")
        if file.is_file() and disk_usage(file).free <= disk_usage(temporary).free:
            return full_disk(str(file), _SQLITE_IS_FULL)
        return DatabaseError(
            f"The disk of SQLite's temporary files in {temporary}, or that of the database {file}, "
            f"is full. Free space there, or set SQLITE_TMPDIR. ({_SQLITE_IS_FULL})"
        )

    def _engine(self) -> sa.Engine:
        try:
            arguments = {
                name: value for name, value in self._arguments.items() if name not in self.url.query
            }
            return sa.create_engine(self.url, poolclass=sa.NullPool, connect_args=arguments)
        except sa.exc.NoSuchModuleError:
            if self.url.drivername == "clickhouse":
                require_extra("clickhouse_connect", "clickhouse", "clickhouse:// data sources")
            ending = f": pip install {self.traits.packages}" if self.traits.packages else "."
            raise Error(
                f"SQLAlchemy has no dialect for {self.url.drivername}://. Check the spelling, or "
                f"install that database's SQLAlchemy package{ending}"
            ) from None
        except ImportError as error:
            # A dialect may raise an error of its own, from the one that names the module.
            module = error.name or getattr(error.__cause__, "name", None)
            if not module:
                raise Error(f"{self.url.drivername}:// needs a driver. {error}") from None
            package = _PACKAGE_OF_MODULE.get(module, module)
            raise Error(
                f"{self.url.drivername}:// needs a driver. Install it: pip install {package}"
            ) from None
        except Exception as error:  # BigQuery's dialect looks for credentials here already.
            raise Error(f"Cannot use {self._address}: {self.error_message(error)}") from None

    @property
    def _address(self) -> str:
        return redact(self.url.set(query={}).render_as_string())

    def error_message(self, error: BaseException) -> str:
        """Returns the driver's own message, with the URL's secrets hidden."""
        text = _BOILERPLATE.sub("", _message_of(error)).strip()
        secrets = [str(self.url.password or "")]
        for name, values in self.url.normalized_query.items():
            secrets += [value for value in values if is_secret(name, f"?{name}={value}")]
        for secret in secrets:
            # A password that equals the user's name would blank out that name too.
            if len(secret) >= _MIN_SECRET_LENGTH and secret != self.url.username:
                text = text.replace(secret, "***")
        return text


def _message_of(error: BaseException) -> str:
    """Returns the text of a driver's error, without the error number that some drivers put first."""
    cause = getattr(error, "orig", None) or error
    details = cause.args
    if len(details) == 1 and isinstance(details[0], tuple):  # As when pymssql cannot connect
        details = details[0]
    is_numbered = len(details) == 2 and isinstance(details[0], int)
    if not is_numbered or (isinstance(cause, OSError) and cause.filename):
        return str(cause)
    message = details[1]
    return message.decode(errors="replace") if isinstance(message, bytes) else str(message)
