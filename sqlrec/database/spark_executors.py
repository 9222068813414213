"""Lets Spark's executors stage a query (write it as Parquet for sqlrec) and score rows.

No row passes through this process. The functions that run on the executors are in the runtime's
`tasks/scoring/executor.py`. Columns are renamed c0, c1 and so on while they are there.
"""

import json
import pickle
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa

# This import must come first, since it loads PySpark without the warning about pandas.
from sqlrec.database.spark import Spark, column_of, portable

# isort: split
from pyspark.sql.connect import functions
from pyspark.sql.connect.dataframe import DataFrame
from pyspark.sql.connect.observation import Observation
from pyspark.sql.connect.session import SparkSession
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StringType, StructField, StructType

from sqlrec.database.base import Stage, TableName, Write
from sqlrec.database.distributed import Scoring
from sqlrec.database.staging import Column
from sqlrec_runtime import __version__
from sqlrec_runtime.data.stage import index_external_files
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec import events
from sqlrec_runtime.spec.values.sql import distinct_names

# Options of Spark's Parquet writer. Row groups are small, since a reader holds one in memory.
_PARQUET = {
    "parquet.block.size": 32 * 2**20,
    "parquet.block.row.count.limit": 2**17,
    "compression": "snappy",
}
_TIMESTAMPS = "spark.sql.parquet.outputTimestampType"  # The name of a Spark setting
# Found in Spark's error when one of its Python processes has died
_LOST_WORKER = re.compile(r"Python worker exited unexpectedly|PythonWorkerFactory\.create")
# The name of a file that Spark writes, with the number of its task and its number within that task
_PART = re.compile(r"part-(\d+)-.*\bc(\d+)\.snappy\.parquet")

Batches = Iterator[pa.RecordBatch]
BatchFunction = Callable[[Batches], Batches]


class DistributedSpark(Spark):
    """Spark with the `Distributed` capability."""

    @property
    def is_on_this_machine(self) -> bool:
        return bool(self._local_spark)

    def stage_at(self, query: str, path: Path, place: str) -> Stage:
        def work(spark: SparkSession) -> list[Column]:
            frame, columns = _numbered_frame(spark, query)
            writer = frame.toDF(*(column.name for column in columns)).write.options(**_PARQUET)
            # Spark's default type for timestamps in Parquet loses their zone.
            with _with_setting(spark, _TIMESTAMPS, "TIMESTAMP_MICROS"):
                writer.mode("overwrite").parquet(_hadoop_url(place))
            return columns

        columns = self.with_session(work, query)
        index_external_files(path, place, _schema(columns), _in_query_order)
        native = {column.name: column.native for column in columns if column.native}
        return replace(Stage.of(path), native=native)

    def score_into(self, table: TableName, write: Write, scoring: Scoring) -> int:
        from sqlrec_runtime.scoring.findings import Findings
        from sqlrec_runtime.tasks.scoring import executor

        columns = self.with_session(
            lambda spark: _numbered_frame(spark, scoring.query)[1], scoring.query
        )
        load = pickle.dumps(scoring.loader(_schema(columns)))
        names = [column.name for column in columns]
        order = executor.Order(__version__, uuid.uuid4().hex, load, tuple(names))
        self._emit(events.Started("Loading the model"))
        (answer,) = self._on_one_executor(partial(executor.describe, order))
        added_schema = pa.ipc.read_schema(pa.py_buffer(answer))
        observed = Observation()

        def scored(spark: SparkSession) -> DataFrame:
            frame = _numbered_frame(spark, scoring.query)[0]
            frame = frame.distinct() if scoring.distinct else frame
            frame = frame.repartition(scoring.tasks) if scoring.tasks else frame
            fields = [*frame.schema, *from_arrow_schema(added_schema, prefer_timestamp_ntz=True)]
            kinds = [*(field.dataType for field in fields), StringType()]
            # The executors add a last column, which is NULL in every scored row. It is set only in
            # extra rows, which carry findings: counts of values that the model does not know.
            schema = StructType([StructField(f"c{n}", kind) for n, kind in enumerate(kinds)])
            findings = functions.col(schema[-1].name)
            frame = frame.mapInArrow(_as_udf(partial(executor.score, order)), schema)
            frame = frame.observe(observed, functions.collect_list(findings).alias("findings"))
            return frame.where(findings.isNull()).selectExpr(
                *self._selected(columns, added_schema.names)
            )

        self._emit(events.Started("Scoring on Spark"))
        rows = self.write_frame(table, scored, write)
        all_findings = Findings()
        # There are none if Spark has skipped a plan that it knew to be empty.
        for text in observed.get.get("findings", ()):
            all_findings.add(Findings.from_json(text))
        try:
            for line in self._on_one_executor(
                partial(executor.report, order, all_findings.to_json())
            ):
                self._emit(events.from_json(line))
        except Error as error:  # The table is written, so the statement must not fail.
            self.warn(f"The rows were not checked for values that the model lacks. {error}")
        return rows

    def _selected(self, columns: list[Column], added: list[str]) -> Iterator[str]:
        """Yields the SQL for each column of the result. An `added` column replaces one of its name."""
        replaced = {name.lower() for name in added}
        for number, column in enumerate(columns):
            if column.name.lower() in replaced:
                continue
            value = f"c{number}"
            if column.type == pa.string() and column.native and "interval" in column.native:
                value = f"CAST({value} AS {column.native})"  # It travelled as text.
            yield f"{value} AS {self.quote(column.name)}"
        for number, name in enumerate(added, len(columns)):
            yield f"c{number} AS {self.quote(name)}"

    def _on_one_executor(self, function: BatchFunction) -> list[bytes]:
        """Runs a function of `tasks/scoring/executor.py` once, and returns the answers that it yields."""

        def work(spark: SparkSession) -> list[bytes]:
            frame = spark.range(start=0, end=1, step=1, numPartitions=1).mapInArrow(
                _as_udf(function), "answer binary"
            )
            return [bytes(row.answer) for row in frame.collect()]

        return self.with_session(work)

    def _message(self, error: Exception) -> str:
        trace = str(error)
        if message := _sqlrec_message(trace):
            return message
        if "No module named 'sqlrec_runtime" in trace:
            return (
                f"Spark's executors lack sqlrec. Install sqlrec {__version__} in the Python that "
                "they run, or name another in Spark's PYSPARK_PYTHON."
            )
        if _LOST_WORKER.search(trace):
            return (
                "Spark lost a Python worker in each try of a task, and gave up. If nobody stopped "
                "them, the executors may lack memory: raise spark.executor.memoryOverhead."
            )
        return super()._message(error)


def _sqlrec_message(trace: str) -> str | None:
    """Returns the message of a sqlrec Error on an executor, which Spark buries in a stack trace."""
    if "sqlrec_runtime" not in trace:
        return None
    from sqlrec_runtime.tasks.scoring.executor import MESSAGE_MARK

    match = re.search(rf'{MESSAGE_MARK}(".*")', trace)
    return json.loads(match[1]) if match else None


def _numbered_frame(spark: SparkSession, query: str) -> tuple[DataFrame, list[Column]]:
    """Returns the query's rows with the columns renamed c0, c1 and so on, and the real columns."""
    frame = spark.sql(query)
    pairs = zip(frame.schema, distinct_names(frame.columns), strict=True)
    columns = [replace(column_of(field), name=name) for field, name in pairs]
    return portable(frame).toDF(*(f"c{n}" for n in range(len(columns)))), columns


def _schema(columns: list[Column]) -> pa.Schema:
    return pa.schema((column.name, column.type) for column in columns)


def _as_udf(function: BatchFunction) -> BatchFunction:
    """Wraps a partial in a function, since PySpark needs one with a name.

    The wrapper is a local function, so PySpark sends it to the executors by value.
    """

    def sqlrec(batches: Batches) -> Batches:
        yield from function(batches)
        list(batches)  # Spark ends a worker that leaves input unread, and with it the loaded model.

    return sqlrec


@contextmanager
def _with_setting(spark: SparkSession, name: str, value: str) -> Iterator[None]:
    old_value = spark.conf.get(name)
    spark.conf.set(name, value)
    try:
        yield
    finally:
        spark.conf.set(name, old_value)


def _hadoop_url(place: str) -> str:
    """Returns a path or URL in Hadoop's form. A bare path would mean the cluster's file system."""
    return re.sub("^s3://", "s3a://", place) if "://" in place else f"file://{place}"


def _in_query_order(names: list[str]) -> list[str]:
    """Returns the Parquet files among `names`, in the order of the query's rows."""
    parts = [match for match in map(_PART.fullmatch, names) if match]
    parts.sort(key=lambda match: (int(match[1]), int(match[2])))
    return [match[0] for match in parts]
