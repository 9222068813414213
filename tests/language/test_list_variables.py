"""A variable that holds a list matches exactly its items, or is refused."""

import sqlite3
from contextlib import closing
from datetime import date

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sqlrec import Error
from sqlrec.language.variables import fill_sql
from support import parse

ITEMS = """(SELECT 1 AS id, 'Nike' AS brand UNION ALL SELECT 2, 'Nike Kids'
    UNION ALL SELECT 3, 'Levi''s' UNION ALL SELECT 4, '007')"""


def matching(condition, value, dialect="duckdb"):
    query = fill_sql(f"SELECT id FROM {ITEMS} WHERE {condition}", {"b": value}, dialect)
    with closing(duckdb.connect() if dialect == "duckdb" else sqlite3.connect(":memory:")) as db:
        return {row[0] for row in db.execute(query).fetchall()}


@pytest.mark.parametrize("dialect", ["duckdb", "sqlite"])
@pytest.mark.parametrize(
    ("column", "value", "expected"),
    [
        ("brand", ["Nike Kids"], {2}),
        ("brand", ("Nike", "Levi's"), {1, 3}),
        ("brand", {"007"}, {4}),
        ("brand", pd.Series(["Nike", "007"]), {1, 4}),
        ("brand", pa.array(["007"]), {4}),
        ("brand", [], set()),
        ("brand", "'Nike','Levi''s'", {1, 3}),
        ("brand", "['Nike Kids']", {2}),
        ("brand", "('Nike',)", {1}),
        ("brand", "Nike Kids", {2}),
        ("id", [1, 2, 3], {1, 2, 3}),
        ("id", np.arange(2, 2000), {2, 3, 4}),
        ("id", "1, 4", {1, 4}),
        ("id", 3, {3}),
        ("(id, brand)", [(1, "Nike"), (2, "Nike")], {1}),
    ],
)
def test_in_matches_exactly_the_items(dialect, column, value, expected):
    for variable in ("{{b}}", "( {{b}} )"):
        assert matching(f"{column} in {variable}", value, dialect) == expected
        assert matching(f"{column} NOT IN {variable}", value, dialect) == {1, 2, 3, 4} - expected


@pytest.mark.parametrize(
    ("condition", "value", "expected"),
    [
        ("brand IN (trim('007'), {{b}})", "'Nike','Puma'", {1, 4}),
        ("list_contains([{{b}}], brand)", "'Nike','Puma'", {1}),
        ("list_contains({{b}}, brand)", ["Nike Kids", None], {2}),
        ("id IN {{b}}::INT[]", [1, 2], {1, 2}),
        ("id IN [n + 1 FOR n IN {{b}}]", [1, 2], {2, 3}),
        ("DATE '2026-01-01' + id IN {{b}}", [date(2026, 1, 3)], {2}),
        ("position(brand IN {{b}}) > 0", "Nike, Puma", {1}),
        ("brand IN (SELECT 'Nike' ORDER BY 1, len({{b}}))", "a, b", {1}),
        ("brand || ', Inc' IN ('{{b}}')", "Nike, Inc", {1}),
    ],
)
def test_other_places(condition, value, expected):
    assert matching(condition, value) == expected


@given(st.lists(st.text(st.sampled_from("a1'\"\\,()[] -"), max_size=6), min_size=1, max_size=3))
def test_any_item_stays_text(items):
    query = fill_sql("SELECT {{b}}, [{{b}}]", {"b": items}, "duckdb")
    assert duckdb.sql(query).fetchall() == [(items, items)]


def test_items_get_the_dialects_escapes():
    assert fill_sql("b IN {{b}}", {"b": ["a\\", 1.5]}, "mysql") == r"b IN ('a\\', 1.5)"
    assert fill_sql("b IN {{b}}", {"b": "'a''b'"}, "hive") == r"b IN ('a\'b')"


@pytest.mark.parametrize(
    ("dialect", "condition", "value", "complaint"),
    [
        ("duckdb", "b IN ({{b}})", "Nike,Puma", "one value or several"),
        ("duckdb", "b IN {{b}}", '["Nike"]', "one value or several"),
        ("duckdb", "b IN ({{b}})", "'a') OR ('a' = 'a'", "one value or several"),
        ("duckdb", "b IN ({{b}})", "SELECT b FROM banned", "one value or several"),
        ("mysql", "b IN ({{b}})", r"'a\', ') OR 1 -- '", "one value or several"),
        ("duckdb", "b NOT IN {{b}}", pd.Series([1, None]), "has a NULL"),
        ("duckdb", "b IN ('{{b}}')", ["Nike"], "cannot stand in quotes"),
        ("postgres", "b = {{b}}", ["Nike"], "is a list"),
        ("postgres", "b IN {{b}}", [], "empty list"),
    ],
)
def test_what_would_match_wrongly_is_refused(dialect, condition, value, complaint):
    with pytest.raises(Error, match=complaint):
        parse(f"SELECT 1 FROM t WHERE {condition}", {"b": value}, dialect)


def test_the_items_of_a_secret_are_hidden():
    script = 'FROM t TO RECOMMEND 1 WITH recommend.where = "k IN {{token}}" ?'
    with pytest.raises(Error, match="Unexpected") as caught:
        parse(script, {"token": ["hunter2", "hunter3"]})
    assert "hunter" not in str(caught.value)
