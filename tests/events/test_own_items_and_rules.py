"""What a list holds does not depend on the model's kind, or on how its items came."""

import pytest

DATA = """CREATE TABLE products AS SELECT n::INT AS i, 'g' || n % 4 AS genre,
    ['Action', 'Action|Comedy', 'Drama|Action', 'Drama', 'Comedy|Crime'][n % 5 + 1] AS genres
FROM range(60) t(n);
CREATE TABLE everything AS SELECT u, (u % 4 + 4 * ((u // 4 + t) % 15))::INT AS i, t
FROM range(200) a(u), range(7) b(t);
CREATE TABLE views AS FROM everything JOIN products USING (i) WHERE t < 6;
CREATE TABLE later AS FROM everything WHERE t = 6"""
SIDES = "COLUMN u FOR user COLUMN i FOR item"


@pytest.fixture(scope="module")
def db(shared_db):
    shared_db.sql(f"""{DATA};
        FROM views TO TRAIN ItemKNN COLUMN u FOR user COLUMN i, genre FOR item INTO knn;
        FROM views TO TRAIN TwoTower WITH train.epoch = 10, embedding.dim = 8 {SIDES} INTO towers""")
    return shared_db


@pytest.mark.parametrize("model", ["knn", "towers"])
@pytest.mark.parametrize("clause", ["", "FROM (FROM products)", "FROM (SELECT i FROM products)"])
def test_own_items_are_left_out_with_and_without_from(db, model, clause):
    db.sql(f"SELECT DISTINCT u FROM views TO RECOMMEND 5 {clause} USING {model} INTO lists")
    assert db.value("SELECT count(*) FROM lists") == 1000
    assert db.value("SELECT count(*) FROM lists JOIN views USING (u, i)") == 0


def test_two_towers_get_one_figure_alone_and_beside_another_model(db):
    metrics = "WITH validation.metrics = 'recall@10'"
    alone = db.row(f"FROM later TO EVALUATE towers {metrics}")
    beside, _ = db.rows(f"FROM later TO EVALUATE towers, knn {metrics}")
    assert alone["recall@10"] == beside["recall@10"] > 0.5


def test_all_compared_versions_agree_on_the_liked_rows(db):
    """Users see two genres and like only the one of their own parity."""
    db.sql(f"""CREATE TABLE shown AS SELECT u, i, i % 2 = u % 2 AS liked, hash(u, i) % 4 = 0 AS is_late
            FROM range(200) a(u), range(60) b(i) WHERE hash(u, i, 1) % 10 < if(i % 2 = u % 2, 2, 6);
        FROM shown WHERE NOT is_late TO TRAIN EASE {SIDES} LABEL liked INTO m;
        ALTER MODEL m SET ALIAS prod;
        FROM shown WHERE NOT is_late TO TRAIN EASE {SIDES} INTO m""")
    verdict = db.row("FROM shown WHERE is_late TO PROMOTE m AS prod")
    assert not verdict["promoted"] and verdict["current"] > 2 * verdict["candidate"]
    rows = db.rows("FROM shown WHERE is_late TO EVALUATE m@1, m@2")
    assert {row["rows"] for row in rows} == {
        db.value("SELECT count_if(is_late AND liked) FROM shown")
    }


@pytest.mark.parametrize("model", ["knn", "towers"])
def test_an_item_is_listed_once_if_any_of_its_rows_passes(db, model):
    stock = "SELECT i, shop FROM products, range(3) s(shop) WHERE (i + shop) % 3 > 0 ORDER BY shop"
    statement = f"SELECT 1 AS u, 2 AS home TO RECOMMEND 99 FROM ({stock}) {{}} USING {model}"
    rows = db.rows(statement.format("WITH recommend.where = 'shop = home'"))
    others = [row["i"] for row in db.rows(statement.format(""))]
    assert len(others) == len(set(others)) == 54
    assert [row["i"] for row in rows] == [i for i in others if (i + 2) % 3 > 0]
    assert {row["shop"] for row in rows} == {2}


def test_a_quota_splits_a_list_that_training_never_read(db):
    rows = db.rows("""SELECT 1 AS u TO RECOMMEND 9 FROM (FROM products)
        WITH recommend.max_per = [genres, 1] USING knn""")
    genres = [genre for row in rows for genre in row["genres"].split("|")]
    assert len(rows) > 1 and len(genres) == len(set(genres))


def test_a_history_of_new_items_is_read_by_their_attributes(db):
    new = "SELECT 900 + n AS i, 'g2' AS genre FROM range(2) t(n)"
    for clauses in (
        f"GIVEN (SELECT -1 AS u, * FROM ({new}))",
        f"FROM (SELECT i, genre FROM products UNION ALL {new}) GIVEN (SELECT -1 AS u, 900 AS i)",
    ):
        rows = db.rows(f"SELECT -1 AS u TO RECOMMEND 5 {clauses} USING knn")
        assert all(row["i"] % 4 == 2 or row["i"] == 901 for row in rows) and len(rows) == 5


@pytest.mark.parametrize("model", ["knn", "towers"])
def test_the_count_of_unknown_users_is_always_given(db, model):
    db.events.clear()
    db.sql(f"SELECT u FROM range(40, 203) t(u) TO RECOMMEND 1 USING {model}")
    assert "knows no events of 3 of the 163 users" in db.events.notices


def test_only_own_items_make_a_list_to_buy_again(db):
    rows = db.rows("SELECT 5 AS u TO RECOMMEND 99 WITH recommend.repeat = only USING knn")
    assert {row["i"] for row in rows} == {row["i"] for row in db.rows("FROM views WHERE u = 5")}
    assert db.load("knn").recommend("nobody", options={"repeat": "only"}) == []
