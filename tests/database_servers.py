"""Throwaway PostgreSQL, PgBouncer, MariaDB and MySQL servers, on loopback."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import sqlalchemy as sa

from servers import NotInstalledError, program, reserved_port

PASSWORD = "pa55-w0rd.s3cr3t"
IS_ROOT = os.geteuid() == 0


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
    with postgres_files() as (url, running), running():
        yield url


@contextmanager
def postgres_files():
    """Yields that URL, and a context that runs a server on the files and ends it with a crash."""
    programs = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
    if programs[-1] is None:
        raise NotInstalledError("PostgreSQL is not installed")
    tools, port = Path(programs[-1]).parent, reserved_port()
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
        command = [tools / "postgres", *options.split()]
        yield url, partial(_serving, command, folder, url + "postgres", signal.SIGQUIT, **account)


@contextmanager
def mariadb():
    server = shutil.which("mariadbd", path=f"{os.environ['PATH']}:/usr/sbin")
    if server is None:
        raise NotInstalledError("MariaDB is not installed")
    port = reserved_port()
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
            f"--init-file={folder}/start.sql --character-set-server=utf8mb4 "
            "--innodb-flush-log-at-trx-commit=0 --innodb-doublewrite=OFF"
        )
        url = f"mysql+pymysql://tester:{PASSWORD}@127.0.0.1:{port}/"
        with _serving([server, *common, *options.split()], folder, url, signal.SIGKILL):
            yield url


@contextmanager
def pgbouncer(postgres_url):
    """In transaction mode, and handing out its connections in turn."""
    server = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    if server is None:
        raise NotInstalledError("PgBouncer is not installed")
    port, account = reserved_port(), {"user": "postgres"} if IS_ROOT else {}
    with tempfile.TemporaryDirectory() as folder:
        if IS_ROOT:
            shutil.chown(folder, "postgres")
        Path(folder, "users").write_text(f'"tester" "{PASSWORD}"\n')
        Path(folder, "ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={sa.make_url(postgres_url).port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\n"
            "default_pool_size = 3\nserver_round_robin = 1\nserver_idle_timeout = 5\n"
        )
        url = f"postgresql://tester:{PASSWORD}@127.0.0.1:{port}/"
        with _serving([server, "ini"], folder, url + "postgres", signal.SIGKILL, **account):
            yield url


@contextmanager
def mysql():
    """Oracle's, set up as cloud providers often have it."""
    server, port = program("mysqld"), reserved_port()
    with tempfile.TemporaryDirectory() as folder:
        common = ["--no-defaults", f"--datadir={folder}/data", *["--user=root"] * IS_ROOT]
        subprocess.run([server, *common, "--initialize-insecure"], check=True, capture_output=True)
        Path(folder, "start.sql").write_text(
            f"CREATE USER tester@'%' IDENTIFIED BY '{PASSWORD}';\n"
            "GRANT ALL ON *.* TO tester@'%' WITH GRANT OPTION;\n"
        )
        options = (
            f"--socket={folder}/socket --port={port} --bind-address=127.0.0.1 --skip-name-resolve "
            f"--init-file={folder}/start.sql --collation-server=utf8mb4_unicode_ci --mysqlx=OFF "
            "--skip-log-bin --innodb-flush-log-at-trx-commit=0 --innodb-doublewrite=OFF"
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
        yield server
    finally:
        server.send_signal(ending)
        server.wait()


def _answers(url):
    try:
        return administer(url, "SELECT 1")
    except sa.exc.OperationalError:
        return None
