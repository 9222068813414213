"""Each database's read and write rates, and a training's memory as PostgreSQL's rows grow."""

import argparse
import tempfile
import time
from pathlib import Path

import sqlrec
from database_servers import administer, mariadb, postgres
from make_clicks import query
from measuring import SQLREC, machine, measured
from sqlrec.database.base import Stage, Write

ROWS = 200_000
MAX_IDS = 5_000
TRAIN = "SELECT * FROM clicks TO TRAIN DeepFM WITH train.epoch = 1 LABEL clicked INTO m"


def staged(rows: int, folder: Path) -> Stage:
    with sqlrec.connect(":memory:") as session:
        clicks = f"SELECT * EXCLUDE p FROM ({query(rows, 0, 0, MAX_IDS)})"
        return session.database.stage(clicks, folder / f"{rows}.parquet")


def rates(address: str, stage: Stage, folder: Path) -> tuple[float, float]:
    with sqlrec.connect(address) as session:
        session.sql("SELECT 1")
        started = time.time()
        session.database.write_table(("clicks",), [stage], Write())
        written = time.time()
        session.database.stage("SELECT * FROM clicks", folder / "read.parquet")
        return stage.rows / (time.time() - written), stage.rows / (written - started)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as name, postgres() as first, mariadb() as second:
        folder, server = Path(name), f"{first}postgres"
        administer(second, "CREATE DATABASE shop")
        addresses = {
            "DuckDB": f"{name}/shop.duckdb",
            "MariaDB": f"{second}shop",
            "SQLite": f"{name}/shop.sqlite",
            "PostgreSQL": server,
        }
        stage = staged(ROWS, folder)
        print(f"Thousand rows/s, {ROWS:,} rows of {len(stage.columns)} columns, on {machine()}\n")
        print("| Database | Read | Write |\n|---|--:|--:|")
        for database, address in addresses.items():
            read, write = rates(address, stage, folder)
            print(f"| {database} | {read / 1000:.0f} | {write / 1000:.0f} |", flush=True)

        small = measured([*SQLREC, "-d", server, "-e", TRAIN], folder).peak_mib
        with sqlrec.connect(server) as session:
            session.database.write_table(("clicks",), [staged(10 * ROWS, folder)], Write())
        large = measured([*SQLREC, "-d", server, "-e", TRAIN], folder).peak_mib
        print(
            f"\nPeak memory: {small:,.0f} MiB, and {large:,.0f} MiB ({large / small:.2f}x) at 10x the rows"
        )


if __name__ == "__main__":
    main()
