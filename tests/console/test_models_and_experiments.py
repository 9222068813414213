"""These two screens show what the SHOW statements give."""

import shutil
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from console_page import TIME_ZONE, figure
from sqlrec_runtime.store.store import open_store

METRICS = ("ndcg@10", "recall@10", "hr@10", "coverage@10")


def baselines_by_sql(shop, model, version):
    manifest = shop.models / model / "versions" / f"{version:08}.json"
    return shop.sql(f"SELECT metadata.baselines AS b FROM read_json('{manifest}')").rows()[0]["b"]


def test_versions_stand_beside_their_baselines(console, shop):
    versions = shop.sql("SHOW VERSIONS home").rows()
    baselines = [baselines_by_sql(shop, "home", number)["best sellers"] for number in (1, 2, 3)]
    assert f"days) get {baselines[0]['ndcg@10']:.4g}" in shop.events.notices
    console.open("models")
    for metric in METRICS[:2]:
        console.field("Metric").select_option(metric)
        expect(console.page.get_by_role("table", name="Versions")).to_contain_text(metric)
        for table, order in (("Versions", -1), (f"{metric} of each version", 1)):
            assert console.column(table, metric)[::order] == [row[metric] for row in versions]
            assert console.column(table, "Best sellers")[::order] == [
                row[metric] for row in baselines
            ]
    assert [row["Aliases"] for row in console.table("Versions")] == ["", "prod ", "old "]

    console.press("3 · Recommender", "link")
    expect(console.page.get_by_role("heading", name="home@3 · Recommender")).to_be_visible()
    shown = {
        row["Metric"].split()[0]: (figure(row["This version"]), figure(row["Best sellers"]))
        for row in console.table("Metrics")
    }
    assert shown == {name: (versions[2][name], baselines[2][name]) for name in METRICS}


def test_a_versions_statement_signals_features_and_trials(console, shop):
    console.open("models?model=home&version=3")
    (trained,) = shop.sql("SHOW TRAIN home@3").rows()
    assert console.page.locator(".code code").text_content() == trained["Train Statement"].strip()
    expect(console.page.locator(".section-header")).to_contain_text("5,400 rows")

    signals = shop.sql("FROM events TO EXPLAIN home@3").rows()
    shown = {row["Signal"]: figure(row["Importance"]) for row in console.table("Signals")}
    assert shown == {row["feature"]: row["importance"] for row in signals}
    for row in console.table("Groups of signals"):
        own = [each for each in signals if each["about"] == row["It goes by"].lower()]
        assert figure(row["Importance"]) == sum(each["importance"] for each in own)

    for model, version, metric in (("home", 3, "ndcg@10"), ("ranker", 1, None)):
        console.open(f"models?model={model}&version={version}")
        features = [
            (row["Column"], row["Kind"], figure(row["Ids"]), figure(row["NULLs"]))
            for row in console.table("Features")
        ]
        stored = shop.sql(f"SHOW FEATURES {model}@{version}").rows()
        assert features == [
            (row["column"], row["kind"], row["ids"], row["nulls"]) for row in stored
        ]
        trials = shop.sql(f"SHOW TRIALS {model}@{version}").rows()
        metric = metric or list(trials[0])[4]
        assert console.column("Trials", metric) == [row[metric] for row in trials]
        assert console.column("Trials", "Seconds") == [row["seconds"] for row in trials]
        assert [row["State"] == "kept" for row in console.table("Trials")] == [
            row["best"] for row in trials
        ]
    assert (
        console.column("Metrics", "Linear model")[0]
        == baselines_by_sql(shop, "ranker", 1)["linear model"]["auc"]
    )


def test_each_version_has_its_own_typed_fields_with_an_example(console, shop):
    def score_by_sql(columns, model):
        (row,) = shop.sql(f"SELECT {columns} TO PREDICT prediction USING {model}").rows()
        return pytest.approx(row["prediction_probability"])

    def score():
        return float(console.settled().page.locator(".prediction dd").last.text_content())

    expect(console.open("models?model=nope").main).to_contain_text("There is no model nope")
    expect(console.open("models?model=home&version=old").main).to_contain_text("home@1 · Popular")
    console.open("models?model=ranker")
    expect(console.page.locator(".fields label")).to_have_text(["budget", "price"])
    expect(console.main).to_contain_text("This version was not validated")
    expect(console.main).to_contain_text("This version was trained with no search")

    console.press("1 · xgboost.gbtree", "link")
    expect(console.page.locator(".prediction")).to_contain_text("By ranker@1")
    assert console.field("day").get_attribute("type") == "date"
    assert console.field("seen").get_attribute("type") == "datetime-local"
    assert console.field("colour").input_value() == "red"
    console.field("budget").fill("400")
    console.field("visits").fill("")
    console.field("is_member").select_option("false")
    typed = {name: console.field(name).input_value() for name in ("price", "day", "seen", "tags")}
    row = f"""400 AS budget, {typed["price"]} AS price, NULL::INT AS visits, false AS is_member,
        DATE '{typed["day"]}' AS day, TIMESTAMP '{typed["seen"]}' AS seen, 'red' AS colour,
        '{typed["tags"]}'::JSON::VARCHAR[] AS tags"""
    assert score() == score_by_sql(row, "ranker@1")
    console.page.reload()
    assert score() == score_by_sql(row, "ranker@1")
    console.assert_accessible()

    console.field("day").press_sequentially("02302026")
    expect(console.page.get_by_role("alert")).to_contain_text(
        "day is unfinished, or is no real date"
    )
    console.press("Fill in the example")
    console.field("price").fill("dear")
    expect(console.page.get_by_role("alert")).to_contain_text("dear")
    expect(console.page.locator(".prediction")).to_have_count(0)
    console.press("Fill in the example")
    assert console.field("price").input_value() == typed["price"]


def shown_result(console):
    def interval(text):
        return tuple(map(figure, text.split(" to "))) if " to " in text else (None, None)

    numbers = ("Control", "Treatment", "Difference", "Lift")
    return {
        row["Metric"]: (
            *(figure(row[title]) for title in numbers),
            *interval(row["95% interval"]),
            row["Verdict"],
        )
        for row in console.table("All metrics")
    }


def result_by_sql(db, name):
    rows = db.sql(f"SHOW EXPERIMENT {name}").rows()
    columns = ("mean", "difference", "lift", "low", "high", "verdict")
    return {
        control["metric"]: (control["mean"], *(treated[column] for column in columns))
        for control, treated in zip(rows[::2], rows[1::2], strict=True)
    }


@pytest.mark.parametrize(
    ("name", "metric", "verdict"),
    [
        ("spring", "purchase", "The treatment wins on purchase"),
        ("merged", "wins", "Users prefer the treatment"),
    ],
)
def test_an_experiment_now_and_at_an_earlier_look(console, shop, own_shop, name, metric, verdict):
    console.open(f"experiments?name={name}")
    expect(console.page.locator(".verdict h3")).to_have_text(verdict)
    result = result_by_sql(shop, name)
    assert shown_result(console) == result
    for row in shop.sql(f"SHOW EXPERIMENT {name}").rows()[:2]:
        arm = console.page.get_by_role("region", name=row["arm"].title(), exact=True)
        expect(arm).to_contain_text(f"{row['units']} users")

    # The same experiment, had it been stopped at the third look
    looks = console.table("The difference over time")
    experiment = open_store(str(shop.models)).experiments().find(name)
    stopped = experiment.started + 3 * 12 * 3600 * 10**6
    assert (
        f"{datetime.fromtimestamp(stopped / 1e6, ZoneInfo(TIME_ZONE)):%b %-d, %H:%M}"
        == looks[2]["When"]
    )
    shutil.rmtree(own_shop.models / ".experiments")
    open_store(str(own_shop.models)).experiments().start(
        experiment.model_copy(update={"stopped": stopped})
    )
    for look, expected in ((looks[2], result_by_sql(own_shop, name)), (looks[-1], result)):
        _, _, difference, _, low, high, _ = expected[metric]
        assert list(map(figure, list(look.values())[1:])) == [difference, low, high]


def test_verdicts_in_plain_words(console, shop):
    console.open("experiments")
    expect(console.page.get_by_role("region", name="Treatment")).to_contain_text(
        "home@3, with diversity = 0.3"
    )
    control, treatment, _, _, low, high, _ = result_by_sql(shop, "spring")["purchase"]
    expect(console.page.locator(".verdict p")).to_contain_text(
        f"The treatment has {treatment:.4g} purchase events per user, and the control {control:.4g}. "
        f"The true difference lies between {low / control:+.1%} and {high / control:+.1%}"
    )
    console.press("refund", "link")
    expect(console.page.locator(".verdict.bad h3")).to_have_text("The control wins on refund")

    console.open("experiments?name=unused")
    expect(console.page.locator(".verdict")).to_contain_text("No clear winner yet")
    expect(console.main).to_contain_text("No list of unused has been logged")
    console.assert_accessible()
    console.open("experiments?name=other")
    expect(console.page.get_by_role("alert")).to_have_text(
        "There is no experiment other on this server."
    )
