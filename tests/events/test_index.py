"""Lists from model.index and the other shortcuts are compared with those from scoring every item."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

import sqlrec
from sqlrec_runtime.families.recommender.member_scores import member_scores
from sqlrec_runtime.families.recommender.members import Member
from sqlrec_runtime.recommending.candidates import Candidates
from sqlrec_runtime.recommending.indexing import untuned_index

ITEMS = 60_000
# Users keep to one topic of 100 items, whose first items are the popular ones. Every item has an event.
EVENTS = """CREATE TABLE {name} AS SELECT u, t, i::INT AS i, (i % 7)::INT AS shelf, 'k' || i % 300 AS tag
    FROM (SELECT u, t, u % ({items} // 100) * 100 + if(t < 10, u // ({items} // 100) % 10 * 10 + t,
        floor(100 * (hash(u * 43 + t) % 9999 / 9999) ** 3)) AS i
    FROM range({items} // 10) a(u), range(16) b(t))"""
SIDES = "COLUMN u FOR user COLUMN i, shelf, tag FOR item"
ALS = "ALS WITH model.dim = 16, model.iterations = 3, model.l2 = 1, validation.split = 0"
MODELS = {
    "als": f"FROM large TO TRAIN {ALS} {SIDES}",
    "knn": f"FROM large TO TRAIN ItemKNN WITH validation.split = 0 {SIDES}",
    "towers": """FROM small TO TRAIN TwoTower
        WITH model.index = approximate, train.epoch = 2, embedding.dim = 8, validation.split = 0
        COLUMN u FOR user COLUMN CATEGORY(i), DENSE(shelf) FOR item""",
}
REQUESTS = [
    {},
    {"k": 200},
    {"exclude": list(range(0, 900, 2))},
    {"options": {"where": "shelf = 3"}},
    {"options": {"where": "i % 499 = 0"}},
    {"options": {"where": "i % 11 = 0 AND i > 2000"}, "k": 50},
    {"options": {"where": "shelf = u % 7"}},
    {"options": {"max_per": ("shelf", 1)}},
    {"options": {"diversity": 0.3}},
    {"options": {"repeat": True}},
    {"history": [5, 7, 1203]},
    {"history": []},
]


@pytest.fixture(scope="module")
def db(shared_db):
    shared_db.sql(EVENTS.format(name="large", items=ITEMS))
    shared_db.sql(EVENTS.format(name="small", items=3000))
    for name, statement in MODELS.items():
        shared_db.sql(f"{statement} INTO {name}")
    return shared_db


@pytest.fixture
def scoring_every_item(monkeypatch):
    """Calls a function with all shortcuts switched off."""

    def call(function, *arguments, **keywords):
        with monkeypatch.context() as patch:
            package = "sqlrec_runtime.recommending"
            patch.setattr(f"{package}.likeness.LARGE_CATALOGUE", 10**9)
            patch.setattr(f"{package}.sources.DenseSource.retrieve", _best_of_all)
            return function(*arguments, **keywords)

    return call


def _best_of_all(source, queries, n, allowed=None):
    return source._best_of_all(queries, n, allowed)


def assert_as_good(lists, exact_lists, least_recall):
    """Asserts that each list is as long as the exact one, and that nearly all its items score as well."""
    assert list(map(len, lists)) == list(map(len, exact_lists))
    are_reached = [
        entry["score"] >= min(each["score"] for each in exact) - 1e-5
        for listed, exact in zip(lists, exact_lists, strict=True)
        for entry in listed
    ]
    assert np.mean(are_reached) >= least_recall
    for listed, exact in zip(lists, exact_lists, strict=True):
        scores = {each["item"]: each["score"] for each in exact}
        assert len({each["item"] for each in listed}) == len(listed)
        for entry in listed:
            assert entry["score"] == pytest.approx(
                scores.get(entry["item"], entry["score"]), abs=1e-4
            )


@pytest.mark.parametrize("by_cosine", [False, True])
@pytest.mark.parametrize("open_share", [None, 0.5, 0.004])
def test_a_search_of_all_cells_is_brute_force_and_any_search_fills_its_list(by_cosine, open_share):
    random = np.random.default_rng(0)
    vectors = (random.normal(size=(2000, 19)) * random.lognormal(size=(2000, 1))).astype("f")
    vectors[1000:1100] = vectors[:100]
    vectors[1500] = 0
    index = untuned_index(vectors, random)
    is_open = None if open_share is None else random.random(2000) < open_share
    for vector in random.normal(size=(20, 19)).astype("f"):
        scores = vectors.astype(float) @ vector
        if by_cosine:
            scores /= np.linalg.norm(vector) * np.maximum(np.linalg.norm(vectors, axis=1), 1e-9)
        skipped = np.argsort(-scores)[:6:2]
        scores[skipped] = -np.inf
        scores[[] if is_open is None else ~is_open] = -np.inf
        best = np.argsort(-scores.round(9), kind="stable")[: min(30, np.isfinite(scores).sum())]
        patient = replace(index, patience=10**6, cosine_patience=10**6)
        nearest = patient.nearest(vector, 30, skipped, is_open, by_cosine)
        assert nearest.items.tolist() == best.tolist()
        np.testing.assert_allclose(nearest.scores, scores[best], rtol=1e-4, atol=1e-5)
        hasty = replace(index, patience=1, cosine_patience=1)
        nearest = hasty.nearest(vector, 30, skipped, is_open, by_cosine)
        assert len(nearest.items) == len(best) and np.isfinite(scores[nearest.items]).all()


def test_a_large_catalogue_gets_an_index_whose_recall_is_reported(db):
    assert "ALS is saved with an index of its 60,000 items. For 500 users" in db.events.notices
    for name in ("als", "towers"):
        assert db.load(name).metadata.metrics["index_recall"] >= 0.98


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("has_table", [False, True], ids=["own items", "a table of items"])
def test_lists_are_those_of_scoring_every_item(db, scoring_every_item, name, has_table):
    items = None
    if has_table:  # It lacks some items, changes some, and has new ones.
        table = "small" if name == "towers" else "large"
        items = db.sql(f"""SELECT DISTINCT i, if(i % 50 = 1, 0, shelf) AS shelf, tag FROM {table}
            WHERE i % 9 > 0 UNION ALL SELECT 1000000 + n, n % 7, 'k' || n FROM range(40) t(n)""").arrow()
    model = sqlrec.load_model(name, db.models, items=items)
    users = range(0, 300, 37)
    for request in REQUESTS:
        lists = [model.recommend(user, **request) for user in users]
        exact = [scoring_every_item(model.recommend, user, **request) for user in users]
        assert_as_good(lists, exact, 1 if name == "knn" else 0.9)
    lists = [model.similar(item) for item in users]
    assert_as_good(lists, [scoring_every_item(model.similar, item) for item in users], 0.9)


def test_a_statement_gives_the_lists_of_single_requests(db):
    rows = db.rows("SELECT unnest([3, 999999, 4]) AS u TO RECOMMEND 5 USING als")
    model = db.load("als")
    assert [row["i"] for row in rows] == [
        entry["item"] for user in (3, 999999, 4) for entry in model.recommend(user, 5)
    ]


@pytest.mark.parametrize("name", ["als", "knn"])
def test_a_request_holds_no_score_for_each_item(db, name):
    model = db.load(name)
    rules = [{}, {"where": "shelf = 3"}, {"max_per": ("shelf", 2)}, {"explore": 0.5}]
    requests = [lambda each=each: model.recommend(5, options=each) for each in rules]
    requests += [
        lambda: model.recommend(5, options={"diversity": 0.3}),
        lambda: model.recommend(history=[1, 2], items=range(50)),
        lambda: model.recommend(),
        lambda: model.similar(5),
    ]
    for request in requests:
        request()
        tracemalloc.start()
        request()
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < 3 * ITEMS


def test_an_index_that_fails_its_check_is_not_saved(db):
    """Random events give vectors with no clusters."""
    db.events.clear()
    result = db.row("""SELECT n // 20 AS u, hash(n) % 3000 AS i FROM range(60000) t(n) TO TRAIN ALS
        WITH model.index = approximate, model.l2 = 1, model.iterations = 2, validation.split = 0
        COLUMN u FOR user COLUMN i FOR item INTO noise""")
    assert "ALS is saved with the exact search, which scores every item: an index found" in (
        db.events.notices
    )
    assert "index_recall" not in result
    model = db.load("noise")
    assert not model.stored.files("ranking/index/")
    fitted = model.list_model.model
    scores = fitted.scores(model.list_model.log.histories.take(np.array([0])))[0]
    listed = model.recommend(0, options={"repeat": True})
    assert [each["score"] for each in listed] == pytest.approx(np.sort(scores)[::-1][:10])


def test_a_history_of_items_that_nobody_liked_gets_the_popular_items(db, scoring_every_item):
    db.sql("""SELECT u, i, 'buy' AS kind FROM range(200) a(u), range(100) b(i)
        WHERE hash(u, i) % 100 < i / 3 UNION ALL SELECT u, 1000, 'view' FROM range(50) a(u)
        TO TRAIN ALS WITH model.goal = buy, model.dim = 4, model.index = approximate
        COLUMN u FOR user COLUMN i FOR item COLUMN kind FOR kind INTO zeros""")
    model = db.load("zeros")
    listed = model.recommend(history=[1000])
    assert model.list_model.model.index and min(each["item"] for each in listed) > 70
    assert listed == scoring_every_item(model.recommend, history=[1000])


def test_a_check_that_has_no_list_to_measure_is_no_pass(db):
    result = db.row(f"""SELECT u, 1 AS i FROM range(30) t(u) TO TRAIN {ALS}, model.index = approximate
        COLUMN u FOR user COLUMN i FOR item INTO one""")
    assert "index_recall" not in result and "could be checked on" in db.events.notices


def test_the_choices_and_the_models_that_have_none(db):
    for choice, has_index in (("auto", False), ("exact", False), ("approximate", True)):
        result = db.row(f"FROM small TO TRAIN {ALS}, model.index = {choice} {SIDES} INTO choice")
        assert ("index_recall" in result) == has_index
    for model in ("ItemKNN", "DeepFM"):
        assert "model.index" in db.error(
            f"FROM small TO TRAIN {model} WITH model.index = exact {SIDES} INTO m"
        )
    online = "TwoTower WITH model.index = approximate, train.online_by = t"
    assert "builds no index" in db.error(f"FROM small TO TRAIN {online} {SIDES} INTO m")


@pytest.mark.parametrize("name", ["als", "knn"])
def test_a_members_signals_are_those_of_scoring_every_item(db, name, monkeypatch):
    loaded = db.load(name).list_model
    settings = {"recency": 8} | ({"rarity": 0.2} if name == "knn" else {})
    member = Member(name, settings, loaded.model, loaded.log.shares)
    histories = loaded.log.histories.take(np.array([1, -1, 700, 23]))
    quick = member_scores(member, histories, histories)
    monkeypatch.setattr("sqlrec_runtime.families.recommender.member_scores.LARGE_CATALOGUE", 10**9)
    if name == "als":
        member = replace(member, model=replace(member.model, index=None))
    plain = member_scores(member, histories, histories)
    assert type(quick) is not type(plain)
    pairs = Candidates.unscored(np.arange(4).repeat(300), np.tile(np.arange(0, 2400, 8), 4), 4)
    np.testing.assert_array_equal(quick.at(pairs), plain.at(pairs))
    for is_open in (None, np.arange(ITEMS) % 3 > 0):
        items, scores = quick.top(60, is_open)
        exact_items, exact_scores = plain.top(60, is_open)
        assert (items == exact_items).mean() > 0.97
        np.testing.assert_array_equal(
            scores[items == exact_items], exact_scores[items == exact_items]
        )


def test_a_ranking_of_named_items_scores_them_as_a_whole_list_does(db):
    model = db.load("als")
    listed = model.recommend(9, 20)
    items = [each["item"] for each in listed]
    scores = model.predict(pa.table({"u": [9] * 20, "i": items}))
    np.testing.assert_allclose(scores, [each["score"] for each in listed], rtol=1e-4)


@pytest.mark.long
@pytest.mark.parametrize(
    "model", ["SASRec WITH train.epoch = 3,", "Recommender WITH model.members = [ALS, SASRec],"]
)
def test_sequences_and_a_recommender_list_from_their_index_as_without(db, model):
    for choice in ("exact", "approximate"):
        db.sql(f"""FROM small TO TRAIN {model} model.index = {choice} {SIDES} COLUMN t FOR time
            INTO {choice}""")
    exact = db.load("exact")
    approximate = db.load("approximate")
    assert "index_recall" in approximate.metadata.metrics
    shared = [
        {each["item"] for each in approximate.recommend(user)}
        & {each["item"] for each in exact.recommend(user)}
        for user in range(100)
    ]
    assert np.mean(list(map(len, shared))) >= 9.7
