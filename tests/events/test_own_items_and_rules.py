"""What a list holds does not depend on the model's kind, or on how its items came."""

import pytest

import sqlrec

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
    for columns in ("u, i", "u, i, liked AS thumbs", "u, i, liked AS is_liked"):
        assert "true AS liked" in db.error(f"SELECT {columns} FROM shown TO PROMOTE m AS prod")
    assert "is_liked AS liked" in db.error(
        "SELECT u, i, liked AS is_liked FROM shown TO EVALUATE m@1"
    )
    rows = db.rows("SELECT u, i, liked AS y FROM shown WHERE is_late TO EVALUATE m@1, m@2 LABEL y")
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


SHOPS = "SELECT i, shop, 1.0 + (7 * i + 5 * shop) % 11 AS price FROM products, range(3) s(shop)"


def ranked(db, items, clauses, k=6):
    rows = db.rows(f"SELECT 1 AS u, 2 AS home TO RECOMMEND {k} FROM ({items}) {clauses}")
    return [(row["i"], row["shop"], round(row["score"], 4)) for row in rows]


def test_each_row_of_an_item_is_scored_by_its_own_columns(db):
    db.sql(f"""FROM views JOIN ({SHOPS}) USING (i) WHERE shop = 0
            TO TRAIN TwoTower WITH train.epoch = 3, embedding.dim = 8, validation.split = 0
            COLUMN u FOR user COLUMN i, price FOR item INTO priced;
        SELECT price, price < 5 AS y FROM ({SHOPS}) TO TRAIN XGBClassifier LABEL y INTO cheap""")
    at_home = ranked(db, f"{SHOPS} WHERE shop = 2", "USING priced")
    assert ranked(db, SHOPS, "WITH recommend.where = 'shop = home' USING priced") == at_home
    for models in ("priced", "knn THEN cheap"):
        best = {}
        for shop in range(3):
            for item, _, score in ranked(db, f"{SHOPS} WHERE shop = {shop}", f"USING {models}", 99):
                best[item] = max(score, best.get(item, score))
        listed = ranked(db, SHOPS, f"USING {models}", 99)
        assert len(listed) == 54 and {item: score for item, _, score in listed} == best
        assert [score for *_, score in listed] == sorted(best.values(), reverse=True)


@pytest.mark.parametrize("more", ["", ", recommend.diversity = 0.2"])
def test_a_quota_may_take_another_row_of_an_item(db, more):
    listed = ranked(db, SHOPS, f"WITH recommend.max_per = [shop, 1]{more} USING knn")
    assert len({item for item, *_ in listed}) == 3 and {shop for _, shop, _ in listed} == {0, 1, 2}


@pytest.mark.parametrize(
    ("tags", "listed"),
    [
        (["Comedy,Action", "Action,Drama", "Crime,Action"], 1),
        (["Comedy;Action", "Action;Drama", "Action"], 1),
        (["Comedy, Action", "Action, Drama", "Action"], 1),
        (["Dell, Inc.", "Apple, Inc.", "1,000 ml"], 3),
    ],
)
def test_a_quota_reads_a_text_alike_whatever_else_is_in_the_table(db, tags, listed):
    items = f"SELECT i, coalesce({tags}[i + 1], 'other' || i) AS tags FROM products"
    rows = db.rows(f"""SELECT -1 AS u TO RECOMMEND 99 FROM ({items})
        WITH recommend.max_per = [tags, 1] USING knn""")
    assert sum(row["i"] < 3 for row in rows) == listed


def test_the_table_of_items_describes_a_new_item_for_every_request(db):
    items = "SELECT i, genre FROM products UNION ALL SELECT 900, 'g2'"
    model = sqlrec.load_model("knn", db.models, items=db.sql(items).arrow())
    assert {each["item"] % 4 for each in model.recommend(history=[900], items=range(60), k=5)} == {
        2
    }
    rows = db.rows(f"""SELECT -1 AS u TO RECOMMEND 5 FROM ({items})
        GIVEN (SELECT -1 AS u, 900 AS i, NULL::TEXT AS genre) USING knn""")
    assert {row["i"] % 4 for row in rows} == {2}


def test_two_towers_find_the_id_wherever_it_stands(db):
    db.sql("""SELECT genre, i, u FROM views TO TRAIN TwoTower WITH train.epoch = 1
        COLUMN u FOR user COLUMN i, genre FOR item INTO turned""")
    db.sql("""SELECT DISTINCT u FROM views TO RECOMMEND 20
        FROM (SELECT i, 'g0' AS genre FROM products) USING turned INTO lists""")
    assert db.value("SELECT count(*) FROM lists JOIN views USING (u, i)") == 0
    assert len(db.load("turned").recommend(history=[1, 5], k=3)) == 3


@pytest.mark.parametrize("model", ["knn", "towers"])
def test_items_that_are_all_unknown_are_refused(db, model):
    statement = (
        f"SELECT 1 AS u TO RECOMMEND 2 FROM (SELECT i + 100 AS i FROM products) USING {model}"
    )
    assert "knows none of the 60 items" in db.error(statement)


def test_predicting_counts_the_unknown_ids_too(db):
    db.events.clear()
    db.sql("SELECT u, u - 140 AS i FROM range(190, 203) t(u) TO PREDICT p USING knn")
    assert "the user in 3 of 13 rows" in db.events.notices
    assert "the item in 3 of 13 rows" in db.events.notices
