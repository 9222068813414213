import pytest

from sqlrec_runtime.spec import events
from support import CLICKS, underlined


@pytest.mark.parametrize(
    ("clauses", "at", "says"),
    [
        ("DeepMF LABEL clicked", "DeepMF", "Did you mean DeepFM?"),
        ("DeepFM COLUMN prcie LABEL clicked", "prcie", "Did you mean price?"),
        ("DeepFM COLUMN 'prcie' LABEL clicked", "'prcie'", "Did you mean price?"),
        ("DeepFM LABEL clik", "clik", "Did you mean clicked?"),
        ("DeepFM WITH train.epochs = 1 LABEL clicked", "train.epochs", "Did you mean train.epoch?"),
        (
            "DeepFM WITH hidden_units = [1] LABEL clicked",
            "hidden_units",
            "mean model.hidden_units?",
        ),
        (
            "DeepFM WITH train.learning_rate = 1 LABEL clicked",
            "train.learning_rate",
            "optimizer.le",
        ),
        ("DeepFM WITH optimizer.momentum = .9 LABEL clicked", "optimizer.momentum", "no option"),
        ("DeepFM WITH train.epoch = 0 LABEL clicked", "0", "greater than or equal to 1"),
        ("DeepFM WITH train.epoch = true LABEL clicked", "true", "should be a number"),
        ("DeepFM WITH train.epoch = 1.5 LABEL clicked", "1.5", "an integer"),
        ("DeepFM WITH train.epoch = 1, Train.Epoch = 2 LABEL clicked", "Train.Epoch", "twice"),
        ("DeepFM WITH train.precision = float23 LABEL clicked", "float23", "mean float32?"),
        ("DeepFM WITH model.optimizer = Adma LABEL clicked", "Adma", "Did you mean Adam?"),
        (
            "DeepFM WITH validation.metrics = 'auc,acuracy' LABEL clicked",
            "'auc,acuracy'",
            "accuracy?",
        ),
        ("DeepFM WITH validation.split = 0 LABEL clicked", "0", "Set train.epoch"),
        ("DeepFM WITH train.ignore = [itme] LABEL clicked", "[itme]", "Did you mean item?"),
        ("DeepFM WITH train.weight = clicked LABEL clicked", "clicked", "is the label"),
        ("DeepFM WITH validation.select = 'SELECT 1 a' LABEL clicked", "'SELECT 1 a'", "lacks"),
        ("DeepFM COLUMN EMBEDING(item) LABEL clicked", "EMBEDING", "Did you mean EMBEDDING?"),
        ("DeepFM COLUMN EMBEDDING(item, 0) LABEL clicked", "0", "from 1 to 4,096"),
        ("DeepFM COLUMN EMBEDDING(item, 4, avg) LABEL clicked", "avg", "sum, mean or sqrtn"),
        ("DeepFM COLUMN CATEGORY(item, mincount = 1) LABEL clicked", "mincount", "mean min_count?"),
        ("DeepFM COLUMN CATEGORY(item, 5) LABEL clicked", "5", "does not take"),
        ("DeepFM COLUMN CATEGORY_HASH(item) LABEL clicked", "CATEGORY_HASH(item)", "buckets"),
        ("DeepFM COLUMN CATEGORY(EMBEDDING(item)) LABEL clicked", "EMBEDDING(item)", "inside"),
        ("DeepFM COLUMN item FOR dnn_columns LABEL clicked", "dnn_columns", "dnn_feature_columns?"),
        ("DeepFM COLUMN clicked LABEL clicked", "clicked", "is the label"),
        ("DeepFM COLUMN '(' LABEL clicked", "'('", "regular expression"),
        ("DeepFM", "m", "needs a label"),
    ],
)
def test_mistakes_are_shown_before_the_query_runs(shared_db, clauses, at, says):
    shared_db.sql(CLICKS.replace("TABLE", "TABLE IF NOT EXISTS"))
    message = shared_db.error(f"SELECT * FROM clicks\nTO TRAIN {clauses} INTO m")
    assert says in message
    assert message.startswith("line 2, column ")
    assert underlined(message) == at
    assert not shared_db.events.of(events.Started)


def test_a_script_is_checked_whole_before_any_of_it_runs(db):
    db.error("CREATE TABLE t (a INT); FROM t TO TRAIN DeepFM WITH train.epochs = 1 LABEL a INTO m")
    assert db.rows("SHOW TABLES") == []


def test_sqlflow_variables_get_a_notice(db):
    assert db.value("SELECT '${day}'") == "${day}"
    assert "{{name}}" in db.events.notices


@pytest.mark.parametrize("url", ["s3://hunter2:hunter2@bucket/m", "oss://bucket/m?secret=hunter2"])
def test_keys_in_a_model_url_are_not_repeated(db, url):
    message = db.error(f"SHOW TRAIN '{url}'")
    assert "takes no keys" in message and "hunter2" not in message
