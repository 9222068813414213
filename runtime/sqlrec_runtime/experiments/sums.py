"""Has a database add up what a comparison needs, so that only a row for each arm comes back.

DuckDB and PostgreSQL both read this SQL.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np

from sqlrec_runtime.errors import Error, count_of
from sqlrec_runtime.experiments.moments import Moments

MAX_ARMS = 100
# A sum of squares loses the variance to rounding if the mean is this many deviations from zero.
_FAR_FROM_ZERO = 300
_MAX_PASSES = 3

Run = Callable[[str], Sequence[Sequence[Any]]]  # From a query to its rows


class Column(NamedTuple):
    name: str  # For messages
    sql: str
    is_number: bool = False


class Metric(NamedTuple):
    """Its columns hold DOUBLE PRECISION."""

    value: Column
    per: Column | None = None
    before: tuple[Column, ...] = ()


@dataclass(frozen=True)
class Question:
    source: str  # What follows FROM
    arm: Column
    metrics: Sequence[Metric]
    unit: Column | None = None


class Sums(NamedTuple):
    units: dict[str, int]  # By arm
    metrics: dict[str, dict[str, Moments]]  # By metric, and then by arm
    left_out_rows: int  # Their arm or their unit is NULL.
    nulls_in_ratios: dict[str, int]  # By a column's name, the units in which its NULL counted as 0
    summed_before: set[str]  # The columns from before that were summed for each unit


def most_sums(question: Question) -> int:
    """At least as many as any pass asks for."""
    sizes = [len(_variables_of(metric)) for metric in question.metrics]
    return sum((size + 3) * (size + 4) // 2 for size in sizes) + 3 * max(sizes) + 4


def add_up(run: Run, question: Question) -> Sums:
    """One pass over the rows is usually enough. What it finds may call for a more careful one."""
    plan = _Plan()
    for _ in range(_MAX_PASSES):
        one_pass = _Pass(question, plan)
        one_pass.read(run)
        if (better_plan := one_pass.better_plan()) == plan:
            break
        plan = better_plan
    return one_pass.sums()


class _Variable(NamedTuple):
    column: Column
    role: str  # "metric", "ratio" (either part of one) or "before"


@dataclass(frozen=True)
class _Plan:
    # Variables from before that mostly differ among a unit's rows, and so are summed. Any other is the
    # unit's own value on each row. Its sum would grow with the rows, which the arm may have caused.
    summed: frozenset[_Variable] = frozenset()
    with_nulls: frozenset[_Variable] = frozenset()  # Metrics whose other variables skip those units
    centers: Mapping[_Variable, float] = field(default_factory=dict)  # Subtracted before squaring


class _Pass:
    def __init__(self, question: Question, plan: _Plan) -> None:
        self._question = question
        self._plan = plan
        self._variables = {metric.value.name: _variables_of(metric) for metric in question.metrics}
        distinct = dict.fromkeys(each for group in self._variables.values() for each in group)
        self._names = {variable: f"v{number}" for number, variable in enumerate(distinct)}
        self._arms: dict[str, dict[str, Any]] = {}  # Each arm's aggregates, by their SQL
        self._left_out_rows = 0

    def read(self, run: Run) -> None:
        row_count = "count(*)" if self._question.unit is None else "sum(row_count)"
        aggregates = list(dict.fromkeys([row_count, *self._aggregates()]))
        rows = run(
            f"SELECT CAST(arm AS VARCHAR), {', '.join(aggregates)} FROM ({self._units()}) AS units "
            f"GROUP BY arm LIMIT {MAX_ARMS + 2}"
        )
        for arm, *values in rows:
            if arm is None:
                self._left_out_rows = int(values[0])
            else:
                self._arms[arm] = dict(zip(aggregates, values, strict=True))
        self._refuse_too_many_arms()
        self._refuse_units_in_two_arms()
        self._refuse_unusable_numbers()

    def better_plan(self) -> _Plan:
        summed = set(self._plan.summed)
        if self._question.unit is not None:
            summed.update(each for each in self._earlier() if self._total(self._varies(each)) > 0)
        if summed != self._plan.summed:
            return replace(self._plan, summed=frozenset(summed))
        with_nulls = set(self._plan.with_nulls)
        centers = dict(self._plan.centers)
        for variables in self._variables.values():
            for totals in self._arms.values():
                moments = self._moments(variables, totals)
                if len(variables) > 1 and moments.units < totals["count(*)"]:
                    with_nulls.add(variables[0])
                for place, variable in enumerate(variables):
                    spread = math.sqrt(
                        max(moments.products[place, place], 0) / (moments.units or 1)
                    )
                    is_far = abs(moments.means[place]) > _FAR_FROM_ZERO * spread
                    if is_far and not self._is_constant(variable, totals):
                        centers.setdefault(variable, float(moments.means[place]))
        return _Plan(self._plan.summed, frozenset(with_nulls), centers)

    def sums(self) -> Sums:
        metrics = {
            name: {arm: self._moments(variables, totals) for arm, totals in self._arms.items()}
            for name, variables in self._variables.items()
        }
        units = {arm: totals["count(*)"] for arm, totals in self._arms.items()}
        nulls = {
            variable.column.name: count
            for variable, name in self._names.items()
            if variable.role == "ratio"
            and (count := sum(units.values()) - self._total(f"count({name})"))
        }
        summed = {variable.column.name for variable in self._plan.summed}
        return Sums(units, metrics, self._left_out_rows, nulls, summed)

    def _units(self) -> str:
        """A query with a row for each unit. The arm of the rows that are left out is NULL."""
        question = self._question
        if question.unit is None:
            values = [f"{each.column.sql} AS {name}" for each, name in self._names.items()]
            return f"SELECT {question.arm.sql} AS arm, {', '.join(values)} FROM {question.source}"
        inner = [
            f"{question.arm.sql} AS arm",
            f"{question.unit.sql} AS unit",
            "count(*) AS row_count",
        ]
        # Grouping twice finds a unit in two arms faster than comparing the arms of all its rows.
        key = "CASE WHEN arm IS NOT NULL THEN unit END"
        outer = [
            f"CASE WHEN {key} IS NOT NULL THEN min(CAST(arm AS VARCHAR)) END AS arm",
            f"CASE WHEN count(*) > 1 THEN CAST({key} AS VARCHAR) END AS in_two_arms",
            "sum(row_count) AS row_count",
        ]
        for variable, name in self._names.items():
            values_sql = variable.column.sql
            if variable.role == "before" and variable not in self._plan.summed:
                inner += [f"max({values_sql}) AS {name}", f"min({values_sql}) AS least_{name}"]
                # A unit votes for summing if its rows differ, and against it if they repeat a value.
                outer.append(
                    f"CASE WHEN max({name}) > min(least_{name}) THEN 1 "
                    f"WHEN sum(row_count) > 1 AND max({name}) != 0 THEN -1 ELSE 0 END AS vote_{name}"
                )
            else:
                inner.append(f"sum({values_sql}) AS {name}")
            outer.append(f"sum({name}) AS {name}")
        by_arm = f"SELECT {', '.join(inner)} FROM {question.source} GROUP BY 1, 2"
        return f"SELECT {', '.join(outer)} FROM ({by_arm}) AS by_arm GROUP BY {key}"

    def _aggregates(self) -> list[str]:
        aggregates = ["count(*)"]
        if self._question.unit is not None:
            aggregates += ["count(in_two_arms)", "min(in_two_arms)"]
            aggregates += map(self._varies, self._earlier())
        for variable, name in self._names.items():
            aggregates += self._ends(variable)
            if variable.role == "ratio":
                aggregates.append(f"count({name})")
        for variables in self._variables.values():
            aggregates += [f"count({self._value(variables[0])})", *self._sizes(variables)]
            terms = self._terms(variables)
            aggregates += [f"sum({term})" for term in terms]
            aggregates += [f"sum({a} * {b})" for a, b in combinations_with_replacement(terms, 2)]
        return aggregates

    def _earlier(self) -> list[_Variable]:
        """The variables from before that are taken once for each unit."""
        return [
            each for each in self._names if each.role == "before" and each not in self._plan.summed
        ]

    def _varies(self, variable: _Variable) -> str:
        return f"sum(vote_{self._names[variable]})"

    def _value(self, variable: _Variable) -> str:
        """NULL adds nothing to a ratio's sums, and a unit with no past still counts."""
        name = self._names[variable]
        return name if variable.role == "metric" else f"coalesce({name}, 0)"

    def _ends(self, variable: _Variable) -> list[str]:
        return [f"{end}({self._value(variable)})" for end in ("min", "max")]

    def _sizes(self, variables: list[_Variable]) -> list[str]:
        """The sums of the metric's distances from zero and, in a ratio, from the denominator."""
        metric = self._value(variables[0])
        sizes = [f"sum(abs({metric}))"]
        if variables[0].role == "ratio":
            sizes.append(f"sum(abs({metric} - {self._value(variables[1])}))")
        return sizes

    def _terms(self, variables: list[_Variable]) -> list[str]:
        terms = []
        for variable in variables:
            term = self._value(variable)
            if center := self._plan.centers.get(variable):
                term = f"({term} - CAST('{center!r}' AS DOUBLE PRECISION))"
            if variables[0] in self._plan.with_nulls:
                term = f"CASE WHEN {self._names[variables[0]]} IS NOT NULL THEN {term} END"
            terms.append(term)
        return terms

    def _moments(self, variables: list[_Variable], totals: Mapping[str, Any]) -> Moments:
        units = totals[f"count({self._value(variables[0])})"]
        terms = self._terms(variables)
        means = np.array([totals[f"sum({term})"] or 0.0 for term in terms]) / (units or 1)
        products = np.zeros((len(terms), len(terms)))
        for a, b in combinations_with_replacement(range(len(terms)), 2):
            total = totals[f"sum({terms[a]} * {terms[b]})"] or 0.0
            products[a, b] = products[b, a] = total - units * means[a] * means[b]
        means += [self._plan.centers.get(each, 0.0) for each in variables]
        for place, variable in enumerate(variables):
            # Rounding must not give a constant a spread, or another mean in each arm.
            if self._is_constant(variable, totals):
                means[place] = self._range(variable, totals)[0]
                products[place, :] = products[:, place] = 0.0
        has_denominator = variables[0].role == "ratio"
        lowest, highest = self._range(variables[0], totals)
        sizes = [(totals[each] or 0.0) / (units or 1) for each in self._sizes(variables)]
        return Moments(units, means, products, has_denominator, lowest, highest, *sizes)

    def _range(self, variable: _Variable, totals: Mapping[str, Any]) -> tuple[float, float]:
        lowest, highest = (totals[end] or 0.0 for end in self._ends(variable))
        return lowest, highest

    def _is_constant(self, variable: _Variable, totals: Mapping[str, Any]) -> bool:
        lowest, highest = self._range(variable, totals)
        return lowest == highest

    def _total(self, aggregate: str) -> int:
        return sum(int(totals[aggregate]) for totals in self._arms.values())

    def _refuse_too_many_arms(self) -> None:
        if len(self._arms) > MAX_ARMS:
            raise Error(
                f"{self._question.arm.name} has over {MAX_ARMS} values, which is the limit for arms. "
                "Name the column that says which arm each row is in."
            )

    def _refuse_units_in_two_arms(self) -> None:
        if (unit := self._question.unit) is None or not (
            count := self._total("count(in_two_arms)")
        ):
            return
        example = max(totals["min(in_two_arms)"] or "" for totals in self._arms.values())
        others = f", like {count_of(count - 1, 'other')}" if count > 1 else ""
        raise Error(
            f"{unit.name} {example[:60]} is in more than one arm{others}. A unit must stay in one "
            "arm: check how the units were assigned, and the query's joins."
        )

    def _refuse_unusable_numbers(self) -> None:
        for variable in self._names:
            ends = (end for totals in self._arms.values() for end in self._range(variable, totals))
            # Both databases count NaN as the largest number.
            if not all(abs(end) <= 1e100 for end in ends):
                raise Error(
                    f"{variable.column.name} holds NaN, an infinity or a number beyond 1e100. Leave "
                    "those rows out, or make those values NULL."
                )


def _variables_of(metric: Metric) -> list[_Variable]:
    before = [_Variable(column, "before") for column in metric.before]
    if metric.per is None:
        return [_Variable(metric.value, "metric"), *before]
    return [_Variable(metric.value, "ratio"), _Variable(metric.per, "ratio"), *before]
