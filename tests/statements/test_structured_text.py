"""Text that holds lists, weights or numbers is read as those, or refused."""

import pytest

LIBFFM = "'0:' || n % 7 || ':' || (n + 1) / 1000 || ' 1:' || n % 5 || ':1'"
HISTORY = "array_to_string(range(n, n + 1 + n % 3), '{}')"


def statement(text, column="f", name="f"):
    query = f"SELECT {text} AS {name}, n % 2 AS y FROM range(300) t(n)"
    return f"{query} TO TRAIN DeepFM COLUMN {column} LABEL y INTO m"


def compiled(db, *arguments):
    (program,) = db.compile(statement(*arguments), "out")
    return program.read_text()


def split(delimiter, pairs=None):
    weights = f', pairs="{pairs}"' if pairs else ""
    return f'Category("f", pooled=True, delimiter="{delimiter}"{weights}, quotes=True)'


@pytest.mark.parametrize(
    ("text", "column", "expected"),
    [
        (LIBFFM, "SPARSE(f)", split(" ", ":")),
        (LIBFFM, "SPARSE(f, 10, ' ', string, ':')", split(" ", ":")),
        (LIBFFM, "SPARSE(f, 10, ' ')", split(" ", ":")),
        (LIBFFM, "f", split(" ", ":")),
        (f"replace({LIBFFM}, ' ', ',')", "SPARSE(f)", split(",", ":")),
        ("'a:' || n || ';b:2'", "SPARSE(f)", split(";", ":")),
        ("'a:' || n || chr(9) || 'b:2'", "SPARSE(f)", split("\\t", ":")),
        ("'a=' || n / 7 || '|b=2'", "SPARSE(f)", split("|", "=")),
        ("'a:' || n / 7 || ' bare'", "SPARSE(f)", split(" ", ":")),
        ("['a:' || n / 7, 'b:1']", "SPARSE(f)", 'Category("f", pooled=True, pairs=":")'),
        ("'size:' || n % 3 || '|red'", "SPARSE(f)", split("|")),
        ("['red blue', 'green'][n % 2 + 1]", "SPARSE(f)", split(" ")),
        ("['New York,Rome', 'Oslo'][n % 2 + 1]", "SPARSE(f)", split(",")),
        ("'user:' || n % 9 || repeat('|item:7', n % 2)", "f", split("|")),
        (HISTORY.format("|"), "f", split("|")),
        (HISTORY.format(","), "f", split(",")),
        (HISTORY.format(" "), "f", split(" ")),
        (HISTORY.format("|"), "CATEGORY(f)", 'Embedding(Category("f"), '),
        ("'g' || n % 5 || '|' || n % 24", "f", 'Embedding(Category("f"), '),
        ("(TIMESTAMP '2026-01-01' + to_milliseconds(n))::TEXT", "f", 'Embedding(Category("f"), '),
        ("sin(n) || ' ' || cos(n)", "f", 'Number("f", size=2, delimiter=" ")'),
        ("[sin(n), cos(n)]::TEXT", "f", 'Number("f", size=2, delimiter=",")'),
    ],
)
def test_what_text_becomes(shared_db, text, column, expected):
    assert expected in compiled(shared_db, text, column)


@pytest.mark.parametrize(
    ("text", "name", "is_number", "is_category"),
    [
        ("(n / 8)::TEXT", "price", True, False),
        ("n::TEXT", "quantity", True, False),
        ("(n / 8)::TEXT", "x", True, True),
        ("(n % 4 / 8)::TEXT", "x", False, True),
        ("(n / 8)::TEXT", "sku", False, True),
        (HISTORY.format("|"), "user_id", False, True),
    ],
)
def test_the_name_tells_amounts_from_ids(shared_db, text, name, is_number, is_category):
    program = compiled(shared_db, text, name, name)
    assert (f'Number("{name}")' in program) == is_number
    assert (f'Category("{name}")' in program) == is_category


@pytest.mark.parametrize(
    ("text", "column", "message"),
    [
        ("'a:' || n || ':x b:' || n || ':y'", "SPARSE(f)", "such as 'a:0:x', nearly all differ"),
        (LIBFFM, "SPARSE(f, none, ',', string, '=')", "nearly all differ"),
        ("json_object('a', n, 'b', n / 7)::TEXT", "SPARSE(f)", "holds JSON"),
        ("json_object('a', n)::TEXT", "f", "holds JSON"),
        ("json_object('a', n)", "f", "holds JSON"),
    ],
)
def test_structure_that_cannot_be_read_is_refused(shared_db, text, column, message):
    assert message in shared_db.error(statement(text, column))


@pytest.mark.parametrize("model", ["LinearClassifier", "xgboost.gbtree"])
def test_libffms_values_are_learned(shared_db, model):
    """The label is the sign of one value, which differs in every row."""
    query = """SELECT '0:3:' || sin(n) || ' 1:' || n % 5 || ':1' AS f, cos(7 * n)::TEXT AS x,
        sin(n) > 0 AS y FROM range({}) t(n)"""
    shared_db.sql(f"{query.format(600)} TO TRAIN {model} COLUMN SPARSE(f) LABEL y INTO m")
    later = query.format("600, 800")
    assert shared_db.row(f"{later} TO EVALUATE m")["auc"] > 0.97
    assert shared_db.features()["f"]["ids"] == 6  # 0:3, and 1:0 to 1:4


def test_json_that_recurs_is_an_id_with_a_notice(shared_db):
    shared_db.events.clear()
    assert 'Embedding(Category("f"), ' in compiled(shared_db, "json_object('a', n % 3)::TEXT")
    assert "f looks like JSON" in shared_db.events.notices
