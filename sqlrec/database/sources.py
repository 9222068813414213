"""The table of supported databases, and the parser of a data source's address. It loads no driver."""

import re
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import parse_qsl, quote, urlencode

from sqlrec_runtime.errors import Error

_SQLITE_HEADER = b"SQLite format 3\0"  # The first bytes of every SQLite file
# SQLFlow wrote MySQL addresses as Go's driver does: user:password@tcp(host:port)/database?query
_GO_ADDRESS = re.compile(r"(?:([^:@]*)(?::(.*))?@)?tcp\(([^()]*)\)/([^?]*)(?:\?(.*))?", re.DOTALL)
# Parameters that only Go's driver knows. They are dropped.
_GO_PARAMETERS = {"maxAllowedPacket", "parseTime", "loc", "multiStatements", "interpolateParams"}
# sqlglot's name for a dialect, where that differs from the URL's scheme
_DIALECTS = {
    "postgresql": "postgres", "mariadb": "mysql", "mssql": "tsql", "sc": "spark", "maxcompute": "hive",
}  # fmt: skip


@dataclass(frozen=True)
class DatabaseKind:
    """One supported database: the URL schemes that select it, its class and its driver."""

    implementation: str  # The class as "module:name", imported only when it is used
    schemes: tuple[str, ...] = ()
    backends: tuple[str, ...] = ()  # SQLAlchemy's name for each scheme, where that differs
    driver: str = ""  # The module that the class needs
    extra: str | None = None  # The extra of sqlrec that installs the driver


DUCKDB = DatabaseKind("sqlrec.database.duckdb:DuckDB", ("duckdb",))
SQLITE = DatabaseKind("sqlrec.database.sqlite:SQLite", ("sqlite", "sqlite+pysqlite"))
GENERIC = DatabaseKind("sqlrec.database.generic:Generic")
SPARK = DatabaseKind(
    "sqlrec.database.spark_executors:DistributedSpark",
    ("spark", "sc"),
    driver="pyspark",
    extra="spark",
)
CLICKHOUSE = DatabaseKind(
    "sqlrec.database.clickhouse:ClickHouse",
    ("clickhouse",),
    driver="clickhouse_connect",
    extra="clickhouse",
)
DATABASES = (
    DUCKDB,
    SQLITE,
    DatabaseKind(
        "sqlrec.database.postgres:Postgres",
        ("postgresql", "postgres"),
        backends=("postgresql+psycopg", "postgresql+psycopg"),
        driver="psycopg",
        extra="postgres",
    ),
    DatabaseKind(
        "sqlrec.database.mysql:MySQL",
        ("mysql", "mariadb"),
        backends=("mysql+pymysql", "mariadb+pymysql"),
        driver="pymysql",
        extra="mysql",
    ),
    SPARK,
    DatabaseKind("sqlrec.database.hive:Hive", ("hive",), driver="impala", extra="hive"),
    CLICKHOUSE,
    DatabaseKind(
        "sqlrec.database.maxcompute:MaxCompute", ("maxcompute",), driver="odps", extra="maxcompute"
    ),
)


@dataclass(frozen=True)
class DataSource:
    """A parsed address of a database."""

    kind: DatabaseKind
    dialect: str  # sqlglot's name for the database's SQL, or empty if sqlglot has none
    path: Path | None = None  # The file of an embedded database, or the folder of a local Spark
    url: str = field(default="", repr=False)

    @property
    def in_memory(self) -> bool:
        return self.path is None and not self.url

    @classmethod
    def parse(cls, address: str, home: Path = Path(".sqlrec")) -> "DataSource":
        """Parses a URL, a file's path or :memory:. A local Spark keeps its tables under `home`."""
        scheme, separator, rest = address.partition("://")
        if not separator:
            return cls._embedded(SQLITE if _is_sqlite(Path(address)) else DUCKDB, address)
        if scheme == "alisa":
            raise Error("SQLFlow's alisa:// data sources are not supported.")
        kind = next(
            (known for known in DATABASES if scheme in known.schemes + known.backends), GENERIC
        )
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
        return cls(kind, dialect, url=f"{scheme}://{_standard_url_rest(rest)}")

    @classmethod
    def _embedded(cls, kind: DatabaseKind, location: str) -> "DataSource":
        path = None if location in ("", ":memory:") else Path(location).absolute()
        return cls(kind, kind.schemes[0], path)


def _is_sqlite(path: Path) -> bool:
    if path.suffix in (".sqlite", ".sqlite3"):
        return True
    # Such a file is not opened, since closing it would free any lock that DuckDB holds on it here.
    if path.suffix == ".duckdb":
        return False
    try:
        with path.open("rb") as file:
            return file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER
    except OSError:
        return False


def _standard_url_rest(rest: str) -> str:
    """Returns what follows :// in the standard form of a URL.

    It rewrites SQLFlow's user:password@tcp(host:port)/db, and escapes any @ in a password.
    """
    if go_address := _GO_ADDRESS.fullmatch(rest):
        return _from_go_address(go_address)
    login, at, host_and_path = rest.rpartition("@")
    user, colon, password = login.partition(":")
    if "/" in user or re.search(r"\?\w+=", password):  # The @ is in the path or the query.
        return rest
    return f"{user}{colon}{password.replace('@', '%40')}{at}{host_and_path}"


def _from_go_address(address: re.Match[str]) -> str:
    user, password, host, database, query = (part or "" for part in address.groups())
    login = quote(user, safe="")
    if password:
        login += f":{quote(password, safe='')}"
    url = f"{host}/{database}"
    if login:
        url = f"{login}@{url}"
    parameters = [pair for pair in parse_qsl(query) if pair[0] not in _GO_PARAMETERS]
    if parameters:
        url += f"?{urlencode(parameters)}"
    return url
