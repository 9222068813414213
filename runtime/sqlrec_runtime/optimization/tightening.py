"""Narrows an integer program's bounds and shrinks its coefficients, without changing its optimum.

The solver, HiGHS, takes 0.000001 for a whole number, so in `units <= 10000000 * open` it cannot
tell an open depot from a closed one. Once units is known to be at most 10, `units <= 10 * open`
says the same. The steps are those of Achterberg and others, "Presolve Reductions in Mixed Integer
Programming".

A *term* is a coefficient times its unknown. Arrays of terms have an entry for each stored entry of
the matrix, whose rows are the constraints and whose columns are the unknowns.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from sqlrec_runtime.optimization.problem import Floats

TOLERANCE = 1e-6  # That of HiGHS, for constraints and for whole numbers
_ROUNDING = 1e-14  # The error of a sum, as a share of the size of its terms
_LARGEST_BOUND = 1e15  # Not far above this, floats skip whole numbers.
_MOST_ROUNDS = 10  # Of narrowing the bounds, each of which may allow a further one
# `coarsened` drops a term whose whole range is below this share of the largest coefficient in its
# constraint.
_NEGLIGIBLE = 1e-3


@dataclass(frozen=True)
class Program:
    """Minimizes costs @ x, where matrix @ x <= limits and lower <= x <= upper."""

    costs: Floats
    matrix: sparse.coo_array  # It stores no zeros.
    limits: Floats
    is_equation: NDArray[np.bool_]  # For each constraint, whether it must meet its limit exactly
    lower: Floats
    upper: Floats

    def is_broken(self, values: Floats) -> NDArray[np.bool_]:
        """For each constraint, whether these values break it."""
        terms = self.matrix.data * values[self.matrix.col]
        differences = _totals(self, terms) - self.limits
        excess = np.where(self.is_equation, np.abs(differences), differences)
        return excess > TOLERANCE + _ROUNDING * _totals(self, np.abs(terms))


def tightened(program: Program) -> Program | None:
    """Returns a tighter program with the same optimum, or None if the bounds show that it has none."""
    inequalities = _as_inequalities(program)
    for _ in range(_MOST_ROUNDS):
        before = inequalities
        # Each step lowers upper bounds. On the mirror image, it raises lower ones.
        for step in (_upper_bounds_that_fit, _upper_bounds_that_suffice):
            for _side in ("upper", "lower"):
                inequalities = _mirrored(_with_upper_bounds(inequalities, step(inequalities)))
                if (inequalities.lower > inequalities.upper).any():
                    return None
        is_lower_settled = np.array_equal(before.lower, inequalities.lower)
        if is_lower_settled and np.array_equal(before.upper, inequalities.upper):
            break
    narrowed = replace(program, lower=inequalities.lower, upper=inequalities.upper)
    return _with_small_coefficients(_without_fixed_unknowns(narrowed))


def coarsened(program: Program) -> Program:
    """Returns a relaxation of the program, without the terms that larger ones dwarf.

    It allows every solution of the original. Even in reals, HiGHS misjudges a constraint whose
    coefficients are very far apart.
    """
    program = _as_inequalities(program)
    matrix = program.matrix
    largest = np.ones(len(program.limits))
    np.maximum.at(largest, matrix.row, np.abs(matrix.data))
    spans = np.abs(matrix.data) * (program.upper - program.lower)[matrix.col]
    is_dwarfed = spans < _NEGLIGIBLE * largest[matrix.row]
    least_terms = matrix.data * _bounds_at(program, is_upper=matrix.data < 0)
    limits = program.limits - _totals(program, np.where(is_dwarfed, least_terms, 0))
    coefficients = np.where(is_dwarfed, 0, matrix.data)
    # The smallest coefficient that is left becomes 1, unless it is smaller already.
    smallest = largest.copy()
    np.minimum.at(smallest, matrix.row[~is_dwarfed], np.abs(coefficients[~is_dwarfed]))
    scales = 1 / np.maximum(smallest, 1)
    return _with_coefficients(program, coefficients * scales[matrix.row], limits * scales)


def _as_inequalities(program: Program) -> Program:
    """Writes each equation as two inequalities."""
    equations = np.flatnonzero(program.is_equation)
    matrix = sparse.vstack([program.matrix, -program.matrix.tocsr()[equations]], "coo")
    limits = np.concatenate([program.limits, -program.limits[equations]])
    return replace(program, matrix=matrix, limits=limits, is_equation=np.zeros(len(limits), bool))


def _mirrored(program: Program) -> Program:
    """Returns the same program in terms of -x."""
    return replace(
        program,
        costs=-program.costs,
        matrix=-program.matrix,
        lower=-program.upper,
        upper=-program.lower,
    )


def _with_upper_bounds(program: Program, bounds: Floats) -> Program:
    usable = np.where(np.abs(bounds) < _LARGEST_BOUND, bounds, np.inf)
    return replace(program, upper=np.minimum(program.upper, usable))


def _upper_bounds_that_fit(program: Program) -> Floats:
    """Returns upper bounds: the most that the constraints leave when their other terms are least."""
    matrix = program.matrix
    least_terms = matrix.data * _bounds_at(program, is_upper=matrix.data < 0)
    room = program.limits[matrix.row] + _most_of_the_others(program, -least_terms) + TOLERANCE
    is_limited = matrix.data > 0
    bounds = np.full(len(program.costs), np.inf)
    np.minimum.at(bounds, matrix.col[is_limited], np.floor(room / matrix.data)[is_limited])
    return bounds


def _upper_bounds_that_suffice(program: Program) -> Floats:
    """Returns upper bounds for unknowns that bring no gain: the most that a constraint could need."""
    matrix = program.matrix
    most_terms = matrix.data * _bounds_at(program, is_upper=matrix.data > 0)
    demand = _most_of_the_others(program, most_terms) - program.limits[matrix.row]
    is_asked = matrix.data < 0
    bounds = program.lower.copy()
    np.maximum.at(bounds, matrix.col[is_asked], np.ceil(demand / -matrix.data)[is_asked])
    return np.where(program.costs >= 0, bounds, np.inf)


def _bounds_at(program: Program, is_upper: NDArray[np.bool_]) -> Floats:
    """Returns, for each coefficient, its unknown's upper or lower bound."""
    unknowns = program.matrix.col
    return np.where(is_upper, program.upper[unknowns], program.lower[unknowns])


def _most_of_the_others(program: Program, terms: Floats) -> Floats:
    """Returns, for each term, the sum of the others in its constraint, rounded up.

    A term may be +inf.
    """
    constraints = program.matrix.row
    is_infinite = np.isinf(terms)
    finite = np.where(is_infinite, 0, terms)
    rounding = _ROUNDING * _totals(program, np.abs(finite))
    sums_of_others = (_totals(program, finite) + rounding)[constraints] - finite
    infinite_others = _totals(program, is_infinite * 1.0)[constraints] - is_infinite
    return np.where(infinite_others > 0, np.inf, sums_of_others)


def _totals(program: Program, terms: Floats) -> Floats:
    """Returns the sum of the terms of each constraint."""
    return np.bincount(program.matrix.row, terms, len(program.limits)).astype(np.float64)


def _without_fixed_unknowns(program: Program) -> Program:
    """Moves the terms of unknowns that have only one value left into the limits."""
    matrix = program.matrix
    is_fixed = (program.lower == program.upper)[matrix.col]
    fixed_terms = matrix.data * np.where(is_fixed, program.lower[matrix.col], 0)
    limits = program.limits - _totals(program, fixed_terms)
    # What is left of large terms that cancel each other is rounding, and no limit.
    limits[np.abs(limits) <= _ROUNDING / 10 * _totals(program, np.abs(fixed_terms))] = 0
    # With no unknown left, HiGHS would hold a constraint to a stricter tolerance than the bounds did.
    is_settled = _totals(program, 1.0 * ~is_fixed) == 0
    limits[is_settled & (np.abs(limits) <= TOLERANCE)] = 0
    return _with_coefficients(program, np.where(is_fixed, 0, matrix.data), limits)


def _with_small_coefficients(program: Program) -> Program:
    """Cuts a coefficient down to the most by which its inequality could be broken.

    One step of that unknown then still satisfies the inequality, whatever the others are.
    """
    matrix = program.matrix
    worst_values = _bounds_at(program, is_upper=matrix.data > 0)
    worst_excess = _totals(program, matrix.data * worst_values) - program.limits
    caps = np.where(program.is_equation, np.inf, np.maximum(np.ceil(worst_excess), 1))
    coefficients = np.clip(matrix.data, -caps[matrix.row], caps[matrix.row])
    cuts = matrix.data - coefficients
    limits = program.limits - _totals(program, cuts * np.where(cuts == 0, 0, worst_values))
    # An inequality that the bounds already keep, such as `units <= 10`, is emptied.
    is_redundant = (worst_excess <= TOLERANCE) & ~program.is_equation
    coefficients[is_redundant[matrix.row]] = 0
    return _with_coefficients(program, coefficients, np.where(is_redundant, 0, limits))


def _with_coefficients(program: Program, coefficients: Floats, limits: Floats) -> Program:
    matrix = program.matrix.copy()
    matrix.data = coefficients
    matrix.eliminate_zeros()
    return replace(program, matrix=matrix, limits=limits)
