"""Training, promoting and refusing, and logs at their edges."""

import re
import runpy

import pytest

from sqlrec_runtime.families import events as fitting
from support import run_here, underlined

SIDES = "COLUMN u FOR user COLUMN i FOR item"
TIMED = f"{SIDES} COLUMN t FOR time"
WALKS = """CREATE OR REPLACE TABLE walks AS SELECT u, (7 * u + t) % 50 AS i, t, 'g' || i % 5 AS genre
    FROM range(200) a(u), range(5) b(t)"""
QUICK = [
    "Popular",
    "ItemKNN",
    "EASE",
    "ALS",
    "NextItem",
    "GraphFilter",
    "Recommender WITH model.members = [EASE, NextItem]",
]


@pytest.fixture(scope="module")
def db(shared_db):
    shared_db.sql(f"{WALKS}; FROM walks TO TRAIN EASE {SIDES} INTO ease")
    return shared_db


def listed(db, user, k=99, clauses="", model="m"):
    return [
        row["i"] for row in db.rows(f"SELECT {user} AS u TO RECOMMEND {k} {clauses} USING {model}")
    ]


def test_a_recommender_with_no_options(db):
    db.sql("""CREATE TABLE views AS SELECT u AS user_id, i AS item_id, DATE '2026-01-01' + t::INT
    AS viewed_at FROM walks WHERE t < 4;
        CREATE TABLE next_week AS SELECT u AS user_id, i AS item_id FROM walks WHERE t = 4;
        CREATE TABLE films AS SELECT DISTINCT i AS item_id, [genre] AS genres FROM walks;
        CREATE TABLE customers AS SELECT 1 AS user_id; CREATE TABLE basket AS SELECT unnest([3, 4])
        AS item_id""")
    db.events.clear()
    trained = db.row("""SELECT user_id, item_id, viewed_at, genres FROM views JOIN films USING (item_id)
        TO TRAIN Recommender
        COLUMN user_id FOR user COLUMN item_id, genres FOR item COLUMN viewed_at FOR time INTO rec""")
    tried = {
        name: float(value)
        for value, name in re.findall(r"(?m)^ (\S+) +\d+  (\w+)", db.events.notices)
    }
    assert {"Trees", "ItemKNN", "NextItem", "ChebyCF", "EASE", "ALS"} < tried.keys()
    assert trained["ndcg@10"] >= max(tried.values()) - 1e-4 > tried["Popular"]
    assert "over the best sellers" in db.events.notices
    db.sql(
        "SELECT user_id, item_id FROM views TO TRAIN Popular COLUMN user_id FOR user COLUMN "
        "item_id FOR item INTO popular"
    )
    assert db.rows("SELECT user_id FROM customers TO RECOMMEND 10 USING rec")[0]["item_id"] == 11
    guest = db.rows(
        "SELECT 'guest' AS user_id TO RECOMMEND 10 GIVEN (SELECT 'guest' AS user_id, item_id "
        "FROM basket) USING rec"
    )
    assert guest[0]["item_id"] == 5 and "GIVEN's" not in db.events.notices
    db.sql(
        "SELECT 7 AS user_id TO RECOMMEND 1 GIVEN (SELECT 7 AS user_id, -5 AS item_id) USING rec"
    )
    assert "does not know the item in 1 row of GIVEN's 1" in db.events.notices
    assert len(db.rows("SELECT item_id FROM films TO RECOMMEND 5 SIMILAR USING rec")) == 250
    ours, popular = db.rows("FROM next_week TO EVALUATE rec, popular")
    assert ours["ndcg@10"] > 0.9 > 0.3 > popular["ndcg@10"]
    assert {k: v["kind"] for k, v in db.features("rec").items()} == {
        "user_id": "id",
        "item_id": "id",
        "genres": "list",
        "viewed_at": "time",
    }


def test_no_held_out_event_reaches_the_validated_fit(db, monkeypatch, tmp_path):
    logs = []
    fit = fitting.EventFamily.fit

    def spying(family, log, options, context):
        logs.append(log)
        return fit(family, log, options, context)

    monkeypatch.setattr(fitting.EventFamily, "fit", spying)
    # Each user's last item is the same one, and is nobody's earlier. A leak would put it first.
    query = "SELECT u, if(t = 4, 999, i) AS i, t FROM walks"
    run_here(db, f"{query} TO TRAIN Popular {TIMED} INTO m", tmp_path / "program")()
    assert [len(log.histories.items) for log in logs] == [800, 1000]
    assert 999 not in logs[0].items.table["i"].to_pylist()
    assert db.load().metadata.metrics["hr@10"] == 0
    assert listed(db, -1, 1) == [999], "the saved model has all events"


def test_a_budget_leaves_members_out_and_says_so(db):
    """SASRec is expected to need 20 s. The others need about one."""
    db.events.clear()
    db.sql(f"FROM walks TO TRAIN Recommender WITH train.seconds = 19 {TIMED} INTO m")
    assert "Left out SASRec: too little time" in db.events.notices and listed(db, 1, 1) == [12]


@pytest.mark.parametrize("model", QUICK)
def test_logs_at_their_edges(db, model):
    def train(rows):
        db.sql(f"FROM (VALUES {rows}) v(u, i, t) TO TRAIN {model} {TIMED} INTO m")

    train("(1, 'a', 0)")
    assert listed(db, 1) == [] and listed(db, 2) == ["a"]
    train("(1, 'a', 0), (1, 'b', 0), (1, 'b', 0), (1, 'c', NULL)")
    assert listed(db, 1) == [] and sorted(listed(db, 2, 10**12)) == ["a", "b", "c"]
    db.events.clear()
    train("('007', 1.0, 1), ('7', 2.0, 1), ('7', NULL, 2), (NULL, 2.0, 3)")
    assert "Left out 2 rows" in db.events.notices
    assert (listed(db, "'007'"), listed(db, 7), len(listed(db, "NULL"))) == ([2], [1], 2)


def test_sasrec_needs_an_order_to_learn(db):
    assert "No user has two events" in db.error(
        f"FROM walks WHERE t = 0 TO TRAIN SASRec {TIMED} INTO m"
    )


@pytest.mark.parametrize("model", ["NextItem", "ALS"])
def test_the_order_of_rows_and_ties_in_time_change_nothing(db, model):
    lists = []
    for order in ("i, u", "hash(u * 99 + i)"):
        db.sql(
            f"SELECT u, i, t // 2 AS t FROM walks ORDER BY {order} TO TRAIN {model} {TIMED} INTO m"
        )
        lists.append(
            db.rows(
                f"SELECT 3 AS u TO RECOMMEND 50 FROM (SELECT i FROM walks ORDER BY {order}) USING m"
            )
        )
    assert lists[0] == lists[1] and len(lists[0]) == 45


def test_popular_counts_weighs_and_fades(db):
    rows = """FROM (VALUES (1, 'old', '2026-01-01', 1, true), (2, 'old', '2026-01-01', 1, true),
    (2, 'old', '2026-01-01', 1, true),
        (3, 'new', '2026-01-21', 5, true), (3, 'bad', '2026-01-21', 9, false), (4, 'bad',
        '2026-01-21', 1, false)) v(u, i, t, w, y)"""
    for options, expected in {
        "train.seed = 1": {"old": 3, "new": 1, "bad": 0},
        "train.weight = w": {"new": 5, "old": 3, "bad": 0},
        "model.half_life = 10": {"new": 1, "old": 0.75, "bad": 0},
    }.items():
        db.sql(f"{rows} TO TRAIN Popular WITH {options} {TIMED} LABEL y INTO m")
        assert {
            row["i"]: row["score"] for row in db.rows("SELECT 0 AS u TO RECOMMEND 3 USING m")
        } == expected
    assert listed(db, 4) == ["new", "old"], "an item that was seen but not liked is the user's own"


def test_items_of_which_none_is_known_are_refused(db):
    db.sql("""SELECT n % 3 AS u, n AS i FROM range(9) t(n)
        TO TRAIN ItemKNN COLUMN u FOR user COLUMN i FOR item INTO m""")
    message = db.error("SELECT 1 AS u TO RECOMMEND 1 FROM (SELECT 99 AS i) USING m INTO lists")
    assert "knows none of the 1 item to list" in message
    assert {"name": "lists"} not in db.rows("SHOW TABLES")


@pytest.mark.parametrize("kind", ["UUID", "HUGEINT", "ENUM('1', '2')", "DATE", "SMALLINT"])
def test_ids_come_back_with_their_type(db, kind):
    value = {"UUID": "md5(n::TEXT)", "DATE": "DATE '2026-01-01' + n::INT"}.get(kind, "n::TEXT")
    db.sql(f"""CREATE OR REPLACE TABLE typed AS SELECT n AS u, ({value})::{kind} AS "The Item" FROM
    range(1, 3) t(n);
        FROM typed TO TRAIN ItemKNN COLUMN u FOR user COLUMN "The Item" FOR item INTO m;
        SELECT 1 AS u TO RECOMMEND 5 USING m INTO out""")
    query = 'SELECT "The Item", typeof("The Item") FROM '
    assert db.rows(query + "out") == db.rows(query + "typed WHERE u = 2")


@pytest.mark.parametrize("model", ["EASE WITH", "TwoTower WITH train.epoch = 1,"])
def test_a_model_without_events_needs_them_given(db, model):
    db.sql(
        f"SELECT 'secret' || u AS u, i FROM walks TO TRAIN {model} model.keep_events = false "
        f"{SIDES} INTO private"
    )
    assert "GIVEN" in db.error("SELECT 'x' AS u TO RECOMMEND 3 USING private")
    assert len(listed(db, "'x'", 99, "GIVEN (SELECT 'x' AS u, 1 AS i)", "private")) == 49
    assert not any(
        b"secret1" in file.read_bytes() for file in db.models.glob("private/files/*/events/*")
    )


def test_validation_by_a_query(db):
    trained = db.row(f"""FROM walks WHERE t < 4 TO TRAIN EASE WITH validation.metrics = 'mrr@7',
        validation.select = "FROM walks WHERE t = 4 UNION SELECT 999, 999, 0, ''" {SIDES} INTO m""")
    measured = db.row(
        "FROM walks WHERE t = 4 UNION SELECT 999, 999, 0, '' TO EVALUATE m WITH validation.metrics = 'mrr@7'"
    )
    assert trained["mrr@7"] == measured["mrr@7"] > 0.3


def test_two_towers_keep_their_events_through_warm_starts_and_slices(db):
    sides = "COLUMN u FOR user COLUMN i, genre FOR item COLUMN t FOR time"
    trained = db.row(
        "FROM walks WHERE t < 2 TO TRAIN TwoTower WITH train.epoch = 1, validation.metrics = "
        f"'hr@50, recall@50' {sides} INTO towers"
    )
    assert trained["hr@50"] == trained["recall@50"] == 1
    db.sql("""SELECT * REPLACE (u::TEXT AS u) FROM walks WHERE t IN (1, 2) TO TRAIN TwoTower WITH
    train.epoch = 1 USING towers INTO towers;
        FROM walks WHERE t > 2 TO TRAIN TwoTower WITH train.online_by = t, train.save_model_every =
        1 USING towers INTO towers""")
    for version in range(1, 5):
        assert set(range(50)) - set(listed(db, 0, model=f"towers@{version}")) == set(
            range(version + 1)
        )
    assert len(listed(db, 0, clauses="FROM (SELECT i FROM walks)", model="towers")) == 45
    assert list(db.rows("SELECT 0 AS u TO RECOMMEND 1 USING towers")[0]) == [
        "u",
        "i",
        "genre",
        "score",
        "rank",
    ]
    assert list(db.row("FROM walks TO EVALUATE towers")) == ["loss", "rows", "recall@10", "ndcg@10"]


def test_promotion_goes_by_ndcg_and_may_change_the_kind_of_model(db):
    def promote(model):
        db.sql(f"FROM walks WHERE t < 4 TO TRAIN {model} {TIMED} INTO live")
        return db.row("FROM walks WHERE t = 4 TO PROMOTE live AS prod INTO verdict")

    verdicts = [
        promote(each) for each in ("TwoTower WITH train.max_steps = 1", "NextItem", "Popular")
    ]
    assert [(each["promoted"], each["metric"]) for each in verdicts] == [
        (True, "recall@10"),
        (True, "ndcg@10"),
        (False, "ndcg@10"),
    ]
    assert (
        verdicts[2]["current"] == db.row("FROM walks WHERE t = 4 TO EVALUATE live@prod")["ndcg@10"]
    )
    assert db.row("FROM verdict") == verdicts[2]


@pytest.mark.long
def test_on_movielens_a_trained_two_tower_is_kept_against_one_of_a_single_epoch(db, real_data):
    db.sql(f"""CREATE TABLE rated AS SELECT userId AS u, movieId AS i, percent_rank() OVER
    (PARTITION BY userId
        ORDER BY timestamp, movieId) > 0.8 AS held FROM '{real_data}/movielens/ratings.csv' WHERE
        rating >= 4""")
    verdicts = []
    for options in ("", "WITH train.epoch = 1"):
        db.sql(f"FROM rated WHERE NOT held TO TRAIN TwoTower {options} {SIDES} INTO films")
        verdicts.append(db.row("FROM rated WHERE held TO PROMOTE films AS prod"))
    assert not verdicts[1]["promoted"] and verdicts[1]["difference"] < 0
    db.sql("SELECT u FROM rated WHERE held TO RECOMMEND 10 USING films@prod INTO served")
    assert verdicts[1]["current"] == pytest.approx(
        db.value("""SELECT avg(r) FROM (SELECT avg((rank NOTNULL)::INT) AS r
        FROM rated LEFT JOIN served USING (u, i) WHERE held GROUP BY u)""")
    )


@pytest.mark.parametrize(
    ("statement", "place", "words"),
    [
        ("TO TRAIN EASE COLUMN u FOR user INTO m", "EASE", "FOR item"),
        (f"TO TRAIN NextItem {SIDES} INTO m", "NextItem", "FOR time"),
        (f"TO TRAIN EASE WITH train.epoch = 2 {SIDES} INTO m", "train.epoch", "no option"),
        (f"TO TRAIN EASE {SIDES} USING ease INTO m", "ease", "fitted anew"),
        (f"TO TRAIN EASE {SIDES} COLUMN t, genre FOR time INTO m", "genre", "one column"),
        ("TO TRAIN EASE COLUMN u FOR user COLUMN u FOR item INTO m", "u", "both"),
        (
            "TO TRAIN EASE COLUMN u FOR user COLUMN i, BUCKET(t, 2) FOR item INTO m",
            "t",
            "no BUCKET",
        ),
        (f"TO TRAIN Recommender WITH model.members = [EAS] {SIDES} INTO m", "[EAS]", "EASE?"),
        ("TO RECOMMEND 3 USING ease", "FROM walks", "Both the users and the items have i"),
        ("TO EVALUATE ease GIVEN (SELECT 1 AS u)", "SELECT 1 AS u", "GIVEN lacks"),
        ("TO EVALUATE ease WITH validation.metrics = auc", "auc", "recall@k"),
        ("TO EVALUATE ease WITH evaluate.mode = append", "evaluate.mode", "INTO"),
        ("TO PROMOTE ease AS prod WITH promote.metric = 'coverage@5'", "'coverage@5'", "ndcg@10"),
        ("TO EXPLAIN ease", "ease", "TO RECOMMEND"),
    ],
)
def test_refusals(db, statement, place, words):
    message = db.error(f"FROM walks {statement}")
    assert words in message and underlined(message) == place


def test_compiled_programs_run_in_their_order(db, tmp_path, capsys):
    script = f"""FROM walks WHERE t < 4 TO TRAIN ALS WITH model.dim = 8 {TIMED} INTO later;
        SELECT 1 AS u TO RECOMMEND 2 GIVEN (FROM walks) USING later; SELECT 1 AS i TO RECOMMEND 2
        SIMILAR USING later;
        SELECT 1 AS u TO EMBED v USING later; FROM walks WHERE t = 4 TO EVALUATE later, ease"""
    for program in db.compile(script, tmp_path):
        runpy.run_path(str(program), run_name="__main__")
    assert capsys.readouterr().out.count("ndcg@10") == 3
    assert (tmp_path / "2/scores.parquet").exists() and (tmp_path / "4/output.parquet").exists()


@pytest.mark.parametrize("repeats", ["FROM steps", "SELECT u, u % 50, 99 FROM range(200) a(u)"])
def test_repeats_are_not_what_validation_holds_out(db, repeats):
    row = db.row(f"""CREATE OR REPLACE TABLE steps AS
        SELECT u, (u + t) % 50 AS i, t FROM range(200) a(u), range(8) b(t);
        FROM (FROM steps UNION ALL {repeats}) TO TRAIN NextItem {TIMED} INTO walker""")
    assert row["ndcg@10"] > 0.95
    assert db.row("FROM steps TO EVALUATE walker")["recall@10"] == 0
    assert "the item is the user's own" in db.events.notices
