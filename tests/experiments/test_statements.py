"""Starting and stopping experiments, and what the store then guarantees."""

import shutil

import pytest

from sqlrec.language import syntax
from support import ROOT, parse, underlined

START = "START EXPERIMENT spring ON home@prod USING"


def test_start_show_and_stop(shop):
    assert shop.rows("SHOW EXPERIMENTS") == []
    started = shop.sql(
        f"""{START} other THEN ranker WITH experiment.share = {{{{share}}}},
            recommend.max_per = [genre, 2], recommend.diversity = '0.3'""",
        {"share": "0.2"},
    )
    assert "20% of the users of home@prod get other@1 THEN ranker@1" in started.message
    running = shop.row("SHOW EXPERIMENTS")
    assert running.pop("started") is not None
    assert running == {
        "experiment": "spring",
        "state": "running",
        "control": "home@prod",
        "treatment": "other@1",
        "method": "split",
        "share": 0.2,
        "ranker": "ranker@1",
        "options": 'recommend.max_per = ["genre", 2], recommend.diversity = 0.3',
        "stopped": None,
    }
    assert "running already" in shop.error(f"{START} home@2")
    assert "STOP EXPERIMENT spring" in shop.error("START EXPERIMENT fall ON home@prod USING home@2")
    assert "Did you mean spring?" in shop.error("STOP EXPERIMENT sprong")
    shop.sql("stop experiment SPRING")
    assert "stopped already" in shop.error("STOP EXPERIMENT spring")
    assert "has run before" in shop.error(f"{START} home@2")
    shop.sql(
        "START EXPERIMENT fall ON home@prod USING home@prod WITH experiment.method = interleave"
    )
    assert "tests the set-up alone" in shop.events.notices
    shop.sql("SHOW EXPERIMENTS INTO tried")
    assert shop.rows("SELECT state, treatment, share FROM tried") == [
        {"state": "stopped", "treatment": "other@1", "share": 0.2},
        {"state": "running", "treatment": "home@prod", "share": None},
    ]
    assert [row["model"] for row in shop.rows("SHOW MODELS")] == ["home", "other", "ranker"]


@pytest.mark.parametrize(
    ("rest", "place", "message"),
    [
        ("x ON home USING home@2", "home", "such as home@prod"),
        ("x ON home@1 USING home@2", "home@1", "such as home@prod"),
        ("x ON home@live USING home@2", "home@live", "Its aliases are prod"),
        ("x ON home@prod USING home@9", "home@9", "There is no home@9"),
        ("x ON home@prod USING ranker", "ranker", "makes no lists"),
        ("x ON home@prod USING home@2 THEN other", "other", "ItemKNN"),
        ("x ON home@prod USING 'file:///models/home'", "'file:///models/home'", "own store"),
        ("'../x' ON home@prod USING home", "'../x'", "not a valid name"),
        ("x ON home@prod USING home WITH experiment.share = 20", "20", "less than 1"),
        ("x ON home@prod USING home WITH experiment.share = 0", "0", "greater than 0"),
        ("x ON home@prod USING home WITH recommend.given = add", "recommend.given", "no option"),
        ("x ON home@prod USING home WITH recommend.where = '1 +'", "'1 +'", "fails"),
        ("x ON home@prod USING home WITH recommend.skip_shown = soon", "soon", "length"),
        ("x ON home@prod USING home WITH recommend.candidates = 9", "recommend.candidates", "THEN"),
        (
            "x ON home@prod USING home WITH experiment.method = interleave, experiment.share = 0.1",
            "experiment.share",
            "every user",
        ),
    ],
)
def test_refusals(shop, rest, place, message):
    error = shop.error(f"START EXPERIMENT {rest}")
    assert message in error
    assert underlined(error) == place
    assert shop.rows("SHOW EXPERIMENTS") == []


def test_a_rule_on_a_column_that_the_model_lacks_gets_a_warning(shop):
    rule = "in_stock AND genre != ''g1'' AND score > 0 AND current_date > DATE ''2020-01-01''"
    shop.sql(f"{START} home WITH recommend.where = '{rule}'")
    assert "The treatment reads in_stock, which home@2 does not keep" in shop.events.notices
    shop.events.clear()
    shop.sql("""STOP EXPERIMENT spring;
        START EXPERIMENT fall ON home@prod USING home WITH recommend.score = 'genre'""")
    assert shop.events.notices.startswith("recommend.score fails: Could not convert")


@pytest.mark.parametrize(
    "sql",
    ["START TRANSACTION", "STOP REPLICA", "SHOW EVENTS", "SELECT experiment FROM experiments"],
)
def test_the_databases_own_statements_reach_it(sql):
    (statement,) = parse(sql, dialect="mysql")
    assert isinstance(statement, syntax.Sql)


def test_versions_in_use_stay_until_the_end(shop):
    shop.sql(f"""{START} home@2 THEN ranker;
        CREATE TABLE few AS SELECT n % 9 AS u, n % 7 AS i FROM range(40) t(n)""")
    train = """FROM few TO TRAIN Popular WITH train.keep_versions = 1
        COLUMN u FOR user COLUMN i FOR item INTO home"""
    shop.sql(f"{train}; {train}")
    assert [row["version"] for row in shop.rows("SHOW VERSIONS home")] == [1, 2, 4]
    for model in ("home@1 CASCADE", "home@2", "home@2 CASCADE", "home CASCADE", "ranker"):
        assert "STOP EXPERIMENT spring first" in shop.error(f"DROP MODEL {model}")
    assert "STOP EXPERIMENT spring first" in shop.error("ALTER MODEL home DROP ALIAS prod")
    shop.sql(f"STOP EXPERIMENT spring; DROP MODEL ranker; {train}")
    assert [row["version"] for row in shop.rows("SHOW VERSIONS home")] == [1, 5]


def test_a_damaged_or_newer_log_is_named_and_protects_the_versions(shop):
    shop.sql(f"{START} home@2")
    entry = shop.models / ".experiments/00000001.json"
    text = entry.read_text()
    entry.write_text(text[:-9])
    for statement in ("SHOW EXPERIMENTS", "DROP MODEL home@2 CASCADE"):
        assert ".experiments/00000001.json" in shop.error(statement)
    entry.write_text(text.replace('"format":1', '"format":2'))
    assert "Upgrade sqlrec" in shop.error("SHOW EXPERIMENTS")


def test_format_1_opens(shop):
    shutil.copytree(ROOT / "tests/fixtures/experiments/format1", shop.models / ".experiments")
    rows = shop.rows("SHOW EXPERIMENTS")
    assert [(row["experiment"], row["state"], row["share"], row["ranker"]) for row in rows] == [
        ("spring", "stopped", 0.2, "ranker@1"),
        ("fall", "running", None, None),
    ]
    assert rows[0]["options"] == 'recommend.max_per = ["genre", 2]'
    assert "STOP EXPERIMENT fall" in shop.error("DROP MODEL home@2")
    shop.sql("STOP EXPERIMENT fall; DROP MODEL home@2")
