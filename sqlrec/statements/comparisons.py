"""Turns a comparison of an experiment's arms into the result of TO COMPARE or SHOW EXPERIMENT."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sqlrec.database.base import Write
from sqlrec.display.charts import comparison_chart
from sqlrec.language import syntax
from sqlrec.result import Result
from sqlrec.statements.context import Context
from sqlrec.statements.stages import staged
from sqlrec_runtime.scratch import scratch_folder

if TYPE_CHECKING:
    from sqlrec_runtime.experiments.comparison import Comparison

_TYPES = {
    "metric": "string",
    "arm": "string",
    "units": "int64",
    **dict.fromkeys(("mean", "difference", "low", "high", "lift"), "double"),
    "verdict": "string",
}


def deliver(
    context: Context, comparison: Comparison, into: syntax.Path | None, verb: str
) -> Result:
    """Returns the comparison as a result, emits its notes, and writes it to `into` if that is set.

    `verb` is the keyword of the statement that writes the table, such as COMPARE.
    """
    result = Result.of([row._asdict() for row in comparison.rows], _TYPES)
    if into is not None:
        with scratch_folder() as folder:
            stage = staged(result, folder / "compared.parquet")
            context.database.write_table(into.parts, [stage], Write(verb=verb))
    for note in comparison.notes:
        context.emit(note)
    result.message = "\n".join(note.text for note in comparison.notes)
    result.chart = comparison_chart
    return result
