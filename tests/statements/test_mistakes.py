"""Ordinary slips and odd values get a result, or words that name the fix."""

import pandas as pd
import pytest

import sqlrec
from support import CLICKS, cli, underlined

TRAIN = "TO TRAIN FM WITH train.epoch = 3 LABEL clicked"


@pytest.fixture(scope="module")
def trained(shared_db):
    shared_db.sql(f"{CLICKS}; FROM clicks {TRAIN} INTO m")
    return shared_db


def test_new_rows_of_one_class_are_warned_of_and_do_not_set_the_intercept(trained):
    trained.sql("""FROM clicks WHERE clicked LIMIT 200 TO TRAIN FM WITH train.max_steps = 1
        LABEL clicked USING m INTO warm""")
    assert "clicked is true in every training row" in trained.events.notices
    assert trained.row("FROM clicks TO EVALUATE warm")["calibration"] == pytest.approx(1, abs=0.1)


def test_a_boolean_label_may_come_back_as_text(trained):
    as_text = "SELECT * REPLACE (clicked::VARCHAR AS clicked) FROM clicks"
    assert trained.row(f"{as_text} TO EVALUATE m") == trained.row("FROM clicks TO EVALUATE m")


def test_replacing_a_table_of_other_columns_is_warned_of(trained):
    trained.sql("FROM clicks TO EVALUATE m INTO report; FROM clicks TO EVALUATE m INTO report")
    assert "Replaced" not in trained.events.notices
    trained.sql("CREATE TABLE people AS SELECT 1 AS age; FROM clicks TO EVALUATE m INTO people")
    assert "kept its 1 row in people_replaced" in trained.events.notices


@pytest.mark.parametrize(
    ("script", "advice"),
    [
        ("FROM clicks TO TRAIN FM COLUMN DENSE(item) LABEL clicked INTO x", "text, such as 'item"),
        ("FROM clicks TO TRAIN FM WITH train.ignore = a, b LABEL clicked INTO x", "in brackets"),
        ("FROM clicks TO EVALUATE USING m", "USING was read as the model's name"),
        ("FROM clicks TRAIN FM LABEL clicked INTO x", "Did you mean TO TRAIN?"),
        ("SHOW MODEL m", "Did you mean SHOW MODELS"),
        (
            "FROM t TO TRAIN DNNLinearCombinedClassifier WITH model.optimizer = SGD LABEL y INTO x",
            "Did you mean model.dnn_optimizer?",
        ),
        ("FROM t TO TRAIN FM COLUMN EMBEDDING(CATEGORY(a, dim = 4), 8) LABEL y INTO x", "twice"),
        (None, "A script is text"),
    ],
)
def test_a_slip_gets_advice(trained, script, advice):
    assert advice in trained.error(script)


def test_a_cross_of_nothing_is_pointed_at(trained):
    script = "SELECT clicked FROM clicks TO TRAIN FM COLUMN CROSS([*, *], 9) LABEL clicked INTO x"
    assert "*" in underlined(trained.error(script))


@pytest.mark.parametrize(
    ("clause", "notice"),
    [
        ("LR WITH embedding.dim = 4, train.epoch = 1", "embedding.dim has no effect here"),
        ("LR WITH train.max_restarts = 1, train.epoch = 1", "for a cluster: train.max_restarts"),
        ("XGBRanker WITH n_estimators = 2", "All rows are ranked as one list"),
    ],
)
def test_an_option_that_cannot_act_is_noticed(trained, clause, notice):
    trained.sql(f"FROM clicks TO TRAIN {clause} LABEL clicked INTO x")
    assert notice in trained.events.notices


def test_a_ranker_is_measured_by_its_order(trained):
    row = trained.row("""FROM clicks TO TRAIN XGBRanker WITH n_estimators = 2,
        validation.group = item, validation.split = 0.3 LABEL clicked INTO x""")
    assert row["ndcg@10"] > 0.8 and "rmse" not in row


@pytest.mark.parametrize("signs", ["[-1]", "-1", "'(-1)'"])
def test_a_monotone_constraint_holds(trained, signs):
    trained.sql(f"""SELECT n AS x, n % 50 - n / 10 AS y FROM range(200) t(n) TO TRAIN XGBRegressor
        WITH monotone_constraints = {signs} LABEL y INTO falling""")
    scores = trained.scores("SELECT n AS x FROM range(200) t(n)", "falling")
    assert (scores[1:] <= scores[:-1]).all() and scores[-1] < scores[0]


def test_a_variable_may_hold_an_options_list(trained):
    script = """FROM clicks TO TRAIN DeepFM WITH model.hidden_units = {{units}}, train.max_steps = 1,
        train.ignore = {{ignored}} LABEL clicked INTO x"""
    trained.rows(script, units=[4, 2], ignored=["price", "item"])
    assert trained.load("x").metadata.options["model.hidden_units"] == [4, 2]
    assert list(trained.features("x")) == ["user_id"]


def test_dates_beyond_pythons_come_as_text(trained):
    query = "SELECT d, d::TIMESTAMP AS t, [d] AS l FROM (VALUES ('infinity'::DATE), (NULL)) t(d)"
    result = trained.sql(query)
    assert result.rows()[0] == {"d": "infinity", "t": "infinity", "l": "[infinity]"}
    assert result.rows()[1] == {"d": None, "t": None, "l": [None]}
    assert result.df()["d"][0] == "infinity"
    assert "infinity" in repr(result) and "infinity" in result._repr_html_()
    assert "infinity,infinity" in cli("--format", "csv", "-e", query).stdout


def test_a_named_index_ranges_and_periods_of_pandas_are_columns(trained):
    months = pd.period_range("2026-01", periods=3, freq="M")
    frame = pd.DataFrame({"id": [7, 8, 9], "band": pd.cut([1, 5, 99], [0, 2, 9]), "month": months})
    trained.register("frame", frame.set_index("id"))
    assert trained.rows("FROM frame")[1:] == [
        {"id": 8, "band": "(2, 9]", "month": "2026-02"},
        {"id": 9, "band": None, "month": "2026-03"},
    ]


def test_a_model_takes_its_own_frames_back(trained):
    query = "SELECT user_id, MAP {item: price} AS weights, clicked FROM clicks"
    trained.sql(f"{query} {TRAIN} INTO mapped")
    model, frame = trained.load("mapped"), trained.sql(query).df().set_index("user_id")
    assert model.predict(frame) == pytest.approx(trained.scores(query, "mapped"), abs=1e-6)
    with pytest.raises(sqlrec.Error, match="user_id is a single value"):
        model.predict({"user_id": 1, "weights": [None]})


def test_a_column_with_several_embeddings_says_how_to_see_the_others(trained):
    trained.sql(f"""SELECT TIMESTAMP '2026-01-01' + to_hours(user_id) AS seen, clicked FROM clicks
        {TRAIN} INTO timed""")
    assert len(trained.rows("SHOW EMBEDDINGS timed COLUMN seen")) == 7
    assert "for more, name seen:2" in trained.events.notices
    assert len(trained.rows("SHOW EMBEDDINGS timed COLUMN seen:2")) == 24


def test_a_script_without_its_flag():
    assert "sqlrec -f all.sql" in cli("all.sql").stderr


def test_vectors_of_a_fixed_size_may_be_null(trained):
    vector = "if(user_id = 0, NULL, [price, user_id % 2])::FLOAT[2]"
    trained.sql(f"SELECT {vector} AS v, clicked FROM clicks {TRAIN} INTO vectors")
    assert trained.features("vectors")["v"]["nulls"] == 50
