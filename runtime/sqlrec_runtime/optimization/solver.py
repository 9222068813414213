"""Solves a problem with HiGHS, and says why when it has no solution."""

import math
import time
from dataclasses import dataclass

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, OptimizeResult, milp

from sqlrec_runtime.errors import Error
from sqlrec_runtime.optimization.problem import Constraints, Floats, Problem, scale_up
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.events import Notice

_OPTIMAL, _OUT_OF_TIME, _INFEASIBLE, _UNBOUNDED = range(4)  # SciPy's statuses
_TOLERANCE = 1e-6  # That of HiGHS, for constraints
_SECONDS_TO_EXPLAIN = 10.0


@dataclass(frozen=True)
class Solution:
    values: Floats
    objective: float
    is_optimal: bool
    bound: float | None = None  # If it may not be optimal: no solution is better than this.


def solve(problem: Problem, seconds: float | None = None) -> Solution:
    deadline, is_integer = time.monotonic() + (seconds or math.inf), problem.domain.is_integer
    _refuse_impossible_rules(problem)
    factor = float(scale_up(np.abs(problem.coefficients).max())) * (-1 if problem.maximize else 1)
    costs = problem.coefficients * factor
    # Allocations and transports have whole solutions unasked, and come several times faster so.
    relaxed = found = _highs(problem, costs, problem.constraints, False, deadline)
    if is_integer and found.status == _OPTIMAL and np.abs(found.x - found.x.round()).max() > 1e-9:
        found = _highs(problem, costs, problem.constraints, True, deadline)
    if found.x is None:
        raise _failure(problem, found, seconds, deadline)
    values = (found.x.round() if is_integer else found.x) + 0.0  # No negative zeros
    _warn_of_broken_rules(problem, values)
    objective = float(problem.coefficients @ values + problem.constant)
    if found.status == _OPTIMAL:
        return Solution(values, objective, True)
    bound = max(relaxed.fun, -math.inf if found.mip_dual_bound is None else found.mip_dual_bound)
    return Solution(values, objective, False, float(bound / factor + problem.constant))


def _highs(
    problem: Problem, costs: Floats, rules: list[Constraints], integers: bool, deadline: float
) -> OptimizeResult:
    return milp(
        costs,
        integrality=int(integers),
        bounds=Bounds(problem.domain.lower, problem.domain.upper),
        constraints=[LinearConstraint(each.matrix, each.lower, each.upper) for each in rules],
        # By default, it would call a solution optimal that is within 0.01% of the best.
        options={"time_limit": max(deadline - time.monotonic(), 0), "mip_rel_gap": 0},
    )


def _any_solution(problem: Problem, rules: list[Constraints], deadline: float) -> OptimizeResult:
    costs = np.zeros(problem.rows.count)
    return _highs(problem, costs, rules, problem.domain.is_integer, deadline)


def _failure(
    problem: Problem, found: OptimizeResult, seconds: float | None, deadline: float
) -> Error:
    status = found.status
    if "unbounded" in found.message:  # That does not yet say that any solution exists.
        found = _any_solution(problem, problem.constraints, deadline)
        status = _UNBOUNDED if found.x is not None else found.status
    if status == _OUT_OF_TIME:
        return Error(f"No solution was found within solver.seconds = {seconds:g}. Allow more.")
    if status == _UNBOUNDED:
        return Error(
            f"The problem is unbounded: the objective can {'rise' if problem.maximize else 'fall'} "
            "without end. Add a rule that limits the unknown, or choose a narrower var_type."
        )
    if status == _INFEASIBLE and "infeasible" in found.message:  # A refused model has it too.
        rules = [str(each.rule) for each in _conflict(problem, deadline)]
        return Error(
            f"The problem is infeasible: no values of this var_type satisfy {' and '.join(rules)}"
            f"{' together' * (len(rules) > 1)}."
        )
    return Error(f"HiGHS could not solve the problem. Rescale very large numbers. {found.message}")


def _conflict(problem: Problem, deadline: float) -> list[Constraints]:
    """Drops each rule without which the rest are still infeasible, while time allows."""
    deadline, needed = min(deadline, time.monotonic() + _SECONDS_TO_EXPLAIN), problem.constraints
    for rule in problem.constraints:
        rest = [each for each in needed if each is not rule]
        if rest and _any_solution(problem, rest, deadline).status == _INFEASIBLE:
            needed = rest
    return needed


def _refuse_impossible_rules(problem: Problem) -> None:
    """Finds a constraint that fails whatever the others are, since that can be named."""
    lower, upper, _ = problem.domain
    for each in problem.constraints:
        rising, falling = each.matrix.maximum(0).sum(axis=1), each.matrix.minimum(0).sum(axis=1)
        least = _times(rising, lower) + _times(falling, upper)
        most = _times(rising, upper) + _times(falling, lower)
        fails = (least > each.upper + _TOLERANCE) | (most < each.lower - _TOLERANCE)
        if (fails := fails | np.isposinf(each.lower) | np.isneginf(each.upper)).any():
            raise Error(
                f"The problem is infeasible: no values of this var_type satisfy {each.rule}"
                f"{problem.where(each, int(fails.argmax()))}."
            )


def _times(factors: Floats, bound: float) -> Floats:
    """0 times an infinite bound is 0."""
    return np.where(factors == 0, 0, bound) * factors


def _warn_of_broken_rules(problem: Problem, values: Floats) -> None:
    """HiGHS takes 0.9999999 for a whole number, which a large coefficient may tell from 1."""
    for each in problem.constraints:
        totals = each.matrix @ values
        slack = 10 * _TOLERANCE + 1e-12 * (abs(each.matrix) @ np.abs(values))
        if (broken := (totals > each.upper + slack) | (totals < each.lower - slack)).any():
            text = (
                f"Through rounding, the solution breaks {each.rule}"
                f"{problem.where(each, int(broken.argmax()))}. Make its numbers closer in size."
            )
            emit(Notice(text, warning=True))
