"""The steps of TO COMPARE, from a query's rows to the comparison of an experiment's arms.

An *arm* is one variant of the experiment, such as the control. A *unit* is what was assigned to an
arm at random, such as a user. The rows are first reduced to sums for each arm: by the database
itself if it can, and otherwise by DuckDB on a staged copy. The runtime's `compare_arms` computes
the statistics from those sums.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

import pyarrow as pa

from sqlrec.compiler.options import blamed_on
from sqlrec.database.base import Database
from sqlrec.display.cells import python_rows
from sqlrec.display.table import is_numeric
from sqlrec.interrupts import interruptible
from sqlrec.statements.context import Context
from sqlrec_runtime.errors import Error, count_of, listing, suggest
from sqlrec_runtime.experiments.assignment import CONTROL
from sqlrec_runtime.experiments.comparison import Comparison, Design, compare_arms
from sqlrec_runtime.experiments.moments import chance_of_head_starts
from sqlrec_runtime.experiments.scratch_database import scratch_database
from sqlrec_runtime.experiments.sum_query import Column, Metric, Question, most_columns
from sqlrec_runtime.experiments.sums import Sums, add_up
from sqlrec_runtime.scratch import scratch_folder
from sqlrec_runtime.spec.events import Started
from sqlrec_runtime.spec.options.declaration import OptionError
from sqlrec_runtime.spec.options.experiments import MAX_METRICS, CompareOptions
from sqlrec_runtime.spec.values.label_values import class_key
from sqlrec_runtime.spec.values.names import ColumnNames

# Beyond these limits, the rows are first copied to Parquet, and are added up from there.
_MOST_COLUMNS_OF_A_SERVER = 1600  # Columns of sums. PostgreSQL's result has at most 1,664.
_MOST_UNITS_IN_MEMORY = 1_500_000  # DuckDB takes some 150 bytes for each.
_UNLIKELY_HEAD_START = 1e-4  # The p-value below which the arms count as unequal from the start
_NO_ROWS = "The query returned no rows to compare. Check its filters and joins."


class Roles(NamedTuple):
    """What each named column is for, in the query's own spelling."""

    arm: str
    unit: str | None
    per: str | None  # The denominator of metrics that are ratios
    before: list[str]  # Measurements from before the experiment, which reduce the variance
    metrics: list[str] | None  # None means all other numeric and boolean columns.

    @classmethod
    def bound(cls, columns: list[str], arm: str, options: CompareOptions) -> "Roles":
        """Matches the names in the statement to the query's columns. Each may have one role."""
        names = ColumnNames(columns)
        roles = {names.bind(arm): "the arm"}

        def bind(option: str, typed: str) -> str:
            role = f"in {option}"
            with blamed_on(option):
                name = names.bind(typed)
                if roles.setdefault(name, role) != role:
                    raise Error(f"{name} is {roles[name]} already. A column has one role.")
            return name

        def bind_all(option: str, typed_names: Sequence[str]) -> list[str]:
            return list(dict.fromkeys(bind(option, typed) for typed in typed_names if typed))

        return cls(
            arm=names.bind(arm),
            unit=bind("compare.unit", options.unit) if options.unit else None,
            per=bind("compare.per", options.per) if options.per else None,
            before=bind_all("compare.before", options.before),
            metrics=options.metrics and bind_all("compare.metrics", options.metrics),
        )


class _Rows(NamedTuple):
    """A query's rows, in a database that can add them up."""

    query: str
    execute: Callable[[str], pa.Table]


def compare_rows(
    context: Context, query: str, columns: list[str], roles: Roles, options: CompareOptions
) -> Comparison:
    """Compares each arm with the control, and adds warnings about rows that may mislead."""
    sums, are_arms_numbers = _added_up(context, query, columns, roles)
    arms = sorted(sums.units, key=float if are_arms_numbers else _alphabetical_key)
    _require_two_arms(arms, roles, sums)
    shares = options.shares or [1.0] * len(arms)
    if len(shares) != len(arms):
        raise OptionError(
            "compare.shares",
            f"compare.shares has {len(shares)} shares, and {roles.arm} has {len(arms)} arms: "
            f"{listing(arms)}. Give one for each, in that order.",
        )
    design = Design(dict(zip(arms, shares, strict=True)), _control(arms, options), options.final)
    comparison = compare_arms(sums.units, sums.metrics, design)
    _check_before(sums, roles, comparison)
    if sums.left_out_rows:
        comparison.warn(
            f"The comparison leaves out {count_of(sums.left_out_rows, 'row')} where "
            f"{' or '.join(filter(None, (roles.arm, roles.unit)))} is NULL."
        )
    for name, count in sums.nulls_in_ratios.items():
        comparison.warn(
            f"{name} is NULL for {count_of(count, 'unit')}, and counts as 0 there, as in sum. If it "
            "is unknown, leave those rows out."
        )
    return comparison


def _added_up(context: Context, query: str, columns: list[str], roles: Roles) -> tuple[Sums, bool]:
    """Returns the sums, and whether the column of arms holds numbers."""
    database = context.database
    with ExitStack() as stack:
        rows = _Rows(query, lambda sql: database.execute(sql).arrow())
        question = _question(rows, columns, roles) if database.sums_in_place else None
        if question is None or _is_too_large(question, rows, database):
            rows = stack.enter_context(_staged(context, query))
            question = _question(rows, columns, roles)
        context.emit(Started("Adding up the rows"))
        sums = add_up(lambda sql: list(python_rows(rows.execute(sql))), question)
        return sums, question.arm.is_number


def _is_too_large(question: Question, rows: _Rows, database: Database) -> bool:
    """Whether the sums need more columns than a server allows, or too much of our own memory."""
    if not database.uses_our_memory:
        return most_columns(question) > _MOST_COLUMNS_OF_A_SERVER
    if question.unit is None:
        return False
    count = f"SELECT approx_count_distinct({question.unit.sql}) FROM {question.source}"
    units = rows.execute(count)[0][0].as_py()
    return bool(units > _MOST_UNITS_IN_MEMORY)


@contextmanager
def _staged(context: Context, query: str) -> Iterator[_Rows]:
    """Copies the query's rows to a temporary Parquet file, and opens that in DuckDB."""
    with scratch_folder(context.jobs) as folder:
        stage = context.stage(query, folder / "compared.parquet")
        if not stage.rows:  # Some databases then give its columns no types.
            raise Error(_NO_ROWS)
        with scratch_database(folder) as duckdb:
            stage.open_in(duckdb)

            def execute(sql: str) -> pa.Table:
                return interruptible(lambda: duckdb.sql(sql).to_arrow_table(), duckdb.interrupt)

            yield _Rows(stage.select(), execute)


def _question(rows: _Rows, columns: list[str], roles: Roles) -> Question:
    """Describes what to add up: the SQL of the rows, and of their arm, unit and metrics."""
    # The columns are renamed by their positions, so that no name of the user's needs quoting.
    aliases = {name: f"c{index}" for index, name in enumerate(columns)}
    source = f"({rows.query}\n) AS compared({', '.join(aliases.values())})"
    schema = rows.execute(f"SELECT * FROM {source} LIMIT 0").schema
    types = dict(zip(columns, schema.types, strict=True))

    def number(option: str, name: str) -> Column:
        sql = aliases[name]
        if pa.types.is_boolean(types[name]):
            sql = f"CAST({sql} AS INTEGER)"
        elif not is_numeric(types[name]):
            message = (
                f"Not all of {name} is numbers or booleans. Cast it in the query, or leave it out."
            )
            raise OptionError(option, message)
        return Column(name, f"CAST({sql} AS DOUBLE PRECISION)")

    per = None if roles.per is None else number("compare.per", roles.per)
    before = tuple(number("compare.before", name) for name in roles.before)
    names = roles.metrics or _default_metrics(roles, types)
    metrics = [Metric(number("compare.metrics", name), per, before) for name in names]
    unit = None if roles.unit is None else Column(roles.unit, aliases[roles.unit])
    arm = Column(roles.arm, aliases[roles.arm], is_numeric(types[roles.arm]))
    return Question(source, arm, metrics, unit)


def _default_metrics(roles: Roles, types: dict[str, pa.DataType]) -> list[str]:
    """Returns the numeric and boolean columns that have no other role."""
    taken = {roles.arm, roles.unit, roles.per, *roles.before}
    names = [
        name
        for name, kind in types.items()
        if name not in taken and (is_numeric(kind) or pa.types.is_boolean(kind))
    ]
    if not names:
        raise Error("The query has no other numeric or boolean column. Select a metric to compare.")
    if len(names) > MAX_METRICS:
        raise Error(
            f"The query has {len(names):,} metrics, and the limit is {MAX_METRICS}. Name those to "
            "compare in compare.metrics."
        )
    return names


def _require_two_arms(arms: list[str], roles: Roles, sums: Sums) -> None:
    if len(arms) == 1:
        raise Error(
            f"{roles.arm} has only one arm, {arms[0][:60]}, and a comparison needs two. Check the "
            "query's filters and joins."
        )
    if not arms and sums.left_out_rows:
        columns = " or ".join(filter(None, (roles.arm, roles.unit)))
        raise Error(f"{columns} is NULL in every row. Check the query's joins.")
    if not arms:
        raise Error(_NO_ROWS)


def _control(arms: list[str], options: CompareOptions) -> str:
    """Returns the arm that compare.control names, or else the one called control, or else the first."""
    named = CONTROL if options.control is None else options.control
    # An exact match is tried first, and then looser ones.
    for key in (str, class_key, str.casefold, _as_number):
        if matches := [arm for arm in arms if key(arm) == key(named)]:
            return matches[0]
    if options.control is not None:
        raise OptionError("compare.control", f"No row has the arm {named}.{suggest(named, arms)}")
    return arms[0]


def _check_before(sums: Sums, roles: Roles, comparison: Comparison) -> None:
    """Warns or raises if a column of compare.before differs between the arms beyond chance.

    Correcting by a column that the treatment has changed would remove a part of its effect.
    """
    # The test uses the sums of the metric that has the most units.
    fullest = max(sums.metrics.values(), key=lambda arms: sum(arm.units for arm in arms.values()))
    for name, p_value in zip(roles.before, chance_of_head_starts(fullest.values()), strict=False):
        if p_value >= _UNLIKELY_HEAD_START:
            continue
        if name in sums.summed_before:
            raise OptionError(
                "compare.before",
                f"{name} differs among a unit's rows, so it was summed, and its sums differ between the "
                "arms by more than chance. Select each unit's one value from before the experiment.",
            )
        comparison.warn(
            f"{name} differs between the arms by more than chance. Unless it is from before the "
            "experiment, and the arms were drawn at random, the differences are wrong."
        )


def _as_number(text: str) -> float | str:
    with suppress(ValueError):
        return float(text)
    return text


def _alphabetical_key(name: str) -> Any:
    return name.casefold(), name
