"""Throwaway PostgreSQL and MariaDB servers, on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa

PASSWORD = "pa55-w0rd.s3cr3t"
IS_ROOT = os.geteuid() == 0


class NotInstalledError(Exception):
    pass


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def administer(url, *statements):
    engine = sa.create_engine(url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        for statement in statements:
            result = connection.exec_driver_sql(
                statement, execution_options={"no_parameters": True}
            )
        return result.all() if result.returns_rows else None


@contextmanager
def postgres():
    """Yields a URL that lacks only the database's name."""
    programs = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
    if programs[-1] is None:
        raise NotInstalledError("PostgreSQL is not installed")
    tools, port = Path(programs[-1]).parent, free_port()
    account = {"user": "postgres"} if IS_ROOT else {}  # It refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:
        if IS_ROOT:
            shutil.chown(folder, "postgres")
        Path(folder, "password").write_text(PASSWORD)
        setup = f"-D {folder}/data -U tester --pwfile {folder}/password -A scram-sha-256 -E UTF8 --no-sync"
        subprocess.run(
            [tools / "initdb", *setup.split()],
            cwd=folder,
            check=True,
            capture_output=True,
            **account,
        )
        options = f"-D {folder}/data -k {folder} -h 127.0.0.1 -p {port} -F"
        url = f"postgresql://tester:{PASSWORD}@127.0.0.1:{port}/"
        with _serving(
            [tools / "postgres", *options.split()],
            folder,
            url + "postgres",
            signal.SIGQUIT,
            **account,
        ):
            yield url


@contextmanager
def mariadb():
    server = shutil.which("mariadbd", path=f"{os.environ['PATH']}:/usr/sbin")
    if server is None:
        raise NotInstalledError("MariaDB is not installed")
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        common = ["--no-defaults", f"--datadir={folder}/data", *["--user=root"] * IS_ROOT]
        subprocess.run(
            ["mariadb-install-db", *common, "--skip-test-db"], check=True, capture_output=True
        )
        Path(folder, "start.sql").write_text(
            f"GRANT ALL ON *.* TO tester@'%' IDENTIFIED BY '{PASSWORD}' WITH GRANT OPTION;\n"
        )
        options = (
            f"--socket={folder}/socket --port={port} --bind-address=127.0.0.1 --skip-name-resolve "
            f"--init-file={folder}/start.sql --character-set-server=utf8mb4"
        )
        url = f"mysql+pymysql://tester:{PASSWORD}@127.0.0.1:{port}/"
        with _serving([server, *common, *options.split()], folder, url, signal.SIGKILL):
            yield url


@contextmanager
def _serving(command, folder, url, ending, **account):
    with Path(folder, "log").open("w") as log:
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, **account)
    try:
        deadline = time.monotonic() + 60
        while not _answers(url):
            assert server.poll() is None and time.monotonic() < deadline, Path(log.name).read_text()
            time.sleep(0.1)
        yield
    finally:
        server.send_signal(ending)
        server.wait()


def _answers(url):
    try:
        return administer(url, "SELECT 1")
    except sa.exc.OperationalError:
        return None
