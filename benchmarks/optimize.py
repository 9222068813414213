"""Allocates items to users under stock limits: the time to the matrix, beside the solver's."""

import argparse
import time

import numpy as np
import pyarrow as pa

from measuring import machine
from sqlrec_runtime.optimization.problem import Rows, build_problem
from sqlrec_runtime.optimization.solver import solve
from sqlrec_runtime.spec.optimization.formulas import parse_objective, parse_rule
from sqlrec_runtime.spec.optimization.options import DOMAINS

CANDIDATES = 50
RULES = ["SUM(pick) <= 10 GROUP BY user_id", "SUM(pick) <= stock GROUP BY item_id"]


def candidates(count: int) -> pa.Table:
    """Each user's are distinct, and the popular items are short."""
    random, users = np.random.default_rng(0), count // CANDIDATES
    catalog = max(users, 2 * CANDIDATES)
    ranks = np.sort(random.random((users, CANDIDATES)) ** 2 * (catalog - CANDIDATES))
    items = (ranks.astype(int) + np.arange(CANDIDATES)).ravel()
    return pa.table(
        {
            "user_id": np.arange(users).repeat(CANDIDATES),
            "item_id": [f"item{each}" for each in items],
            "score": random.random(len(items)) + 1 - items / catalog,
            "stock": random.integers(1, 25, catalog)[items],
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--unknowns", type=int, default=200_000)
    table = candidates(parser.parse_args().unknowns)
    started = time.perf_counter()
    problem = build_problem(
        Rows(table, ["user_id", "item_id"]),
        DOMAINS["Binary"],
        True,
        parse_objective("SUM(score * pick)", "pick"),
        [parse_rule(rule, "pick") for rule in RULES],
    )
    built = time.perf_counter()
    solution = solve(problem)
    solved = time.perf_counter()
    constraints = sum(len(each.lower) for each in problem.constraints)
    print(f"{machine()}\n\n| Unknowns | Constraints | To the matrix | Solver | Objective |")
    print("|---|---|---|---|---|")
    print(
        f"| {len(table):,} | {constraints:,} | {built - started:.3f} s | {solved - built:.2f} s "
        f"| {solution.objective:,.2f} |"
    )


if __name__ == "__main__":
    main()
