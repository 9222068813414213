"""Reads a data source's address. No driver is loaded for that."""

import re
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import parse_qsl, quote, urlencode

from sqlrec_runtime.errors import Error

_SQLITE_HEADER = b"SQLite format 3\0"
_GO_ADDRESS = re.compile(r"(?:([^:@]*)(?::(.*))?@)?tcp\(([^()]*)\)/([^?]*)(?:\?(.*))?", re.DOTALL)
_GO_PARAMETERS = {"maxAllowedPacket", "parseTime", "loc", "multiStatements", "interpolateParams"}
# sqlglot's names, where they differ
_DIALECTS = {
    "postgresql": "postgres", "mariadb": "mysql", "mssql": "tsql", "sc": "spark", "maxcompute": "hive",
}  # fmt: skip


@dataclass(frozen=True)
class DatabaseKind:
    implementation: str  # Imported only when it is used
    schemes: tuple[str, ...] = ()
    backends: tuple[str, ...] = ()  # SQLAlchemy's name for each scheme, where that differs
    driver: str = ""  # The module that it needs
    extra: str | None = None  # What installs that


DUCKDB = DatabaseKind("sqlrec.database.duckdb:DuckDB", ("duckdb",))
SQLITE = DatabaseKind("sqlrec.database.sqlite:SQLite", ("sqlite", "sqlite+pysqlite"))
GENERIC = DatabaseKind("sqlrec.database.generic:Generic")
SPARK = DatabaseKind(
    "sqlrec.database.spark_executors:DistributedSpark", ("spark", "sc"), (), "pyspark", "spark"
)
CLICKHOUSE = DatabaseKind(
    "sqlrec.database.clickhouse:ClickHouse", ("clickhouse",), (), "clickhouse_connect", "clickhouse"
)
DATABASES = (
    DUCKDB,
    SQLITE,
    DatabaseKind(
        "sqlrec.database.postgres:Postgres",
        ("postgresql", "postgres"),
        ("postgresql+psycopg", "postgresql+psycopg"),
        "psycopg",
        "postgres",
    ),
    DatabaseKind(
        "sqlrec.database.mysql:MySQL",
        ("mysql", "mariadb"),
        ("mysql+pymysql", "mariadb+pymysql"),
        "pymysql",
        "mysql",
    ),
    SPARK,
    DatabaseKind("sqlrec.database.hive:Hive", ("hive",), (), "impala", "hive"),
    CLICKHOUSE,
    DatabaseKind(
        "sqlrec.database.maxcompute:MaxCompute", ("maxcompute",), (), "odps", "maxcompute"
    ),
)


@dataclass(frozen=True)
class DataSource:
    kind: DatabaseKind
    dialect: str
    path: Path | None = None  # Of an embedded database that is not in memory, or a local Spark
    url: str = field(default="", repr=False)

    @property
    def in_memory(self) -> bool:
        return self.path is None and not self.url

    @classmethod
    def parse(cls, address: str, home: Path = Path(".sqlrec")) -> "DataSource":
        scheme, separator, rest = address.partition("://")
        if not separator:
            return cls._embedded(SQLITE if _is_sqlite(Path(address)) else DUCKDB, address)
        if scheme == "alisa":
            raise Error("SQLFlow's alisa:// data sources are not supported.")
        kind = next((k for k in DATABASES if scheme in k.schemes + k.backends), GENERIC)
        if kind is DUCKDB or (kind is SQLITE and "?" not in rest):
            # As in SQLAlchemy, three slashes start a relative path and four an absolute one.
            return cls._embedded(kind, rest.removeprefix("/"))
        # Without our driver, ClickHouse's SQLAlchemy package may serve the same address.
        if kind is CLICKHOUSE and not find_spec(kind.driver):
            kind = GENERIC
        if scheme == "spark":
            if rest.partition("?")[0].rstrip("/") != "local":
                raise Error(
                    "Write spark://local for a Spark on this machine, or sc://host:15002 for a "
                    "cluster's Spark Connect server."
                )
            return cls(kind, "spark", home.absolute() / "spark", address)
        scheme = dict(zip(kind.schemes, kind.backends, strict=False)).get(scheme, scheme)
        from sqlglot.dialects import DIALECT_MODULE_NAMES

        backend = scheme.partition("+")[0]
        dialect = _DIALECTS.get(backend, backend if backend in DIALECT_MODULE_NAMES else "")
        return cls(kind, dialect, url=f"{scheme}://{_standard(rest)}")

    @classmethod
    def _embedded(cls, kind: DatabaseKind, location: str) -> "DataSource":
        path = None if location in ("", ":memory:") else Path(location).absolute()
        return cls(kind, kind.schemes[0], path)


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
