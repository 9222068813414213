"""How the databases of the one suite differ, and the reason for each thing that one cannot do."""

import signal
import threading

import pytest
from click.testing import CliRunner

from database_servers import administer
from sqlrec.shell.cli import cli
from support import Workspace

WAREHOUSES = ["spark", "hive", "clickhouse", "maxcompute"]
_HIVEQL = ("spark", "hive", "maxcompute")
_LACKS = {
    "unique keys": dict.fromkeys(WAREHOUSES, "it enforces none"),
    "indexes": dict.fromkeys(WAREHOUSES, "it sorts or partitions a table instead"),
    "constraints": dict.fromkeys(_HIVEQL, "a plain table takes no CHECK"),
    "UPDATE and DELETE": dict.fromkeys(_HIVEQL, "a plain table is only written whole, or added to"),
    "a count of changed rows": dict.fromkeys(_HIVEQL, "the server reports none"),
    "lengths of text in results": dict.fromkeys(("spark", "hive"), "a query's VARCHAR is STRING"),
    "two columns of one name": {
        "clickhouse": "an alias names one expression in the whole query",
        "maxcompute": "the tunnel's schema refuses them",
    },
    "temporary tables": {"maxcompute": "it has no sessions"},
}


def lacks(db, feature):
    """The reason why the database cannot do it, or None."""
    return _LACKS[feature].get(db.kind)


def needs(db, feature):
    if reason := lacks(db, feature):
        pytest.skip(f"{db.kind} has no {feature}: {reason}")


class InWarehouse(Workspace):
    """Respells the few words of standard SQL that the suite uses and a warehouse does not know."""

    def sql(self, script, variables=None):
        if script.startswith("CREATE TABLE"):
            for standard, own in ((" PRECISION", ""), (" PRIMARY KEY", ""), (" TEXT", " String")):
                script = script.replace(standard, own)
        return super().sql(script, variables)


def change_rows(db, condition, table="t", p=None):
    """Deletes the rows that meet a condition, or sets their p, as a user of this database would."""
    if not lacks(db, "UPDATE and DELETE"):
        update = f"UPDATE {table} SET"
        if db.kind == "clickhouse":
            update = f"SET mutations_sync = 1; ALTER TABLE {table} UPDATE"
        change = f"DELETE FROM {table}" if p is None else f"{update} p = {p}"
        db.sql(f"{change} WHERE {condition}")
        return
    names = db.sql(f"SELECT * FROM {table} LIMIT 0").columns
    cells = (f"if({condition}, {p}, p) AS p" if name == "p" else name for name in names)
    rows = f"SELECT {', '.join(cells)} FROM {table}"
    if p is None:
        rows = f"SELECT * FROM {table} WHERE NOT coalesce({condition}, false)"
    db.sql(f"""CREATE TABLE changed AS {rows};
        INSERT OVERWRITE TABLE {table} SELECT * FROM changed; DROP TABLE changed""")


def cut_off(db):
    if db.kind == "mysql":
        administer(db.address, f"KILL {db.value('SELECT CONNECTION_ID()')}")
    else:
        pid = db.value("SELECT pg_backend_pid()")
        administer(db.address, f"SELECT pg_terminate_backend({pid}, 5000)")


def interrupt(db, query, seconds):
    """Runs an endless query, and presses Ctrl-C this long after the driver has got it."""
    timer, answer = (
        threading.Timer(seconds, signal.raise_signal, [signal.SIGINT]),
        db.database._answer,
    )

    def timed(sql, max_rows):
        if sql == query:
            timer.start()
        return answer(sql, max_rows)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(db.database, "_answer", timed)
        try:
            db.sql(query)
        finally:
            timer.cancel()  # After a failure, it would end the whole run.


def cli_here(*arguments):
    """Runs `sqlrec` in this process, which has the driver loaded."""
    return CliRunner().invoke(cli, arguments, catch_exceptions=False)


def import_file(db, file, table, *flags):
    """Returns the messages."""
    done = cli_here("import", file, db.prefix + table, *flags, "-d", db.address)
    assert done.exit_code == 0, done.output
    return done.stderr
