"""TO COMPARE against SciPy, statsmodels and numbers worked by hand."""

import re
import sys
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from statsmodels.stats.proportion import confint_proportions_2indep
from statsmodels.stats.weightstats import CompareMeans

from measuring import measured
from sqlrec_runtime.experiments.intervals import split_p_value
from support import underlined

FINAL = "compare.final = true"
# Two arms of 2,000 rows. `noise` lies evenly between 0 and 1 in both.
ROWS = """(SELECT n, if(n % 2 = 0, 'control', 'new') AS arm, n % 2 AS is_new,
    hash(n) % 1000 / 1000 AS noise FROM range(4000) t(n))"""


def compared(db, columns, options="", where="true"):
    query = f"SELECT arm, {columns} FROM {ROWS} WHERE {where}"
    return db.rows(f"{query} TO COMPARE arm {'WITH ' + options if options else ''}")


def interval(row):
    return pytest.approx((row["low"], row["high"]), rel=1e-8)


def test_cookie_cats_agrees_with_scipy_and_statsmodels(db, real_data):
    file = real_data / "experiments/cookie_cats.parquet"
    rows = db.rows(f"SELECT * EXCLUDE user_id FROM '{file}' TO COMPARE version WITH {FINAL}")
    players = pd.read_parquet(file)
    old, new = (players[players.version == arm] for arm in ("gate_30", "gate_40"))
    assert [row["metric"] for row in rows[::2]] == ["sum_game_rounds", "retention_1", "retention_7"]
    for control, row in zip(rows[::2], rows[1::2], strict=True):
        before, after = (arm[row["metric"]].astype(float) for arm in (old, new))
        assert (control["arm"], control["units"], row["units"]) == ("gate_30", 44_700, 45_489)
        assert (control["mean"], row["mean"]) == pytest.approx((before.mean(), after.mean()))
        assert list(control.values())[4:] == [None] * 5
        assert stats.ttest_ind(after, before, equal_var=False).confidence_interval() == interval(
            row
        )
        assert row["lift"] == pytest.approx(after.mean() / before.mean() - 1)
    assert [row["verdict"] for row in rows[1::2]] == ["undecided", "undecided", "lower"]
    wald = confint_proportions_2indep(
        new.retention_7.sum(), len(new), old.retention_7.sum(), len(old), "wald", "diff"
    )
    assert (rows[-1]["low"], rows[-1]["high"]) == pytest.approx(wald, abs=1e-6)
    exact = stats.binomtest(44_700, 90_189).pvalue
    assert split_p_value([44_700, 45_489], [1, 1]) == pytest.approx(exact)


def test_hillstrom_agrees_with_statsmodels(db, real_data):
    file = real_data / "experiments/hillstrom.parquet"
    statement = f"""FROM '{file}' TO COMPARE segment
        WITH compare.control = 'No E-Mail', compare.metrics = [visit, spend], {FINAL}"""
    mailing = pd.read_parquet(file)
    plain = [row for row in db.rows(statement) if row["verdict"]]
    adjusted = db.rows(f"{statement}, compare.before = [history, recency]")
    assert [round(row["mean"], 4) for row in adjusted[:3]] == [0.1062, 0.1828, 0.1514]
    assert [row["verdict"] for row in plain] == ["higher"] * 4
    for row, narrower in zip(plain, (row for row in adjusted if row["verdict"]), strict=True):
        metric = row["metric"]
        arms = [mailing[mailing.segment == arm][metric] for arm in (row["arm"], "No E-Mail")]
        assert CompareMeans.from_data(*arms).tconfint_diff(0.025, usevar="unequal") == interval(row)
        formula = f"{metric} ~ C(segment, Treatment('No E-Mail')) + history + recency"
        fit = smf.ols(formula, mailing).fit(cov_type="HC1")
        (term,) = (name for name in fit.params.index if f"T.{row['arm']}" in name)
        assert narrower["difference"] == pytest.approx(fit.params[term], rel=1e-8)
        ends = fit.conf_int(0.025).loc[term].tolist()
        assert [narrower["low"], narrower["high"]] == pytest.approx(ends, rel=1e-3)
    counts = mailing.segment.value_counts().tolist()
    assert split_p_value(counts, [1, 1, 1]) == pytest.approx(stats.chisquare(counts).pvalue)


def test_a_sequence_by_hand(db):
    _, row = compared(db, "(n % 4 < 2)::INT + is_new / 5 AS y")
    error = np.sqrt(2 * 0.25 / 1999)
    rho_squared = (-2 * np.log(0.05) + np.log(1 - 2 * np.log(0.05))) / 5000
    time = 4000 * rho_squared
    margin = error * np.sqrt(2 * (time + 1) / time * np.log(np.sqrt(time + 1) / 0.05))
    assert (row["low"], row["high"]) == pytest.approx((0.2 - margin, 0.2 + margin), abs=2e-4)
    assert (row["lift"], row["verdict"]) == (pytest.approx(0.4), "higher")


@pytest.fixture
def visits(db):
    """Users have many rows, and more of them in the new arm."""
    random = np.random.default_rng(0)
    users = pd.DataFrame({"user": np.arange(1500), "past": random.uniform(0.02, 0.3, 1500)})
    users["arm"] = np.where(users.user % 2, "new", "control")
    rows = users.loc[users.index.repeat(1 + random.poisson(3 + 2 * (users.user % 2)))].copy()
    rows["shown"] = random.integers(1, 20, len(rows))
    rows["clicks"] = random.binomial(rows.shown, rows.past)
    rows["clicks_a_year_ago"] = random.binomial(rows.shown, rows.past)
    db.register("visits", rows.sample(frac=1, random_state=0))
    sums = dict.fromkeys(("shown", "clicks", "clicks_a_year_ago"), "sum")
    return rows.groupby("user").agg({"arm": "first", "past": "first", **sums})


def test_a_rate_over_units_agrees_with_the_jackknife(db, visits):
    options = "compare.unit = user, compare.per = shown, compare.metrics = clicks"
    control, row = db.rows(f"FROM visits TO COMPARE arm WITH {options}, {FINAL}")
    variance = 0
    for result in (control, row):
        arm = visits[visits.arm == result["arm"]]
        assert result["units"] == 750
        assert result["mean"] == pytest.approx(arm.clicks.sum() / arm.shown.sum())
        without_each = (arm.clicks.sum() - arm.clicks) / (arm.shown.sum() - arm.shown)
        variance += 749 * without_each.var(ddof=0)
    assert row["high"] - row["difference"] == pytest.approx(1.9615 * np.sqrt(variance), rel=0.005)
    _, narrower = db.rows(
        f"FROM visits TO COMPARE arm WITH {options}, {FINAL}, compare.before = past"
    )
    surplus = visits.clicks - visits.shown * visits.clicks.sum() / visits.shown.sum()
    narrowing = (narrower["high"] - narrower["low"]) / (row["high"] - row["low"])
    assert narrowing == pytest.approx(np.sqrt(1 - surplus.corr(visits.past) ** 2), rel=0.05)
    assert narrower["verdict"] == "undecided"


@pytest.mark.parametrize("before", ["past", "clicks_a_year_ago"])
def test_a_units_own_value_is_taken_once_and_any_other_is_summed(db, visits, before):
    compare = f"TO COMPARE half WITH compare.metrics = clicks, compare.before = {before}"
    db.register("users", visits.reset_index())
    expected = db.rows(f"SELECT *, user < 750 AS half FROM users {compare}")
    rows = db.rows(f"SELECT *, user < 750 AS half FROM visits {compare}, compare.unit = user")
    assert rows == [pytest.approx(row) for row in expected]


def test_a_column_from_before_is_never_allowed_to_follow_the_arms_rows(db, visits):
    compare = "TO COMPARE arm WITH compare.metrics = clicks, compare.unit = user, compare.before"
    _, clean = db.rows(f"FROM visits {compare} = past")
    stray = "FROM visits UNION ALL BY NAME SELECT 0 AS user, 'control' AS arm, 0.001 AS past"
    assert db.rows(f"{stray} {compare} = past")[1] == pytest.approx(clean)
    assert "more than chance" not in db.events.notices
    assert "its sums differ between the arms" in db.error(
        f"FROM visits {compare} = clicks_a_year_ago"
    )
    compared(db, "noise, noise + is_new AS later", "compare.before = later")
    assert "later differs between the arms by more than chance" in db.events.notices


def test_more_units_than_fit_in_memory_give_the_same(db, visits, monkeypatch):
    statement = "FROM visits TO COMPARE arm WITH compare.unit = user, compare.before = past"
    expected = [pytest.approx(row) for row in db.rows(statement)]
    monkeypatch.setattr("sqlrec.statements.compared_rows._MOST_UNITS_IN_MEMORY", 10)
    assert db.rows(statement) == expected
    assert "Running the query" in str(db.events)


def test_an_undecided_result_says_how_many_more_units_it_needs(db):
    def with_copies(count):
        query = f"SELECT arm, noise + 0.01 * is_new AS y FROM {ROWS}, range({count})"
        return db.rows(f"{query} TO COMPARE arm")[1]["verdict"]

    result = db.sql(f"SELECT arm, noise + 0.01 * is_new AS y FROM {ROWS} TO COMPARE arm")
    assert result.message == db.events.notices
    more = int(re.search(r"about ([\d,]+) more units", result.message)[1].replace(",", ""))
    assert with_copies(int(0.85 * (1 + more / 4000))) == "undecided"
    assert with_copies(int(1 + more / 4000) + 1) != "undecided"


def test_a_broken_split_makes_every_verdict_invalid(db):
    lossy = "arm = 'control' OR n % 10 != 1"
    rows = compared(db, "noise + is_new AS a, 1 AS b", where=lossy)
    assert [row["verdict"] for row in rows] == [None, "invalid", None, "invalid"]
    assert "2,000 in 'control', 1,600 in 'new', where 50%, 50% were planned" in db.events.notices
    assert (
        compared(db, "noise + is_new AS a", "compare.shares = [5, 4]", lossy)[1]["verdict"]
        == "higher"
    )


def test_too_few_units_are_undecided(db):
    for units in (1, 2, 99):
        _, row = compared(db, "noise + 9 * is_new AS y", FINAL, f"n < {2 * units}")
        assert (row["units"], row["verdict"]) == (units, "undecided")
        assert row["difference"] > 8
    assert db.events.notices.count("needs 100 units in each arm") == 3
    assert compared(db, "noise + 9 * is_new AS y", where="n < 200")[1]["verdict"] == "higher"
    assert compared(db, "noise", where="is_new = 0 OR n < 4")[1]["verdict"] == "invalid"


@pytest.mark.parametrize("flag", ["is_new = 1 AND n < 24", "NOT (is_new = 1 AND n < 24)"])
def test_a_rare_metric_needs_more_units(db, flag):
    _, row = compared(db, f"{flag} AS y", FINAL)
    assert row["low"] * row["high"] > 0
    assert row["verdict"] == "undecided"
    assert "rare or skewed, so a verdict needs 3,400 units in each arm" in db.events.notices


def test_a_rate_near_100_percent_is_as_rare_as_its_failures(db):
    columns = "1 + n % 7 AS tries, (is_new AND n < 10)::INT AS failed, tries - failed AS passed"
    rows = compared(db, columns, f"compare.per = tries, {FINAL}")
    assert [row["verdict"] for row in rows] == [None, "undecided"] * 2
    assert db.events.notices.count("It is rare or skewed") == 2


def test_a_small_arm_with_far_more_of_a_rare_metric_is_decided(db):
    query = """SELECT if(n % 100 = 0, 'new', 'control') AS arm,
        hash(n) % 1000 < if(arm = 'new', 100, 1) AS failed FROM range(100000) t(n)"""
    assert (
        db.rows(f"{query} TO COMPARE arm WITH compare.shares = [99, 1]")[1]["verdict"] == "higher"
    )


@pytest.mark.parametrize("options", ["", FINAL, "compare.before = noise", "compare.unit = n"])
@pytest.mark.parametrize(
    "value", ["0", "0.1::DOUBLE", "true", "1e15", "if(is_new, 1e-1 + 2e-1, 3e-1)"]
)
def test_a_constant_is_undecided(db, value, options):
    _, row = compared(db, f"{value} AS y, noise, n", options, "n > 6")[:2]
    assert (row["difference"], row["low"], row["verdict"]) == (0, None, "undecided")
    assert "y is undecided. It is the same for all units" in db.events.notices


@pytest.mark.parametrize("option", ["compare.before", "compare.per"])
def test_rounding_gives_no_verdict_on_a_metric_that_another_column_fixes(db, option):
    _, row = compared(db, "noise, noise * 0.3 AS y", f"{option} = noise, {FINAL}")
    assert (row["difference"], row["low"], row["verdict"]) == (0, None, "undecided")


def test_numbers_far_from_zero_keep_their_spread(db):
    columns = "{0} + noise + hash(-n) % 7 AS y, {0} - noise AS x"
    _, near = compared(db, columns.format(0), "compare.before = x")
    _, far = compared(db, columns.format("1e10"), "compare.before = x")
    assert (far["low"], far["high"]) == pytest.approx((near["low"], near["high"]), abs=2e-3)


def test_nulls(db):
    columns = "if(n % 3 = 0, NULL, noise + is_new) AS y, if(n % 7 = 0, NULL, noise) AS x"
    rows = compared(db, columns, "compare.before = x")
    assert "y leaves out 1,334 units where it is NULL" in db.events.notices
    clean = compared(
        db, "noise + is_new AS y, if(n % 7 = 0, 0, noise) AS x", "compare.before = x", "n % 3 > 0"
    )
    assert rows == [pytest.approx(row) for row in clean]

    rows = compared(
        db,
        "if(is_new AND noise < 0.04, NULL, noise) AS y, NULL::INT AS nothing, noise + is_new AS z",
    )
    assert [row["verdict"] for row in rows[1::2]] == ["invalid", "undecided", "higher"]
    assert "make it 0 with coalesce" in db.events.notices

    control, _ = compared(
        db, "if(n % 4 = 0, NULL, 1) AS clicks, 10 AS shown", "compare.per = shown"
    )
    assert (control["units"], control["mean"]) == (2000, 0.05)
    assert "clicks is NULL for 1,000 units, and counts as 0" in db.events.notices
    assert compared(db, "noise, 0 AS shown", "compare.per = shown")[1]["mean"] is None

    query = f"SELECT if(n < 10, NULL, arm) AS arm, if(n >= 3994, NULL, n % 500) AS u, 1 AS y FROM {ROWS}"
    control, row = db.rows(f"{query} TO COMPARE arm WITH compare.unit = u")
    assert (control["units"], row["units"], row["mean"]) == (250, 250, 1992 / 250)
    assert "leaves out 16 rows where arm or u is NULL" in db.events.notices


@pytest.mark.parametrize(
    ("arms", "option", "expected"),
    [
        ("['b', 'Control', 'a']", "", ["Control", "a", "b"]),
        ("['b', 'C', 'a']", "", ["a", "b", "C"]),
        ("[10, 2, 1]", "", ["1", "2", "10"]),
        ("[10, 2, 1]", "WITH compare.control = 10", ["10", "1", "2"]),
        ("[0.25, 0.00, 0.10]", "WITH compare.control = 0.1", ["0.10", "0.00", "0.25"]),
        ("['mail', 'none', 'sms']", "WITH compare.control = none", ["none", "mail", "sms"]),
        ("[true, false, NULL]", "WITH compare.control = true", ["true", "false"]),
    ],
)
def test_the_control_comes_first(db, arms, option, expected):
    query = f"SELECT {arms}[1 + n % 3] AS arm, n FROM range(30) t(n)"
    assert [row["arm"] for row in db.rows(f"{query} TO COMPARE arm {option}")] == expected


@pytest.mark.parametrize(
    ("query", "clause", "place", "message"),
    [
        ("WHERE is_new", "arm", "arm", "only one arm, new"),
        ("WHERE false", "arm", "arm", "no rows"),
        ("", "n", "n", "over 100 values"),
        ("", "amr", "amr", "Did you mean arm?"),
        (", (SELECT 7 AS u)", "arm WITH compare.unit = u", "arm", "u 7 is in more than one arm"),
        ("", "arm WITH compare.control = old", "old", "No row has the arm old"),
        ("", "arm WITH compare.metrics = [nosie]", "[nosie]", "Did you mean noise?"),
        ("", "is_new WITH compare.metrics = [arm]", "[arm]", "Not all of arm is numbers"),
        ("", "arm WITH compare.metrics = n, compare.before = [n]", "n", "one role"),
        ("", "arm WITH compare.shares = [1, 1, 1]", "[1, 1, 1]", "2 arms: control, new"),
        ("", "arm WITH compare.unit = [n, noise]", "[n, noise]", "takes one column"),
        ("", "arm WITH compare.metrics = []", "[]", "at least one"),
        ("", "arm WITH compare.shares = [1, 0]", "[1, 0]", "greater than 0"),
        ("", "arm WITH compare.before = [n, is_new, noise]", "arm", "no other numeric"),
        (", (SELECT 'nan'::DOUBLE AS y)", "arm", "arm", "y holds NaN"),
        (", (SELECT -1e300 AS y)", "arm", "arm", "y holds NaN, an infinity or a number beyond"),
    ],
)
def test_refusals(db, query, clause, place, message):
    error = db.error(f"FROM {ROWS} {query}\nTO COMPARE {clause}")
    assert message in error
    assert underlined(error) == place


def test_a_files_arms_and_units_stay_as_they_are_written(db, tmp_path):
    lines = [f"1.1{'0' * (n % 2)},{n // 2}.1{'0' * (n % 2)},{n % 5}" for n in range(400)]
    (tmp_path / "test.csv").write_text("\n".join(['release,who,"it\'s ""y"""', *lines]))
    rows = db.rows("FROM 'test.csv' -- all of it\nTO COMPARE Release WITH compare.unit = who")
    assert [(row["metric"], row["arm"], row["units"]) for row in rows] == [
        ('it\'s "y"', "1.1", 200),
        ('it\'s "y"', "1.10", 200),
    ]


def test_into_and_the_chart(db):
    db.sql(f"CREATE TABLE t AS SELECT arm || '<b>' AS arm, noise + is_new AS \"<i>\" FROM {ROWS}")
    result = db.sql("FROM t TO COMPARE arm INTO report")
    assert db.rows("FROM report") == result.rows()
    assert "would replace" in db.error("FROM t TO COMPARE arm INTO t")
    chart = ElementTree.fromstring(re.search("<svg.*</svg>", result._repr_html_())[0])
    assert [text.text for text in chart.iter("text")][:2] == ["<i>: difference", "higher · new<b>"]
    assert len(chart.findall("path")) == 2  # The interval, and the line of no difference


@pytest.mark.long
@pytest.mark.parametrize(
    ("database", "unit", "few", "many"),
    [
        (":memory:", "a.n", 2, 12),
        (":memory:", "(a.n * 1000 + b.n) * 1000 + c.n", 8, 24),
        ("sqlite:///rows.sqlite", "a.n", 2, 8),
    ],
)
def test_memory_does_not_grow_with_the_rows(tmp_path, database, unit, few, many):
    def peak(millions):
        script = f"""WITH RECURSIVE t(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM t WHERE n < 999)
            SELECT a.n % 2 AS arm, {unit} AS u, a.n * b.n % 7 AS y
            FROM t a, t b, t c WHERE c.n < {millions} TO COMPARE arm WITH compare.unit = u"""
        command = [sys.executable, "-m", "sqlrec", "-d", database, "-e", script]
        # The allocator moves one run's peak by a tenth or more, whatever the number of rows.
        return min(measured(command, tmp_path).peak_mib for _ in range(3))

    assert peak(many) < 1.25 * peak(few)
