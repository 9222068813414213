"""Helpers that assemble a statement's result from stages.

A `Stage` describes rows in Parquet files. A result is a list of stages with the same rows, whose
columns are set side by side: usually the query's columns, and then a program's output.
"""

from dataclasses import replace
from pathlib import Path

from sqlrec.database.base import Stage
from sqlrec.result import Result
from sqlrec_runtime.errors import listing
from sqlrec_runtime.spec.events import Listener, Notice


def staged(result: Result, path: Path) -> Stage:
    """Writes a result to a Parquet file, and returns that as a stage."""
    import pyarrow.parquet as pq

    pq.write_table(result.arrow(), path)
    return Stage.of(path)


def beside(rows: Stage, output: Stage) -> list[Stage]:
    """Returns the query's stage and the program's, whose columns replace any of the same names."""
    added = {name.lower() for name in output.columns}
    remaining = [name for name in rows.columns if name.lower() not in added]
    return [replace(rows, columns=remaining), output]


def notify_of_replaced_columns(columns: list[str], added: list[str], emit: Listener) -> None:
    """Tells the user which of the query's `columns` the `added` ones will replace."""
    folded = {name.lower() for name in added}
    if replaced := [name for name in columns if name.lower() in folded]:
        text = f"The result replaces the query's {listing(replaced)}."
        emit(Notice(f"{text} To keep a column, give it another name with AS."))


def segments(rows: Stage, folder: Path) -> Stage:
    """Returns the column that names the segment of each output row, in the query's own type.

    A segment is one value of the column by which TO EVALUATE or TO MONITOR groups its figures.
    """
    values = Stage.of(folder / "segments.parquet")
    return replace(rows, path=values.path, columns=values.columns, rows=values.rows)
