"""Awkward columns, from the query to the scores."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from sqlrec.files.names import mentions_ids
from support import CLICKS, QUICK


def test_what_each_type_becomes(db):
    db.sql(
        f"""SELECT 'v' || n % 3 AS text, n % 3 = 0 AS flag, md5((n % 4)::TEXT)::UUID AS uuid,
            ['a', 'b'][n % 2 + 1]::ENUM('a', 'b') AS enum, n % 50 AS movieId, n * 7 AS counter,
            n % 9 AS repeats, (n % 6)::DOUBLE AS user_id, sin(n) AS x, (n / 7)::DECIMAL(9, 2) AS cost,
            sum(n % 5) OVER (PARTITION BY n) AS summed, DATE '2025-01-01' + n::INT AS day,
            TIMESTAMP '2026-01-01' + to_minutes(n) AS seen, TIME '01:00' AS clock,
            [n % 3, n % 7] AS ids, [sin(n), cos(n), 0] AS vector, n || ',' || n / 3 AS pair,
            'a|b' || n % 2 AS genres, n % 2 AS y
        FROM range(400) t(n) TO TRAIN DeepFM WITH {QUICK} LABEL y INTO m"""
    )
    assert {name: (row["kind"], row["ids"]) for name, row in db.features().items()} == {
        "text": ("category", 3),
        "flag": ("category", 2),
        "uuid": ("category", 4),
        "enum": ("category", 2),
        "movieId": ("category", 50),
        "counter": ("number", None),
        "repeats": ("number + category", 9),
        "user_id": ("category", 6),
        "x": ("number", None),
        "cost": ("number", None),
        "summed": ("number + category", 5),
        "day": ("calendar categories (weekday, day, month)", None),
        "seen": ("calendar categories (weekday, hour)", None),
        "clock": ("calendar categories (hour)", None),
        "ids": ("pooled category", 7),
        "vector": ("dense vector", None),
        "pair": ("dense vector", None),
        "genres": ("category", 2),
    }
    assert "SPARSE(genres, none, '|')" in db.events.notices


def test_numbers_that_come_as_text(db):
    db.sql(
        f"""SELECT sin(n) || ',' || cos(n) || ',' AS open_ended, (n % 4 / 8)::TEXT AS price,
            (10000 + n % 3)::TEXT AS zip, n % 2 AS y
        FROM range(200) t(n) TO TRAIN DeepFM WITH {QUICK} LABEL y INTO m"""
    )
    kinds = {name: row["kind"] for name, row in db.features().items()}
    assert kinds == {"open_ended": "dense vector", "price": "category", "zip": "category"}
    assert "price holds numbers as text" in db.events.notices
    assert "zip" not in db.events.notices
    row = (
        "SELECT '0.5,-0.5{}' AS open_ended, '0.25' AS price, '10001' AS zip TO PREDICT p.y USING m"
    )
    scores = [db.value(f"{row.format(end)}; SELECT y FROM p") for end in (",", "")]
    assert scores[0] == scores[1]


def test_which_names_are_ids():
    assert all(
        map(
            mentions_ids,
            ["id", "uid", "user_id", "movieId", "itemID", "USERID", "id_2", "user_id_hash"],
        )
    )
    assert not any(map(mentions_ids, ["paid", "valid", "bid", "width", "video", "idle_time"]))


def test_listed_columns_patterns_and_groups(db):
    db.sql(
        rf"""SELECT n % 2 AS C1, n % 3 AS c2, n % 4 AS C3, n % 5 AS C10x, 'a|' || n % 2 AS tags,
            n % 3 || ',' || n % 7 || repeat(',9', n % 2) AS aids, n AS skipped, n % 2 AS C9
        FROM range(200) t(n) TO TRAIN DeepFM WITH {QUICK}, train.ignore = skipped, embedding.dim = 6
        COLUMN EMBEDDING("C\d+", 4), EMBEDDING(CATEGORY_HASH(c3, 9), 2), *,
               EMBEDDING(SPARSE(tags, none, '|'), 3, mean), CATEGORY(aids, min_count = 50)
        LABEL c9 INTO m"""
    )
    assert {name: (row["kind"], row["dim"], row["ids"]) for name, row in db.features().items()} == {
        "C1": ("category", 4, 2),
        "c2": ("category", 4, 3),
        "C3": ("hashed category", 2, None),
        "C10x": ("number + category", 6, 5),
        "tags": ("pooled category", 3, 3),
        "aids": ("pooled category", 6, 4),
    }
    db.sql(CLICKS)
    db.sql(
        f"""FROM clicks TO TRAIN DeepFM WITH {QUICK} COLUMN user_id FOR linear_feature_columns
        COLUMN price FOR dnn_feature_columns LABEL clicked INTO m"""
    )
    assert [(name, row["group"]) for name, row in db.features().items()] == [
        ("user_id", "linear_feature_columns"),
        ("price", "dnn_feature_columns"),
    ]


@pytest.mark.parametrize(
    "column", ["DENSE(price)", "EMBEDDING(price_list)", "CATEGORY_HASH(price, 5)"]
)
def test_one_kind_of_feature_alone(db, column):
    db.sql(CLICKS)
    query = (
        f"SELECT {'[user_id] AS price_list' if 'list' in column else 'price'}, clicked FROM clicks"
    )
    db.sql(f"{query} TO TRAIN DeepFM WITH {QUICK} COLUMN {column} LABEL clicked INTO m")
    assert np.ptp(db.scores(query)) > 0


def test_missing_and_degenerate_values_train(db):
    db.sql(
        """CREATE TABLE t AS SELECT
            [NULL, '', 'a'][n % 3 + 1] AS text, [NULL, 0, 0.5, -0.5][n // 3 % 4 + 1]::DOUBLE AS x,
            ['nan', 'inf', '-inf', '1.5', '1e300'][n % 5 + 1]::DOUBLE AS wild,
            [[], NULL, [1, NULL]][n // 12 % 3 + 1] AS ids, NULL AS nothing, NULL::DOUBLE AS no_number,
            NULL::DATE AS no_day, []::FLOAT[] AS no_vector, 7 AS constant, 0.5 AS constant_float,
            (text IS NULL)::INT + 2 * (x IS NULL)::INT AS y
        FROM range(1800) t(n)"""
    )
    db.sql("FROM t TO TRAIN DeepFM WITH train.epoch = 4 LABEL y INTO m")
    assert db.row("FROM t TO EVALUATE m")["accuracy"] == 1, "NULL differs from '' and from 0"
    assert [db.features()[name]["nulls"] for name in ("text", "x", "nothing")] == [600, 450, 1800]


def test_an_unseen_id_scores_and_a_late_one_is_learned(db):
    db.sql(
        """SELECT CASE WHEN n >= 199800 THEN 'late' ELSE 'u' || n % 100 END AS u,
               n >= 199800 OR hash('y' || n) % 5 = 0 AS y
        FROM range(200000) t(n)
        TO TRAIN DeepFM WITH train.epoch = 2, model.hidden_units = [32] LABEL y INTO m"""
    )
    late, usual, new, _ = db.scores("SELECT unnest(['late', 'u1', 'new', 'newer']) AS u")
    assert late > 0.7 and usual < 0.3 and 0.1 < new < 0.3
    assert "2 values unseen" in db.events.notices and "u (2)" in db.events.notices


def test_rare_ids_share_a_row(db):
    db.sql("CREATE TABLE t AS SELECT unnest(['a', 'a', 'a', 'b', 'b', 'c']) AS u, u = 'a' AS y")
    for min_count, ids in [(1, 3), (3, 1)]:
        db.sql(
            f"FROM t TO TRAIN DeepFM WITH {QUICK}, embedding.min_count = {min_count} LABEL y INTO m"
        )
        assert db.features()["u"]["ids"] == ids
    a, b, c, unseen, null = db.scores("SELECT unnest(['a', 'b', 'c', 'z', NULL]) AS u")
    assert b == pytest.approx(c) == unseen
    assert len({a, b, null}) == 3


def test_ids_never_pass_through_a_float_or_merge(db):
    big = 2**62
    ids = pd.array([big, big + 1, None] * 200, "Int64")
    codes = ["007", "7"] * 300
    db.register("frame", pd.DataFrame({"user_id": ids, "code": codes}))
    query = "SELECT *, coalesce(user_id % 2, 2) * 2 + (code = '7')::INT AS y FROM frame"
    db.sql(f"{query} TO TRAIN DeepFM WITH train.epoch = 5 LABEL y INTO m")
    assert db.row(f"{query} TO EVALUATE m")["accuracy"] == 1

    result = db.sql("SELECT user_id::TEXT AS user_id, code FROM frame LIMIT 3 TO PREDICT p USING m")
    assert [row["p"] for row in result.rows()] == [0, 3, 4]
    assert list(db.sql("FROM frame LIMIT 2 TO PREDICT p USING m").df().user_id) == [big, big + 1]
    assert db.sql("FROM frame").df().user_id[1] == big + 1
    frame = {"USER_ID": [big + 1, None], "code": [7, 7]}
    objects = pd.DataFrame(frame, dtype=object)
    for each in (objects, pl.DataFrame(frame), pa.table(frame)):
        assert list(db.load().predict(each)) == [3, 5]


def test_other_types_are_features_and_pass_through(db):
    db.sql(
        """SET TimeZone = 'Asia/Tokyo';
        CREATE TABLE t AS SELECT (n / 8)::DECIMAL(20, 4) AS cost, DATE '2026-01-01' + n::INT AS day,
            TIMESTAMPTZ '2026-01-01 00:30+00' + to_hours(n) AS seen, 2::HUGEINT << 100 AS huge,
            md5(n::TEXT)::UUID AS id, 'a'::ENUM('a', 'it''s') AS enum, to_microseconds(n) AS gap,
            [1, 2]::INT[2] AS pair,
            {'a': huge + 1, 'b': 'x, ''y'''} AS struct, MAP {'k': n} AS map, '{"a": 1}'::JSON AS json,
            TIMETZ '01:02:00+03' AS clock, '\\x00'::BLOB AS blob, '101'::BIT AS bits, [id] AS ids,
            '2026-01-01 00:00:00.123456789'::TIMESTAMP_NS AS nanos, union_value(k := 2) AS choice,
            n % 24 < 12 AS y
        FROM range(960) t(n);
        SELECT cost, day, seen, y FROM t TO TRAIN DeepFM WITH train.epoch = 3 LABEL y INTO m;
        FROM t TO PREDICT scored.p USING m"""
    )
    assert db.row("FROM t TO EVALUATE m")["auc"] > 0.99
    assert db.rows("DESCRIBE scored")[:-1] == db.rows("DESCRIBE t")
    assert db.rows("SELECT * EXCLUDE p FROM scored EXCEPT FROM t") == []
    assert "struct is STRUCT" in db.error("SELECT struct, y FROM t TO TRAIN DeepFM LABEL y INTO m")


def test_huge_and_long_tailed_numbers_beside_a_small_useful_one(db):
    random = np.random.default_rng(0)
    offset, tail, small = random.normal(size=(3, 4000))
    frame = {"offset": 1e12 + offset, "tail": np.exp(8 * tail), "small": small * 1e-6}
    db.register("t", pa.table(frame | {"y": offset + tail + 2 * small > 0}))
    assert db.row("FROM t TO TRAIN DeepFM LABEL y INTO m")["auc"] > 0.98


def test_scoring_binds_by_name(db):
    db.sql(f"{CLICKS}; FROM clicks TO TRAIN DeepFM WITH {QUICK} LABEL clicked INTO m")
    other = "SELECT price AS PRICE, 'x' AS extra, item, user_id AS User_Id FROM clicks"
    np.testing.assert_array_equal(db.scores(other), db.scores("FROM clicks"))
    columns = db.sql(f"{other} TO PREDICT p USING m").columns
    assert columns == ["PRICE", "extra", "item", "User_Id", "p"]
    assert "needs: price." in db.error("SELECT user_id, item FROM clicks TO PREDICT p USING m")
    wrong = "SELECT 1 AS user_id, 'a' AS item, 'cheap' AS price TO PREDICT p USING m"
    assert "price must hold numbers" in db.error(wrong)


def test_odd_names_and_text_go_through_everything(db):
    odd = r"""'O''Neil' || '%' || ':x' || '{"k":1}' || '\d' || '""" + '"""' + "'"
    db.sql(
        f"""CREATE TABLE "a b" AS SELECT n % 2 AS label, n % 3 AS train, {odd} || n % 2 AS "order",
            sin(n) AS "click rate", n % 5 AS 点击, n % 7 AS "q""); import os #\n" FROM range(100) t(n)"""
    )
    select = f"""FROM "a b" WHERE "order" LIKE {odd} || '_' """.replace('"', '""')
    trained = db.row(
        f"""FROM "a b" TO TRAIN DeepFM WITH {QUICK}, validation.select = "{select}"
        COLUMN train, EMBEDDING("order", 4), `click rate`, CATEGORY(点击) LABEL label INTO 模型"""
    )
    assert trained["auc"] is not None
    assert list(db.features("模型")) == [
        "train",
        "order",
        "click rate",
        "点击",
        'q"); import os #\n',
    ]
    db.sql("""FROM "a b" TO PREDICT "x""; DROP"."the score" USING 模型""")
    assert db.value('''SELECT count("the score") FROM "x""; DROP"''') == 100


def test_files_as_sources(db, tmp_path):
    db.sql(f"{CLICKS}; COPY clicks TO 'c.csv'; COPY clicks TO 'c.parquet'")
    for number, source in enumerate(["clicks", "'c.csv'", "'c.parquet'"]):
        db.sql(f"FROM {source} TO TRAIN DeepFM WITH {QUICK} LABEL clicked INTO m")
        np.testing.assert_array_equal(db.scores("FROM clicks"), db.scores("FROM clicks", "m@1"))
        assert db.row("SHOW MODELS")["version"] == number + 1
