"""What each column function compiles to, and that it learns what a plain column cannot."""

import pytest

from support import underlined

DATA = """CREATE OR REPLACE TABLE t AS
SELECT n % 5 AS a, 'b' || n % 7 AS b, sin(n) AS x, (n % 3) || ',' || (n % 4) AS ids,
       'k' || n % 3 || ':0.5;j:2' AS pairs, (n % 9) || ':1.5 11:2' AS svm, [n % 5, 1] AS past,
       MAP {'m': n % 4, 'k' || n % 3: 0.5} AS weights, [sin(n), cos(n)] AS v, n % 2 AS y
FROM range(300) t(n)"""


@pytest.fixture(scope="module")
def db(shared_db):
    shared_db.sql(DATA)
    return shared_db


COMPILED = {
    "DENSE(ids, [1, 2], COMMA, int)": 'Number("ids", size=2, delimiter=",")',
    "CATEGORY_ID(a, 5)": 'Embedding(Indexed("a", buckets=5), dim=16)',
    "CATEGORY_ID(b, 5)": 'Embedding(Category("b"), dim=16)',
    "SPARSE(ids, 4, COMMA)": 'Embedding(Indexed("ids", buckets=4, pooled=True, '
    'delimiter=",", quotes=True), dim=16)',
    "EMBEDDING(SPARSE(svm, 12), 2, sqrtn, zeros)": 'Embedding(Indexed("svm", buckets=12, pooled=True, '
    'delimiter=" ", pairs=":", quotes=True), dim=2, combiner="sqrtn", initializer="zeros")',
    'WEIGHTED_CATEGORY(CATEGORY_HASH(SPARSE(pairs, 9, ";", "string", ":", "float"), 9))': (
        'Embedding(Hashed("pairs", buckets=9, pooled=True, delimiter=";", pairs=":", quotes=True), dim=16)'
    ),
    "weights": 'Embedding(Category("weights", pooled=True, pairs=":"), dim=16)',
    "INDICATOR(BUCKET(x, [-.5, 0]))": 'Indicator(Bins("x", boundaries=[-0.5, 0.0]))',
    "BUCKET(DENSE(v, 2), count = 4)": 'Embedding(Bins("v", count=4, size=2), dim=16)',
    "CROSS([b, BUCKET(x, 0)], 50)": 'Embedding(Crossed([Category("b"), Bins("x", boundaries=[0.0])], '
    "buckets=50), dim=16)",
    "EMBEDDING(SEQ_CATEGORY_ID(ids, 4), 3, mean)": 'Embedding(Indexed("ids", buckets=4, pooled=True, '
    'delimiter=",", quotes=True), dim=3, combiner="mean", length=2)',
    "EMBEDDING(a, 4), SEQUENCE(past, 6, share = A)": 'Embedding(Category("past", pooled=True), dim=4, '
    'length=6, share="a")',
}


@pytest.mark.parametrize("entry", COMPILED)
def test_compiles_to(db, entry):
    (program,) = db.compile(f"FROM t TO TRAIN DeepFM COLUMN {entry} LABEL y INTO m", "out")
    assert COMPILED[entry] in program.read_text()


@pytest.mark.parametrize(
    "model", ["DeepFM", "LinearClassifier", "xgboost.gbtree", "xgboost.gblinear"]
)
def test_all_of_them_train_and_load_together(db, model):
    entries = ", ".join(entry for entry in COMPILED if "(a, 5)" not in entry)
    row = db.row(f"""FROM t TO TRAIN {model} WITH validation.select = 'FROM t', train.epoch = 1
        COLUMN {entries} LABEL y INTO m""")
    assert db.row("FROM t TO EVALUATE m")["loss"] == pytest.approx(row["loss"], rel=1e-4)
    assert row["auc"] > 0.99


def test_a_cross_lets_a_linear_model_learn_xor(db):
    query = "SELECT n % 2 = 0 AS a, n % 4 < 2 AS b, a != b AS y FROM range(400) t(n)"

    def accuracy(columns):
        db.sql(f"{query} TO TRAIN LinearClassifier WITH train.epoch = 5 {columns} LABEL y INTO m")
        return db.row(f"{query} TO EVALUATE m")["accuracy"]

    assert accuracy("") <= 0.75
    assert accuracy("COLUMN CROSS([a, b], 1000)") == 1


@pytest.mark.parametrize(
    ("entry", "place", "words"),
    [
        ("CATEGORY_ID(a, 3)", "a", "from 0 to 4"),
        ("BUCKET(x, [2, 1])", "[2, 1]", "rising"),
        ("CROSS([a], 5)", "[a]", "2 to 16"),
        ("CROSS([a, y], 5)", "y", "is the label"),
        ("EMBEDDING(INDICATOR(a))", "INDICATOR(a)", "cannot stand inside"),
        ("WEIGHTED_CATEGORY(a)", "a", "has no weights"),
        ("SPARSE(b, 3, COMMA, int)", "b", "not integers"),
        ("SEQUENCE(past, 3, share = x)", "past", "no category of this model"),
    ],
)
def test_refusals(db, entry, place, words):
    message = db.error(f"FROM t TO TRAIN DeepFM COLUMN {entry} LABEL y INTO m")
    assert words in message and underlined(message) == place
