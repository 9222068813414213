"""TO MAXIMIZE and TO MINIMIZE: solve a linear or integer program over a query's rows.

Each row has one *unknown*, such as whether to pick its item, which the option `variables` names.
The objective and the rules (constraints) are formulas of the unknown and the query's columns. They
are parsed here to report mistakes early, and a worker process solves the problem with HiGHS.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, TypedDict

from sqlrec.compiler.options import (
    OptionValues,
    at,
    blamed_on,
    option_values,
)
from sqlrec.compiler.render import write_program
from sqlrec.database.base import Stage, Write
from sqlrec.language import syntax
from sqlrec.language.cursor import Cursor
from sqlrec.language.grammar import INTO, WITH, Clause, Want
from sqlrec.language.source import Source, Span
from sqlrec.result import Result
from sqlrec.statements.context import Context
from sqlrec.statements.program import ProgramSteps
from sqlrec.statements.verb import ProgramVerb
from sqlrec_runtime.errors import suggest
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.optimization.formulas import (
    Formula,
    FormulaError,
    parse_objective,
    parse_rule,
)
from sqlrec_runtime.spec.optimization.options import (
    OPTIMIZATION_GROUPS,
    SOLVERS,
    OptimizationSettings,
    SolverOptions,
    UnknownOptions,
    ignored_solver_options,
)
from sqlrec_runtime.spec.options.declaration import Groups
from sqlrec_runtime.spec.options.groups import check_names
from sqlrec_runtime.spec.values.names import ColumnNames


@dataclass(frozen=True)
class _Problem:
    """A statement's options and formulas, once they are checked."""

    settings: OptimizationSettings
    values: OptionValues  # The options that have an effect
    formulas: list[tuple[syntax.Formula, Formula]]  # As written and as parsed, the objective first
    notices: list[str]


@dataclass(frozen=True, kw_only=True)
class _Optimize(ProgramVerb):
    usage = "objective [CONSTRAINT rules] WITH options [USING solver] [INTO table]"
    legend = "a rule is expression (<= | >= | =) expression [GROUP BY column]"
    takes = Want.FORMULA
    clauses = (Clause("CONSTRAINT", Want.FORMULA), WITH, Clause("USING", Want.SOLVER), INTO)
    option_groups = OPTIMIZATION_GROUPS

    query: syntax.Query
    objective: syntax.Formula
    rules: tuple[syntax.Formula, ...] = ()
    options: tuple[syntax.Option, ...] = ()
    solver: syntax.Name | None = None
    into: syntax.Path | None = None

    @classmethod
    def parse(cls, cursor: Cursor) -> Self:
        def rule() -> syntax.Formula:
            return cursor.formula("a rule, such as SUM(pick) <= 10")

        return cls(
            query=cursor.leading_query(),
            objective=cursor.formula("an objective, such as SUM(score * pick)"),
            rules=cursor.separated(rule) if cursor.accept("CONSTRAINT") else (),
            options=cursor.options(),
            solver=cursor.name("a solver") if cursor.accept("USING") else None,
            into=cursor.into(),
        )

    @classmethod
    def help_topics(cls) -> dict[str, Groups]:
        return {"solver": [("solver.", SolverOptions), ("", UnknownOptions)]}

    def check(self) -> list[str]:
        return _check_problem(self).notices

    def steps(self) -> ProgramSteps:
        return _Steps(self)


class Maximize(_Optimize):
    keywords = "TO MAXIMIZE"


class Minimize(_Optimize):
    keywords = "TO MINIMIZE"


class _Outcome(TypedDict):
    objective: float
    optimal: bool


class _Steps(ProgramSteps):
    def __init__(self, statement: _Optimize) -> None:
        self._statement = statement
        self._checked = _check_problem(statement)

    def prepare(self, context: Context, folder: Path) -> Path:
        statement = self._statement
        source = self._statement.source
        columns = ColumnNames(context.columns_of(source, statement.query))
        _check_columns(statement, self._checked, columns)
        if hidden := columns.find(self._checked.settings.result_column):
            context.emit(
                Notice(f"The query's column {hidden} is not read: that name is the unknown's.")
            )
        self._input = context.stage_input(source, statement.query, statement.into, folder)
        return write_program(
            "optimize.py.j2",
            folder,
            statement,
            maximize=isinstance(statement, Maximize),
            objective=statement.objective.text,
            rules=[rule.text for rule in statement.rules],
            options=self._checked.values,
        )

    def publish(self, context: Context, folder: Path, outcome: _Outcome) -> Result:
        output = Stage.of(folder / "output.parquet")
        into = self._statement.into
        # The last column is the unknown. Those before it are the keys, which identify a row, and
        # they keep the types that the database gave them.
        keys = output.columns[:-1]
        native = self._input.native
        stage = replace(
            output,
            types={name: kind for name, kind in self._input.types.items() if name in keys},
            native=native and {name: kind for name, kind in native.items() if name in keys},
        )
        if into is None:
            context.emit(Notice(f"The objective is {outcome['objective']:.10g}."))
            return context.read([stage])
        (row,) = context.write(
            into, [stage], model=None, write=Write(verb=self._statement.word)
        ).rows()
        types = {"table": "string", "rows": "int64", "objective": "float64", "optimal": "bool"}
        return Result.of([{**row, **outcome}], types)


def _check_problem(statement: _Optimize) -> _Problem:
    """Checks all that needs no database: the options, the formulas and the solver's name."""
    source = statement.source
    objective = statement.objective
    values = option_values(source, statement.options)
    ignored = ignored_solver_options(values)
    values = {name: value for name, value in values.items() if name not in ignored}
    notices = [f"{name} has no effect here: {why}" for name, why in ignored.items()]
    with at(source, statement.options[0] if statement.options else objective, statement.options):
        check_names(values, OPTIMIZATION_GROUPS, statement.keywords)
        settings = OptimizationSettings.read(values)
    formulas = [(objective, _parsed(source, objective, parse_objective, settings.unknown))]
    formulas += [
        (rule, _parsed(source, rule, parse_rule, settings.unknown)) for rule in statement.rules
    ]
    if (solver := statement.solver) is not None:
        if solver.text.lower() not in SOLVERS:
            message = f"There is no solver {solver.text}.{suggest(solver.text, SOLVERS)}"
            raise source.error(message, solver.span)
        if solver.text.lower() != "highs":
            notices.append(f"HiGHS solves the problem in the place of {solver.text}.")
    return _Problem(settings, values, formulas, notices)


def _check_columns(statement: _Optimize, checked: _Problem, columns: ColumnNames) -> None:
    """Checks that the query has the keys, and every column that a formula names."""
    source = statement.source
    settings = checked.settings
    with at(source, statement.objective, statement.options), blamed_on("variables"):
        for key in settings.keys:
            columns.bind(key)
    for written, formula in checked.formulas:
        for column in formula.columns:
            with at(source, syntax.Node(span=_span_in_statement(written, column.span))):
                columns.bind(column.name)


def _parsed(
    source: Source, written: syntax.Formula, parse: Callable[[str, str], Formula], unknown: str
) -> Formula:
    """Parses a formula. An error points at its place within the statement."""
    try:
        return parse(written.text, unknown)
    except FormulaError as error:
        raise source.error(str(error), _span_in_statement(written, error.span)) from None


def _span_in_statement(written: syntax.Formula, span: tuple[int, int]) -> Span:
    return Span(written.span.start + span[0], written.span.start + span[1])
