"""One Spark for a whole run: the product's own spark://local, with a Thrift server added."""

import os
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

from servers import NotInstalledError, reserved_port
from sqlrec.database.local_spark import LocalSpark

# For thousands of statements on a few rows each, where compiling costs more than it saves
QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xms1g -XX:ReservedCodeCacheSize=256m"
SETTINGS = {
    "spark.master": "local[2,4]",  # Two tasks at a time, and four tries for each, as on a cluster
    "spark.driver.extraJavaOptions": QUICK_JVM,
    # Hive's catalog, embedded, sets itself up again for each statement.
    "spark.sql.catalogImplementation": "in-memory",
    "spark.sql.session.timeZone": "Asia/Tokyo",
    "spark.sql.shuffle.partitions": "1",
    "spark.sql.leafNodeDefaultParallelism": "1",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.log.level": "OFF",
}


class Spark(NamedTuple):
    url: str  # Of Spark Connect
    hive: str  # Lacks only the database's name
    home: Path  # With this SQLREC_HOME, spark://local is this Spark.


class _WithThriftServer(LocalSpark):
    host = (sys.executable, __file__)


@contextmanager
def spark(home, settings=SETTINGS):
    """Processes that give the same `home` share it."""
    if not (os.environ.get("JAVA_HOME") or shutil.which("java")):
        raise NotInstalledError("Java is not installed")
    server = _WithThriftServer(home / "spark", f"spark://local?{urlencode(settings)}")
    try:
        url, port = server.join(), (home / "spark/thrift").read_text()
        yield Spark(url, f"hive://tester@127.0.0.1:{port}/", home)
    finally:
        server.leave()


def _start_thrift_server(session, folder):
    port, jvm = reserved_port(), session.sparkContext._jvm
    for name, value in {
        "hive.server2.thrift.bind.host": "127.0.0.1",
        "hive.server2.thrift.port": port,
        "hive.server2.long.polling.timeout": "200ms",
        "hive.server2.enable.doAs": "false",
        "hive.server2.logging.operation.enabled": "false",
    }.items():
        session.conf.set(name, str(value))
    thrift = jvm.org.apache.spark.sql.hive.thriftserver.HiveThriftServer2
    thrift.startWithSparkSession(session._jsparkSession, True)
    (folder / "thrift").write_text(str(port))


if __name__ == "__main__":
    from sqlrec.database.spark_host import serve

    os.chdir(folder := Path(sys.argv[1]))
    serve(folder, lambda session: _start_thrift_server(session, folder))
