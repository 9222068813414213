"""TO MAXIMIZE and TO MINIMIZE."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.errors import Error
from sqlrec_runtime.optimization.problem import Rows, build_problem
from sqlrec_runtime.optimization.solver import solve
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.events import Finished, Notice, Started
from sqlrec_runtime.spec.formulas import parse_objective, parse_rule
from sqlrec_runtime.spec.groups import check_names
from sqlrec_runtime.spec.optimization import OPTIMIZATION_GROUPS, OptimizationSettings
from sqlrec_runtime.tasks.job import Job, task


@task
def optimize(
    program: str,
    *,
    data: str,
    maximize: bool,
    objective: str,
    rules: Sequence[str],
    options: Mapping[str, Any],
) -> None:
    """Writes output.parquet, with each row's keys and then its value."""
    check_names(options, OPTIMIZATION_GROUPS, "The problem")
    folder, settings = Job(program).folder, OptimizationSettings.read(options)
    goal = parse_objective(objective, settings.unknown)
    limits = [parse_rule(rule, settings.unknown) for rule in rules]
    dataset = Dataset(folder / data)
    if not dataset.rows:
        raise Error("The query has no rows, so there is no unknown to solve for.")
    names = [*settings.keys, *(each.name for one in (goal, *limits) for each in one.columns)]
    table = dataset.table(map(dataset.columns.bind, names))
    rows = Rows(table, settings.keys)
    _warn_of_repeated_keys(table, rows.keys)
    problem = build_problem(rows, settings.domain, maximize, goal, limits)
    emit(Started("Solving"))
    solution = solve(problem, settings.seconds)
    values = pa.array(solution.values)
    if settings.domain.is_integer:
        values = values.cast(pa.int64())
    output = table.select(rows.keys).append_column(settings.result_column, values)
    pq.write_table(output, folder / "output.parquet")
    if not solution.is_optimal:
        text = (
            f"The time of solver.seconds ran out, so this solution is not proven optimal. The best "
            f"objective lies between its {solution.objective:.10g} and {solution.bound:.10g}."
        )
        emit(Notice(text, warning=True))
    emit(Finished({"objective": solution.objective, "optimal": solution.is_optimal}))


def _warn_of_repeated_keys(table: pa.Table, keys: list[str]) -> None:
    """A join that repeats rows is the usual cause."""
    if any(pa.types.is_nested(table[key].type) for key in keys):
        return
    if (distinct := len(table.group_by(keys).aggregate([]))) < len(table):
        text = (
            f"The {len(table):,} rows have only {distinct:,} different values of {', '.join(keys)}. "
            "Each row is an unknown of its own."
        )
        emit(Notice(text, warning=True))
