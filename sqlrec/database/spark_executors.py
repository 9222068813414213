"""Spark's part in statements: it writes the stage, and scores. No row passes through this process."""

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

# First, since it loads PySpark without its warning about pandas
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
from sqlrec_runtime.data.stage import index_place
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec import events
from sqlrec_runtime.spec.values.sql import distinct_names

# Small row groups, since a reader holds a whole one in memory
_PARQUET = {
    "parquet.block.size": 32 * 2**20,
    "parquet.block.row.count.limit": 2**17,
    "compression": "snappy",
}
_TIMESTAMPS = "spark.sql.parquet.outputTimestampType"
_LOST_WORKER = re.compile(r"Python worker exited unexpectedly|PythonWorkerFactory\.create")
_PART = re.compile(r"part-(\d+)-.*\bc(\d+)\.snappy\.parquet")

Batches = Iterator[pa.RecordBatch]
BatchFunction = Callable[[Batches], Batches]


class DistributedSpark(Spark):
    @property
    def is_on_this_machine(self) -> bool:
        return bool(self._local_spark)

    def stage_at(self, query: str, path: Path, place: str) -> Stage:
        def work(spark: SparkSession) -> list[Column]:
            frame, columns = _numbered_frame(spark, query)
            writer = frame.toDF(*(each.name for each in columns)).write.options(**_PARQUET)
            # The default loses their zone.
            with _with_setting(spark, _TIMESTAMPS, "TIMESTAMP_MICROS"):
                writer.mode("overwrite").parquet(_as_hadoop_has_it(place))
            return columns

        columns = self.with_session(work, query)
        index_place(path, place, _schema(columns), _in_query_order)
        native = {each.name: each.native for each in columns if each.native}
        return replace(Stage.of(path), native=native)

    def score_into(self, table: TableName, write: Write, scoring: Scoring) -> int:
        from sqlrec_runtime.scoring.findings import Findings
        from sqlrec_runtime.tasks.scoring import executor

        columns = self.with_session(
            lambda spark: _numbered_frame(spark, scoring.query)[1], scoring.query
        )
        load = pickle.dumps(scoring.loader(_schema(columns)))
        names = [c.name for c in columns]
        order = executor.Order(__version__, uuid.uuid4().hex, load, tuple(names))
        self._emit(events.Started("Loading the model"))
        (answer,) = self._on_one_executor(partial(executor.describe, order))
        added = pa.ipc.read_schema(pa.py_buffer(answer))
        observed = Observation()

        def scored(spark: SparkSession) -> DataFrame:
            frame = _numbered_frame(spark, scoring.query)[0]
            frame = frame.distinct() if scoring.distinct else frame
            frame = frame.repartition(scoring.tasks) if scoring.tasks else frame
            fields = [*frame.schema, *from_arrow_schema(added, prefer_timestamp_ntz=True)]
            kinds = [*(field.dataType for field in fields), StringType()]
            schema = StructType([StructField(f"c{n}", kind) for n, kind in enumerate(kinds)])
            findings = functions.col(schema[-1].name)
            frame = frame.mapInArrow(_as_udf(partial(executor.score, order)), schema)
            frame = frame.observe(observed, functions.collect_list(findings).alias("findings"))
            return frame.where(findings.isNull()).selectExpr(*self._selected(columns, added.names))

        self._emit(events.Started("Scoring on Spark"))
        rows = self.write_frame(table, scored, write)
        found = Findings()
        # There are none if Spark has skipped a plan that it knew to be empty.
        for text in observed.get.get("findings", ()):
            found.add(Findings.from_json(text))
        try:
            for line in self._on_one_executor(partial(executor.report, order, found.to_json())):
                self._emit(events.from_json(line))
        except Error as error:  # The table is written, so the statement must not fail.
            self.warn(f"The rows were not checked for values that the model lacks. {error}")
        return rows

    def _selected(self, columns: list[Column], added: list[str]) -> Iterator[str]:
        """The result's columns. One that travelled as text gets its type back."""
        taken = {name.lower() for name in added}
        for number, each in enumerate([*columns, *map(Column, added)]):
            was_text = each.type == pa.string() and each.native and "interval" in each.native
            value = f"CAST(c{number} AS {each.native})" if was_text else f"c{number}"
            if number >= len(columns) or each.name.lower() not in taken:
                yield f"{value} AS {self.quote(each.name)}"

    def _on_one_executor(self, function: BatchFunction) -> list[bytes]:
        """Runs a function of `tasks/scoring/executor.py` once, and returns the answers that it yields."""

        def work(spark: SparkSession) -> list[bytes]:
            frame = spark.range(0, 1, 1, 1).mapInArrow(_as_udf(function), "answer binary")
            return [bytes(row.answer) for row in frame.collect()]

        return self.with_session(work)

    def _message(self, error: Exception) -> str:
        account = str(error)
        if said := _own_message(account):
            return said
        if "No module named 'sqlrec_runtime" in account:
            return (
                f"Spark's executors lack sqlrec. Install sqlrec {__version__} in the Python that "
                "they run, or name another in Spark's PYSPARK_PYTHON."
            )
        if _LOST_WORKER.search(account):
            return (
                "Spark lost a Python worker in each try of a task, and gave up. If nobody stopped "
                "them, the executors may lack memory: raise spark.executor.memoryOverhead."
            )
        return super()._message(error)


def _own_message(account: str) -> str | None:
    """The message of our own Error on an executor, which Spark buries in a stack trace."""
    if "sqlrec_runtime" not in account:
        return None
    from sqlrec_runtime.tasks.scoring.executor import MESSAGE_MARK

    found = re.search(rf'{MESSAGE_MARK}(".*")', account)
    return json.loads(found[1]) if found else None


def _numbered_frame(spark: SparkSession, query: str) -> tuple[DataFrame, list[Column]]:
    """The query's rows with their columns named c0, c1 and so on, and the real columns."""
    frame = spark.sql(query)
    pairs = zip(frame.schema, distinct_names(frame.columns), strict=True)
    columns = [replace(column_of(field), name=name) for field, name in pairs]
    return portable(frame).toDF(*(f"c{n}" for n in range(len(columns)))), columns


def _schema(columns: list[Column]) -> pa.Schema:
    return pa.schema((each.name, each.type) for each in columns)


def _as_udf(function: BatchFunction) -> BatchFunction:
    """PySpark needs a function with a name, which a partial lacks. It sends a local one by value."""

    def sqlrec(batches: Batches) -> Batches:
        yield from function(batches)
        list(batches)  # Spark ends a worker that leaves input unread, and with it the loaded model.

    return sqlrec


@contextmanager
def _with_setting(spark: SparkSession, name: str, value: str) -> Iterator[None]:
    before = spark.conf.get(name)
    spark.conf.set(name, value)
    try:
        yield
    finally:
        spark.conf.set(name, before)


def _as_hadoop_has_it(place: str) -> str:
    """A bare path would lead into the cluster's own file system."""
    return re.sub("^s3://", "s3a://", place) if "://" in place else f"file://{place}"


def _in_query_order(names: list[str]) -> list[str]:
    found = filter(None, map(_PART.fullmatch, names))
    return [each[0] for each in sorted(found, key=lambda each: (int(each[1]), int(each[2])))]
