from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from sqlrec import Error
from sqlrec.compiler.render import literal
from sqlrec.language import syntax
from sqlrec.language.lexer import escape
from support import parse

WORDS = r"""SELECT FROM t TO TRAIN PREDICT EVALUATE EXPLAIN RECOMMEND PROMOTE DeepFM WITH COLUMN LABEL
    FOR USING IF EXISTS INTO EXCEPT AS SHOW MODELS VERSIONS EMBEDDINGS ALTER DROP EXPORT MODEL SET
    ALIAS CREATE TRIGGER BEGIN END EMBEDDING( CATEGORY_HASH( DENSE( SPARSE( train.epoch min_count
    model.hidden_units validation.metrics model.optimizer none true m@1 1 -1 .5 1e999 0x = , ; . * (
    ) [ ] ' " ` \ -- /* */ /*+ $$ $a$ E' x' {{v}} {{w}} { } {# 'a' "" 点"""
OF_FORMULAS = "x a SUM( ( ) + - * / <= = < , 1 .5e 'a' `a` GROUP BY --"
PIECES = st.sampled_from(WORDS.split())
OPENINGS = st.sampled_from(
    [
        "",
        "FROM t TO TRAIN DeepFM WITH ",
        "FROM t TO TRAIN DeepFM LABEL y COLUMN ",
        "FROM t TO PREDICT ",
        "FROM t TO RUN local CMD 'binning.py', ",
        "FROM t TO RECOMMEND 3 FROM (",
    ]
)
SOUP = st.lists(
    st.tuples(PIECES | st.text(max_size=3), st.sampled_from(["", " ", " ", "\n"])), max_size=16
)
ARGUMENTS = st.recursive(
    st.sampled_from(["a", "*", "'b'", "0", "3", "1e999", "-2.5", "none", "true", "mean", "''"]),
    lambda inner: st.builds(
        lambda opener, items: opener[0] + ", ".join(items) + opener[1],
        st.sampled_from(
            [("[", "]"), ("EMBEDDING(", ", dim = 2)")]
            + [
                (f"{f}(", ")")
                for f in ("EMBEDDING", "CATEGORY", "CATEGORY_HASH", "DENSE", "SPARSE")
            ]
        ),
        st.lists(inner, max_size=4),
    ),
    max_leaves=8,
)


def parse_and_check(text, dialect="duckdb"):
    """Anything but a tree or our own error fails the test."""
    with suppress(Error):
        for statement in parse(text, {"v": "a'\\\"b"}, dialect):
            assert isinstance(statement, syntax.Sql) or isinstance(statement.check(), list)


@settings(max_examples=300)
@given(st.text(st.characters()))
def test_any_text_gives_a_tree_or_our_error(text):
    parse_and_check(text)


@settings(max_examples=1500)
@given(
    OPENINGS, SOUP, st.sampled_from(["", " INTO m"]), st.sampled_from(["duckdb", "mysql", "sqlite"])
)
def test_any_jumble_of_the_language_gives_a_tree_or_our_error(opening, soup, ending, dialect):
    parse_and_check(opening + "".join(word + gap for word, gap in soup) + ending, dialect)


@settings(max_examples=400)
@given(ARGUMENTS, st.sampled_from(["COLUMN", "WITH model.hidden_units =", "WITH train.ignore ="]))
def test_any_arguments_give_a_tree_or_our_error(arguments, clause):
    parse_and_check(f"FROM t TO TRAIN DeepFM {clause} {arguments} LABEL y INTO m")


@settings(max_examples=300)
@given(st.lists(st.sampled_from(OF_FORMULAS.split())))
def test_any_formula_gives_a_tree_or_our_error(words):
    parse_and_check(f"""FROM t TO MINIMIZE SUM(x) CONSTRAINT {" ".join(words)}
        WITH variables = 'x(a)', var_type = Reals""")


@given(st.text(st.characters(codec="utf-8", min_codepoint=1)), st.sampled_from("'\"`"))
def test_any_name_survives_quoting(name, quote):
    text = f"FROM t TO EVALUATE m LABEL {quote}{escape(name, quote)}{quote}"
    if "{{" not in name:
        assert parse(text)[0].label.text == name


@given(st.text(st.characters()))
def test_any_text_enters_a_program_as_itself(text):
    assert eval(literal({text: [text]})) == {text: [text]}
    assert literal(text).isprintable()
