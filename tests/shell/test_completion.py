import duckdb
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.document import Document

from sqlrec.shell.console import Console
from sqlrec.shell.flags import Flags
from sqlrec.shell.repl.completion import SqlCompleter
from support import CLICKS, QUICK

TRAIN = "SELECT item, price * 2 AS doubled FROM clicks TO TRAIN DeepFM"


@pytest.fixture(scope="module")
def console(shared_db):
    shared_db.sql(f"""{CLICKS}; CREATE TABLE "my users"("order" INT, "click rate" INT, age INT);
        FROM clicks TO TRAIN DeepFM WITH {QUICK} LABEL clicked INTO ctr;
        ALTER MODEL ctr SET ALIAS prod""")
    settings = shared_db.settings
    with Console(Flags(settings.data_source, settings.models)) as console:
        yield console


def offered(console, text):
    before, _, after = text.partition("|")
    document, tab = Document(before + after, len(before)), CompleteEvent(completion_requested=True)
    return [each.text for each in SqlCompleter(console).get_completions(document, tab)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sel", ["select"]),
        ("SELECT 1; SELECT * FROM ", ["clicks", '"my users"']),
        ('SELECT * FROM "my', ['"my users"']),
        ("SELECT | FROM clicks", ["user_id", "item", "price", "clicked"]),
        ('SELECT u.| FROM clicks, "my users" AS u', ['u."order"', 'u."click rate"', "u.age"]),
        ("FROM clicks WHERE pr", ["price"]),
        ("FROM clicks WHERE item = 'pr", []),
        ("FROM clicks -- pr", []),
        ("FROM clicks TO TR", ["TRAIN"]),
        ("FROM clicks TO MAXIMIZE SUM(x * pr", ["price"]),
        ("FROM clicks TO MAXIMIZE SUM(x) ", ["CONSTRAINT", "WITH"]),
        ("FROM clicks TO MINIMIZE SUM(x) CONSTRAINT SUM(x) <= 1 GROUP BY us", ["user_id"]),
        ("FROM clicks TO MINIMIZE SUM(x) CONSTRAINT x = 1 WITH var", ["variables", "var_type"]),
        ("FROM clicks TO MINIMIZE SUM(x) WITH var_type = Bi", ["Binary"]),
        ("FROM clicks TO MINIMIZE SUM(x) WITH var_type = Binary USING ", ["highs", "glpk"]),
        ("FROM clicks TO RUN ", ["local CMD"]),
        ('FROM clicks TO RUN local CMD "ps', ['"psi.py"']),
        ("FROM clicks TO RUN local CMD 'psi.py' INTO a, cl", ["clicks"]),
        ("FROM clicks TO TRAIN dee", ["DeepFM", "DeepEmbeddingClusterModel"]),
        (f"{TRAIN} WITH hidd", ["model.hidden_units"]),
        (f"{TRAIN} WITH model.hidden_units = [1, 2], train.ep", ["train.epoch"]),
        (f"{TRAIN} WITH train.epoch = 1, train.ep", []),
        (f"{TRAIN} WITH model.optimizer = SGD, optimizer.n", ["optimizer.nesterov"]),
        (f"{TRAIN} WITH train.precision = ", ["auto", "float32", "bfloat16"]),
        (f"{TRAIN} WITH train.weight = ", ["item", "doubled"]),
        (f"{TRAIN} COLUMN EMB", ["EMBEDDING"]),
        (f"{TRAIN} COLUMN EMBEDDING(dou", ["doubled"]),
        (f"{TRAIN} COLUMN item FOR lin", ["linear_feature_columns"]),
        (f"{TRAIN} WITH train.negatives = 4 COLUMN item FOR ", ["user", "item", "time"]),
        ("FROM clicks TO RECOMMEND 3 ", ["SIMILAR", "FROM", "GIVEN", "EXCEPT", "WITH", "USING"]),
        ("FROM clicks TO RECOMMEND 3 USING ctr THEN ", ["ctr"]),
        (f"{TRAIN} LABEL ", ["item", "doubled"]),
        (f"{TRAIN} LABEL label ", ["USING", "INTO"]),
        ("FROM clicks TO PREDICT p WITH predict.o", ["predict.output"]),
        ("FROM clicks TO PREDICT p USING ", ["ctr"]),
        ("FROM clicks TO EVALUATE ctr@", ["ctr@prod", "ctr@1"]),
        ("SHOW FEATURES c", ["ctr"]),
        ("DROP MODEL IF EXISTS ", ["ctr"]),
        ("\\ti", ["\\timing"]),
        ("\\d cl", ["clicks"]),
    ],
)
def test_what_is_offered(console, text, expected):
    assert offered(console, text) == expected


WORDS = """TO TRAIN PREDICT RECOMMEND DeepFM WITH = , ( ) [ ; ' " \\d COLUMN FOR LABEL USING INTO
    FROM SHOW DROP MODEL clicks a.b @ |"""


@given(st.lists(st.sampled_from(WORDS.split()), max_size=9))
def test_no_text_breaks_it(console, words):
    assert all(text.isprintable() for text in offered(console, " ".join(words) + " "))


def test_it_does_not_wait_for_a_busy_database(console):
    with duckdb.connect(console.session.settings.data_source):
        assert offered(console, "FROM cl") == []
