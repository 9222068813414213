"""A model of rows with a time validates on its latest rows, and then learns from them too."""

import pytest
from sklearn.metrics import roc_auc_score

# Each day has ten items of its own, and an item's clicks say nothing of the next day's items.
SHOWN = """
CREATE TABLE shown AS
SELECT TIMESTAMP '2026-01-01' + to_days((n // 400)::INT) AS shown_at, n % 7 AS user_id,
       n // 400 * 10 + n % 10 AS item_id, (item_id % 2 = 0) != (hash('noise' || n) % 10 = 0) AS clicked
FROM range(5200) t(n);
CREATE TABLE past AS FROM shown WHERE shown_at < '2026-01-11';
CREATE TABLE future AS FROM shown WHERE shown_at >= '2026-01-11'
"""
LAST_DAY = "FROM past WHERE shown_at = '2026-01-10'"
TREES = "XGBClassifier WITH n_estimators = 2"
VALIDATED = f"{TREES}, validation.split = 0.1"
LATEST = "Validating on the latest 400 rows by shown_at."
RANDOM = "Validating on 400 rows, chosen at random."


@pytest.fixture
def shown(db):
    db.sql(SHOWN)
    return db


def auc_of(db, query):
    rows = db.rows(f"{query} TO PREDICT p USING m")
    return roc_auc_score([row["clicked"] for row in rows], [row["p"] for row in rows])


def replaced(time):
    return f"SELECT * REPLACE ({time} AS shown_at) FROM past"


def test_a_network_reports_what_later_days_give_and_knows_the_latest_items(shown):
    trained = shown.row("FROM past TO TRAIN DeepFM LABEL clicked INTO m")
    assert LATEST in shown.events.notices
    assert trained["rows"] == 4000
    assert trained["auc"] == pytest.approx(auc_of(shown, "FROM future"), abs=0.08)
    assert auc_of(shown, LAST_DAY) > 0.85

    # No step can help on the last day's new items, and yet they must be learned.
    warm = shown.row("FROM future TO TRAIN DeepFM LABEL clicked USING m INTO m")
    assert warm["rows"] == 1200
    assert auc_of(shown, "FROM future WHERE shown_at = '2026-01-13'") > 0.8

    # A refit that diverges must not replace a good model.
    before = auc_of(shown, "FROM shown")
    shown.sql("FROM future TO TRAIN DeepFM WITH optimizer.learning_rate = 3 USING m INTO m")
    assert "so the stored weights stay" in shown.events.notices
    assert auc_of(shown, "FROM shown") == before


@pytest.mark.parametrize(
    "model",
    [
        VALIDATED,
        f"{TREES}, early_stopping_rounds = 1",
        f"{TREES}, choice.max_depth = [2, 3]",
        "AutoClassifier WITH model.members = linear",
        "ScoreCard WITH validation.split = 0.1",
        f"{TREES} COLUMN shown_at FOR time",
    ],
)
def test_every_family_validates_on_the_latest_and_learns_from_all(shown, model):
    shown.sql(f"FROM past TO TRAIN {model} LABEL clicked INTO m")
    assert LATEST in shown.events.notices
    assert shown.load().metadata.rows == 4000
    assert shown.load().metadata.metrics["auc"] < 0.6


@pytest.mark.parametrize(
    ("query", "clauses"),
    [
        (replaced("shown_at::DATE"), ""),
        (replaced("shown_at::TEXT"), ""),
        (replaced("strftime(shown_at + INTERVAL 25 DAY, '%d/%m/%Y')"), ""),
        (replaced("epoch(shown_at)::BIGINT"), "COLUMN shown_at FOR time"),
        ("SELECT *, DATE '1990-01-01' + user_id::INT AS born FROM past", ""),
        ("SELECT *, shown_at::DATE AS day, epoch_ms(shown_at) AS ts FROM past", ""),
        ("SELECT *, now() AS loaded_at FROM past", "COLUMN shown_at FOR time"),
        ("FROM past", ", train.ignore = shown_at"),
    ],
)
def test_the_time_is_found(shown, query, clauses):
    shown.sql(f"{query} TO TRAIN {VALIDATED} {clauses} LABEL clicked INTO m")
    assert LATEST in shown.events.notices
    assert shown.features()["item_id"]["ids"] == 100


@pytest.mark.parametrize(
    ("query", "options", "reason"),
    [
        ("FROM past", ", validation.by = none", ""),
        ("SELECT * EXCLUDE shown_at FROM past", "", ""),
        ("SELECT *, now() AS loaded_at FROM past", "", "several times: shown_at, loaded_at"),
        (replaced("epoch(shown_at)::BIGINT"), "", "add COLUMN shown_at FOR time"),
        (replaced("now()"), "", "two different values"),
        (replaced("if(clicked, shown_at, NULL)"), "", "only one value of clicked"),
        (replaced("if(item_id = 0, shown_at, '2026-02-01')"), "", "3,960 of the 4,000 rows"),
    ],
)
def test_otherwise_the_split_is_random_and_says_why(shown, query, options, reason):
    trained = shown.row(f"{query} TO TRAIN {VALIDATED}{options} LABEL clicked INTO m")
    assert RANDOM in shown.events.notices
    assert reason in shown.events.notices
    assert trained["rows"] == 3600


def test_options_decide_over_the_default(shown):
    def rows(model):
        return shown.row(f"FROM past TO TRAIN {model} LABEL clicked INTO m")["rows"]

    assert rows(TREES) == 4000
    assert rows(f"{TREES}, validation.split = 0 COLUMN shown_at FOR time") == 4000
    assert "Validating" not in shown.events.notices
    assert rows(f"{TREES}, validation.by = none COLUMN shown_at FOR time") == 3600
    assert LATEST not in shown.events.notices
    assert rows(f"{VALIDATED}, validation.refit = false") == 3600
    assert shown.features()["item_id"]["ids"] == 90


def test_a_warm_start_keeps_the_column_for_time(shown):
    query = replaced("epoch(shown_at)::BIGINT")
    shown.sql(f"{query} TO TRAIN {TREES} COLUMN shown_at FOR time LABEL clicked INTO m")
    shown.events.clear()
    shown.sql(f"{query} TO TRAIN {TREES} USING m INTO m")
    assert LATEST in shown.events.notices
    assert "shown_at" not in shown.features()


def test_a_ranker_holds_out_the_latest_events_with_their_negatives(shown):
    trained = shown.row(f"""SELECT * EXCLUDE clicked FROM past WHERE user_id = item_id % 7
        TO TRAIN {VALIDATED}, train.negatives = 1
        COLUMN user_id FOR user COLUMN item_id FOR item COLUMN shown_at FOR time INTO m""")
    events = shown.value("SELECT count(*) FROM past WHERE user_id = item_id % 7")
    latest = shown.value(f"SELECT count(*) {LAST_DAY} AND user_id = item_id % 7")
    assert f"Validating on the latest {2 * latest} rows" in shown.events.notices
    assert trained["rows"] == 2 * events
