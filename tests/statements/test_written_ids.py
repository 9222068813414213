"""From a query to its lists, scores and exports, an id is what is written."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from saved_models import call_saved_model
from sqlrec_runtime.errors import Error

ITEMS = ["10.1", "10.10", "10.100", "10", "10.0", "Yes", "True", "1", "red hat"]
# Each user has the item of their own name and the next one.
EVENTS = f"""CREATE TABLE events AS SELECT {ITEMS}[1 + n % 9] AS user_id,
    {ITEMS}[1 + (n % 9 + n // 9) % 9] AS item_id FROM range(18) t(n)"""
SIDES = "COLUMN user_id FOR user COLUMN item_id FOR item"
QUICK = "WITH train.epoch = 8, optimizer.learning_rate = 0.05, train.batch_size = 32"


@pytest.fixture(scope="module")
def shop(shared_db):
    shared_db.sql(f"""{EVENTS}; INSERT INTO events VALUES ('red\xa0hat ', ' red\xa0hat');
        FROM events TO TRAIN ItemKNN {SIDES} INTO knn""")
    return shared_db


def listed(db, user, clauses="", model="knn"):
    rows = db.rows(f"SELECT {user} AS user_id TO RECOMMEND 20 {clauses} USING {model}")
    return sorted(row["item_id"] for row in rows)


def all_but(*items):
    return sorted(set(ITEMS) - set(items))


def test_each_user_and_item_is_listed_as_written(shop):
    rows = shop.rows(f"SELECT unnest({ITEMS}) AS user_id TO RECOMMEND 20 USING knn")
    for place, user in enumerate(ITEMS):
        items = sorted(row["item_id"] for row in rows if row["user_id"] == user)
        assert items == all_but(user, ITEMS[(place + 1) % 9])


def test_given_events_belong_to_the_user_that_they_name(shop):
    given = "GIVEN (SELECT '10.1' AS user_id, 'True' AS item_id)"
    assert listed(shop, "'10.1'", given) == all_but("True")
    assert listed(shop, "'10.10'", given) == all_but("10.10", "10.100")
    new_user = "GIVEN (SELECT '77.0' AS user_id, 'red  hat' AS item_id)"
    assert listed(shop, "77", new_user) == all_but("red hat")
    assert listed(shop, "'77'", new_user) == all_but()


def test_a_users_own_item_does_not_hide_its_lookalike(shop):
    assert listed(shop, "'red hat'", "FROM (SELECT '10.10' AS item_id)") == ["10.10"]
    assert listed(shop, "'red hat'", "FROM (SELECT unnest(['10.1', '1']) AS item_id)") == ["1"]


def test_except_leaves_out_only_what_it_names(shop):
    items = "FROM (SELECT unnest(['10.1', 'Yes', 'red hat']) AS item_id)"
    seen = """EXCEPT (FROM (VALUES ('10', '10.10'), ('10', 'True'), ('10.0', 'Yes'),
        ('10 ', 'red\xa0hat')) t(user_id, item_id))"""
    assert listed(shop, "'10'", f"{items} {seen}") == ["10.1", "Yes"]


def test_python_lists_as_sql_does(shop):
    model = shop.load("knn")
    assert sorted(row["item"] for row in model.recommend("10.10", 20)) == all_but("10.10", "10.100")
    rows = model.recommend(k=20, history=["Yes", "red\xa0hat"], exclude=["10.0"])
    assert sorted(row["item"] for row in rows) == all_but("Yes", "red hat", "10.0")


def test_two_towers_keep_their_items_apart_through_a_warm_start(shop):
    train = f"TO TRAIN TwoTower WITH train.epoch = 1 {SIDES}"
    shop.sql(f"""SELECT events.* FROM events, range(4) WHERE item_id != '10.10' {train} INTO towers;
        SELECT events.* FROM events, range(4) {train} USING towers INTO towers""")
    assert listed(shop, "'nobody'", model="towers@1") == all_but("10.10")
    assert listed(shop, "'nobody'", model="towers@2") == all_but()
    assert shop.features("towers@2")["item_id"]["ids"] == len(ITEMS)


def test_two_towers_follow_a_source_that_changes_its_spelling(shop):
    rows = "SELECT n % 5 AS user_id, {} AS item_id FROM range(60) t(n)"
    train = f"TO TRAIN TwoTower WITH train.epoch = 1 {SIDES}"
    shop.sql(f"""{rows.format("n % 3 || '.0'")} {train} INTO respelled;
        {rows.format("n % 3")} {train} USING respelled INTO respelled""")
    assert listed(shop, "99", model="respelled") == [0, 1, 2]


@pytest.mark.parametrize("model", ["Popular", "TwoTower"])
def test_floats_that_have_rounded_their_ids_are_refused(shop, model):
    with pytest.raises(Error, match="too large to tell ids apart"):
        shop.sql(f"""SELECT n % 3 AS user_id, (9007199254740992 + n)::DOUBLE AS item_id
            FROM range(20) t(n) TO TRAIN {model} {SIDES} INTO rounded""")


def test_a_booster_export_says_how_to_spell_ids(shop):
    shop.sql("""SELECT item_id, item_id = 'Yes' AS y FROM events, range(4)
        TO TRAIN xgboost.gbtree COLUMN CATEGORY_HASH(item_id, 997) LABEL y INTO trees""")
    folder = Path(shop.row(f"EXPORT MODEL trees TO '{shop.models.parent / 'out'}'")["path"])
    spelling = json.loads((folder / "signature.json").read_text())["id_spelling"]
    assert spelling["shared_forms"] == {"item_id": ["1", "10", "10.1"]}


def test_scores_and_exports_tell_ids_apart_in_every_kind_of_column(db):
    columns = {
        "plain": "plain",
        "hashed": "CATEGORY_HASH(hashed, 9973)",
        "crossed": "CROSS([crossed, shop], 9973)",
        "tags": "tags",
        "hashed_tags": "CATEGORY_HASH(hashed_tags, 9973)",
    }

    def row_with(column, item):
        row = {name: item if name == column else "other" for name in columns}
        return row | {"tags": [row["tags"]], "hashed_tags": [row["hashed_tags"]], "shop": "a"}

    labels = [place % 2 for place in range(len(ITEMS))] * len(columns)
    rows = [row_with(column, item) for column in columns for item in ITEMS]
    training = [row | {"y": label} for row, label in zip(rows, labels, strict=True)] * 20
    training += [row_with("plain", item) | {"y": 0} for item in ("7.5", "7.5", "7.5", "7.50")]
    pq.write_table(pa.Table.from_pylist(training), "training.parquet")
    db.sql(f"""FROM 'training.parquet' TO TRAIN LR {QUICK}, validation.split = 0
        COLUMN {", ".join(columns.values())} LABEL y INTO m""")
    model = db.load()
    scores = model.predict(rows, "probability")
    assert list(scores.round()) == labels
    spaced = [row_with(column, f"\xa0{item} ") for column in columns for item in ITEMS]
    np.testing.assert_allclose(model.predict(spaced, "probability"), scores, atol=1e-6)
    rare, unknown = model.predict([row_with("plain", id) for id in ("7.50", "?")], "probability")
    assert rare == unknown

    others = ["TRUE", "10.1000", "7.50", "7.500", "red\u2009hat", "10.00", "new"]
    rows += spaced + [row_with(column, item) for column in columns for item in others]
    served = call_saved_model(db.row("EXPORT MODEL m TO 'out'")["path"], rows)["prediction"]
    np.testing.assert_allclose(served, model.predict(rows), atol=1e-5)
