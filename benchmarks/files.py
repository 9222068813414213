"""The file reader on an untidy file, beside DuckDB's read_csv of the tidy one: make bench-files."""

import argparse
import gzip
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import duckdb

import sqlrec
from make_clicks import query
from measuring import machine


def best_seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def compare(rows: int, folder: Path) -> None:
    tidy, untidy = folder / "tidy.csv", folder / "untidy.csv.gz"
    duckdb.sql(f"SELECT *, p * 7 AS q FROM ({query(rows, 0, 0, 10**6)})").write_csv(str(tidy))
    body = tidy.read_bytes().partition(b"\n")[2]
    untidy.write_bytes(gzip.compress(body.replace(b",", b", "), 6))

    def read(source: str) -> float:
        def once() -> None:
            with sqlrec.connect(":memory:", listener=lambda _: None) as session:
                table = session.sql(f"FROM {source}").arrow()
            assert table.shape == (rows, 42)

        return best_seconds(once)

    plain, *ours = map(read, (f"read_csv('{tidy}')", f"'{tidy}'", f"'{untidy}'"))
    cells = (f"{each:.2f} s ({each / plain:.1f}x)" for each in ours)
    print(f"| {rows:,} | {plain:.2f} s | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(f"42 columns, on {machine()}\n")
    print("| Rows | `read_csv`, tidy | Tidy | Padded, gzipped, no header |\n|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as temporary:
        for size in (100_000, 1_000_000):
            compare(size, Path(temporary))
