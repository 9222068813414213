"""The task of TO MAXIMIZE and TO MINIMIZE, which solve a linear problem over the query's rows.

The *unknown* is the variable to solve for. It has one value for each row, and its *keys* are the
columns that identify a row. A *rule* is a constraint.
"""

from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.values import plain
from sqlrec_runtime.errors import Error
from sqlrec_runtime.optimization.problem import Rows, build_problem
from sqlrec_runtime.optimization.solver import solve
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.events import Finished, Notice, Started
from sqlrec_runtime.spec.optimization.formulas import parse_objective, parse_rule
from sqlrec_runtime.spec.optimization.options import OPTIMIZATION_GROUPS, OptimizationSettings
from sqlrec_runtime.spec.options.groups import check_names
from sqlrec_runtime.tasks.job import Job, task


@task
def optimize(
    program: str,
    *,
    data: str,
    maximize: bool,
    objective: str,
    rules: Sequence[str],
    options: Mapping[str, object],
) -> None:
    """Solves the problem, and writes output.parquet with each row's keys and its value.

    `data` and the output are in the folder of `program`, the generated program that calls this.
    """
    check_names(options, OPTIMIZATION_GROUPS, "The problem")
    folder = Job(program).folder
    settings = OptimizationSettings.read(options)
    goal = parse_objective(objective, settings.unknown)
    constraints = [parse_rule(rule, settings.unknown) for rule in rules]
    dataset = Dataset(folder / data)
    if not dataset.rows:
        raise Error("The query has no rows, so there is no unknown to solve for.")
    names = list(settings.keys)
    for formula in (goal, *constraints):
        names += [column.name for column in formula.columns]
    table = dataset.table(map(dataset.columns.bind, names))
    rows = Rows(table, settings.keys)
    _refuse_repeated_keys(table, rows)
    problem = build_problem(rows, settings.domain, maximize, goal, constraints)
    emit(Started("Solving"))
    solution = solve(problem, settings.seconds)
    values = pa.array(solution.values)
    if settings.domain.is_integer:
        if abs(solution.values).max() >= 2**63:
            raise Error(
                f"The solution has a value of {settings.result_column} that is too large for a "
                "BIGINT. Tighten its bounds, or solve for real numbers."
            )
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


def _refuse_repeated_keys(table: pa.Table, rows: Rows) -> None:
    """Raises an Error if two rows have the same keys.

    A join that repeats rows would give one thing several unknowns, and count it twice.
    """
    groups = pa.table({str(index): _comparable(table[key]) for index, key in enumerate(rows.keys)})
    numbered = groups.append_column("row", pa.array(range(len(table))))
    counts = numbered.group_by(groups.column_names).aggregate([("row", "min"), ("row", "count")])
    repeated = counts.filter(pc.field("row_count") > 1).sort_by("row_min")
    if len(repeated):
        raise Error(
            f"{repeated['row_count'][0].as_py():,} rows have "
            f"{rows.label(repeated['row_min'][0].as_py())}, and each unknown needs keys of its "
            "own. Remove the repeated rows, or add the column that tells them apart to variables."
        )


def _comparable(column: pa.ChunkedArray) -> pa.Array:
    """The column in a type that Arrow can group by. Lists and structs become text."""
    if pa.types.is_nested(column.type):
        return pa.array(map(repr, column.to_pylist()), pa.string())
    return plain(column)
