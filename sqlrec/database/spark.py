"""Spark, through Spark Connect."""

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
    # It would warn of pandas 3 in each run, and no row of ours passes through pandas.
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
_AT_ONCE = DefaultPolicy(max_retries=1)
_HALF_A_MINUTE = DefaultPolicy(max_retries=9, max_backoff=5000)
# Arrow or Parquet lacks these, so they travel as text.
_AS_TEXT = re.compile(r"(^|[<,:])(void|interval |variant|time\(|geo(metry|graphy)\()")


class Spark(HiveqlWarehouse):
    driver_errors = (PySparkException, grpc.RpcError)

    def __init__(self, source: DataSource, lock_timeout: float, emit: Listener) -> None:
        super().__init__(source, lock_timeout, emit)
        self._local_spark = source.path and LocalSpark(source.path, source.url)

    def with_session(self, work: Callable[[SparkSession], Item], sql: str = "") -> Item:
        """Runs DataFrame code. Ctrl-C cancels its jobs, and Spark's errors become ours."""
        return self._call(lambda: work(self._spark), sql)

    def write_frame(
        self, table: TableName, frame: Callable[[SparkSession], DataFrame], write: Write
    ) -> int:
        """As `write_table`, for a DataFrame. It is computed once. Returns its number of rows."""

        def load(spare: Place) -> int:
            rows = frame(self._spark)
            name = self.qualified(spare)
            # Made first, since a saveAsTable that fails leaves a folder that no DROP finds.
            self._spark.catalog.createTable(name, schema=rows.schema)
            rows.write.insertInto(name)
            if write.keeps_rows and (old := self.describe(self._locate(table))):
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
            split_address(url := self._source.url)  # It refuses a malformed one.
        # SparkSession.builder would also make it the default session of the user's own PySpark.
        self._spark = SparkSession(url)
        self._ping()

    def _announce_start(self) -> None:
        if self._browsing:
            raise Error("Starting Spark takes too long for completion.")
        self._emit(Notice("Starting Spark on this machine. That can take up to a minute."))

    def _ping(self) -> None:
        self._spark.client.set_retry_policies([_AT_ONCE])
        self._spark.conf.get("spark.sql.session.timeZone")
        self._spark.client.set_retry_policies([_HALF_A_MINUTE])

    def session_time_zone(self) -> str | None:
        return self.execute("SELECT current_timezone() AS zone").rows()[0]["zone"]

    def _disconnect(self) -> None:
        self._spark.client.set_retry_policies([_AT_ONCE])
        self._spark.stop()

    def _cancel(self) -> None:
        self._spark.interruptAll()

    def _message(self, error: Exception) -> str:
        text = str(error)
        if "failed to connect to all addresses" in text or "RETRIES_EXCEEDED" in text:
            cause = "".join(f" ({each})" for each in re.findall(r'last error: ([^"\n]*)', text)[:1])
            return f"Spark does not answer{cause}. Check that it is running."
        if details := re.search(r'details = "(.*)"', text):
            return details[1]
        # After these come the plan and the stack.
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
        found = client.to_table_as_iterator(frame._plan.to_proto(client), {})
        batches = (
            [array.cast(each.type) for array, each in zip(batch.columns, columns, strict=True)]
            for table in found
            if isinstance(table, pa.Table)
            for batch in table.to_batches()
        )
        try:
            yield Answer(columns, batches)
        finally:
            found.close()

    def _names(self, query: str) -> list[str]:
        return self._spark.sql(query).columns

    def _current_schema(self) -> Place:
        catalog = self._spark.catalog
        return Place(catalog.currentDatabase().lower(), "", catalog.currentCatalog().lower())

    def _load(self, place: Place, rows: OutgoingRows) -> None:
        casts = [f"CAST(c{n} AS {kind})" for n, kind in enumerate(self._create(place, rows))]
        for group in self.until_stopped(in_groups(rows.batches(self._cast_for_sending))):
            schema = from_arrow_schema(group.schema, prefer_timestamp_ntz=True)
            frame = self._spark.createDataFrame(group, schema).selectExpr(*casts)
            frame.coalesce(1).write.insertInto(self.qualified(place))  # One file, not one a core


def column_of(field: StructField) -> Column:
    """A field of a DataFrame, as `portable` delivers it."""
    native = _declared(field.dataType)
    if _AS_TEXT.search(field.dataType.simpleString()):
        return Column(field.name, pa.string(), native if native.startswith("interval") else None)
    return Column(field.name, to_arrow_type(field.dataType, timezone="UTC"), native)


def portable(frame: DataFrame) -> DataFrame:
    """The DataFrame with only such types as a stage can hold."""
    are_text = [_AS_TEXT.search(field.dataType.simpleString()) for field in frame.schema]
    if not any(are_text):
        return frame
    numbered = frame.toDF(*(f"c{n}" for n in range(len(are_text))))
    casts = (f"CAST(c{n} AS STRING)" if text else f"c{n}" for n, text in enumerate(are_text))
    return numbered.selectExpr(*casts).toDF(*frame.columns)


def _declared(kind: DataType) -> str:
    """Spark's own text for a type leaves the names of a struct's fields unquoted."""
    if kind.typeName() == "struct":
        fields = (f"`{each.name.replace('`', '``')}`:{_declared(each.dataType)}" for each in kind)
        return f"struct<{','.join(fields)}>"
    if kind.typeName() == "array":
        return f"array<{_declared(kind.elementType)}>"
    if kind.typeName() == "map":
        return f"map<{_declared(kind.keyType)},{_declared(kind.valueType)}>"
    return kind.simpleString()
