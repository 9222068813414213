"""Writes the SQL that reduces an A/B test's rows to one row of sums for each arm.

`sums.py` runs the query, in DuckDB or PostgreSQL, and turns the sums into means and covariances. A
unit is what was assigned to an arm, such as a user, and may have many rows. A metric is a column,
or the ratio of two. Its variables are those columns and any "from before", which were measured
before the experiment and serve to reduce the variance.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations_with_replacement
from typing import Literal, NamedTuple

MAX_ARMS = 100  # With more, the comparison is refused.
# Aggregates over the units of an arm
UNITS = "count(*)"
UNITS_IN_TWO_ARMS = "count(in_two_arms)"
A_UNIT_IN_TWO_ARMS = "min(in_two_arms)"  # The id of one such unit, for the error


class Column(NamedTuple):
    name: str  # For messages
    sql: str
    is_number: bool = False


class Variable(NamedTuple):
    """A column, and the part that it plays in a metric."""

    column: Column
    role: Literal["metric", "ratio", "before"]  # Both parts of a ratio have the role "ratio".


class Metric(NamedTuple):
    """`value`, or its ratio to `per`, with the columns from before. All hold DOUBLE PRECISION."""

    value: Column
    per: Column | None = None
    before: tuple[Column, ...] = ()

    @property
    def variables(self) -> list[Variable]:
        """The metric's variables, in the order in which `Moments` has them."""
        before = [Variable(column, "before") for column in self.before]
        if self.per is None:
            return [Variable(self.value, "metric"), *before]
        return [Variable(self.value, "ratio"), Variable(self.per, "ratio"), *before]


@dataclass(frozen=True)
class Question:
    """What to add up. Without a `unit`, each row is a unit of its own."""

    source: str  # What follows FROM
    arm: Column
    metrics: Sequence[Metric]
    unit: Column | None = None


@dataclass(frozen=True)
class Plan:
    """The extra work in the query that these rows turn out to need. The first pass does none."""

    # The variables from before that mostly differ among a unit's rows, and so are summed. Any other
    # repeats the unit's own value on each row, and is taken once. Its sum would grow with the count
    # of rows, which the arm may have changed.
    summed: frozenset[Variable] = frozenset()
    # Metrics that are NULL for some units. Their other variables must skip the same units.
    with_nulls: frozenset[Metric] = frozenset()
    # Values to subtract before squaring, so that a large mean does not drown the variance
    centers: Mapping[Variable, float] = field(default_factory=dict)


class SumQuery:
    """The query for a question and a plan. `text` gives all of it.

    The other public methods give the SQL of aggregates. That SQL is also the key by which a caller
    looks an aggregate's value up in a row of the result.
    """

    def __init__(self, question: Question, plan: Plan) -> None:
        self._question = question
        self._plan = plan
        distinct = dict.fromkeys(
            variable for metric in question.metrics for variable in metric.variables
        )
        self._names = {variable: f"v{number}" for number, variable in enumerate(distinct)}
        self.variables = list(distinct)
        self.rows = UNITS if question.unit is None else "sum(row_count)"  # Counts the source's rows
        self.taken_once: list[Variable] = []  # See `Plan.summed`.
        if question.unit is not None:
            before = [variable for variable in distinct if variable.role == "before"]
            self.taken_once = [variable for variable in before if variable not in plan.summed]

    def text(self) -> str:
        """Returns the query, whose columns are the arm and then `aggregates()`.

        The arm is NULL for the rows that are left out. The limit has room for that group and for
        one arm too many, so that a caller can see the excess.
        """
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
        """The variable's lowest and highest value."""
        return [f"{end}({self._value(variable)})" for end in ("min", "max")]

    def votes_for_summing(self, variable: Variable) -> str:
        """Positive if more units have differing values on their rows than repeat one value."""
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
        """The sum of the products of each pair of the metric's variables, by their two indexes."""
        terms = self._terms(metric)
        pairs = combinations_with_replacement(range(len(terms)), 2)
        return {(a, b): f"sum({terms[a]} * {terms[b]})" for a, b in pairs}

    def _value(self, variable: Variable) -> str:
        """A unit's value of the variable. Only a plain metric keeps its NULLs.

        NULL adds nothing to a ratio's sums, and a unit with no past still counts.
        """
        name = self._names[variable]
        return name if variable.role == "metric" else f"coalesce({name}, 0)"

    def _terms(self, metric: Metric) -> list[str]:
        """What is summed for each variable of the metric, with the plan's centers and NULLs."""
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
        """The subquery with a row for each unit: its arm, and a column for each variable."""
        arm = self._question.arm
        unit = self._question.unit
        source = self._question.source
        if unit is None:
            values = [f"{variable.column.sql} AS {name}" for variable, name in self._names.items()]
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
    """Returns how many columns the query can have under any plan."""
    plan = Plan(with_nulls=frozenset(question.metrics))
    return 1 + len(SumQuery(question, plan).aggregates())
