"""The process that runs the Spark of spark://local. Spark's JVM ends with this process.

`local_spark` starts it, and describes the files through which it is shared between sessions.
"""

import fcntl
import json
import os
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

from pyspark.sql import SparkSession

from sqlrec.database.local_spark import digests


def serve(folder: Path, started: Callable[[SparkSession], object] = lambda _: None) -> None:
    """Starts Spark, writes its address into `folder`, and exits once no session uses it.

    `started` is called with the Spark session before anyone can connect.
    """
    settings = json.loads(os.environ["SQLREC_SPARK_SETTINGS"])
    spark = SparkSession.builder.config(map=_defaults(folder) | settings).getOrCreate()
    gateway = spark.sparkContext._gateway
    gateway.jvm.System.setProperty("derby.stream.error.file", str(folder / "derby.log"))
    started(spark)
    service = getattr(gateway.jvm, "org.apache.spark.sql.connect.service.SparkConnectService$")
    port = getattr(service, "MODULE$").localPort()
    url = f"sc://localhost:{port}/;token={os.environ['SPARK_CONNECT_AUTHENTICATE_TOKEN']}"
    # The URL holds the token, and only this user can read a temporary file.
    with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as file:
        json.dump({"url": url, "settings": digests(settings)}, file)
    Path(file.name).replace(folder / "address")
    with (folder / "users").open("a") as users:
        _wait_until_unused(users.fileno(), gateway.proc.poll)
        gateway.proc.stdin.close()  # This tells the JVM to stop.
        gateway.proc.wait()
        (folder / "address").unlink(missing_ok=True)
        os._exit(0)  # Frees all locks at once, so that no session joins a Spark that has ended.


def _wait_until_unused(users: int, jvm_status: Callable[[], int | None]) -> None:
    """Waits until no session holds a lock on the file `users`, and takes the lock itself.

    It also returns if the JVM dies, so that the next statement starts another Spark.
    """
    waiting = threading.Thread(target=fcntl.flock, args=(users, fcntl.LOCK_EX), daemon=True)
    waiting.start()
    while waiting.is_alive() and jvm_status() is None:
        waiting.join(timeout=0.2)


def _defaults(folder: Path) -> dict[str, str]:
    """Returns the Spark settings that apply unless the user's address overrides them."""
    catalog = f"jdbc:derby:;databaseName={folder / 'metastore'};create=true"
    return {
        "spark.master": "local[*]",
        "spark.app.name": "sqlrec",
        "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": "0",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.memory": "2g",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.catalogImplementation": "hive",
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
        "spark.hadoop.javax.jdo.option.ConnectionURL": catalog,
        # The default, 200, is meant for a cluster.
        "spark.sql.shuffle.partitions": str(2 * (os.cpu_count() or 1)),
    }


if __name__ == "__main__":
    serve(Path(sys.argv[1]))
