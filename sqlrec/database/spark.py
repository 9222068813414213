"""Spark, through Spark Connect: a cluster's server, or the local one of `local_spark`.

This class runs SQL and moves rows through this process. Its subclass in `spark_executors` adds
the work that runs on Spark's own executors.

A `Place` is a table's catalog, schema and name. A column's *native* type is its type as the
database itself declares it.
"""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import grpc
import pyarrow as pa

from sqlrec.database.base import Place, TableName, Write
from sqlrec.database.driver import Answer, Item
from sqlrec.database.hiveql import HiveqlWarehouse
from sqlrec.database.local_spark import LocalSpark
from sqlrec.database.sources import DataSource
from sqlrec.database.spark_fit import require_fit
from sqlrec.database.staging import Column, in_groups
from sqlrec.database.warehouse_address import split_address
from sqlrec.database.writers.outgoing import OutgoingRows
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.events import Listener, Notice

with warnings.catch_warnings():
    # It would warn of pandas 3 in each run, although no row of ours passes through pandas.
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
    from pyspark.errors import PySparkException
    from pyspark.logger import PySparkLogger
    from pyspark.sql.connect.client.retries import DefaultPolicy
    from pyspark.sql.connect.dataframe import DataFrame
    from pyspark.sql.connect.session import SparkSession
    from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_type
    from pyspark.sql.types import DataType, StructField

# These would print each error, with its stack, before it is raised.
for _name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
    PySparkLogger.getLogger(_name).disabled = True

# How long to retry a request. By default PySpark goes on for ten minutes.
_RETRY_ONCE = DefaultPolicy(max_retries=1)
_RETRY_FOR_HALF_A_MINUTE = DefaultPolicy(max_retries=9, max_backoff=5000)  # Pauses of up to 5 s
# Finds, in the text of a Spark type, any type that Arrow or Parquet lacks. Those travel as text.
_AS_TEXT = re.compile(r"(^|[<,:])(void|interval |variant|time\(|geo(metry|graphy)\()")


class Spark(HiveqlWarehouse):
    driver_errors = (PySparkException, grpc.RpcError)

    def __init__(self, source: DataSource, lock_timeout: float, emit: Listener) -> None:
        super().__init__(source, lock_timeout, emit)
        # None for a cluster's server
        self._local_spark = source.path and LocalSpark(source.path, source.url)

    def with_session(self, work: Callable[[SparkSession], Item], sql: str = "") -> Item:
        """Runs DataFrame code. Ctrl-C cancels its jobs, and Spark's errors become ours."""
        return self._call(lambda: work(self._spark), sql)

    def write_frame(
        self, table: TableName, frame: Callable[[SparkSession], DataFrame], write: Write
    ) -> int:
        """Writes a DataFrame as `write_table` writes stages, and returns its number of rows.

        `frame` builds the DataFrame, which is computed only once, into a spare (scratch) table.
        """

        def load(spare: Place) -> int:
            rows = frame(self._spark)
            name = self.qualified(spare)
            # The table is created first, since a failed saveAsTable leaves a folder that no DROP finds.
            self._spark.catalog.createTable(name, schema=rows.schema)
            rows.write.insertInto(name)
            old = self.describe(self._locate(table)) if write.keeps_rows else None
            if old:
                require_fit(self, spare, self._target_columns(table, write, rows.columns, old))
            return self.run(f"SELECT count(*) FROM {name}")[0][0]

        return self._write_through(table, write, load)

    def close(self) -> None:
        super().close()
        if self._local_spark:
            self._local_spark.leave()

    def _connect(self) -> None:
        # PySpark warns before it raises the error that we explain.
        warnings.filterwarnings("ignore", r"\[RETRIES_EXCEEDED\]", UserWarning, "pyspark")
        if self._local_spark:
            url = self._local_spark.join(self._announce_start, self._raise_if_stopped)
        else:
            url = self._source.url
            split_address(url)  # Called only to refuse a malformed URL
        # SparkSession.builder would also make it the default session of the user's own PySpark.
        self._spark = SparkSession(url)
        self._ping()

    def _announce_start(self) -> None:
        if self._browsing:
            raise Error("Starting Spark takes too long for completion.")
        self._emit(Notice("Starting Spark on this machine. That can take up to a minute."))

    def _ping(self) -> None:
        self._spark.client.set_retry_policies([_RETRY_ONCE])
        self._spark.conf.get("spark.sql.session.timeZone")
        self._spark.client.set_retry_policies([_RETRY_FOR_HALF_A_MINUTE])

    def session_time_zone(self) -> str | None:
        return self.execute("SELECT current_timezone() AS zone").rows()[0]["zone"]

    def _disconnect(self) -> None:
        self._spark.client.set_retry_policies([_RETRY_ONCE])
        self._spark.stop()

    def _cancel(self) -> None:
        self._spark.interruptAll()

    def _message(self, error: Exception) -> str:
        text = str(error)
        if "failed to connect to all addresses" in text or "RETRIES_EXCEEDED" in text:
            last_error = re.search(r'last error: ([^"\n]*)', text)
            cause = f" ({last_error[1]})" if last_error else ""
            return f"Spark does not answer{cause}. Check that it is running."
        if details := re.search(r'details = "(.*)"', text):
            return details[1]
        # The query plan or the stack trace follows these marks, and is cut off.
        return re.split(r"\n+JVM stacktrace|(?<=\d);\n", text)[0]

    @contextmanager
    def _answer(self, sql: str, max_rows: int | None) -> Iterator[Answer]:
        frame = self._spark.sql(sql)
        columns = list(map(column_of, frame.schema))
        if not columns:
            yield Answer([])
            return
        frame = portable(frame if max_rows is None else frame.limit(max_rows + 1))
        # PySpark's public methods give either all rows at once, or Python's objects.
        client = self._spark.client
        replies = client.to_table_as_iterator(frame._plan.to_proto(client), {})
        try:
            yield Answer(columns, _batches(replies, columns))
        finally:
            replies.close()

    def _names(self, query: str) -> list[str]:
        return self._spark.sql(query).columns

    def _current_schema(self) -> Place:
        catalog = self._spark.catalog
        return Place(catalog.currentDatabase().lower(), "", catalog.currentCatalog().lower())

    def _load(self, place: Place, rows: OutgoingRows) -> None:
        declared_types = self._create(place, rows)
        casts = [f"CAST(c{n} AS {kind})" for n, kind in enumerate(declared_types)]
        for group in self.until_stopped(in_groups(rows.batches(self._cast_for_sending))):
            schema = from_arrow_schema(group.schema, prefer_timestamp_ntz=True)
            frame = self._spark.createDataFrame(group, schema).selectExpr(*casts)
            # Without coalesce, Spark would write one file for each core.
            frame.coalesce(1).write.insertInto(self.qualified(place))


def _batches(replies: Iterator[object], columns: list[Column]) -> Iterator[list[pa.Array]]:
    """Yields the rows among the server's replies, in batches with one array for each column."""
    for reply in replies:
        if isinstance(reply, pa.Table):
            for batch in reply.to_batches():
                pairs = zip(batch.columns, columns, strict=True)
                yield [array.cast(column.type) for array, column in pairs]


def column_of(field: StructField) -> Column:
    """Describes a DataFrame's field, in the type in which `portable` delivers it."""
    native = _declared(field.dataType)
    if _AS_TEXT.search(field.dataType.simpleString()):
        return Column(field.name, pa.string(), native if native.startswith("interval") else None)
    return Column(field.name, to_arrow_type(field.dataType, timezone="UTC"), native)


def portable(frame: DataFrame) -> DataFrame:
    """Returns the DataFrame with every column that Arrow or Parquet cannot hold cast to text."""
    are_text = [_AS_TEXT.search(field.dataType.simpleString()) for field in frame.schema]
    if not any(are_text):
        return frame
    numbered = frame.toDF(*(f"c{n}" for n in range(len(are_text))))
    casts = (f"CAST(c{n} AS STRING)" if text else f"c{n}" for n, text in enumerate(are_text))
    return numbered.selectExpr(*casts).toDF(*frame.columns)


def _declared(kind: DataType) -> str:
    """Returns the SQL for a type. Spark's own text would leave a struct's field names unquoted."""
    if kind.typeName() == "struct":
        fields = (
            f"`{field.name.replace('`', '``')}`:{_declared(field.dataType)}" for field in kind
        )
        return f"struct<{','.join(fields)}>"
    if kind.typeName() == "array":
        return f"array<{_declared(kind.elementType)}>"
    if kind.typeName() == "map":
        return f"map<{_declared(kind.keyType)},{_declared(kind.valueType)}>"
    return kind.simpleString()
