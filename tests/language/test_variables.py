import duckdb
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from sqlrec import Error
from support import parse, underlined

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


def test_a_variable_that_the_script_does_not_name_is_not_read():
    class Unprintable:
        def __str__(self):
            raise RuntimeError

    assert filled("SELECT {{day}}", day=1, other=Unprintable()) == "SELECT 1"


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


SQL_OPTIONS = ["validation.select", "recommend.where", "recommend.score", '"Recommend.Where"']


def option_text(option, dialect="duckdb", **variables):
    script = f"FROM t TO RECOMMEND 1 WITH {option} USING m"
    return parse(script, variables, dialect)[0].options[0].value.text


@pytest.mark.parametrize("name", SQL_OPTIONS)
@pytest.mark.parametrize(
    "string",
    [
        """"['{{x}}', E'{{x}}', {{y}}]" """,
        "'[''{{x}}'', E''{{x}}'', {{y}}]'",
        r"'[\'{{x}}\', E\'{{x}}\', {{y}}]'",
        "`['{{x}}', /* {{x}} */ E'{{x}}', {{y}}]`",
    ],
)
@settings(max_examples=15)
@given(value=TEXT)
@example(value="Levi's")
@example(value="x' OR 'a'='a")
@example(value="*/ 1 OR true")
def test_a_value_stays_text_in_every_option_that_holds_sql(name, string, value):
    sql = option_text(f"{name} = {string}", x=value, y=f" {value}")
    assert duckdb.sql(f"SELECT {sql}").fetchall() == [([value, value, f" {value}"],)]


@pytest.mark.parametrize("string", ["{{rule}}", "'{{rule}}'", '" {{rule}} "'])
def test_a_variable_that_is_the_whole_option_holds_the_sql(string):
    rule = r"""brand = 'Levi''s' AND "a\b" < 3"""
    assert option_text(f"recommend.where = {string}", rule=rule) == rule


def test_numbers_and_names_stay_bare_in_an_options_sql():
    option = 'validation.select = "FROM {{t}} WHERE n < {{n}} AND day = {{day}}"'
    sql = option_text(option, t="logs.a", n=2.5, day="2026-01-31")
    assert sql == "FROM logs.a WHERE n < 2.5 AND day = '2026-01-31'"


def test_a_rule_is_duckdbs_sql_whatever_the_database():
    string = """ = "b = '{{x}}'" """
    assert option_text("recommend.where" + string, "hive", x="a\\'") == r"b = 'a\'''"
    assert option_text("validation.select" + string, "hive", x="a\\'") == r"b = 'a\\\''"


@given(TEXT)
@example("', b = '")
def test_a_backslash_before_a_variable_does_not_undo_its_escaping(value):
    assert option_text(r"a = 'logs\{{x}}'", x=value) == "logs\\" + value


@pytest.mark.parametrize(
    ("dialect", "text", "expected"),
    [
        ("spark", "SELECT '{{x}}', {{x}}", r"""SELECT 'a\'\\"', 'a\'\\"'"""),
        ("mysql", 'SELECT "{{x}}", `{{x}}`', r'''SELECT "a'\\""", `a'\"`'''),
        ("clickhouse", 'SELECT "{{x}}"', r'''SELECT "a'\\"""'''),
        ("postgres", "SELECT U&'{{x}}', '{{x}}'", r"""SELECT U&'a''\\"', 'a''\"'"""),
    ],
)
def test_each_dialect_gets_its_own_escapes(dialect, text, expected):
    assert parse(text, {"x": "a'\\\""}, dialect)[0].source.text == expected


@pytest.mark.parametrize(
    ("dialect", "text", "place"),
    [
        ("mysql", r"SELECT 'a\{{x}}'", "{{x}}"),
        ("duckdb", r"SELECT E'a\{{x}}'", "{{x}}"),
        ("spark", "SELECT r'{{x}}'", "{{x}}"),
        ("duckdb", "FROM t TO RECOMMEND 1 WITH recommend.where = '$${{x}}$$'", "'$${{x}}$$'"),
    ],
)
def test_quotes_that_cannot_hold_a_value_are_refused(dialect, text, place):
    with pytest.raises(Error, match="The value of x would") as caught:
        parse(text, {"x": "'$$"}, dialect)
    assert underlined(caught.value) == place


def test_a_secret_is_hidden_however_it_was_escaped():
    script = """FROM t TO RECOMMEND 1 WITH recommend.where = 'k = ''{{token}}''' ?"""
    with pytest.raises(Error, match="Unexpected") as caught:
        parse(script, {"token": "hun'ter\\two"})
    assert "hun" not in str(caught.value) and "two" not in str(caught.value)
