"""Checks TO MAXIMIZE and TO MINIMIZE: their options, their formulas and the columns that these read."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sqlrec.compiler.options import at, blamed_on, option_values
from sqlrec.language import syntax
from sqlrec.language.source import Source, Span
from sqlrec_runtime.errors import suggest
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
    ignored_solver_options,
)
from sqlrec_runtime.spec.options.groups import check_names
from sqlrec_runtime.spec.values.names import ColumnNames


@dataclass(frozen=True)
class CheckedProblem:
    settings: OptimizationSettings
    values: dict[str, Any]  # The options that have an effect
    formulas: list[tuple[syntax.Formula, Formula]]  # As written and as parsed, the objective first
    notices: list[str]


def check_problem(statement: syntax.Maximize | syntax.Minimize) -> CheckedProblem:
    source, objective = statement.source, statement.objective
    values = option_values(source, statement.options)
    ignored = ignored_solver_options(values)
    values = {name: value for name, value in values.items() if name not in ignored}
    notices = [f"{name} has no effect here: {why}" for name, why in ignored.items()]
    with at(source, statement.options[0] if statement.options else objective, statement.options):
        check_names(values, OPTIMIZATION_GROUPS, f"TO {type(statement).__name__.upper()}")
        settings = OptimizationSettings.read(values)
    formulas = [(objective, _parsed(source, objective, parse_objective, settings.unknown))]
    formulas += [(r, _parsed(source, r, parse_rule, settings.unknown)) for r in statement.rules]
    if (solver := statement.solver) is not None:
        if solver.text.lower() not in SOLVERS:
            message = f"There is no solver {solver.text}.{suggest(solver.text, SOLVERS)}"
            raise source.error(message, solver.span)
        if solver.text.lower() != "highs":
            notices.append(f"HiGHS solves the problem in the place of {solver.text}.")
    return CheckedProblem(settings, values, formulas, notices)


def check_columns(
    statement: syntax.Maximize | syntax.Minimize, checked: CheckedProblem, columns: ColumnNames
) -> None:
    source, settings = statement.source, checked.settings
    with at(source, statement.objective, statement.options), blamed_on("variables"):
        for key in settings.keys:
            columns.bind(key)
    for written, formula in checked.formulas:
        for column in formula.columns:
            with at(source, syntax.Node(span=_within(written, column.span))):
                columns.bind(column.name)


def _parsed(
    source: Source, written: syntax.Formula, parse: Callable[[str, str], Formula], unknown: str
) -> Formula:
    try:
        return parse(written.text, unknown)
    except FormulaError as error:
        raise source.error(str(error), _within(written, error.span)) from None


def _within(written: syntax.Formula, span: tuple[int, int]) -> Span:
    return Span(written.span.start + span[0], written.span.start + span[1])
