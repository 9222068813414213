"""Text that holds lists, weights or numbers is read as those, or refused."""

import pytest

LIBFFM = "'0:' || n % 7 || ':' || (n + 1) / 1000 || ' 1:' || n % 5 || ':1'"
INTEGER_LIBFFM = "'0:' || n % 2 || ':' || n + 100 || ' 1:' || n % 5 || ':' || 7 * n"
HISTORY = "array_to_string(range(n, n + 3 + n % 4), '{}')"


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
        (INTEGER_LIBFFM, "f", split(" ", ":")),
        ("n % 2 || ':' || n || ',7:' || 3 * n", "f", split(",", ":")),
        ("'a' || n % 7 || '|b' || n % 11 || '|c' || n % 13", "f", split("|")),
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


def test_a_sequence_of_numbered_ids_can_share_a_table(shared_db):
    query = "SELECT n % 9 AS item_id, [n % 7, n % 5] AS history, n % 2 AS y FROM range(300) t(n)"
    columns = "CATEGORY(item_id), SEQUENCE(SPARSE(history, 1000), 10, share = item_id)"
    (program,) = shared_db.compile(f"{query} TO TRAIN DIN COLUMN {columns} LABEL y INTO m", "out")
    assert 'Category("history"' in program.read_text()


def cycle(*texts):
    return f"{list(texts)}[n % {len(texts)} + 1]"


def is_whole(program, name="f"):
    return f'Category("{name}")' in program and f'Number("{name}"' not in program


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (cycle("7", "07", "007"), "business_unit"),
        (cycle("38", "40", "42"), "size"),
        (cycle("10.1", "10.10", "10.2"), "weight_class"),
        ("n::TEXT", "quantity"),
        ("(n / 8)::TEXT", "part_id"),
        ("if(n = 0, '0.50', (n / 8)::TEXT)", "price"),  # Beside 0.5
        (HISTORY.format("|"), "user_id"),
    ],
)
def test_text_that_may_be_ids_is_a_category(shared_db, text, name):
    assert is_whole(compiled(shared_db, text, name, name), name)


@pytest.mark.parametrize("name", ["price", "x"])
def test_fractions_that_nearly_all_differ_are_a_number_whatever_their_name(shared_db, name):
    shared_db.events.clear()
    assert f'Number("{name}")' in compiled(shared_db, "(n / 8)::TEXT", name, name)
    assert f"{name} nearly all differ, so they are read as numbers" in shared_db.events.notices


@pytest.mark.parametrize(
    "text",
    [
        cycle("LHR|JFK", "JFK|LHR", "LHR|JFK|SFO"),
        cycle("1,2", "2,1", "1,2,3"),
        cycle("$10,000-$19,999", "Under $10,000"),
        cycle("A4", "A6 C7", "Q5 8R"),
        cycle("Mozilla/5.0 (X11; Linux x86_64)", "curl/8.1"),
        "format('${:,}', 1000 * n + n % 7)",
        "format('0{} {} {}', 100 + n % 7, 200 + n % 11, 3000 + n % 13)",
        "'/p?id=' || n || ';s=' || 7 * n",
    ],
)
def test_ordinary_text_stays_whole_with_a_hint(shared_db, text):
    shared_db.events.clear()
    assert is_whole(compiled(shared_db, text))
    assert "add COLUMN SPARSE(f, none, " in shared_db.events.notices


def test_text_that_nearly_all_differs_is_never_taken_silently(shared_db):
    shared_db.events.clear()
    assert is_whole(compiled(shared_db, "if(n > 5, 'a=' || n % 2 || '&b=' || n, NULL)"))
    assert "f is different in nearly every row" in shared_db.events.notices


def test_ids_that_duckdbs_hash_confuses_are_seen_to_differ(shared_db):
    shared_db.events.clear()
    ids = "printf('cust%04d-ord%04d', n // 100, n % 100)"
    query = f"SELECT {ids} AS order_id, n % 3 AS x, n % 2 AS y FROM range(10000) t(n)"
    shared_db.compile(f"{query} TO TRAIN DeepFM LABEL y INTO m", "out")
    assert "order_id is different in every row" in shared_db.events.notices


def test_a_column_of_a_side_stays_part_of_its_id(shared_db):
    query = f"SELECT n AS user_id, n AS item_id, {HISTORY.format('|')} AS f FROM range(300) t(n)"
    sides = "COLUMN user_id FOR user COLUMN item_id, f FOR item"
    (program,) = shared_db.compile(f"{query} TO TRAIN TwoTower {sides} INTO towers", "out")
    assert is_whole(program.read_text())


def test_codes_keep_their_spelling_and_order_and_a_new_one_is_scored(shared_db):
    rows = f"""SELECT {cycle("7", "07", "007")} AS size, {cycle("A|B", "B|A")} AS route,
        size = '07' AND route = 'A|B' AS y FROM range(300) t(n)"""
    shared_db.sql(f"{rows} TO TRAIN xgboost.gbtree LABEL y INTO codes")
    assert shared_db.row(f"{rows} TO EVALUATE codes")["auc"] == 1
    new_codes = "SELECT unnest(['XL', '8']) AS size, 'A|B' AS route"
    word, digit = shared_db.rows(
        f"{new_codes} TO PREDICT p WITH predict.output = probability USING codes"
    )
    assert word["p"] == digit["p"]  # Both are unseen ids.


@pytest.mark.parametrize(
    ("text", "column", "message"),
    [
        ("'a:' || n || ':x b:' || n || ':y'", "SPARSE(f)", "such as 'a:0:x', nearly all differ"),
        (LIBFFM, "SPARSE(f, none, ',', string, '=')", "nearly all differ"),
        ("json_object('a', n, 'b', n / 7)::TEXT", "SPARSE(f)", "holds JSON"),
        ("'a' || chr(2) || sin(n) || chr(1) || 'b' || chr(2) || n", "SPARSE(f)", "all differ"),
        ("'a' || n % 2 || '/b' || n", "SPARSE(f)", "nearly all differ"),
        ("'a' || n % 2 || '/b' || n", "SPARSE(f, none, '|')", "nearly all differ"),
        ("'a_b' || n || if(n = 0, ',c', '')", "SPARSE(f)", "nearly all differ"),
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


@pytest.mark.parametrize("value", ["n % 3", "n"])
def test_derived_json_is_an_id_with_a_notice(shared_db, value):
    shared_db.events.clear()
    assert is_whole(compiled(shared_db, f"json_object('a', {value})::TEXT"))
    assert "f looks like JSON" in shared_db.events.notices
