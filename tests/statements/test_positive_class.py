from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import sqlrec
from http_server import serving
from sqlrec.compiler.positive_class import with_earlier_positives, with_updated_positive_by
from sqlrec_runtime.data.labels import encode_label
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.columns import Label
from sqlrec_runtime.spec.values.label_values import (
    evident_positive,
    guessed_positive,
    require_known_positive,
)

# Items 0 to 7 are watched, and 8 and 9 abandoned.
VIEWS = """CREATE TABLE views AS
SELECT n // 4 AS user_id, n % 10 AS item_id, if(item_id < 8, 'watched', 'abandoned') AS outcome
FROM range(400) t(n)"""
SIDES = "COLUMN user_id FOR user COLUMN item_id FOR item"
TREES = "TO TRAIN xgboost.gbtree WITH train.num_boost_round = 5"
ITEMS = "FROM (SELECT DISTINCT item_id FROM views)"
ADVICE = "train.positive_label = 'watched', or 'abandoned'"


@pytest.fixture(scope="module")
def db(shared_db):
    shared_db.sql(f"""{VIEWS};
        FROM views {TREES} LABEL outcome INTO guessed;
        FROM views {TREES}, train.positive_label = watched LABEL outcome INTO told;
        FROM views TO TRAIN Popular WITH train.positive_label = watched {SIDES}
            LABEL outcome INTO popular""")
    return shared_db


@pytest.mark.parametrize(
    ("positive", "negative"),
    [
        ("1.0", "0.0"),
        ("1.00", "-1.00"),
        ("10", "9"),
        ("2", "1"),
        (" 1e0", ".5"),
        ("Yes", "maybe"),
        ("TRUE ", "0.0"),
        ("click", "view"),
        ("like", "dislike"),
        ("buy", ""),
        ("watched", "not watched"),
        ("purchased", "no"),
        ("purchase", "none"),
        ("purchase", "view"),
        ("click", "noclick"),
        ("converted", "not_converted"),
        (True, False),
        (0.5, -2.0),
    ],
)
def test_values_that_say_which_is_positive(positive, negative):
    assert evident_positive([positive, negative]) == positive
    assert evident_positive([negative, positive]) == positive


@pytest.mark.parametrize(
    "words",
    [
        "watched abandoned",
        "purchase return",
        "click purchase",
        "skip dislike",
        "none return",
        "F M",
    ],
)
def test_words_that_do_not(words):
    assert evident_positive(words.split()) is None


@pytest.mark.parametrize(
    ("word", "denial"),
    [
        ("skipped", "not skipped"),
        ("return", "no return"),
        ("refund", "no refund"),
        ("churned", "not_churned"),
    ],
)
def test_a_word_beside_its_denial_is_only_a_guess(word, denial):
    assert evident_positive([word, denial]) is None
    assert guessed_positive({word: 90, denial: 10}) == word
    assert guessed_positive({denial: 90, word: 10}) == word


@pytest.mark.parametrize(
    ("classes", "advice"), [(["no", "rented"], "rented"), (["no refund", "refund"], "no refund")]
)
def test_the_likelier_word_is_suggested_first(classes, advice):
    with pytest.raises(Error, match=f"train.positive_label = '{advice}'"):
        require_known_positive(Label("y", "binary", classes, positive_by="guess"), "rank", "Add")


@pytest.mark.parametrize("classes", [[False, True], ["0.0", "1.0"], ["no", "Yes"], [0, 1]])
def test_a_label_is_read_in_any_spelling(classes):
    label = Label("y", "binary", classes)
    for values in (
        [True, False, None],
        ["yes ", "FALSE", None],
        ["1.00", "-0", None],
        [1.0, 0.0, float("nan")],
        [Decimal("1.0"), Decimal("0.0"), None],
        [b"1", b"0", None],
    ):
        np.testing.assert_array_equal(encode_label(label, pa.array(values)), [1, 0, np.nan])


def test_numbers_as_text_are_classes_as_numbers_are(db):
    rows = "SELECT user_id, item_id, if(item_id < 8, '1.0', '0.0') AS y FROM views"
    db.sql(f"{rows} {TREES} LABEL y INTO texts")
    assert db.load("texts").metadata.label.classes == ["0.0", "1.0"]
    db.sql(f"{rows} TO TRAIN Popular {SIDES} LABEL y INTO liked")
    assert db.load("liked").recommend(k=1)[0]["item"] < 8
    db.sql(f"{rows} {TREES}, train.positive_label = 0 LABEL y INTO zeros")
    assert db.load("zeros").metadata.label.classes == ["1.0", "0.0"]


def test_an_older_models_guess_is_not_taken_on_trust():
    upside_down = Label("y", "binary", ["1.0", "0.0"])
    label = with_earlier_positives(Label("y", "binary", ["0.0", "1.0"]), [upside_down])
    assert label.classes == ["0.0", "1.0"]
    assert with_updated_positive_by(upside_down, None).positive_by == "guess"
    tower = Label("y", "retrieval", ["watched", "abandoned"])
    assert with_updated_positive_by(tower, None).positive_by == "guess"
    assert with_updated_positive_by(tower, "abandoned").positive_by == "option"


@pytest.mark.parametrize(
    "model", ["ItemKNN", "Recommender", "TwoTower", "DeepFM WITH train.negatives = 2"]
)
def test_no_events_are_chosen_by_a_guess(db, model):
    assert ADVICE in db.error(f"FROM views TO TRAIN {model} {SIDES} LABEL outcome INTO m")


@pytest.mark.parametrize(
    "statement",
    [
        f"SELECT 1 AS user_id TO RECOMMEND 3 {ITEMS} USING guessed",
        "SELECT 1 AS user_id TO RECOMMEND 3 USING popular THEN guessed",
        "FROM views TO EVALUATE popular THEN guessed",
        "FROM views TO EVALUATE guessed WITH validation.metrics = ndcg@3, validation.group = user_id",
        "FROM views TO PROMOTE guessed AS a WITH promote.metric = recall@3, validation.group = user_id",
    ],
)
def test_no_statement_orders_by_a_guess(db, statement):
    assert ADVICE in db.error(statement)


def test_python_does_not_order_by_a_guess(db):
    with pytest.raises(sqlrec.Error, match=ADVICE):
        db.load("popular").recommend(1, then="guessed")
    with pytest.raises(sqlrec.Error, match=ADVICE):
        db.load("guessed").recommend(1, items=[1, 9])


def test_the_server_does_not_order_by_a_guess(db):
    with serving(db, "popular", "guessed") as server:
        for reply in (
            server.post("popular:recommend", user=1, then="guessed"),
            server.post("guessed:recommend", user=1, items=[1, 9]),
        ):
            assert reply.status_code == 422 and "train.positive_label" in reply.text
        assert server.ask("guessed:predict", instances=[{"user_id": 1, "item_id": 9}])


def test_a_stated_class_orders_lists(db):
    rows = db.rows(f"SELECT 1 AS user_id TO RECOMMEND 8 {ITEMS} USING told")
    assert {row["item_id"] for row in rows} == set(range(8))
    assert {each["item"] for each in db.load("popular").recommend(k=8)} == set(range(8))


def test_a_classifier_needs_no_positive_class_and_says_whose_probability_it_gives(db):
    row = db.row("SELECT 1 AS user_id, 9 AS item_id TO PREDICT p USING guessed")
    assert row["p"] == "abandoned" and row["p_probability"] > 0.5
    assert "that of outcome being 'abandoned'" in db.events.notices
    row = db.row("FROM views TO EVALUATE guessed WITH validation.group = user_id")
    assert row["gauc"] == 1 and "ndcg@10" not in row


def test_later_versions_keep_what_is_known_of_the_positive_class(db):
    def trained(clauses):
        name = db.row(f"FROM views {TREES}{clauses}")["model"]
        label = db.load(name).metadata.label
        return label.classes[1], label.positive_by

    assert trained(" LABEL outcome USING guessed INTO a") == ("abandoned", "guess")
    assert trained(" LABEL outcome USING told INTO b") == ("watched", "option")
    assert trained(" LABEL outcome INTO b") == ("watched", "option")
    confirmed = ", train.positive_label = abandoned LABEL outcome USING guessed INTO c"
    assert trained(confirmed) == ("abandoned", "option")
    for option in (
        "train.positive_label = watched",
        "model.label_vocabulary = [abandoned, watched]",
    ):
        assert "keeps them" in db.error(f"FROM views {TREES}, {option} USING guessed INTO d")


def test_of_several_labels_the_option_goes_to_those_that_hold_it(db):
    (program,) = db.compile(
        """SELECT *, item_id % 2 = 0 AS liked, item_id / 7 AS minutes FROM views
        TO TRAIN MMoE WITH train.positive_label = watched LABEL liked, outcome, minutes INTO m""",
        "programs",
    )
    assert '["abandoned", "watched"], positive_by="option"' in program.read_text()


def test_a_positive_class_without_a_label_is_refused(db):
    statement = f"FROM views TO TRAIN Popular WITH train.positive_label = watched {SIDES} INTO m"
    assert "Add LABEL" in db.error(statement)
