import duckdb
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sqlrec import Error
from sqlrec.language.parser import parse
from support import underlined

TEXT = st.text(st.sampled_from("ab'\"\\`;-/*{}$%: \n点"), max_size=12)


def filled(text, **variables):
    (statement,) = parse(text, variables)
    return statement.source.text


@pytest.mark.parametrize(
    ("text", "value", "expected"),
    [
        ("SELECT {{x}}", 1.5, "SELECT 1.5"),
        ("SELECT {{x}}", "-3", "SELECT -3"),
        ("SELECT 1-{{x}}", -3, "SELECT 1- -3"),
        ("FROM {{x}}", "logs.day_1", "FROM logs.day_1"),
        ("FROM t_{{x}}", 20260131, "FROM t_20260131"),
        ("SELECT {{x}}", "2026-01-31", "SELECT '2026-01-31'"),
        ("SELECT {{x}}", "1; DROP TABLE t", "SELECT '1; DROP TABLE t'"),
        ("SELECT 'a {{x}}'", "O'Neil", "SELECT 'a O''Neil'"),
        ('SELECT "{{x}}"', 'a"b', 'SELECT "a""b"'),
        ("SELECT '{{x}}'", "{{x}}{{y}}", "SELECT '{{x}}{{y}}'"),
        ("SELECT '{{1,2},{3}}', {'k': 1} /* {{y}} */, 2", 0, None),
        ("FROM t TO PREDICT p USING m@{{x}}", 3, "FROM t TO PREDICT p USING m@3"),
    ],
)
def test_substitution(text, value, expected):
    assert filled(text, x=value) == (expected or text)


def test_an_unset_variable_is_an_error():
    with pytest.raises(Error, match="Did you mean day") as caught:
        parse("SELECT 1;\nSELECT '{{dya}}'", {"day": 1})
    assert (caught.value.line, underlined(caught.value)) == (2, "{{dya}}")


def test_a_value_cannot_end_a_dollar_string():
    with pytest.raises(Error, match="would end"):
        parse("SELECT $${{x}}$$", {"x": "a$$; DROP TABLE t; --"})


@given(TEXT)
def test_the_database_gets_any_value_as_text(value):
    query = filled("SELECT '{{x}}', E'{{x}}', {{y}}", x=value, y=f" {value}")
    assert duckdb.sql(query).fetchall() == [(value, value, f" {value}")]


@given(TEXT)
def test_an_option_gets_any_value_as_text(value):
    script = """FROM t TO TRAIN m WITH a = '{{x}}', validation.select = "SELECT '{{x}}'" INTO m"""
    plain, query = (option.value.text for option in parse(script, {"x": value})[0].options)
    assert plain == value
    assert duckdb.sql(query).fetchall() == [(value,)]
