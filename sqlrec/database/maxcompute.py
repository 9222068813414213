"""MaxCompute, through PyODPS.

Each SQL statement runs as a job. Rows travel as Arrow through the *tunnel*, MaxCompute's service
for uploads and downloads.

A `Place` is a table's catalog, schema and name. MaxCompute's *projects* take the place of schemas.
"""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import parse_qsl, unquote

import pyarrow as pa
import requests
from odps import ODPS
from odps.config import option_context
from odps.errors import BaseODPSError, NoSuchObject
from odps.models import Instance
from odps.tunnel import InstanceDownloadSession, InstanceTunnel, TableTunnel

from sqlrec.database.base import Description, Place, Row, TableName
from sqlrec.database.capacities.base import Capacity
from sqlrec.database.capacities.declared import MAXCOMPUTE
from sqlrec.database.driver import Answer
from sqlrec.database.hiveql import TYPES, HiveqlWarehouse
from sqlrec.database.maxcompute_types import column_of, for_sending, join_timestamp_parts, received
from sqlrec.database.sources import DataSource
from sqlrec.database.staging import Column, in_groups
from sqlrec.database.warehouse_address import check_parameters, split_address
from sqlrec.database.writers.maxcompute import MaxComputeWriter
from sqlrec.database.writers.outgoing import OutgoingRows
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.events import Listener

# The parameters that a maxcompute:// address may have
_PARAMETERS = ("curr_project", "scheme", "tunnel_endpoint")
# Captures the name and value of SET name = value
_SET = re.compile(r"(?is).*?\bSET\s+([\w.]+)\s*=\s*(.*?)\s*")
_USE = re.compile(r"(?is).*?\bUSE\s+`?(\w+)`?\s*")  # Captures the project of USE project
# Hints are a job's settings. These are only for sqlrec's own statements. The user's statements
# follow the project's settings and the user's SET.
_OWN_HINTS = {
    "odps.sql.type.system.odps2": "true",
    "odps.sql.decimal.odps2": "true",
    "odps.sql.allow.fullscan": "true",
}


class MaxCompute(HiveqlWarehouse):
    """MaxCompute has no sessions, so this class remembers USE and SET, and sends them with each job."""

    writer = MaxComputeWriter
    driver_errors = (BaseODPSError, requests.RequestException)
    types = TYPES | {"timestamp": ("TIMESTAMPTZ", "TIMESTAMP")}

    def __init__(self, source: DataSource, lock_timeout: float, emit: Listener) -> None:
        super().__init__(source, lock_timeout, emit)
        url = split_address(source.url)
        self._parameters = dict(parse_qsl(url.query))
        check_parameters("maxcompute", self._parameters, _PARAMETERS)
        self._project = self._parameters.get("curr_project", "")
        self._hints: dict[str, str] = {}  # From the user's SET statements
        self._own_hints: dict[str, str] = {}  # Filled only during `run`
        self._keys = [unquote(part or "") for part in (url.username, url.password)]
        host_and_path = url.netloc.rpartition("@")[2] + url.path
        self._endpoint = f"{self._parameters.get('scheme', 'https')}://{host_and_path}"
        if not (self._project and all(self._keys)):
            raise Error(
                "The address needs keys, an endpoint and a project. Write access_id:access_secret, "
                "then @endpoint/api?curr_project=name, after maxcompute://"
            )

    def run(self, sql: str) -> list[Row]:
        self._own_hints = _OWN_HINTS
        try:
            return super().run(sql)
        finally:
            self._own_hints = {}

    def folded(self, name: str) -> str:
        return name.lower()

    def as_text(self, column: str, kind: str) -> str:
        is_nested = kind.startswith(("array", "map", "struct"))
        return f"to_json({column})" if is_nested else super().as_text(column, kind)

    @contextmanager
    def dynamic_partitions(self) -> Iterator[None]:
        yield  # MaxCompute needs no setting for dynamic partitions.

    def rename_statement(self, table: str, new: Place) -> str:
        return f"ALTER TABLE {table} RENAME TO {self.quote(new.name)}"

    def table_names(self, beside: Place, prefix: str = "") -> list[str]:
        return [table.name for table in self._odps.list_tables(beside.schema, prefix or None)]

    def _connect(self) -> None:
        self._odps = ODPS(
            *self._keys,
            self._project,
            self._endpoint,
            tunnel_endpoint=self._parameters.get("tunnel_endpoint"),
            overwrite_global=False,  # Or it would become the account of a user's own PyODPS.
        )
        self._odps.get_project().reload()

    def _ping(self) -> None:
        """Does nothing, since MaxCompute keeps no session that could be dropped."""

    def _disconnect(self) -> None:
        pass

    def _cancel(self) -> None:
        """Does nothing. The thread that waits for the job stops it."""

    def _message(self, error: Exception) -> str:
        return str(error.args[0]) if error.args else type(error).__name__

    @contextmanager
    def _answer(self, sql: str, max_rows: int | None) -> Iterator[Answer]:
        word = self._first_word(sql)
        setting = _SET.fullmatch(sql) if word == "SET" else None
        use = _USE.fullmatch(sql) if word == "USE" else None
        if setting:
            self._hints[setting[1]] = setting[2]
            yield Answer([])
        elif use:
            self._odps.get_project(use[1]).reload()
            self._project = use[1]
            yield Answer([])
        elif self._is_query(sql):
            tunnel = InstanceTunnel(self._odps, project=self._project)
            # With a limit, the tunnel would cut a long result short.
            download = tunnel.create_download_session(self._job(sql), limit=False)
            columns = list(map(column_of, download.schema.columns))
            count = download.count if max_rows is None else min(download.count, max_rows + 1)
            yield Answer(columns, _batches(download, count, columns))
        elif word in ("SHOW", "DESC", "DESCRIBE", "EXPLAIN"):  # These answer with plain text.
            lines = "".join(self._job(sql).get_task_results().values()).splitlines()
            yield Answer([Column("result", pa.string())], [[pa.array(lines, pa.string())]])
        else:
            self._job(sql)
            yield Answer([])

    def _job(self, sql: str) -> Instance:
        """Runs a statement as a job, and polls ever more slowly until it ends. Ctrl-C stops it."""
        hints = self._hints | self._own_hints
        started = time.monotonic()
        # PyODPS adds a semicolon, which a comment on the last line would hide without the \n.
        job = self._odps.run_sql(f"{sql}\n", project=self._project, hints=hints)
        while not job.is_terminated():
            if self._stopping.is_set():
                job.stop()
                self._raise_if_stopped()
            # Each pause is a tenth of the time so far, and at most a second.
            time.sleep(min((time.monotonic() - started) / 10, 1))
        job.wait_for_success()
        return job

    def _names(self, query: str) -> list[str]:
        """Returns the names of a query's columns. Raises an Error during completion: it is too slow."""
        if self._browsing:
            raise Error("A query takes too long for completion.")
        return super()._names(query)

    def _current_schema(self) -> Place:
        return Place(self._project.lower(), "")

    def _require_schema(self, table: TableName, place: Place) -> None:
        if place.catalog or not self._odps.exist_project(place.schema):
            raise Error(
                f"There is no project {'.'.join(table[:-1])} for the table {place.name}. Name a "
                "table as table or project.table."
            )

    def _describe(self, place: Place) -> Description | None:
        table = self._odps.get_table(place.name, place.schema)
        try:
            table.reload()
        except NoSuchObject:
            return None
        schema = table.table_schema
        kind = table.type.value if table.type else ""
        partitioned_by = tuple(column.name for column in schema.partitions or ())
        return Description(
            {column.name: column.type.name.lower() for column in schema.columns},
            table.comment or "",
            bool(table.is_virtual_view or table.is_materialized_view),
            partitioned_by,
            layout=repr(partitioned_by),
            why_irreplaceable="is an external table" if kind == "EXTERNAL_TABLE" else "",
        )

    def _capacity_of(self, declared: str) -> Capacity:
        return MAXCOMPUTE(declared)

    def _view_definition(self, place: Place) -> str:
        return self._odps.get_table(place.name, place.schema).view_text

    def _load(self, place: Place, rows: OutgoingRows) -> None:
        self._create(place, rows)
        tunnel = TableTunnel(self._odps, project=place.schema)
        upload = tunnel.create_upload_session(place.name)
        blocks: list[int] = []
        for group in self.until_stopped(in_groups(rows.batches(self._cast_for_sending))):
            arrays = list(map(for_sending, group.columns, upload.schema.types))
            with upload.open_arrow_writer(len(blocks)) as writer:
                writer.write(pa.table(arrays, upload.schema.names))
            blocks.append(len(blocks))
        upload.commit(blocks)


def _batches(
    download: InstanceDownloadSession, count: int, columns: list[Column]
) -> Iterator[list[pa.Array]]:
    """Downloads the first `count` rows of a result, in batches with one array for each column."""
    if not count:
        return
    with option_context({"local_timezone": False}), download.open_arrow_reader(0, count) as reader:
        reader._convert_struct_timestamps = join_timestamp_parts
        for batch in reader:
            arrays = map(received, batch.columns, download.schema.types)
            pairs = zip(arrays, columns, strict=True)
            yield [array.cast(column.type, safe=False) for array, column in pairs]
