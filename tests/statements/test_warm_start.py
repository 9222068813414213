import numpy as np
import pytest

from support import underlined

DAY = "SELECT {first} + n % 20 AS user_id, sin(n) * {scale} AS x, n % 2 AS y FROM range(800) t(n)"
FIRST, SECOND = DAY.format(first=0, scale=1), DAY.format(first=11, scale=50)


@pytest.fixture(scope="module")
def db(shared_db):
    shared_db.sql(f"""{FIRST} TO TRAIN DeepFM WITH train.epoch = 3, model.hidden_units = [4],
        embedding.dim = 3 LABEL y USING IF EXISTS base INTO base""")
    return shared_db


def embeddings(db, name):
    model = db.load(name)._scorer
    field = model.encoder.fields[0]
    rows = model.tables[0].take(model.layout.rows_of(field)[2:])
    return dict(zip(field.indexer.admitted.texts.to_pylist(), rows, strict=True))


def test_old_rows_carry_over_and_new_ids_get_rows(db):
    assert "starts cold" in db.events.notices
    warm = "TO TRAIN DeepFM WITH train.epoch = 3 USING base INTO m"
    assert "has no extra" in db.error(f"SELECT *, 1 AS extra FROM ({SECOND}) {warm}")
    db.sql(f"{SECOND} {warm}")
    old, new = embeddings(db, "base"), embeddings(db, "m")
    assert set(new) == {str(n) for n in range(31)}
    np.testing.assert_array_equal(
        [new[str(n)] for n in range(11)], [old[str(n)] for n in range(11)]
    )
    assert db.row(f"{SECOND} TO EVALUATE m")["auc"] > 0.99
    base, model = db.load("base"), db.load()
    assert (model.metadata.warm_start, model.metadata.steps) == ("base@1", 2 * base.metadata.steps)
    assert model._scorer.encoder.scalers[0].to_json() == base._scorer.encoder.scalers[0].to_json()


def test_two_halves_equal_one_run_so_the_optimizers_state_carries_over(db):
    # One batch of all rows, hashed so that no id is hidden at random
    clause = "train.batch_size = 800, train.precision = float32, embedding.l2 = 0"
    train = f"{FIRST} TO TRAIN DeepFM WITH {clause}, train.max_steps ="
    columns = "COLUMN CATEGORY_HASH(user_id, 99), DENSE(x) LABEL y"
    db.sql(f"{train} 8 {columns} INTO whole; {train} 4 {columns} INTO half")
    db.sql(f"{train} 4 {columns} USING half INTO half")
    np.testing.assert_allclose(db.scores(FIRST, "half"), db.scores(FIRST, "whole"), atol=1e-4)


NOISY = """SELECT n % 97 AS user_id, n % 89 AS item_id,
    hash(n) % 100 < 50 + 40 * sin(n % 97) AS y FROM range({}, {}) t(n)"""


@pytest.fixture(scope="module")
def trained(db):
    db.sql(
        f"{NOISY.format(0, 8000)} TO TRAIN DeepFM WITH model.hidden_units = [4] LABEL y INTO big"
    )
    return db


def test_steps_that_only_harm_are_taken_back(trained):
    db, test = trained, NOISY.format(9000, 12000)
    db.sql(f"""SELECT * REPLACE (NOT y AS y) FROM ({NOISY.format(8000, 8040)})
        TO TRAIN DeepFM WITH validation.select = "{test}" USING big INTO m""")
    assert "big@1: its weights stay" in db.events.notices
    before, after = db.rows(f"{test} TO EVALUATE big, m")[:2]
    assert after["auc"] == pytest.approx(before["auc"], abs=1e-6)


def test_a_few_new_rows_do_not_undo_what_was_learned(trained):
    db = trained
    db.sql(f"{NOISY.format(8000, 8200)} TO TRAIN DeepFM USING big INTO m")
    assert "this is one epoch" in db.events.notices
    before, after = db.rows(f"{NOISY.format(9000, 12000)} TO EVALUATE big, m")[:2]
    assert after["loss"] < before["loss"] + 0.01


def test_trees_go_on_boosting(db):
    script = f"""{FIRST} TO TRAIN xgboost.gbtree WITH train.num_boost_round = 2 LABEL y
        USING IF EXISTS trees INTO trees; {FIRST} TO EVALUATE trees"""
    assert db.row(script)["loss"] > 1.5 * db.row(script)["loss"]
    assert db.load("trees")._scorer.booster.num_boosted_rounds() == 4


@pytest.mark.parametrize(
    ("clause", "place", "words"),
    [
        ("DeepFM WITH model.hidden_units = [5]", "[5]", "model.hidden_units is [4] in base@1"),
        ("DeepFM WITH model.optimizer = SGD", "SGD", "model.optimizer is Adam"),
        ("DeepFM WITH model.n_classes = 3", "3", "keeps them"),
        ("DeepFM COLUMN EMBEDDING(user_id, 8)", "base", "user_id as a category of dim 3"),
        ("DNNClassifier", "base", "is a DeepFM"),
    ],
)
def test_a_mismatch_is_named(db, clause, place, words):
    message = db.error(f"{FIRST} TO TRAIN {clause} USING base INTO m")
    assert words in message and underlined(message) == place


def test_a_missing_column_or_model_is_named(db):
    assert "needs: x" in db.error("SELECT 1 AS user_id, 1 AS y TO TRAIN DeepFM USING base INTO m")
    assert "Did you mean base?" in db.error(f"{FIRST} TO TRAIN DeepFM USING bass INTO m")


@pytest.mark.parametrize("model", ["DeepFM WITH train.epoch = 2", "XGBClassifier"])
@pytest.mark.parametrize("late", ["false", "n = 5"], ids=["none", "one"])
def test_nothing_is_learned_from_labels_that_have_not_arrived(db, model, late):
    rows = "SELECT n % 50 AS user_id, {} AS y FROM range(3000) t(n)"
    right, train = rows.format("n % 10 < 3"), f"TO TRAIN {model} LABEL y"
    db.sql(f"{right} {train} INTO early; {rows.format(late)} {train} USING early INTO early")
    assert "Nothing was learned" in db.events.notices
    newest = db.rows("SHOW VERSIONS early")[-1]["version"]
    measured = [db.row(f"{right} TO EVALUATE early@{newest - back}") for back in (0, 1)]
    assert measured[0] == measured[1]


def test_an_unchanged_copy_heeds_keep_versions(db):
    rows = "SELECT n % 50 AS user_id, {} AS y FROM range(3000) t(n) TO TRAIN XGBClassifier"
    db.sql(f"""{rows.format("n % 10 < 3")} LABEL y INTO copied;
        {rows.format("false")} WITH train.keep_versions = 1 LABEL y USING copied INTO copied""")
    assert [row["version"] for row in db.rows("SHOW VERSIONS copied")] == [2]


def test_an_online_slice_of_such_labels_waits(db):
    rows = (
        "SELECT n // 1000 AS day, n % 50 AS user_id, n % 10 < 3 AND {} AS y FROM range(3000) t(n)"
    )
    train = "TO TRAIN FM WITH train.online_by = day LABEL y USING IF EXISTS daily INTO daily"
    first = db.rows(f"{rows.format('day < 2')} {train}")
    assert [(row["slice"], row["version"]) for row in first] == [(0, None), (1, 1)]
    assert [row["slice"] for row in db.rows(f"{rows.format('true')} {train}")] == [2]
