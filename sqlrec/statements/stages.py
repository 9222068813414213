"""The stages that statements put their results together from."""

from dataclasses import replace
from pathlib import Path

from sqlrec.database.base import Stage
from sqlrec.result import Result
from sqlrec_runtime.errors import listing
from sqlrec_runtime.spec.events import Listener, Notice


def staged(result: Result, path: Path) -> Stage:
    import pyarrow.parquet as pq

    pq.write_table(result.arrow(), path)
    return Stage.of(path)


def beside(rows: Stage, output: Stage) -> list[Stage]:
    """The query's columns and then a program's, which replace any of the same names."""
    added = {name.lower() for name in output.columns}
    kept = [name for name in rows.columns if name.lower() not in added]
    return [replace(rows, columns=kept), output]


def tell_replaced(columns: list[str], added: list[str], emit: Listener) -> None:
    """Says which of the query's `columns` will give way in `beside`."""
    folded = {name.lower() for name in added}
    if replaced := [name for name in columns if name.lower() in folded]:
        text = f"The result replaces the query's {listing(replaced)}."
        emit(Notice(f"{text} To keep a column, give it another name with AS."))


def segments(rows: Stage, folder: Path) -> Stage:
    """The segment of each row of a program's output, in the type that the query gave it."""
    values = Stage.of(folder / "segments.parquet")
    return replace(rows, path=values.path, columns=values.columns, rows=values.rows)
