"""TO MONITOR: reports which columns of a query's rows have drifted since a model was trained.

Drift is measured by the population stability index (PSI). With monitor.fail, drift is an error.
"""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self, TypedDict

from sqlrec.compiler.render import write_program
from sqlrec.database.base import Stage, Write
from sqlrec.display.charts import drift_chart
from sqlrec.language import syntax
from sqlrec.language.cursor import Cursor
from sqlrec.language.grammar import INTO, WITH
from sqlrec.result import Result
from sqlrec.statements.context import Context
from sqlrec.statements.model_verb import ModelVerb
from sqlrec.statements.program import ProgramSteps
from sqlrec.statements.stages import segments
from sqlrec_runtime.catalog.checks import needed_columns
from sqlrec_runtime.errors import Error, listing
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.options.declaration import OptionError
from sqlrec_runtime.spec.options.groups import STATEMENT_GROUPS
from sqlrec_runtime.spec.options.verbs import MonitorOptions
from sqlrec_runtime.spec.values.names import ColumnNames

# The result's own columns, which monitor.by must not share a name with
_RESULT_COLUMNS = ("column", "psi", "nulls", "nulls_trained", "unseen", "status")


@dataclass(frozen=True, kw_only=True)
class Monitor(ModelVerb):
    keywords = "TO MONITOR"
    usage = "model [WITH options] [INTO table]"
    clauses = (WITH, INTO)
    option_groups = STATEMENT_GROUPS["MONITOR"]

    query: syntax.Query
    into: syntax.Path | None = None

    @classmethod
    def parse(cls, cursor: Cursor) -> Self:
        query = cursor.leading_query()
        return cls(query=query, model=cursor.model(), options=cursor.options(), into=cursor.into())

    def steps(self) -> ProgramSteps:
        return _Steps(self)


class _Outcome(TypedDict):
    """What the generated program reports when it ends: the columns that have drifted."""

    drifted: list[str]


class _Steps(ProgramSteps):
    def __init__(self, statement: Monitor) -> None:
        self._statement = statement
        self._settings = statement.settings(MonitorOptions)

    def prepare(self, context: Context, folder: Path) -> Path:
        statement = self._statement
        source = self._statement.source
        self._model = self._find_model(context, source, statement.model)
        columns = ColumnNames(context.columns_of(source, statement.query))
        with statement.at_model():
            if self._model.stored:
                columns.bind_all(needed_columns(self._model.stored.metadata))
            by = self._settings.by
            if by and columns.bind(by).lower() in _RESULT_COLUMNS:
                raise OptionError(
                    "monitor.by", f"The result has a column {by} of its own. Rename this one."
                )
        self._input = context.stage_input(source, statement.query, statement.into, folder)
        return write_program(
            "monitor.py.j2",
            folder,
            statement,
            model=self._model.reference,
            store=self._model.store,
            options=statement.values_without("monitor.fail"),
        )

    def publish(self, context: Context, folder: Path, outcome: _Outcome) -> Result:
        stages = [Stage.of(folder / "output.parquet")]
        into = self._statement.into
        if self._settings.by:
            stages.insert(0, segments(self._input, folder))
        if into is not None:
            context.database.write_table(into.parts, stages, Write(verb="MONITOR"))
        if not outcome["drifted"]:
            context.emit(Notice(f"Nothing has drifted since {self._model.stored} was trained."))
        else:
            text = f"Drift since {self._model.stored} was trained: {listing(outcome['drifted'])}."
            if self._settings.fail:
                if into:
                    raise Error(f"{text} {'.'.join(into.parts)} has the figures.")
                raise Error(f"{text} For the figures, add INTO a table.")
            context.warn(text)
        result = context.read(stages)
        result.chart = partial(drift_chart, threshold=self._settings.threshold)
        return result
