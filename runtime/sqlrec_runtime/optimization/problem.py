"""Turns formulas and a table into the vectors and sparse matrices of a linear program.

This serves TO MAXIMIZE and TO MINIMIZE. Each row of the query is one unknown. A *rule* is a formula
with a comparison, and gives one *constraint* for each group of rows: those of its GROUP BY, or else
all rows if it has a SUM, or else each row alone. So a rule is one coefficient for each row and one
constant for each group, and no step loops over either.
"""

import operator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy.sparse import csr_array

from sqlrec_runtime.data.values import floats, plain, reading
from sqlrec_runtime.errors import Error, count_of
from sqlrec_runtime.spec.optimization.formulas import (
    Column,
    Constant,
    Formula,
    Operation,
    Sum,
    Term,
    Unknown,
)
from sqlrec_runtime.spec.optimization.options import Domain
from sqlrec_runtime.spec.values.names import ColumnNames

Floats = NDArray[np.float64]
Indexes = NDArray[np.intp]

_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_LARGEST_COEFFICIENT = 1e15  # HiGHS refuses a coefficient of this size.
# A constraint is scaled until its smallest coefficient is far above the solver's tolerance, as
# long as its largest stays small enough for rounding to lie below that tolerance.
_SMALLEST_SCALED = 1e-4
_LARGEST_SCALED = 1e8
# Values that differ by less than this share are one number that was computed in two ways.
_ROUNDING = 1e-12
_ROUNDING_OF_FLOAT32 = 1e-6


class Rows:
    """The query's rows, each of which is one unknown. The `keys` columns name a row in messages."""

    def __init__(self, table: pa.Table, keys: list[str]) -> None:
        self._table = table
        self._names = ColumnNames(table.column_names)
        self._numbers: dict[str, Floats] = {}
        self.keys = [self._names.bind(key) for key in keys]
        self.count = len(table)

    def numbers(self, name: str) -> Floats:
        """Returns a column as floats. Raises if a value is missing."""
        name = self._names.bind(name)
        if name not in self._numbers:
            with reading(name, self._table[name], "numbers"):
                values = _as_written(self._table[name])
            self._numbers[name] = values
            missing = np.flatnonzero(np.isnan(values))
            if missing.size:
                what = "NULL" if self._table[name].null_count else "NaN"
                raise Error(
                    f"The column {name} is {what} in {count_of(missing.size, 'row')}, first where "
                    f"{self.label(missing[0])}. Leave those rows out, or give them a value with "
                    "COALESCE."
                )
        return self._numbers[name]

    def rounding(self, name: str) -> float:
        """Returns the relative error that a computed value of this column may have."""
        is_float32 = pa.types.is_float32(self._table[self._names.bind(name)].type)
        return _ROUNDING_OF_FLOAT32 if is_float32 else _ROUNDING

    def groups(self, name: str) -> Indexes:
        """Returns each row's group by this column, from 0. As in SQL, the NULLs are one group."""
        column = self._table[self._names.bind(name)]
        with reading(name, column, "single values to group by"):
            return pc.dictionary_encode(plain(column), "encode").indices.to_numpy().astype(np.intp)

    def label(self, row: int, columns: list[str] | None = None) -> str:
        """Describes a row for a message, such as "plant = a and market = b"."""
        cells = {name: self._table[self._names.bind(name)][row] for name in columns or self.keys}
        return " and ".join(
            f"{name} = {str(cell)[:60]}" if cell.is_valid else f"{name} is NULL"
            for name, cell in cells.items()
        )


def _as_written(column: pa.ChunkedArray) -> Floats:
    """Returns a column as float64.

    A 32-bit 0.1 counts as 0.1, and not as 0.10000000149, so that ten of them make 1.
    """
    values = floats(column)
    if not pa.types.is_float32(column.type):
        return values
    return np.where(values == values.round(), values, floats(column.cast(pa.string())))


@dataclass(frozen=True)
class Constraints:
    """lower <= matrix @ x <= upper, with a row for each group of one rule."""

    rule: Formula
    matrix: csr_array
    lower: Floats
    upper: Floats
    first_rows: Indexes  # For each group, its first row in the query


@dataclass(frozen=True)
class Problem:
    rows: Rows
    domain: Domain
    maximize: bool
    coefficients: Floats  # The objective is coefficients @ x + constant.
    constant: float
    constraints: list[Constraints]

    def where(self, constraints: Constraints, index: int) -> str:
        """Returns the words that follow a rule's name to point at one constraint: ' where x = 1'."""
        rule = constraints.rule
        row = constraints.first_rows[index]
        if rule.has_sum and not rule.group_by:
            return ""
        return f" where {self.rows.label(row, [rule.group_by.name] if rule.group_by else None)}"


def build_problem(
    rows: Rows, domain: Domain, maximize: bool, objective: Formula, rules: list[Formula]
) -> Problem:
    """Builds the problem that the solver takes. Raises an Error if the objective is infinite."""
    goal = _Linear(objective, rows)
    if not np.isfinite(goal.constants[0]):
        raise Error("The objective is infinite. Leave out the rows that hold an infinity.")
    constraints = [_constraints(rule, rows) for rule in rules]
    return Problem(rows, domain, maximize, goal.coefficients, goal.constants[0], constraints)


def scale_up(largest: Floats) -> Floats:
    """Returns the powers of two that bring these sizes to 1 or more.

    HiGHS takes tiny numbers for 0.
    """
    # frexp gives each size's binary exponent. The cap of 2**500 keeps the factor finite.
    return np.ldexp(1.0, np.clip(1 - np.frexp(largest)[1], 0, 500))


def _constraints(rule: Formula, rows: Rows) -> Constraints:
    linear = _Linear(rule, rows)
    groups = linear.groups
    scales = _scales(linear)
    matrix = csr_array(
        (linear.coefficients * scales[groups], (groups, np.arange(rows.count))),
        shape=(len(scales), rows.count),
    )
    limit = -linear.constants * scales
    unlimited = np.full(len(scales), np.inf)
    lower = -unlimited if rule.comparison == "<=" else limit
    upper = unlimited if rule.comparison == ">=" else limit
    return Constraints(rule, matrix, lower, upper, linear.first_rows)


def _scales(linear: "_Linear") -> Floats:
    """Returns a factor for each constraint, with which HiGHS overlooks none of its terms."""
    sizes = np.abs(linear.coefficients)
    largest = np.zeros(len(linear.constants))
    np.maximum.at(largest, linear.groups, sizes)
    # Anything smaller is what rounding left of a 0.
    is_term = sizes > largest[linear.groups] / _LARGEST_COEFFICIENT
    smallest = largest.copy()
    np.minimum.at(smallest, linear.groups[is_term], sizes[is_term])
    for_smallest = scale_up(np.maximum(smallest / _SMALLEST_SCALED, largest / _LARGEST_SCALED))
    return np.maximum(scale_up(largest), for_smallest)


class _Linear:
    """A formula in linear form: a coefficient for each row, and a constant for each group.

    A group's value is its constant, plus the sum of its rows' coefficients times their unknowns.
    """

    def __init__(self, formula: Formula, rows: Rows) -> None:
        self._formula = formula
        self._rows = rows
        if formula.group_by:
            self.groups = rows.groups(formula.group_by.name)
        elif formula.has_sum:
            self.groups = np.zeros(rows.count, np.intp)
        else:
            self.groups = np.arange(rows.count)
        self.first_rows = np.unique(self.groups, return_index=True)[1]
        self.coefficients = np.zeros(rows.count)
        weights = np.zeros(rows.count)
        weights[self.first_rows] = 1  # The formula counts once for each group.
        with np.errstate(all="ignore"):
            constants = self._at_zero(formula.term, in_sum=False)
            self._add_coefficients(formula.term, weights, in_sum=False)
        self.constants = constants[self.first_rows]
        is_usable = np.abs(self.coefficients) < _LARGEST_COEFFICIENT
        self._refuse(~is_usable, f"has a coefficient of {_LARGEST_COEFFICIENT:.0e} or more")
        self._refuse(np.isnan(constants), "has no value, because of an infinity,")

    def _at_zero(self, term: Term, in_sum: bool) -> Floats:
        """Returns each row's value of a term when all unknowns are 0."""
        match term:
            case Constant(value):
                return np.broadcast_to(value, self._rows.count)
            case Unknown():
                return np.broadcast_to(0.0, self._rows.count)
            case Column(name):
                values = self._rows.numbers(name)
                return values if in_sum else self._one_value_per_group(name, values)
            case Sum(inside):
                return self._totals(self._at_zero(inside, in_sum=True))
            case Operation(sign, left, right):
                first = self._at_zero(left, in_sum)
                second = self._at_zero(right, in_sum)
                if sign == "/":
                    self._refuse(second == 0, "divides by 0")
                return _OPERATORS[sign](first, second)

    def _one_value_per_group(self, name: str, values: Floats) -> Floats:
        """Returns, for each row, its group's least value. Raises if they differ beyond rounding."""
        least = np.full(len(self.first_rows), np.inf)
        np.minimum.at(least, self.groups, values)
        least = least[self.groups]
        are_whole = (values == values.round()) & (least == least.round())
        is_close = np.isclose(values, least, rtol=self._rows.rounding(name), atol=0)
        differs = np.where(are_whole, values != least, ~is_close)
        if not differs.any():
            return least
        row = int(differs.argmax())
        rows = "the rows"
        if group_by := self._formula.group_by:
            rows = f"the rows where {self._rows.label(row, [group_by.name])}"
        raise Error(
            f"In {self._formula}, {name} stands outside SUM, so it must be one number, but {rows} "
            f"have both {least[row]} and {values[row]}. Give them one value in the query, such "
            f"as min({name}) over the group, or move {name} inside SUM."
        )

    def _add_coefficients(self, term: Term, weights: Floats, in_sum: bool) -> None:
        """Adds to `coefficients` those of the sum, over all rows, of weight times term."""
        match term:
            case Unknown():
                self.coefficients += weights
            case Sum(inside):
                self._add_coefficients(inside, self._totals(weights), in_sum=True)
            case Operation("+" | "-" as sign, left, right):
                self._add_coefficients(left, weights, in_sum)
                self._add_coefficients(right, weights if sign == "+" else -weights, in_sum)
            case Operation(sign, left, right):
                # In a product or a quotient, only the left side holds unknowns.
                self._add_coefficients(
                    left, _OPERATORS[sign](weights, self._at_zero(right, in_sum)), in_sum
                )

    def _totals(self, values: Floats) -> Floats:
        """Returns, for each row, the sum over its group."""
        return np.bincount(self.groups, values).astype(np.float64)[self.groups]

    def _refuse(self, is_faulty: NDArray[np.bool_], fault: str) -> None:
        if is_faulty.any():
            raise Error(
                f"The problem cannot be solved: {self._formula} {fault} where "
                f"{self._rows.label(int(is_faulty.argmax()))}. Change or leave out such rows."
            )
