"""SHOW EXPERIMENT on lists and events that are written by hand."""

import uuid
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import database_servers
from sqlrec_runtime.experiments.holds import wanted_holds
from sqlrec_runtime.live.list_log import ShownList, new_request_id
from sqlrec_runtime.live.schema import EventRow
from sqlrec_runtime.live.store import LiveStore
from sqlrec_runtime.spec.values.moments import DAY, SECOND, wall_clock
from sqlrec_runtime.store.store import open_store
from support import underlined

MINUTE = 60 * SECOND


class Log:
    """Its times are minutes since the experiment's start, which was 100 days ago."""

    def __init__(self, shop, monkeypatch, options=""):
        self._shop = shop
        self._monkeypatch = monkeypatch
        self.started = wall_clock() // SECOND * SECOND - 100 * DAY
        monkeypatch.setattr("sqlrec.verbs.start_experiment.wall_clock", lambda: self.started)
        shop.sql(f"""ALTER MODEL other SET ALIAS prod;
            START EXPERIMENT spring ON other@prod USING home@2 {options}""")
        self.store = LiveStore(shop.settings.live_store)
        self._lists = []
        self._events = []

    def at(self, minute):
        return self.started + round(minute * MINUTE)

    def list(self, user, minute, arm, items=(1,), version=1, experiment="spring", **more):
        request_id = new_request_id()
        shown = ShownList(
            request_id, self.at(minute), user, False, "other", version, [*items], [0.0] * len(items)
        )
        self._lists.append(shown._replace(experiment=experiment, arm=arm, **more).row())
        return request_id

    def event(self, user, minute, kind=None, value=None, item=1, arrived=None, request_id=None):
        times = self.at(minute), self.at(minute if arrived is None else arrived)
        self._events.append(
            EventRow(str(user), str(item), kind, *times, value, None, request_id, 1, 1)
        )

    def stop(self, minute):
        self._monkeypatch.setattr(
            "sqlrec_runtime.store.experiments.wall_clock", lambda: self.at(minute)
        )
        self._shop.sql("STOP EXPERIMENT spring")

    def show(self, options=""):
        if self._lists:
            self.store.add_lists(self._lists)
        if self._events:
            self.store.add_events(self._events)
        self._lists, self._events = [], []
        self._shop.events.clear()
        return self._shop.rows(f"SHOW EXPERIMENT spring {options}")


def means(rows):
    return {(row["metric"], row["arm"]): row["mean"] for row in rows}


@pytest.fixture(params=["sqlite", "postgres"])
def any_store(request, shop):
    if request.param == "postgres":
        url, name = request.getfixturevalue("postgres"), f"d{uuid.uuid4().hex}"
        database_servers.administer(url + "postgres", f"CREATE DATABASE {name}")
        shop.settings = replace(shop.settings, named_live_store=url + name)


def test_which_events_count(shop, monkeypatch, any_store):
    log = Log(shop, monkeypatch)
    log.list("ann", 10, "control")
    log.list("ann", 30, "control")
    log.list("bob", 10, "control")  # He does nothing, and counts as zeros.
    log.list(7, 20.005, "treatment")
    log.list("7", 25, "treatment")
    log.list("eve", 10, "treatment", experiment="another")
    log.list("late", 70, "treatment")
    log.event("ann", 11, "view")
    log.event("ann", 12, "buy", 30.0)
    log.event("ann", 13, None, 10.0)  # A goal event
    log.event("ann", 5, "view")  # Before her first list
    log.event("ann", -900, "buy", 99.0, arrived=15)  # An old one that was sent late
    log.event("ann", 400, "view", arrived=2)  # From a clock that runs ahead
    log.event(7, 20, "view", arrived=20.01)  # Its time was cut to the second.
    log.event(7, 20.001, "view", arrived=20.01)  # It came just before the list.
    log.event(7, 59, "value", arrived=65)
    log.event(7, 61, "buy", 50.0)  # After the end
    log.event("eve", 30, "hide")
    log.stop(60)
    rows = log.show()
    assert [row["units"] for row in rows] == [2, 1] * 4
    assert means(rows) == {
        ("buy", "control"): 1,
        ("buy", "treatment"): 0,
        ("value events", "control"): 0,
        ("value events", "treatment"): 1,
        ("view", "control"): 0.5,
        ("view", "treatment"): 1,
        ("value", "control"): 20,
        ("value", "treatment"): 0,
    }
    assert means(log.show("WITH compare.metrics = [BUY, refund], compare.per = lists INTO t")) == {
        ("buy", "control"): 2 / 3,
        ("buy", "treatment"): 0,
        ("refund", "control"): 0,
        ("refund", "treatment"): 0,
    }
    assert shop.value("SELECT count(*) FROM t") == 4
    error = shop.error("SHOW EXPERIMENT spring WITH compare.metrics = veiw")
    assert "Did you mean view?" in error
    assert underlined(error) == "veiw"
    assert "no option compare.unit" in shop.error("SHOW EXPERIMENT spring WITH compare.unit = u")


def test_it_is_to_compare_of_the_users_with_their_earlier_events(shop, monkeypatch):
    log = Log(shop, monkeypatch, "WITH experiment.share = 0.25")
    random = np.random.default_rng(0)
    appetites = random.gamma(1, 5, 800)
    users = pd.DataFrame({"arm": np.where(np.arange(800) % 4, "control", "treatment")})
    users["earlier"] = random.poisson(appetites)
    users["view"] = random.poisson(appetites * np.where(users.arm == "control", 1, 1.3))
    for user, arm, earlier, views in users.itertuples():
        log.list(user, 1, arm)
        for minute in [-5] * earlier + [5] * views:
            log.event(user, minute, "view")
    shop.register("users", users)
    compare = "FROM users TO COMPARE arm WITH compare.shares = [3, 1], compare.metrics = view"
    for final in ("true", "false"):
        expected = shop.rows(f"{compare}, compare.before = earlier, compare.final = {final}")
        rows = log.show(f"WITH compare.final = {final}")
        assert rows[2:4] == [pytest.approx(row) for row in expected]
    _, plain = shop.rows(compare)
    assert (rows[3]["verdict"], plain["verdict"]) == ("higher", "undecided")
    assert rows[3]["high"] - rows[3]["low"] < 0.65 * (plain["high"] - plain["low"])

    for user in range(1000, 1200):
        log.list(user, 9, "treatment")
    assert log.show()[1]["verdict"] == "invalid"


def test_before_any_list(shop, monkeypatch):
    log = Log(shop, monkeypatch)
    assert [(row["units"], row["verdict"]) for row in log.show()] == [
        (0, None),
        (0, "undecided"),
    ] * 2
    assert "There is no live store" in shop.events.notices
    log.event(1, 1)
    assert [(row["metric"], row["mean"]) for row in log.show()[::2]] == [
        ("buy", None),
        ("value", None),
    ]
    assert "Did you mean SHOW EXPERIMENTS" in shop.error("SHOW EXPERIMENT")
    assert "No list of spring has been logged" in shop.events.notices


def test_whose_item_an_event_was_on(shop, monkeypatch, any_store):
    log = Log(shop, monkeypatch, "WITH experiment.method = interleave")
    sides = ["control", "treatment", None]
    for user in "abcdefgh":
        first = log.list(user, 1, "interleaved", [1, 2, 3], item_arms=sides)
        log.list(user, 5, "interleaved", [2, 1, 3], item_arms=sides)
        if user == "c":
            log.event(user, 6, item=2, request_id=first)  # For the treatment
    log.event("a", 2, item=2)  # For the treatment
    log.event("b", 6, item=1)  # For the treatment
    log.event("f", 6, item=1, request_id="of another page")
    log.event("f", 0.999, item=1, arrived=1.001)  # The click that opened the page
    log.event("d", 6, "view", item=2)  # For the control
    log.event("e", 2, item=1)  # A tie
    log.event("e", 3, item=2)
    log.event("f", 2, item=3)  # Nobody's items
    log.event("f", 2, item=9)
    log.event("g", 2, "hide", item=2)  # Neither is a win.
    log.event("g", 2, "refund", item=2)
    log.list("h", 7, "interleaved", [1], treatment_failed=True)
    log.event("h", 8, item=1)
    control, row = log.show("WITH compare.final = true")
    assert (control["metric"], control["units"], control["mean"], row["mean"]) == (
        "wins",
        8,
        1 / 8,
        3 / 8,
    )
    paired = stats.ttest_1samp([1, 1, 1, -1, 0, 0, 0, 0], 0).confidence_interval()
    assert (row["low"], row["high"]) == pytest.approx(paired)
    assert "The treatment failed for 1 of its 17 lists" in shop.events.notices
    assert "one metric" in shop.error("SHOW EXPERIMENT spring WITH compare.metrics = view")


def test_a_result_stays_whole_for_the_live_days_and_is_then_refused(shop, monkeypatch, any_store):
    log = Log(shop, monkeypatch)
    log.list("old", -40 * 24 * 60, None, experiment=None)
    for user in range(4):
        log.list(user, user * 24 * 60, ["control", "treatment"][user % 2])
    whole = log.show()

    def after_upkeep(days):
        for name, since in wanted_holds(
            open_store(str(shop.models)).experiments().all(), days
        ).items():
            log.store.release(name) if since is None else log.store.hold(name, since)
        log.store.remove_some_older_than(wall_clock() - days * DAY)

    after_upkeep(30)
    assert log.store.numbers_in("sqlrec_live_lists") == range(2, 6)
    log.stop(80 * 24 * 60)
    after_upkeep(30)
    assert log.show() == whole
    after_upkeep(19)
    assert "no longer has the lists of spring" in shop.error("SHOW EXPERIMENT spring")
