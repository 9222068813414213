"""Integer programs whose rules mix very large numbers with small ones, against brute force."""

import itertools

import numpy as np
import pyarrow as pa
import pytest

from sqlrec_runtime.errors import Error
from sqlrec_runtime.optimization.problem import Rows, build_problem
from sqlrec_runtime.optimization.solver import solve
from sqlrec_runtime.spec.optimization.formulas import parse_objective, parse_rule
from sqlrec_runtime.spec.optimization.options import DOMAINS

SEEDS = range(25)
# The unknowns are the loads from two depots to two shops, and then a switch for each depot.
DEPOTS = np.array([0, 0, 1, 1, 0, 1])
SHOPS = np.array([0, 1, 0, 1, 2, 2])
IS_LOAD = SHOPS < 2
PLANS = np.array(list(itertools.product(*[range(6)] * 4, range(2), range(2))))


def maximum(table, rules, kind="NonNegativeIntegers"):
    rows = Rows(pa.table({"key": range(len(table["gain"])), **table}), ["key"])
    objective = parse_objective("SUM(gain * x)", "x")
    parsed = [parse_rule(rule, "x") for rule in rules]
    return solve(build_problem(rows, DOMAINS[kind], True, objective, parsed))


def totals(coefficients, groups):
    """For each plan and each unknown, the sum over that unknown's group."""
    return (PLANS * coefficients) @ (groups[:, None] == groups)


def assert_is_best(solution, gain, is_allowed):
    (chosen,) = np.flatnonzero((solution.values == PLANS).all(axis=1))
    assert is_allowed[chosen] and solution.is_optimal
    assert solution.objective == (PLANS @ gain)[is_allowed].max()


@pytest.mark.parametrize("switch", ["open", "closed", "divided"])
@pytest.mark.parametrize("limit", ["each load", "<=", ">=", "="])
def test_depots_that_a_large_number_switches(switch, limit):
    for seed in SEEDS:
        random = np.random.default_rng(seed)
        large = 10 ** int(random.integers(5, 13))
        is_closing = switch == "closed"
        link = np.where(IS_LOAD, random.integers(1, 4, 6), large if is_closing else -large)
        room = large if is_closing else 0
        margins = random.integers(1, 6, 6) * (-1 if limit == ">=" else 1)
        gain = np.where(IS_LOAD, margins, random.integers(1, 15, 6) * (1 if is_closing else -1))
        demand = np.append(random.integers(1, 6, 2), 0)[SHOPS]
        most = np.where(IS_LOAD, demand if limit == "each load" else np.inf, 1)
        table = {"gain": gain, "link": link, "depot": DEPOTS, "shop": SHOPS}
        table |= {"demand": demand, "most": most, "load": IS_LOAD}
        divisor = large if switch == "divided" else 1
        rules = ["x <= most", f"SUM(link * x) / {divisor} <= {room} GROUP BY depot"]
        is_allowed = ((most >= PLANS) & (totals(link, DEPOTS) <= room)).all(axis=1)
        if limit != "each load":
            rules.append(f"SUM(load * x) {limit} demand GROUP BY shop")
            holds = {"<=": np.less_equal, ">=": np.greater_equal, "=": np.equal}[limit]
            is_allowed &= holds(totals(IS_LOAD, SHOPS), demand).all(axis=1)
        assert_is_best(maximum(table, rules), gain, is_allowed)


@pytest.mark.parametrize("sign", ["<=", "="])
def test_rules_with_large_and_small_terms_of_any_sign(sign):
    for seed in range(4 * len(SEEDS)):
        random = np.random.default_rng(seed)
        large = 10 ** int(random.integers(6, 11))
        table = {"gain": random.integers(-9, 10, 6), "most": PLANS.max(axis=0)}
        rules = ["x <= most"]
        is_allowed = np.ones(len(PLANS), bool)
        feasible = PLANS[random.integers(len(PLANS))]
        for name, own_sign in (("a", sign), ("b", "<=")):
            table[name] = random.integers(-4, 5, 6) * np.where(random.random(6) < 0.4, large, 1)
            limit = feasible @ table[name]
            rules.append(f"SUM({name} * x) {own_sign} {limit}")
            sums = PLANS @ table[name]
            is_allowed &= sums == limit if own_sign == "=" else sums <= limit
        assert_is_best(maximum(table, rules), table["gain"], is_allowed)


def test_a_tiny_coefficient_counts_among_reals():
    table = {"gain": [1, 0], "link": [1e-10, -1], "most": [np.inf, 1]}
    solution = maximum(table, ["SUM(link * x) <= 0", "x <= most"], "NonNegativeReals")
    assert solution.objective == pytest.approx(1e10)


def test_a_limit_just_below_a_whole_number_is_kept():
    assert maximum({"gain": [1]}, ["10000000 * x <= 29999999"]).objective == 2


def test_a_problem_that_only_rounding_could_solve_has_no_solution():
    table = {"gain": [1, 1], "link": [1, -1e7], "least": [5, 0], "most": [9, 0.5]}
    with pytest.raises(Error, match="is infeasible"):
        maximum(table, ["SUM(link * x) <= 0", "x >= least", "x <= most"])
