"""TO MAXIMIZE and TO MINIMIZE."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from sqlrec.compiler.optimization import check_columns, check_problem
from sqlrec.compiler.render import write_program
from sqlrec.database.base import Stage, Write
from sqlrec.language import syntax
from sqlrec.result import Result
from sqlrec.statements.context import Context
from sqlrec.statements.program import ProgramStatement
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.values.names import ColumnNames


class Optimize(ProgramStatement):
    def __init__(self, statement: syntax.Maximize | syntax.Minimize) -> None:
        self._statement = statement
        self._checked = check_problem(statement)

    def prepare(self, context: Context, folder: Path) -> Path:
        statement, source = self._statement, self._statement.source
        columns = ColumnNames(context.columns_of(source, statement.query))
        check_columns(statement, self._checked, columns)
        if hidden := columns.find(self._checked.settings.result_column):
            context.emit(
                Notice(f"The query's column {hidden} is not read: that name is the unknown's.")
            )
        self._input = context.stage_input(source, statement.query, statement.into, folder)
        return write_program(
            folder,
            statement,
            maximize=isinstance(statement, syntax.Maximize),
            objective=statement.objective.text,
            rules=[rule.text for rule in statement.rules],
            options=self._checked.values,
        )

    def publish(self, context: Context, folder: Path, outcome: dict[str, Any]) -> Result:
        output, into = Stage.of(folder / "output.parquet"), self._statement.into
        # The keys keep the types that the database gave them.
        keys, native = output.columns[:-1], self._input.native
        stage = replace(
            output,
            types={name: kind for name, kind in self._input.types.items() if name in keys},
            native=native and {name: kind for name, kind in native.items() if name in keys},
        )
        if into is None:
            context.emit(Notice(f"The objective is {outcome['objective']:.10g}."))
            return context.read([stage])
        write = Write(verb=type(self._statement).__name__.upper())
        (row,) = context.write(into, [stage], None, write).rows()
        return Result(pa.Table.from_pylist([row | outcome]))
