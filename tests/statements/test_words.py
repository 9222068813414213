"""TEXT(column), and an item's text that is read as words without being asked."""

import pyarrow as pa
import pytest

from saved_models import call_saved_model
from sqlrec_runtime.data.lists import weighted_items
from sqlrec_runtime.spec.columns import Ids
from support import QUICK

REVIEWS = """CREATE TABLE reviews AS SELECT n % 2 = 0 AS liked, CASE n % 4
    WHEN 0 THEN 'A GREAT kettle, no. ' || n WHEN 1 THEN 'a bad kettle (no. ' || n || ')'
    WHEN 2 THEN '第' || n || '个水壶很好' ELSE '第' || n || '个水壶很差' END AS review
FROM range(2000) t(n)"""


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("T-Light HOLDER, 2x!", {"t", "light", "holder", "2x"}),
        ("Crème BRÛLÉE чайник", {"crème", "brûlée", "чайник"}),
        ("iPhone手机壳。红", {"iphone", "手", "机", "壳", "手机", "机壳", "红"}),
        ("コーヒー", {"コ", "ー", "ヒ", "コー", "ーヒ", "ヒー"}),
        ("हिन्दी किताब", {"हिन्दी", "किताब"}),
        ("[a, 'b']", {"a", "b"}),
        (" ?! ", set()),
        (None, {None}),
    ],
)
def test_words(text, words):
    lists = weighted_items(pa.array([text], pa.string()), Ids("c", pooled=True, words=True))
    assert set(lists.items.to_pylist()) == words


@pytest.mark.parametrize("model", ["LinearClassifier", "xgboost.gbtree"])
def test_a_model_of_rows_learns_from_words(db, model):
    db.sql(f"{REVIEWS}; FROM reviews TO TRAIN {model} COLUMN TEXT(review) LABEL liked INTO m")
    texts = ["Great!", "simply bad", "这个很好用", "很差啊"]
    output = "WITH predict.output = probability"
    rows = db.rows(f"SELECT unnest({texts}) AS review TO PREDICT p {output} USING m")
    scores = [row["p"] for row in rows]
    assert scores[0] > scores[1] + 0.1 and scores[2] > scores[3] + 0.1
    assert db.load().predict([{"review": each} for each in texts], "probability") == pytest.approx(
        scores, abs=1e-6
    )


def test_a_saved_model_cuts_the_same_words(db):
    db.sql(
        f"{REVIEWS}; FROM reviews TO TRAIN DeepFM WITH {QUICK} COLUMN TEXT(review) LABEL liked INTO m"
    )
    rows = [
        {"review": each} for each in ("GREAT,kettle!", "水壶很差 bad", "[a]", "Ünknown", "", None)
    ]
    served = call_saved_model(db.row("EXPORT MODEL m TO 'out'")["path"], rows)["prediction"]
    assert served == pytest.approx(db.load().predict(rows), abs=1e-5)


def test_text_takes_only_text(db):
    db.sql(REVIEWS)
    error = db.error(
        "SELECT *, 1 AS n FROM reviews TO TRAIN DeepFM COLUMN TEXT(n) LABEL liked INTO m"
    )
    assert "TEXT reads the words of a text, and n is INTEGER" in error


@pytest.mark.parametrize(
    ("column", "kind"),
    [
        ("'A fine mug, no. ' || i", "text"),
        ("'陶瓷杯子' || i", "text"),
        ("'Keeps your coffee warm for hours; fits every cup holder in car ' || i", "text"),
        ("['Home and garden', 'Food and drink'][1 + i % 2]", "category"),
        ("'https://example.com/' || i || '.jpg'", "category"),
        ("'Film Noir|Science Fiction|g' || i", "list"),
        ("'t' || i || ' t' || (i + 1)", "category"),
    ],
)
def test_which_item_columns_are_free_text(db, column, kind):
    query = f"SELECT u, i, {column} AS c FROM range(3) a(u), range(60) b(i) WHERE (u + i) % 2 = 0"
    db.sql(f"{query} TO TRAIN Popular COLUMN u FOR user COLUMN i, c FOR item INTO m")
    assert db.features()["c"]["kind"] == kind
