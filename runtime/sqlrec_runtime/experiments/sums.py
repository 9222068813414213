"""Has a database add up an A/B test's rows, and turns its sums into each arm's `Moments`.

`sum_query.py` writes the SQL. A unit is what was assigned to an arm, such as a user, and may have
many rows. A metric's variables are its column, its denominator if it is a ratio, and any columns
"from before" the experiment. `Moments` are their means and covariances.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sqlrec_runtime.errors import Error, count_of
from sqlrec_runtime.experiments.moments import Moments
from sqlrec_runtime.experiments.sum_query import (
    A_UNIT_IN_TWO_ARMS,
    MAX_ARMS,
    UNITS,
    UNITS_IN_TWO_ARMS,
    Metric,
    Plan,
    Question,
    SumQuery,
    Variable,
)

# A sum of squares loses the variance to rounding if the mean is this many deviations from zero.
_FAR_FROM_ZERO = 300
_MAX_PASSES = 3  # The most runs of the query
_LARGEST_VALUE = 1e100  # So that sums of squares stay finite

Run = Callable[[str], Sequence[Sequence[Any]]]  # From a query to its rows
Totals = Mapping[str, Any]  # One arm's aggregates, by their SQL


class Sums(NamedTuple):
    """The sums of all arms, and the counts from which notes to the user are made."""

    units: dict[str, int]  # By arm
    metrics: dict[str, dict[str, Moments]]  # By metric, and then by arm
    left_out_rows: int  # Their arm or their unit is NULL.
    nulls_in_ratios: dict[str, int]  # By a column's name, the units in which its NULL counted as 0
    summed_before: set[str]  # The columns from before that were summed for each unit


def add_up(run: Run, question: Question) -> Sums:
    """Adds up the question's rows. `run` executes a query.

    One pass over the rows is usually enough. Its sums may show that a more careful `Plan` is
    needed, and then the query is run again.
    """
    plan = Plan()
    for _ in range(_MAX_PASSES):
        one_pass = _Pass(run, question, plan)
        better_plan = one_pass.better_plan()
        if better_plan == plan:
            break
        plan = better_plan
    return one_pass.sums()


class _Pass:
    """One run of the query. Creating it runs the query, and refuses rows that cannot be compared."""

    def __init__(self, run: Run, question: Question, plan: Plan) -> None:
        self._question = question
        self._plan = plan
        self._query = query = SumQuery(question, plan)
        keys = query.aggregates()
        self._arms = {
            arm: dict(zip(keys, values, strict=True)) for arm, *values in run(query.text())
        }
        self._left_out_rows = int(self._arms.pop(None, {}).get(query.rows, 0))
        self._refuse_too_many_arms()
        self._refuse_units_in_two_arms()
        self._refuse_unusable_numbers()

    def better_plan(self) -> Plan:
        """Returns the plan that these sums call for. It equals the present one if that was enough."""
        query = self._query
        to_sum = {
            variable
            for variable in query.taken_once
            if self._total(query.votes_for_summing(variable)) > 0
        }
        if to_sum:  # Summing changes the values, so their centers must wait for the next pass.
            return replace(self._plan, summed=self._plan.summed | to_sum)
        with_nulls = set(self._plan.with_nulls)
        centers = dict(self._plan.centers)
        for metric in self._question.metrics:
            for totals in self._arms.values():
                moments = self._moments(metric, totals)
                if metric.before and moments.units < totals[UNITS]:
                    with_nulls.add(metric)
                squares = np.diag(moments.products)
                are_far = moments.units * moments.means**2 > _FAR_FROM_ZERO**2 * squares.clip(0)
                for variable, mean, is_far in zip(
                    metric.variables, moments.means, are_far, strict=True
                ):
                    if is_far and not self._is_constant(variable, totals):
                        centers.setdefault(variable, float(mean))
        return Plan(self._plan.summed, frozenset(with_nulls), centers)

    def sums(self) -> Sums:
        units = {arm: totals[UNITS] for arm, totals in self._arms.items()}
        metrics = {
            metric.value.name: {
                arm: self._moments(metric, totals) for arm, totals in self._arms.items()
            }
            for metric in self._question.metrics
        }
        nulls = {
            variable.column.name: self._total(UNITS) - self._total(self._query.not_null(variable))
            for variable in self._query.variables
            if variable.role == "ratio"
        }
        return Sums(
            units=units,
            metrics=metrics,
            left_out_rows=self._left_out_rows,
            nulls_in_ratios={name: count for name, count in nulls.items() if count},
            summed_before={variable.column.name for variable in self._plan.summed},
        )

    def _moments(self, metric: Metric, totals: Totals) -> Moments:
        variables = metric.variables
        units = totals[self._query.units_of(metric)]

        def means_of(aggregates: list[str]) -> np.ndarray:
            return np.array([totals[key] or 0.0 for key in aggregates]) / max(units, 1)

        means = means_of(self._query.sums(metric))
        products = np.zeros((len(variables), len(variables)))
        for (a, b), aggregate in self._query.products(metric).items():
            raw_sum = totals[aggregate] or 0.0
            products[a, b] = products[b, a] = raw_sum - units * means[a] * means[b]
        means += [self._plan.centers.get(variable, 0.0) for variable in variables]
        for index, variable in enumerate(variables):
            # Rounding must not give a constant a spread, or another mean in each arm.
            if self._is_constant(variable, totals):
                means[index] = self._range(variable, totals)[0]
                products[index, :] = products[:, index] = 0.0
        lowest, highest = self._range(variables[0], totals)
        sizes = means_of(self._query.sizes(metric)).tolist()
        return Moments(units, means, products, metric.per is not None, lowest, highest, *sizes)

    def _range(self, variable: Variable, totals: Totals) -> tuple[float, float]:
        lowest, highest = (totals[end] or 0.0 for end in self._query.ends(variable))
        return lowest, highest

    def _is_constant(self, variable: Variable, totals: Totals) -> bool:
        lowest, highest = self._range(variable, totals)
        return lowest == highest

    def _total(self, aggregate: str) -> int:
        """Returns the sum of a whole-numbered aggregate over all arms."""
        return sum(int(totals[aggregate]) for totals in self._arms.values())

    def _refuse_too_many_arms(self) -> None:
        if len(self._arms) > MAX_ARMS:
            raise Error(
                f"{self._question.arm.name} has over {MAX_ARMS} values, which is the limit for arms. "
                "Name the column that says which arm each row is in."
            )

    def _refuse_units_in_two_arms(self) -> None:
        unit = self._question.unit
        if unit is None:
            return
        if count := self._total(UNITS_IN_TWO_ARMS):
            example = max(totals[A_UNIT_IN_TWO_ARMS] or "" for totals in self._arms.values())
            others = f", like {count_of(count - 1, 'other')}" if count > 1 else ""
            raise Error(
                f"{unit.name} {example[:60]} is in more than one arm{others}. A unit must stay in "
                "one arm: check how the units were assigned, and the query's joins."
            )

    def _refuse_unusable_numbers(self) -> None:
        for variable in self._query.variables:
            ends = (end for totals in self._arms.values() for end in self._range(variable, totals))
            # Both databases count NaN as the largest number.
            if not all(abs(end) <= _LARGEST_VALUE for end in ends):
                raise Error(
                    f"{variable.column.name} holds NaN, an infinity or a number beyond 1e100. Leave "
                    "those rows out, or make those values NULL."
                )
