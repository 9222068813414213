"""Reads a data source's address. No driver is loaded for that."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qsl, quote, urlencode

from sqlglot.dialects import DIALECT_MODULE_NAMES

from sqlrec_runtime.errors import Error

_SQLFLOW_ONLY = ("hive", "maxcompute", "alisa")
_SQLITE_HEADER = b"SQLite format 3\0"
_GO_ADDRESS = re.compile(r"(?:([^:@]*)(?::(.*))?@)?tcp\(([^()]*)\)/([^?]*)(?:\?(.*))?", re.DOTALL)
_GO_PARAMETERS = {"maxAllowedPacket", "parseTime", "loc", "multiStatements", "interpolateParams"}
_DRIVERS = {
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "mysql": "mysql+pymysql",
    "mariadb": "mariadb+pymysql",
}
_KINDS = {"postgresql+psycopg": "postgres", "mysql+pymysql": "mysql", "mariadb+pymysql": "mysql"}
# sqlglot's names, where they differ
_DIALECTS = {"postgresql": "postgres", "mariadb": "mysql", "mssql": "tsql"}


@dataclass(frozen=True)
class DataSource:
    kind: str  # duckdb, sqlite, postgres, mysql or generic
    dialect: str
    path: Path | None = None  # Of an embedded database that is not in memory
    url: str = field(default="", repr=False)

    @property
    def in_memory(self) -> bool:
        return self.path is None and not self.url

    @classmethod
    def parse(cls, address: str) -> "DataSource":
        scheme, separator, rest = address.partition("://")
        if not separator:
            return cls._embedded("sqlite" if _is_sqlite(Path(address)) else "duckdb", address)
        if scheme in _SQLFLOW_ONLY:
            raise Error(f"SQLFlow's {scheme}:// data sources are not supported.")
        if scheme == "duckdb" or (scheme in ("sqlite", "sqlite+pysqlite") and "?" not in rest):
            # As in SQLAlchemy, three slashes start a relative path and four an absolute one.
            return cls._embedded(scheme[:6], rest.removeprefix("/"))
        scheme = _DRIVERS.get(scheme, scheme)
        kind = (
            "sqlite" if scheme in ("sqlite", "sqlite+pysqlite") else _KINDS.get(scheme, "generic")
        )
        backend = scheme.partition("+")[0]
        dialect = _DIALECTS.get(backend, backend if backend in DIALECT_MODULE_NAMES else "")
        return cls(kind, dialect, url=f"{scheme}://{_standard(rest)}")

    @classmethod
    def _embedded(cls, kind: str, location: str) -> "DataSource":
        return cls(kind, kind, None if location in ("", ":memory:") else Path(location).absolute())


def _is_sqlite(path: Path) -> bool:
    if path.suffix in (".sqlite", ".sqlite3"):
        return True
    if path.suffix == ".duckdb":  # Closing it here would free this process's lock on it.
        return False
    try:
        with path.open("rb") as file:
            return file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER
    except OSError:
        return False


def _standard(rest: str) -> str:
    """SQLFlow's user:password@tcp(host:port)/db as a URL. An @ in a password is escaped."""
    if go := _GO_ADDRESS.fullmatch(rest):
        user, password, host, database, query = (part or "" for part in go.groups())
        kept = urlencode([pair for pair in parse_qsl(query) if pair[0] not in _GO_PARAMETERS])
        login = quote(user, "") + (password and f":{quote(password, '')}")
        return f"{login}{'@' * bool(login)}{host}/{database}{'?' * bool(kept)}{kept}"
    login, at, place = rest.rpartition("@")
    user, colon, password = login.partition(":")
    if "/" in user or re.search(r"\?\w+=", password):  # The @ is in the path or the query.
        return rest
    return f"{user}{colon}{password.replace('@', '%40')}{at}{place}"
