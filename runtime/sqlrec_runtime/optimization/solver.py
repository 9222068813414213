"""Solves the problem of TO MAXIMIZE or TO MINIMIZE with HiGHS, and says why if it has no solution.

A `Problem` (problem.py) has the user's rules, each of which gives a constraint for each group of
rows. It is rewritten as a `Program`, a minimization in standard form, which branching.py solves.
"""

import math
import time
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from sqlrec_runtime.errors import Error
from sqlrec_runtime.optimization.branching import (
    FAR_APART,
    Outcome,
    Status,
    solve_in_integers,
    solve_in_reals,
)
from sqlrec_runtime.optimization.problem import Constraints, Floats, Problem, scale_up
from sqlrec_runtime.optimization.tightening import TOLERANCE, Program

_SECONDS_TO_EXPLAIN = 10.0  # The most time that is spent on finding which rules conflict
# A solution may miss a constraint by this share of the size of its terms.
_RELATIVE_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Solution:
    values: Floats
    objective: float
    is_optimal: bool
    bound: float | None = None  # If it may not be optimal: no solution is better than this.


def solve(problem: Problem, seconds: float | None = None) -> Solution:
    """Returns the best solution that is found within `seconds`. Raises if there is none."""
    deadline = time.monotonic() + (seconds or math.inf)
    _refuse_impossible_rules(problem)
    # Scales tiny costs up, and turns a maximization into a minimization.
    factor = float(scale_up(np.abs(problem.coefficients).max())) * (-1 if problem.maximize else 1)
    outcome = _minimize(problem, problem.coefficients * factor, problem.constraints, deadline)
    if outcome.values is None:
        raise _failure(problem, outcome.status, seconds, deadline)
    values = outcome.values + 0.0  # No negative zeros
    _refuse_broken_rules(problem, values)
    objective = float(problem.coefficients @ values + problem.constant)
    if outcome.status is Status.OPTIMAL:
        return Solution(values, objective, is_optimal=True)
    bound = float(outcome.least_cost / factor + problem.constant)
    return Solution(values, objective, is_optimal=False, bound=bound)


def _minimize(
    problem: Problem, costs: Floats, rules: list[Constraints], deadline: float
) -> Outcome:
    solver = solve_in_integers if problem.domain.is_integer else solve_in_reals
    return solver(_program(problem, costs, rules), deadline)


def _program(problem: Problem, costs: Floats, rules: list[Constraints]) -> Program:
    """Stacks the rules into one matrix of <= and = constraints, without those that limit nothing."""
    count = problem.rows.count
    matrices = [sparse.csr_array((0, count))]
    limits = [np.zeros(0)]
    is_equation = [np.zeros(0, bool)]
    for constraints in rules:
        is_reversed = constraints.rule.comparison == ">="
        rule_limits = -constraints.lower if is_reversed else constraints.upper
        binding = np.flatnonzero(np.isfinite(rule_limits))
        matrices.append(
            -constraints.matrix[binding] if is_reversed else constraints.matrix[binding]
        )
        limits.append(rule_limits[binding])
        is_equation.append(np.full(len(binding), constraints.rule.comparison == "="))
    matrix = sparse.vstack(matrices, "coo")
    matrix.eliminate_zeros()
    return Program(
        costs,
        matrix,
        np.concatenate(limits),
        np.concatenate(is_equation),
        lower=np.full(count, float(problem.domain.lower)),
        upper=np.full(count, float(problem.domain.upper)),
    )


def _any_solution(problem: Problem, rules: list[Constraints], deadline: float) -> Outcome:
    return _minimize(problem, np.zeros(problem.rows.count), rules, deadline)


def _failure(problem: Problem, status: Status, seconds: float | None, deadline: float) -> Error:
    """Returns the error that says why there is no solution."""
    if status is Status.UNBOUNDED:
        # HiGHS may report this for a problem that has no solution at all.
        outcome = _any_solution(problem, problem.constraints, deadline)
        if outcome.values is None:
            status = outcome.status
    if status is Status.OUT_OF_TIME:
        return Error(f"No solution was found within solver.seconds = {seconds:g}. Allow more.")
    if status is Status.UNBOUNDED:
        return Error(
            f"The problem is unbounded: the objective can {'rise' if problem.maximize else 'fall'} "
            "without end. Add a rule that limits the unknown, or choose a narrower var_type."
        )
    rules = [str(constraints.rule) for constraints in _conflict(problem, deadline)]
    together = " together" if len(rules) > 1 else ""
    return Error(
        f"The problem is infeasible: no values of this var_type satisfy {' and '.join(rules)}"
        f"{together}."
    )


def _conflict(problem: Problem, deadline: float) -> list[Constraints]:
    """Returns a small set of rules that conflict.

    While time allows, each rule is dropped without which the rest are still infeasible.
    """
    deadline = min(deadline, time.monotonic() + _SECONDS_TO_EXPLAIN)
    needed = problem.constraints
    for rule in problem.constraints:
        rest = [other for other in needed if other is not rule]
        if rest and _any_solution(problem, rest, deadline).status is Status.INFEASIBLE:
            needed = rest
    return needed


def _refuse_impossible_rules(problem: Problem) -> None:
    """Raises if a single constraint cannot be met within the bounds, since it can then be named."""
    lower, upper, _ = problem.domain
    for constraints in problem.constraints:
        rising = constraints.matrix.maximum(0).sum(axis=1)
        falling = constraints.matrix.minimum(0).sum(axis=1)
        least = _times(rising, lower) + _times(falling, upper)
        most = _times(rising, upper) + _times(falling, lower)
        fails = (least > constraints.upper + TOLERANCE) | (most < constraints.lower - TOLERANCE)
        fails = fails | np.isposinf(constraints.lower) | np.isneginf(constraints.upper)
        if fails.any():
            raise Error(
                f"The problem is infeasible: no values of this var_type satisfy {constraints.rule}"
                f"{problem.where(constraints, int(fails.argmax()))}."
            )


def _times(factors: Floats, bound: float) -> Floats:
    """Multiplies the factors by a bound, where 0 times an infinite bound is 0."""
    return np.where(factors == 0, 0, bound) * factors


def _refuse_broken_rules(problem: Problem, values: Floats) -> None:
    """Checks a solution against the rules as they were written."""
    for constraints in problem.constraints:
        totals = constraints.matrix @ values
        slack = 10 * TOLERANCE + _RELATIVE_TOLERANCE * (abs(constraints.matrix) @ np.abs(values))
        broken = (totals > constraints.upper + slack) | (totals < constraints.lower - slack)
        if broken.any():
            where = problem.where(constraints, int(broken.argmax()))
            raise Error(f"{FAR_APART} The solver's answer breaks {constraints.rule}{where}.")
