import random
import re

import pytest

import sqlrec
from sqlrec.language import splitter, syntax
from sqlrec.session import load_verbs
from sqlrec.verbs.evaluate import Evaluate
from sqlrec.verbs.show import ShowModels
from support import parse


@pytest.mark.parametrize(
    "text",
    [
        "SELECT * FROM t WHERE q = 'a; TO TRAIN b' -- it's;\n AND x",
        "SELECT \"to train\", $$ ; TO TRAIN $$, E'\\'; TO TRAIN' /* ; TO TRAIN */ FROM t",
        "SELECT t.to train FROM t",
        "SELECT a SIMILAR TO train FROM t",
        "SELECT INTERVAL '1' DAY TO MINUTE",
        "SELECT (SELECT 1 TO TRAIN x)",
        "ALTER TABLE t RENAME TO train",
        "GRANT SELECT ON t TO train",
        "SET search_path TO train",
        "COPY t TO train",
        "SHOW train",
        "SHOW TABLES",
        "EXPLAIN SELECT 1",
        "DROP TABLE model",
        "CREATE TRIGGER x AFTER INSERT ON t BEGIN SELECT CASE WHEN 1 THEN 2 END; SELECT 2; END",
        "CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT 1; SELECT 2; END",
        "CREATE PROCEDURE p() BEGIN IF a THEN SELECT 1; END IF; SELECT 2; END",
    ],
)
def test_ordinary_sql_stays_one_untouched_statement(text):
    assert parse(f"{text}; SELECT 2") == [
        syntax.Sql(syntax.Query(text)),
        syntax.Sql(syntax.Query("SELECT 2")),
    ]


def test_a_comment_at_the_end_is_no_statement():
    assert len(parse("SELECT * FROM t WHERE q = 'a; TO TRAIN b' -- it's;")) == 1
    assert parse(";; -- nothing\n/* at all */") == []


@pytest.mark.parametrize(
    "query",
    [
        "WITH a AS (SELECT 1)\n\tSELECT  '%', ':x', '\\', '\"\"\"' -- why\nFROM a",
        "(SELECT 1) UNION ALL (SELECT 2)",
        "FROM 'file.parquet'",
        "SELECT {'k': [1, 2]} ORDER BY 1",
    ],
)
def test_the_query_is_kept_byte_for_byte(query):
    assert parse(f"-- first\n{query} TO\n/* gap */ PREDICT p USING m")[0].query.text == query


def test_clauses_that_are_not_sql_do_not_upset_the_next_statement():
    script = r"""FROM t TO EVALUATE m WITH a = "x\"y;", b = 'it\'s'; SELECT ';'; SHOW MODELS"""
    assert [type(each) for each in parse(script)] == [
        Evaluate,
        syntax.Sql,
        ShowModels,
    ]


def test_byte_order_mark_and_crlf():
    first, second = parse("\ufeffSELECT 1;\r\nFROM t\r\nTO EVALUATE m\r\n")
    assert (first.query.text, second.model.text, second.source.line) == ("SELECT 1", "m", 2)


def test_each_dialect_has_its_own_strings():
    assert len(parse(r"SELECT 'a\'; SELECT 2 -- '", dialect="duckdb")) == 2
    assert len(parse(r"SELECT 'a\'; SELECT 2 -- '", dialect="mysql")) == 1


@pytest.mark.parametrize("dialect", ["duckdb", "postgres", "mysql", "sqlite"])
def test_a_long_insert_is_split_without_the_tokenizer(dialect, monkeypatch):
    monkeypatch.setattr(splitter, "sql_tokens", None)
    insert = "INSERT INTO t VALUES " + ", ".join(["(-1.5, 'it''s; TO TRAIN', NULL)"] * 50_000)
    statements = parse(f"-- a dump\n{insert} /* end */;\nSELECT 1", None, dialect)
    assert [each.query.text for each in statements] == [insert, "SELECT 1"]


@pytest.mark.parametrize("dialect", ["duckdb", "postgres", "mysql", "sqlite"])
def test_the_quick_way_splits_as_the_tokenizer_does(dialect, monkeypatch):
    def pieces(script):
        try:
            return list(splitter.split(script, dialect, load_verbs))
        except splitter.UnfinishedError:
            return None

    parts = [*";;'\"`[]\\$#-/*() \n", "--", "-- ", "/*", "*/", "a", "E", "1", "'x'", "SELECT "]
    chance = random.Random(0)
    scripts = ["SELECT " + "".join(chance.choices(parts, k=7)) for _ in range(3000)]
    quick = list(map(pieces, scripts))
    monkeypatch.setattr(splitter, "_plain_sql", lambda _: re.compile("(?!)"))
    for script, found in zip(scripts, quick, strict=True):
        assert pieces(script) == found, script


def test_a_clause_past_the_limit_is_refused_before_it_is_tokenized(monkeypatch):
    monkeypatch.setattr(splitter, "scan", None)
    with pytest.raises(sqlrec.Error, match="longer than the limit"):
        parse(f"SELECT 1 TO TRAIN DeepFM WITH a = [{'1,' * 2_000_000}1] INTO m")
