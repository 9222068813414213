"""The SQL that adds up what a comparison needs, with a row for each arm.

DuckDB and PostgreSQL both read it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations_with_replacement
from typing import Literal, NamedTuple

MAX_ARMS = 100
UNITS = "count(*)"
UNITS_IN_TWO_ARMS = "count(in_two_arms)"
A_UNIT_IN_TWO_ARMS = "min(in_two_arms)"


class Column(NamedTuple):
    name: str  # For messages
    sql: str
    is_number: bool = False


class Variable(NamedTuple):
    column: Column
    role: Literal["metric", "ratio", "before"]  # Both parts of a ratio have the role "ratio".


class Metric(NamedTuple):
    """Its columns hold DOUBLE PRECISION."""

    value: Column
    per: Column | None = None
    before: tuple[Column, ...] = ()

    @property
    def variables(self) -> list[Variable]:
        """In the order in which Moments has them."""
        before = [Variable(column, "before") for column in self.before]
        if self.per is None:
            return [Variable(self.value, "metric"), *before]
        return [Variable(self.value, "ratio"), Variable(self.per, "ratio"), *before]


@dataclass(frozen=True)
class Question:
    source: str  # What follows FROM
    arm: Column
    metrics: Sequence[Metric]
    unit: Column | None = None


@dataclass(frozen=True)
class Plan:
    """The care that these rows call for. It takes time, so the first pass has none."""

    # Variables from before that mostly differ among a unit's rows, and so are summed. Any other is the
    # unit's own value on each row. Its sum would grow with the rows, which the arm may have caused.
    summed: frozenset[Variable] = frozenset()
    with_nulls: frozenset[Metric] = frozenset()  # Their other variables skip the same units.
    centers: Mapping[Variable, float] = field(default_factory=dict)  # Subtracted before squaring


class SumQuery:
    """Each method gives the SQL of an aggregate, which is also the key of its value in a result."""

    def __init__(self, question: Question, plan: Plan) -> None:
        self._question = question
        self._plan = plan
        distinct = dict.fromkeys(each for metric in question.metrics for each in metric.variables)
        self._names = {variable: f"v{number}" for number, variable in enumerate(distinct)}
        self.variables = list(distinct)
        self.rows = UNITS if question.unit is None else "sum(row_count)"
        self.taken_once = [
            each
            for each in distinct
            if question.unit is not None and each.role == "before" and each not in plan.summed
        ]

    def text(self) -> str:
        """The first column is the arm. It is NULL for the rows that are left out."""
        return (
            f"SELECT CAST(arm AS VARCHAR), {', '.join(self.aggregates())} "
            f"FROM ({self._each_unit()}) AS units GROUP BY arm LIMIT {MAX_ARMS + 2}"
        )

    def aggregates(self) -> list[str]:
        aggregates = [self.rows, UNITS, *map(self.votes_for_summing, self.taken_once)]
        if self._question.unit is not None:
            aggregates += [UNITS_IN_TWO_ARMS, A_UNIT_IN_TWO_ARMS]
        for variable in self.variables:
            aggregates += self.ends(variable)
            if variable.role == "ratio":
                aggregates.append(self.not_null(variable))
        for metric in self._question.metrics:
            aggregates += [self.units_of(metric), *self.sizes(metric), *self.sums(metric)]
            aggregates += self.products(metric).values()
        return list(dict.fromkeys(aggregates))

    def not_null(self, variable: Variable) -> str:
        return f"count({self._names[variable]})"

    def ends(self, variable: Variable) -> list[str]:
        return [f"{end}({self._value(variable)})" for end in ("min", "max")]

    def votes_for_summing(self, variable: Variable) -> str:
        return f"sum(vote_{self._names[variable]})"

    def units_of(self, metric: Metric) -> str:
        return f"count({self._value(metric.variables[0])})"

    def sizes(self, metric: Metric) -> list[str]:
        """The sums of the metric's distances from zero and, in a ratio, from the denominator."""
        values = list(map(self._value, metric.variables))
        sizes = [f"sum(abs({values[0]}))"]
        if metric.per is not None:
            sizes.append(f"sum(abs({values[0]} - {values[1]}))")
        return sizes

    def sums(self, metric: Metric) -> list[str]:
        return [f"sum({term})" for term in self._terms(metric)]

    def products(self, metric: Metric) -> dict[tuple[int, int], str]:
        """By the places of two of its variables."""
        terms = self._terms(metric)
        pairs = combinations_with_replacement(range(len(terms)), 2)
        return {(a, b): f"sum({terms[a]} * {terms[b]})" for a, b in pairs}

    def _value(self, variable: Variable) -> str:
        """NULL adds nothing to a ratio's sums, and a unit with no past still counts."""
        name = self._names[variable]
        return name if variable.role == "metric" else f"coalesce({name}, 0)"

    def _terms(self, metric: Metric) -> list[str]:
        terms = []
        for variable in metric.variables:
            term = self._value(variable)
            if center := self._plan.centers.get(variable):
                term = f"({term} - CAST('{center!r}' AS DOUBLE PRECISION))"
            if metric in self._plan.with_nulls:
                term = f"CASE WHEN {self._names[metric.variables[0]]} IS NOT NULL THEN {term} END"
            terms.append(term)
        return terms

    def _each_unit(self) -> str:
        arm = self._question.arm
        unit = self._question.unit
        source = self._question.source
        if unit is None:
            values = [f"{each.column.sql} AS {name}" for each, name in self._names.items()]
            return f"SELECT {arm.sql} AS arm, {', '.join(values)} FROM {source}"
        # Grouping twice finds a unit in two arms faster than comparing the arms of all its rows.
        inner = [f"{arm.sql} AS arm", f"{unit.sql} AS unit", "count(*) AS row_count"]
        key = "CASE WHEN arm IS NOT NULL THEN unit END"
        outer = [
            f"CASE WHEN {key} IS NOT NULL THEN min(CAST(arm AS VARCHAR)) END AS arm",
            f"CASE WHEN count(*) > 1 THEN CAST({key} AS VARCHAR) END AS in_two_arms",
            "sum(row_count) AS row_count",
        ]
        for variable, name in self._names.items():
            column = variable.column.sql
            if variable in self.taken_once:
                inner += [f"max({column}) AS {name}", f"min({column}) AS least_{name}"]
                # A unit votes for summing if its rows differ, and against it if they repeat a value.
                outer.append(
                    f"CASE WHEN max({name}) > min(least_{name}) THEN 1 "
                    f"WHEN sum(row_count) > 1 AND max({name}) != 0 THEN -1 ELSE 0 END AS vote_{name}"
                )
            else:
                inner.append(f"sum({column}) AS {name}")
            outer.append(f"sum({name}) AS {name}")
        by_arm = f"SELECT {', '.join(inner)} FROM {source} GROUP BY 1, 2"
        return f"SELECT {', '.join(outer)} FROM ({by_arm}) AS by_arm GROUP BY {key}"


def most_columns(question: Question) -> int:
    """Of the query with the most careful plan."""
    plan = Plan(with_nulls=frozenset(question.metrics))
    return 1 + len(SumQuery(question, plan).aggregates())
