"""THEN, and rankers that learn from positives alone."""

import pandas as pd
import pytest

from shop import RANKER, REC, open_shop
from sqlrec_runtime.families.events import EventFamily
from support import run_here, underlined

LISTS = "FROM users WHERE shopper < 9 TO RECOMMEND {} FROM (FROM items) {}"
SIDES = "COLUMN shopper, budget FOR user COLUMN item, price FOR item"


@pytest.fixture(scope="module")
def db(shared_db):
    return open_shop(shared_db)


def drawn(db, statement, folder):
    run_here(db, statement, folder)()
    return pd.read_parquet(next(folder.rglob("input_with_negatives.parquet")))


def test_a_ranker_orders_the_first_stages_candidates_by_its_predictions(db):
    db.sql(LISTS.format(25, "USING rec INTO candidates"))
    expected = db.sql(
        """SELECT * EXCLUDE (score, rank), score AS retrieval_score, rank AS retrieval_rank FROM candidates
        TO PREDICT p WITH predict.output = probability USING ranker"""
    ).df()
    expected = (
        expected.sort_values(["p", "retrieval_rank"], ascending=[False, True])
        .groupby("shopper")
        .head(5)
    )
    found = db.sql(LISTS.format(5, "WITH recommend.candidates = 25 USING rec THEN ranker")).df()
    expected, found = (each.sort_values("shopper", kind="stable") for each in (expected, found))
    assert [*found["item"]] == [*expected["item"]] and [*found["score"]] == pytest.approx(
        [*expected["p"]]
    )


def test_the_ranker_adds_what_the_first_stage_cannot_see(db):
    first, both = db.rows("FROM later TO EVALUATE rec, rec THEN ranker FROM (FROM items)")
    assert both["model"] == "rec THEN ranker@1" and both["recall@10"] > 1.05 * first["recall@10"]
    db.sql("FROM users TO RECOMMEND 10 FROM (FROM items) USING rec THEN ranker INTO lists")
    recall = """SELECT avg(found) FROM (SELECT count(rank) / count(*) AS found
        FROM later LEFT JOIN lists USING (shopper, item) GROUP BY shopper)"""
    assert both["recall@10"] == pytest.approx(db.value(recall))


def test_the_first_stage_has_not_seen_what_it_is_asked_to_find(db, monkeypatch, tmp_path):
    logs, fit = [], EventFamily.fit
    monkeypatch.setattr(
        EventFamily,
        "fit",
        lambda kind, log, *rest: logs.append(log) or fit(kind, log, *rest),
    )
    timed = RANKER.replace("INTO ranker", "COLUMN step FOR time INTO timed")
    rows, (log,) = drawn(db, timed, tmp_path), logs
    who, what = (
        log.users.table["shopper"].take(log.histories.rows),
        log.items.table["item"].take(log.histories.items),
    )
    known = pd.DataFrame({"shopper": who, "item": what}).merge(db.sql("FROM sales").df())
    positives = rows[rows["is_positive"] == 1]
    assert len(positives) > 400 and rows[["shopper", "item"]].merge(known).empty
    firsts = positives.groupby("shopper")["step"].min()
    assert (firsts > known.groupby("shopper")["step"].max()[firsts.index]).all()
    assert rows["retrieval_rank"].between(1, 200).all() and 7 < len(rows) / len(positives) <= 9


def test_events_that_the_first_stage_never_saw_need_no_copy(db):
    db.events.clear()
    db.sql(RANKER.replace("FROM sales", "FROM later").replace("INTO ranker", "INTO fresh"))
    assert "a copy" not in db.events.notices and "hold" in db.events.notices


def test_negatives_by_popularity_are_never_a_users_own(db, tmp_path):
    trees = "xgboost.gbtree WITH objective = 'binary:logistic', train.negatives = 3"
    rows = drawn(db, f"FROM sales TO TRAIN {trees} {SIDES} INTO plain", tmp_path)
    sales, negatives = db.sql("FROM sales").df(), rows[rows["is_positive"] == 0]
    assert len(negatives) == 3 * len(sales) and negatives[["shopper", "item"]].merge(sales).empty
    assert len(negatives[["item", "price"]].merge(db.sql("FROM items").df())) == len(negatives)
    assert negatives["item"].value_counts().corr(sales["item"].value_counts()) > 0.7


def test_a_network_learns_tastes_from_positives_and_ranks_for_two_towers(db):
    db.sql(f"FROM sales TO TRAIN FM WITH train.negatives = 4, train.epoch = 8 {SIDES} INTO fm")
    rows = db.rows(LISTS.format(5, "USING fm"))
    assert sum(row["shopper"] % 4 == row["item"] % 4 for row in rows) > 0.75 * len(rows)
    db.sql(
        REC.replace("ItemKNN", "TwoTower")
        .replace("INTO rec", "INTO towers")
        .format("WITH train.epoch = 5")
    )
    db.sql(RANKER.replace("= rec", "= towers").replace("INTO ranker", "INTO second"))
    first, both = db.rows("FROM later TO EVALUATE towers, towers THEN second FROM (FROM items)")
    assert both["recall@10"] > first["recall@10"]


@pytest.mark.parametrize(
    ("statement", "place", "words"),
    [
        ("FROM users TO RECOMMEND 5 USING rec THEN ranker", "ranker", "price"),
        ("FROM users TO RECOMMEND 5 USING rec THEN rec", "rec", "scores rows"),
        ("FROM items TO RECOMMEND 5 SIMILAR USING rec THEN ranker", "ranker", "no user"),
        (
            "FROM users TO RECOMMEND 5 WITH recommend.candidates = 9 USING rec",
            "recommend.candidates",
            "THEN",
        ),
        ("FROM sales TO TRAIN FM WITH train.negatives = 5 INTO m", "FM", "FOR user"),
        (
            f"FROM sales TO TRAIN FM WITH train.negatives_from = rec {SIDES} INTO m",
            "train.negatives_from",
            "number",
        ),
        (
            f"FROM sales TO TRAIN FM WITH train.negatives = 5, train.negatives_from = rek {SIDES} INTO m",
            "rek",
            "rec",
        ),
    ],
)
def test_refusals(db, statement, place, words):
    message = db.error(statement)
    assert words in message and underlined(message) == place
