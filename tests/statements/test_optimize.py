"""TO MAXIMIZE and TO MINIMIZE."""

import itertools
import operator
import random
import signal
import subprocess
import sys
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sqlrec import Error
from sqlrec.language import syntax
from sqlrec.shell.help import help_lines
from sqlrec_runtime import reporting
from sqlrec_runtime.optimization.problem import Rows, build_problem
from sqlrec_runtime.optimization.solver import solve
from sqlrec_runtime.spec import events
from sqlrec_runtime.spec.optimization.formulas import parse_objective, parse_rule
from sqlrec_runtime.spec.optimization.options import DOMAINS
from support import ROOT, is_running, parse, underlined

BAKERY = """FROM (VALUES ('loaf', 5, 2, 3, 9), ('cake', 9, 2, 5, 2)) t(product, price, cost, hours, most)"""
ROUTES = """FROM (VALUES ('north', 'a', 1, 30, 25), ('north', 'b', 2, 30, 20),
    ('south', 'a', 5, 40, 25), ('south', 'b', 3, 40, 20)) t(depot, shop, km, supply, demand)"""
# Cornuéjols and Dawande's market split, as near as can be: a solution is easy, and a proof is not.
WEIGHTS = [f"w{n}" for n in range(6)]
HARD = f"""SELECT n, {", ".join(f"hash('{w}' || n) % 100 AS {w}" for w in WEIGHTS)} FROM range(50) t(n)
    TO MAXIMIZE SUM(({" + ".join(WEIGHTS)}) * x)
    CONSTRAINT {", ".join(f"SUM({w} * x) <= SUM({w}) / 2" for w in WEIGHTS)}
    WITH variables = 'x(n)', var_type = Binary"""


@pytest.fixture
def db(shared_db):
    shared_db.events.clear()
    return shared_db


def bake(problem, kind="NonNegativeIntegers", query=BAKERY):
    return f'{query} TO {problem} WITH variables = "x(product)", var_type = {kind}'


@pytest.mark.parametrize(
    ("variables", "name", "column"),
    [("x(product)", "X", "x"), ("product(product)", "product", "product_value"),
     ("product", '"product"', "product_value")],
)  # fmt: skip
def test_a_plan_for_one_key(db, variables, name, column):
    row = db.row(f"""{BAKERY} TO MAXIMIZE SUM((price-cost)*{name}) -- the margin, in all
        CONSTRAINT SUM(hours * {name})<=17, /* each, */ {name} <= most
        WITH variables="{variables}", var_type="NonNegativeIntegers" USING glpk INTO {column}""")
    assert row == {"table": column, "rows": 2, "objective": 20, "optimal": True}
    plan = db.sql(f"FROM {column}").arrow()
    assert plan.to_pydict() == {"product": ["loaf", "cake"], column: [2, 2]}
    assert plan[column].type == pa.int64()


def test_a_transport_between_two_keys(db):
    rows = db.rows(f"""{ROUTES} TO MINIMIZE SUM(load * km * 90 / 1000) + 1
        CONSTRAINT SUM(load) <= supply GROUP BY depot, SUM(load) >= demand GROUP BY shop
        WITH variables = "load(depot,shop)", var_type = "NonNegativeReals" """)
    assert [tuple(row.values()) for row in rows] == [
        ("north", "a", 25), ("north", "b", 5), ("south", "a", 0), ("south", "b", 15),
    ]  # fmt: skip
    assert db.events.notices == "The objective is 8.2."


@pytest.mark.parametrize(
    ("kind", "least", "most"),
    [
        ("Binary", 0, 1), ("Integers", -2, 2), ("Reals", -2.5, 2.5),
        ("PositiveIntegers", 1, 2), ("NegativeIntegers", -2, -1),
        ("NonNegativeIntegers", 0, 2), ("nonpositiveintegers", -2, 0),
        ("PositiveReals", 0, 2.5), ("NegativeReals", -2.5, 0),
        ("NonNegativeReals", 0, 2.5), ("NonPositiveReals", -2.5, 0),
    ],
)  # fmt: skip
def test_each_type_has_its_range(db, kind, least, most):
    problem = "MAXIMIZE SUM((price - 7) * x) CONSTRAINT x <= 2.5, -x <= 2.5"
    assert [row["x"] for row in db.rows(bake(problem, kind))] == [least, most]


def random_term(draw, depth, has_unknown, in_sum):
    """Its text, and its value as a function of the table, the unknowns, a group's rows and a row."""
    if not depth and has_unknown and in_sum:
        return "x", lambda table, x, group, row: x[row]
    if not depth and not has_unknown:
        leaf = draw.choice(["a", "b", 1, 2, 3] if in_sum else ["limit", "limit", 1, 2, 3])
        return str(leaf), lambda table, x, group, row: table[leaf][row] if leaf in table else leaf
    sign = draw.choice(["+", "-", "*", "/", "SUM"][: 4 if in_sum == "no sums" else 5])
    if sign == "SUM" or not depth:
        text, inner = random_term(draw, max(depth - 1, 0), has_unknown, True)
        return f"SUM({text})", lambda t, x, group, row: sum(inner(t, x, group, n) for n in group)
    sides = [random_term(draw, depth - 1, has_unknown, in_sum)]
    if sign == "/":
        return f"-({sides[0][0]}) / 2", lambda *place: -sides[0][1](*place) / 2
    sides.append(
        random_term(draw, depth - 1, has_unknown and sign != "*" and draw.random() < 0.5, in_sum)
    )
    (left, first), (right, second) = draw.sample(sides, 2)
    apply = {"+": operator.add, "-": operator.sub, "*": operator.mul}[sign]
    return f"({left}) {sign} ({right})", lambda *place: apply(first(*place), second(*place))


def test_small_problems_agree_with_brute_force():
    outcomes = []
    for seed in range(200):
        draw = random.Random(seed)
        rows = range(draw.randint(1, 5))
        table = {name: [draw.randint(-3, 4) for _ in rows] for name in "ab"}
        table |= {"key": list(rows), "g": [draw.choice(["u", "v", None]) for _ in rows]}
        limits = {group: draw.randint(-3, 4) for group in ("u", "v", None)}
        table["of_group"] = [limits[group] for group in table["g"]]
        table["of_all"] = [draw.randint(-3, 4)] * len(rows)
        kind, values = draw.choice([("Binary", [0, 1]), ("Integers", [-1, 0, 1, 2])])
        every = np.array(list(itertools.product(values, repeat=len(rows)))).T
        rules, allowed = ["x >= -1", "x <= 2"], np.ones(every.shape[1], bool)
        for _ in range(draw.randint(0, 3)):
            scope, groups = draw.choice(
                [
                    ("row", [[n] for n in rows]),
                    ("all", [rows]),
                    ("g", [[n for n in rows if table["g"][n] == g] for g in set(table["g"])]),
                ]
            )
            in_sum = "no sums" if scope == "row" else False
            (left, first), (right, second) = (
                random_term(draw, depth, depth > 1, in_sum) for depth in (2, 1)
            )
            sign = draw.choice(["<=", ">="] * 3 + ["="])
            holds = {"<=": np.less_equal, ">=": np.greater_equal, "=": np.equal}[sign]
            # Outside SUM, a column has one value in each group.
            limit = "of_group" if scope == "g" else "of_all"
            table["limit"] = table[limit]
            rule = f"{left} {sign} {right}".replace("limit", limit)
            rules.append(rule + " GROUP BY g" * (scope == "g"))
            for group in groups:
                allowed &= holds(*(side(table, every, group, group[0]) for side in (first, second)))
        text, gain = random_term(draw, 2, True, True)
        objectives, maximize = sum(gain(table, every, rows, n) for n in rows), draw.random() < 0.5
        with reporting.listening(lambda _: None):
            problem = build_problem(
                Rows(pa.table(table), ["key"]),
                DOMAINS[kind],
                maximize,
                parse_objective(f"SUM({text})", "x"),
                [parse_rule(rule, "x") for rule in rules],
            )
        outcomes.append(allowed.any())
        if not allowed.any():
            with pytest.raises(Error, match="is infeasible"):
                solve(problem)
            continue
        solution, best = solve(problem), (max if maximize else min)(objectives[allowed])
        (chosen,) = np.flatnonzero((solution.values == every.T).all(axis=1))
        assert allowed[chosen] and objectives[chosen] == best == solution.objective, seed
    assert 0.3 < np.mean(outcomes) < 0.9


def test_operators_bind_as_in_arithmetic(db):
    problem = "MAXIMIZE SUM(x) CONSTRAINT x <= 20 - 4 - 2 * 3 + 12 / 2 / 3 - -1e0"
    assert [row["x"] for row in db.rows(bake(problem))] == [13, 13]


def test_tiny_numbers_are_not_taken_for_zero(db):
    problem = "MAXIMIZE SUM(price * x / 1e12) CONSTRAINT SUM(hours * x / 1e12) <= 11.5e-12"
    assert [row["x"] for row in db.rows(bake(problem))] == [2, 1]


def test_keys_keep_their_types_and_any_kind_of_number_is_read(db):
    db.sql("""SELECT uuid() AS id, sum(n) AS total, 1.5::DECIMAL(4, 2) AS rate, true AS ok,
        'inf'::DOUBLE AS top FROM range(4) t(n)
        TO MAXIMIZE SUM(ok * x) CONSTRAINT x <= total * rate, x <= top
        WITH variables = 'x(id, total)', var_type = Reals INTO typed""")
    assert db.row("SELECT typeof(id) AS a, typeof(total) AS b, x FROM typed") == {
        "a": "UUID", "b": "HUGEINT", "x": 9,
    }  # fmt: skip


@pytest.mark.parametrize(
    ("problem", "says"),
    [
        ("SUM(x)", "unbounded: the objective can rise"),
        ("SUM(x) CONSTRAINT SUM((price - 7) * x) = 2", "unbounded"),
        ("SUM(x) CONSTRAINT SUM((price - 7) * x) = 1", "infeasible"),
        ("SUM(x) CONSTRAINT x <= most - 3", "satisfy the rule x <= most - 3 where product = cake."),
        ("SUM(x) CONSTRAINT SUM(x) <= -1 GROUP BY cost", "GROUP BY cost where cost = 2."),
        (
            "SUM(x) CONSTRAINT x <= most, SUM(x) >= 1, SUM(x) >= 12",
            "infeasible: no values of this var_type satisfy the rule x <= most and the rule "
            "SUM(x) >= 12 together.",
        ),
        ("SUM(x / (most - 2))", "the objective divides by 0 where product = cake"),
        ("SUM(x * 1e15)", "a coefficient of 1e+15 or more"),
        ("SUM(x * gap)", "gap is NULL in 1 row, first where product = cake"),
        ("SUM(x * product)", "product must hold numbers, but it is text"),
    ],
)
def test_a_problem_without_a_solution_says_why(db, problem, says):
    query = f"SELECT *, nullif(most, 2) AS gap {BAKERY}"
    assert says in db.error(bake(f"MAXIMIZE {problem}", query=query) + " INTO never")
    assert "never" in db.error("FROM never")


@pytest.mark.parametrize(
    ("statement", "at", "says"),
    [
        (bake("MAXIMIZE SUM(2 + x * price * (x - 1))"), "x * price * (x - 1)", "non-linear"),
        (bake("MAXIMIZE SUM(price / x)"), "price / x", "non-linear"),
        (bake("MAXIMIZE SUM(x ^ 2)"), "^", "non-linear"),
        (bake("MAXIMIZE price * SUM(x)"), "price", "inside SUM"),
        (bake("MAXIMIZE SUM(price)"), "SUM(price)", "does not use x"),
        (bake("MAXIMIZE SUM(prize * x)"), "prize", "Did you mean price?"),
        (bake("MAXIMIZE SUM(pow(price, 2) * x)"), "pow", "only function"),
        (bake("MAXIMIZE SUM(x * __import__('os'))"), "__import__", "only function"),
        (bake("MAXIMIZE SUM(x) CONSTRAINT x < 3"), "<", "one of <=, >= and ="),
        (bake("MAXIMIZE SUM(x) CONSTRAINT x <= 3 x >= 1"), "x", "a comma"),
        (bake("MAXIMIZE SUM(x) CONSTRAINT x <= 3,"), "WITH", "Expected a rule"),
        (bake("MAXIMIZE SUM(x) CONSTRAINT x <= SUM(x)"), "x", "must be in a SUM"),
        (bake("MAXIMIZE SUM(x) CONSTRAINT x <= 1 GROUP BY cost"), "cost", "for each row"),
        (bake("MAXIMIZE SUM(x) CONSTRAINT SUM(x) <= 1 GROUP BY cost, y"), "y", "one column"),
        (bake("MAXIMIZE SUM(x) CONSTRAINT SUM(x) <= 1 GROUP BY y"), "y", "no column y"),
        (bake("MAXIMIZE SUM(x)", "Integer"), "Integer", "Did you mean Integers?"),
        (bake("MAXIMIZE SUM(x)") + ", seconds = 1", "seconds", "Did you mean solver.seconds?"),
        (bake("MAXIMIZE SUM(x)") + " USING cplex", "cplex", "no solver"),
        (bake("MAXIMIZE SUM(x)").replace("x(product)", "x(id)"), '"x(id)"', "no column id"),
        (bake("MAXIMIZE SUM(x)").replace("x(product)", "x(a"), '"x(a"', "one unknown"),
        (f"{BAKERY} TO MAXIMIZE SUM(x)", "SUM(x)", "Name the unknown"),
        (bake("MAXIMIZE SUM(" + "(" * 99), "(", "nested at most"),
        (bake("MAXIMIZE SUM(x" + " + 1" * 600), "1", "at most 1,000"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_mistake_is_pointed_at(db, statement, at, says):
    message = db.error(statement)
    assert says in message and underlined(message) == at


def test_the_longest_formula_is_solved(db):
    assert db.rows(bake("MAXIMIZE SUM(x) CONSTRAINT x <= 0" + " + 1" * 498))[0]["x"] == 498


def test_no_rows_are_an_error(db):
    assert "no rows" in db.error(bake("MINIMIZE SUM(x)", query=f"{BAKERY} LIMIT 0"))


@pytest.mark.parametrize("order", ["km", "km DESC"])
@pytest.mark.parametrize(
    ("rule", "says"),
    [
        ("SUM(x) <= km GROUP BY shop", "one number, but the rows where shop = "),
        ("SUM(x) <= supply", "but the rows have both"),
        ("km * SUM(x) <= supply GROUP BY depot", "km stands outside SUM"),
        ("SUM(x) / demand = 1 GROUP BY depot", "demand stands outside SUM"),
    ],
)  # fmt: skip
def test_a_limit_that_differs_within_a_group_is_refused(db, rule, says, order):
    assert says in db.error(f"""{ROUTES} ORDER BY {order} TO MAXIMIZE SUM(x) CONSTRAINT {rule}
        WITH variables = 'x(depot, shop)', var_type = NonNegativeIntegers""")


@pytest.mark.parametrize(
    ("key", "label"), [("depot", "k = north"), ("[depot]", "k = "), ("NULL::INT", "k is NULL")]
)
def test_rows_with_the_same_keys_are_refused(db, key, label):
    statement = f"""SELECT {key} AS k {ROUTES} TO MAXIMIZE SUM(x)
        WITH variables = 'x(k)', var_type = Binary"""
    assert f"rows have {label}" in db.error(statement)


def test_a_large_number_that_switches_a_depot_on(db):
    rows = db.rows("""FROM (VALUES ('units', 1, 1, 10), ('open', -3, -10000000, 1)) t(k, gain, link, most)
        TO MAXIMIZE SUM(gain * x) CONSTRAINT SUM(link * x) <= 0, x <= most
        WITH variables = 'x(k)', var_type = NonNegativeIntegers""")
    assert [row["x"] for row in rows] == [10, 1] and db.events.notices == "The objective is 7."


def test_what_is_ignored_is_said(db):
    rows = db.rows(f"""SELECT *, 0 AS x {ROUTES} TO MAXIMIZE SUM(x) CONSTRAINT SUM(x) <= demand GROUP BY shop
        WITH variables = 'x(depot, shop)', var_type = NonNegativeIntegers, data.enable_slice = true,
        worker.num = 4, solver.second = 3 USING glpk""")
    assert sum(row["x"] for row in rows) == 25 + 20
    for text in (
        "data.enable_slice has no effect", "worker.num has no effect", "mean solver.seconds?",
        "in the place of glpk", "x is not read",
    ):  # fmt: skip
        assert text in db.events.notices


def test_a_time_limit_gives_the_best_so_far(db):
    row = db.row(f"{HARD}, solver.seconds = 1 INTO split")
    assert row["objective"] > 0 and not row["optimal"] and "not proven optimal" in db.events.notices
    assert "No solution was found within" in db.error(f"{HARD}, solver.seconds = 1e-9")


def test_ctrl_c_stops_the_solver(db, monkeypatch):
    main, workers = threading.get_ident(), []

    def listener(event):
        if event == events.Started("Solving"):
            workers.append(db._worker._process._child.pid)
            threading.Timer(0.3, signal.pthread_kill, (main, signal.SIGINT)).start()

    monkeypatch.setattr(db, "listener", listener)
    with pytest.raises(KeyboardInterrupt):
        db.sql(f"{HARD} INTO stopped")
    assert not is_running(workers[0]) and "stopped" in db.error("FROM stopped")


def test_a_compiled_program_can_be_edited(db, tmp_path):
    (program,) = db.compile(bake("MAXIMIZE SUM(x) CONSTRAINT x <= most"), tmp_path)
    program.write_text(program.read_text().replace("x <= most", "x <= most + hours"))
    done = subprocess.run([sys.executable, program], capture_output=True, text=True)
    assert done.stdout == "objective: 19.0, optimal: True\n", done.stderr
    assert pq.read_table(program.with_name("output.parquet"))["x"].to_pylist() == [12, 7]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT 1 AS maximize, run, minimize cmd FROM t WHERE a = 'TO MAXIMIZE x' -- TO RUN",
        "SELECT * FROM t WHERE a SIMILAR TO run",
        "SELECT INTERVAL '1:2' HOUR TO MINUTE",
        "ALTER TABLE t RENAME TO maximize",
        "GRANT SELECT ON t TO run",
    ],
)
def test_plain_sql_may_hold_these_words(sql):
    assert [type(each) for each in parse(sql, dialect="postgres")] == [syntax.Sql]


@pytest.mark.parametrize(
    ("weight", "count", "rule", "picked"),
    [
        ("0.1::FLOAT", 10, "= 1", 10),
        ("0.1::FLOAT", 25, "= 1", 10),
        ("0.3::FLOAT", 20, "<= 3", 10),
        ("19.99::FLOAT", 200, "= 1999", 100),
        ("(1 / 3)::FLOAT", 3, "= 1", 3),
        ("(1 / 7)::FLOAT", 7, "= 1", 7),
        ("(1 / 7)::FLOAT", 20, "= 1", 7),
        ("0.1::FLOAT::DOUBLE", 10, "= 1", 10),
    ],
)
def test_the_rounding_of_a_float_breaks_no_rule(db, weight, count, rule, picked):
    rows = db.rows(f"""SELECT i, {weight} AS w FROM range({count}) t(i) TO MAXIMIZE SUM(x)
        CONSTRAINT SUM(w * x) {rule} WITH variables = 'x(i)', var_type = Binary""")
    assert sum(row["x"] for row in rows) == picked


@pytest.mark.parametrize("kind", ["DOUBLE", "FLOAT"])
def test_limits_that_differ_only_by_rounding_are_one_limit(db, kind):
    def statement(limit):
        return f"""SELECT i, {limit} AS most FROM range(1, 60) t(i) TO MAXIMIZE SUM(x)
            CONSTRAINT SUM(x) <= most WITH variables = 'x(i)', var_type = NonNegativeReals"""

    rows = db.rows(statement(f"100::{kind} / i::{kind} * i::{kind}"))
    assert sum(row["x"] for row in rows) == pytest.approx(100)
    for limit in (f"(100 + i % 2 / 100)::{kind}", "10000000000000 + i % 2"):
        assert "must be one number" in db.error(statement(limit))


def test_help_has_the_grammar_and_the_options():
    text = "\n".join(help_lines("TO MINIMIZE"))
    assert all(each in text for each in ("CONSTRAINT", "GROUP BY", "solver.seconds", "Binary"))


def test_the_example_keeps_within_the_stock(db):
    short = db.rows((ROOT / "examples/allocate.sql").read_text())
    assert all(row["offered"] <= row["stock"] < row["wanted"] for row in short)
    assert db.value("SELECT max(n) FROM (SELECT sum(pick) AS n FROM offers GROUP BY user_id)") == 3


def test_an_integer_beyond_a_bigint_is_refused(db):
    assert (
        "too large for a BIGINT"
        in db.error("""SELECT 1 AS k TO MAXIMIZE SUM(x)
        CONSTRAINT SUM(x) <= 1e19 WITH variables = 'x(k)', var_type = 'NonNegativeIntegers' INTO huge""")
    )
