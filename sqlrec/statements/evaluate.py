"""TO EVALUATE."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from sqlrec.compiler.options import at, option_values
from sqlrec.compiler.render import write_program
from sqlrec.database.base import Stage, Write
from sqlrec.language import syntax
from sqlrec.result import Result
from sqlrec.statements.context import Context, ProgramStatement
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.groups import statement_settings
from sqlrec_runtime.spec.metrics import metrics_for
from sqlrec_runtime.spec.names import ColumnNames
from sqlrec_runtime.spec.options import MetricOptions


class Evaluate(ProgramStatement):
    def __init__(self, statement: syntax.Evaluate) -> None:
        self._statement = statement
        self._values = option_values(statement.source, statement.options)

    def prepare(self, context: Context, folder: Path) -> Path:
        statement, source = self._statement, self._statement.source
        self._model = self._use(context.model_to_run(source, statement.model))
        columns = ColumnNames(context.columns_of(source, statement.query))
        label = None
        if statement.label is not None:
            with at(source, statement.label):
                label = columns.bind(statement.label.text)
        if stored := self._model.stored:
            trained_label = stored.metadata.label
            with at(source, statement.model, statement.options):
                settings = statement_settings("EVALUATE", MetricOptions, self._values)
                metrics_for(trained_label, settings.metrics, settings.group)
                for name in filter(None, (settings.group, settings.segment)):
                    columns.bind(name)
                if label and len(trained_label.columns) != 1:
                    raise Error(
                        f"LABEL renames a model's one label, and {stored} has "
                        f"{len(trained_label.columns)}. Leave it out."
                    )
                columns.bind_all(
                    [
                        *stored.metadata.columns,
                        *([label] if label else trained_label.columns),
                    ]
                )
        if statement.into is not None:
            context.check_target(source, statement.query, statement.into)
        self._input = context.stage(statement.query.text, folder / "input.parquet")
        return write_program(
            folder,
            statement,
            model=self._model.reference,
            store=self._model.store,
            label=label,
            options=self._values,
        )

    def publish(self, context: Context, folder: Path, outcome: dict[str, Any]) -> Result:
        context.emit(Notice(f"Evaluated {self._model.reference}."))
        measured = Result.of(outcome["results"], {"loss": pa.float64(), "rows": pa.int64()})
        pq.write_table(measured.arrow(), folder / "output.parquet")
        stages = [Stage.of(folder / "output.parquet")]
        if self._values.get("validation.segment"):
            values = Stage.of(folder / "segments.parquet")
            if values.columns[0].lower() in map(str.lower, measured.columns):
                raise Error(
                    f"The result has a column {values.columns[0]} of its own. Rename the segment's."
                )
            stages.insert(
                0, replace(self._input, path=values.path, columns=values.columns, rows=values.rows)
            )
        if self._statement.into is not None:
            context.database.write_table(self._statement.into.parts, stages, Write(verb="EVALUATE"))
        return context.database.read_stages(stages, context.max_rows) if stages[1:] else measured
