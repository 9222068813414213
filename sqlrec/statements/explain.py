"""TO EXPLAIN."""

from pathlib import Path
from typing import Any

from sqlrec.compiler.options import at, option_values
from sqlrec.compiler.render import write_program
from sqlrec.database.base import Stage, Write
from sqlrec.language import syntax
from sqlrec.result import Result
from sqlrec.statements.context import Context
from sqlrec.statements.program import ProgramStatement
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.explainers import SPLIT_COUNTS, check_explainer
from sqlrec_runtime.spec.lists.checks import require_rows_model
from sqlrec_runtime.spec.options.groups import statement_settings
from sqlrec_runtime.spec.options.verbs import ExplainOptions
from sqlrec_runtime.spec.values.names import ColumnNames


class Explain(ProgramStatement):
    def __init__(self, statement: syntax.Explain) -> None:
        self._statement = statement
        self._values = option_values(statement.source, statement.options)
        self._explainer = check_explainer(statement.explainer.text if statement.explainer else None)

    def prepare(self, context: Context, folder: Path) -> Path:
        statement, source = self._statement, self._statement.source
        self._model = self._find_model(context, source, statement.model)
        columns = ColumnNames(context.columns_of(source, statement.query))
        if stored := self._model.stored:
            with at(source, statement.explainer or statement.model):
                require_rows_model(stored.metadata, "TO EXPLAIN")
                check_explainer(self._explainer, stored.metadata)
            with at(source, statement.model, statement.options):
                columns.bind_all(stored.metadata.columns)
                if label := statement_settings("EXPLAIN", ExplainOptions, self._values).label:
                    columns.bind(label)
        context.stage_input(source, statement.query, statement.into, folder)
        return write_program(
            folder,
            statement,
            model=self._model.reference,
            store=self._model.store,
            explainer=self._explainer,
            options=self._values,
        )

    def publish(self, context: Context, folder: Path, outcome: dict[str, Any]) -> Result:
        context.emit(Notice(f"Explained {self._model.reference}."))
        output, into = Stage.of(folder / "output.parquet"), self._statement.into
        if into is not None:
            written = context.write(into, [output], self._model.stored, Write(verb="EXPLAIN"))
            if self._explainer not in (None, SPLIT_COUNTS):
                return written
        return context.read([output])
