"""Solves a linear or integer program with HiGHS, and branches where its tolerance would decide.

HiGHS takes a value within 0.000001 of a whole number for whole. Times a large coefficient, that
difference can break a constraint, and HiGHS then returns the broken solution or overlooks the best
one. Such a *doubtful* unknown is fixed here, at each of its values in turn, so that HiGHS never has
to round it. A *part* is the program with the narrower bounds of one branch. Deadlines are times on
the monotonic clock.
"""

import math
import time
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

from sqlrec_runtime.errors import Error
from sqlrec_runtime.optimization.problem import Floats
from sqlrec_runtime.optimization.tightening import TOLERANCE, Program, coarsened, tightened

_NEARLY_WHOLE = 10 * TOLERANCE  # A value this close to a whole number may have been taken for it.
# A coefficient is large if it is this many times the smallest of its constraint.
_LARGE_RATIO = 1 / _NEARLY_WHOLE
# If a part has up to this many unknowns with large coefficients, it is split on them straight away.
# To try the values of more would take too long, so then only a doubtful one is split on.
_FEW_UNKNOWNS = 8
_MOST_PARTS = 2000  # After this many parts, the search gives up with the error FAR_APART.
FAR_APART = (
    "The problem cannot be solved exactly, since the numbers in its rules are too far apart in "
    "size. Make the largest ones smaller, or add a rule that limits each unknown."
)


class Status(Enum):
    OPTIMAL = auto()
    OUT_OF_TIME = auto()
    INFEASIBLE = auto()
    UNBOUNDED = auto()  # The cost has no lower limit, provided that there is any solution.


@dataclass(frozen=True)
class Outcome:
    status: Status
    values: Floats | None = None
    least_cost: float = -math.inf  # No solution costs less.


def solve_in_reals(program: Program, deadline: float) -> Outcome:
    outcome = _highs(program, deadline, is_integer=False)
    return outcome if outcome.status is Status.OPTIMAL else Outcome(outcome.status)


def solve_in_integers(program: Program, deadline: float) -> Outcome:
    """Solves by branch and bound over a stack of parts. Most programs are never split."""
    best_values = None
    best_cost = math.inf
    waiting = [(program, -math.inf)]  # Each part, with the least that it can cost
    for _ in range(_MOST_PARTS):
        if not waiting:
            status = Status.INFEASIBLE if best_values is None else Status.OPTIMAL
            return Outcome(status, best_values, best_cost)
        part, least_cost = waiting.pop()
        if least_cost >= best_cost:
            continue
        tight = tightened(part)
        if tight is None:
            continue
        outcome, doubtful = _solve_part(tight, best_cost, deadline)
        if outcome.status is Status.UNBOUNDED:
            return outcome
        least_cost = max(least_cost, outcome.least_cost)
        if outcome.values is not None and doubtful is not None:
            value = outcome.values[doubtful].round()
            waiting += [(branch, least_cost) for branch in _split(tight, doubtful, value)]
        elif outcome.values is not None and program.costs @ outcome.values.round() < best_cost:
            best_values = outcome.values.round()
            best_cost = float(program.costs @ best_values)
        if outcome.status is Status.OUT_OF_TIME:
            least_cost = min(least_cost, best_cost, *(cost for _, cost in waiting))
            return Outcome(Status.OUT_OF_TIME, best_values, least_cost)
    raise Error(FAR_APART)


def _solve_part(part: Program, best_cost: float, deadline: float) -> tuple[Outcome, int | None]:
    """Returns what HiGHS finds, and the unknown to split on if that cannot be trusted."""
    large = _unknowns_with_large_coefficients(part)
    splits_large = 0 < len(large) <= _FEW_UNKNOWNS
    # Reals are tried first. Allocation and transport problems have whole solutions anyway, and are
    # solved several times faster this way.
    relaxed = solve_in_reals(coarsened(part) if splits_large else part, deadline)
    if relaxed.values is None:
        return relaxed, None
    if relaxed.least_cost >= best_cost:
        return Outcome(Status.INFEASIBLE), None  # It has no solution that beats the best so far.
    fractions = np.abs(relaxed.values - relaxed.values.round())
    if splits_large:
        return relaxed, int(large[fractions[large].argmax()])
    doubtful = _doubtful_unknown(part, relaxed.values)
    if doubtful is not None or fractions.max() <= 1e-9:
        return relaxed, doubtful
    outcome = _highs(part, deadline, is_integer=True)
    outcome = replace(outcome, least_cost=max(outcome.least_cost, relaxed.least_cost))
    return outcome, None if outcome.values is None else _doubtful_unknown(part, outcome.values)


def _doubtful_unknown(part: Program, values: Floats) -> int | None:
    """Returns the unknown with the largest coefficient in the constraints that rounding would
    break.
    """
    is_nearly_whole = np.abs(values - values.round()) <= _NEARLY_WHOLE
    is_broken = part.is_broken(np.where(is_nearly_whole, values.round(), values))
    matrix = part.matrix
    is_suspect = is_broken[matrix.row] & is_nearly_whole[matrix.col]
    if not is_suspect.any():
        return None
    return int(matrix.col[is_suspect][np.abs(matrix.data[is_suspect]).argmax()])


def _unknowns_with_large_coefficients(part: Program) -> np.ndarray:
    """Returns the unknowns whose rounding could outweigh a step of 1 in another of the constraint."""
    matrix = part.matrix
    sizes = np.abs(matrix.data)
    smallest = np.full(len(part.limits), np.inf)
    np.minimum.at(smallest, matrix.row, sizes)
    return np.unique(matrix.col[sizes >= _LARGE_RATIO * smallest[matrix.row]])


def _split(part: Program, unknown: int, value: float) -> list[Program]:
    """Returns the parts in which an unknown is below a value, above it, and equal to it."""
    parts = []
    for least, most in ((-math.inf, value - 1), (value + 1, math.inf), (value, value)):
        lower = part.lower.copy()
        upper = part.upper.copy()
        lower[unknown] = max(lower[unknown], least)
        upper[unknown] = min(upper[unknown], most)
        if lower[unknown] <= upper[unknown]:
            parts.append(replace(part, lower=lower, upper=upper))
    return parts


def _highs(program: Program, deadline: float, is_integer: bool, presolve: bool = True) -> Outcome:
    seconds = deadline - time.monotonic()
    if seconds <= 0:
        return Outcome(Status.OUT_OF_TIME)
    matrix = program.matrix.tocsc()
    # SciPy 1.14 takes only 32-bit indexes.
    matrix.indices = matrix.indices.astype(np.int32)
    matrix.indptr = matrix.indptr.astype(np.int32)
    least = np.where(program.is_equation, program.limits, -np.inf)
    result = milp(
        program.costs,
        integrality=int(is_integer),
        bounds=Bounds(program.lower, program.upper),
        constraints=[LinearConstraint(matrix, least, program.limits)] if len(least) else [],
        # By default, HiGHS would call a solution optimal that is within 0.01% of the best.
        options={"time_limit": seconds, "mip_rel_gap": 0, "presolve": presolve},
    )
    if result.success:
        return Outcome(Status.OPTIMAL, result.x, result.fun)
    if result.status == 1:  # SciPy's number for a limit that was reached
        proven = result.get("mip_dual_bound")
        return Outcome(Status.OUT_OF_TIME, result.x, -math.inf if proven is None else proven)
    # The numbers of these two statuses are shared with other failures.
    if "unbounded" in result.message:
        return Outcome(Status.UNBOUNDED)
    if "infeasible" in result.message:
        return Outcome(Status.INFEASIBLE)
    if presolve:  # Its presolve fails on some small equations that it can solve without.
        return _highs(program, deadline, is_integer, presolve=False)
    raise Error(f"HiGHS could not solve the problem. Rescale very large numbers. {result.message}")
