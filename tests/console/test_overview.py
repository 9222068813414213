"""The overview's figures are those of plain SQL on the live store."""

import re
import sqlite3
from collections import Counter
from contextlib import closing
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from console_page import NOTHING, TIME_ZONE, browsing, figure
from console_shop import HOSTILE
from http_server import serving
from sqlrec_runtime.spec.values.moments import DAY, wall_clock

HOUR = DAY // 24
COUNTS = """SELECT count(*), total(request_id IN (SELECT request_id FROM sqlrec_live_events)),
    total(is_guest = 1), total(is_guest = 0),
    (SELECT count(*) FROM sqlrec_live_events WHERE time BETWEEN :since AND :until)
FROM sqlrec_live_lists WHERE time BETWEEN :since AND :until AND model = coalesce(:model, model)"""
SHOWN = """SELECT value, count(*),
    (SELECT count(*) FROM sqlrec_live_events WHERE item_id = places.value AND time >= :since)
FROM sqlrec_live_lists, json_each(items) places WHERE time >= :since AND model = coalesce(:model, model)
GROUP BY value ORDER BY 2 DESC, 1"""
VERSIONS = """SELECT model || '@' || version, count(*),
    avg(coalesce(request_id IN (SELECT request_id FROM sqlrec_live_events), 0))
FROM sqlrec_live_lists WHERE time >= :since AND model = coalesce(:model, model)
GROUP BY 1 ORDER BY 2 DESC, 1"""
KINDS = """SELECT coalesce(kind, 'no kind'), (time - :since) / :step, count(*)
FROM sqlrec_live_events WHERE time >= :since GROUP BY 1, 2"""


@pytest.fixture
def sql(shop):
    with closing(sqlite3.connect(shop.settings.live_store)) as store:
        yield lambda query, **values: store.execute(query, values).fetchall()


def value_of(tile, part="strong"):
    return figure(tile.locator(part).first.text_content())


@pytest.mark.parametrize(
    ("period", "step", "steps", "model"),
    [("day", HOUR, 24, None), ("week", 6 * HOUR, 28, "home"), ("month", DAY, 30, None)],
)
def test_every_figure_of_a_period(console, sql, period, step, steps, model):
    frozen = console.freeze("traffic")
    console.open(f"overview?period={period}" + (f"&model={model}" if model else ""))
    window = frozen[0]["answer"]["summary"]["window"]
    since = window["since"]
    until = window["until"]
    local = datetime.fromtimestamp(since / 1e6, ZoneInfo(TIME_ZONE))
    assert (local.minute, local.hour * HOUR % step) == (0, 0)
    assert (until - since) // step == steps - 1
    assert abs(until - wall_clock()) < HOUR

    ((lists, led, guests, known, events),) = sql(COUNTS, since=since, until=until, model=model)
    shown = sql(SHOWN, since=since, model=model)
    in_catalogue = sum(int(item) < 120 for item, *_ in shown)
    tiles = {
        "Lists": lists,
        "Events": events,
        "Led to an event": led / lists,
        "Guests": guests / (guests + known),
        "Catalogue shown": in_catalogue / 120,
    }
    assert {label: value_of(console.tile(label)) for label in tiles} == tiles
    assert value_of(console.tile("Led to an event"), ".note") == led
    assert value_of(console.tile("Guests"), ".note") == guests
    expect(console.tile("Catalogue shown")).to_contain_text(f"{in_catalogue} of 120 items")

    changes = [figure(text) for text in console.page.locator(".change").all_text_contents()]
    length = step * steps
    (before,) = sql(COUNTS, since=since - length, until=until - length, model=model)
    if period == "month":  # The log does not cover the month before.
        assert changes == []
    else:
        assert changes == [
            lists / before[0] - 1,
            events / before[4] - 1,
            led / lists - before[1] / before[0],
            guests / (guests + known) - before[2] / (before[2] + before[3]),
        ]

    starts = range(since, until, step)
    by_step = [sql(COUNTS, since=at, until=at + step - 1, model=model)[0] for at in starts]
    assert console.column("Lists over time", "Guests") == [row[2] for row in by_step]
    assert console.column("Lists over time", "Known users") == [row[3] for row in by_step]
    if model is None:
        similar = [row[0] - row[2] - row[3] for row in by_step]
        assert console.column("Lists over time", "Similar items") == similar
    shares = [row[1] / row[0] if row[0] else None for row in by_step]
    assert console.column("Lists that led to an event, over time", "Led to an event") == shares
    by_kind = Counter({(kind, at): count for kind, at, count in sql(KINDS, since=since, step=step)})
    for kind in ("no kind", "purchase", "view", "refund", HOSTILE):
        expected = [by_kind[kind, place] for place in range(steps)]
        assert console.column("Events over time", kind) == expected

    versions = [
        (row["Version"], figure(row["Lists"]), figure(row["Led to an event"]), figure(row["Share"]))
        for row in console.table("Lists by version")
    ]
    assert versions == [(*row, row[1] / lists) for row in sql(VERSIONS, since=since, model=model)]
    lines = console.page.locator(".most-shown li").all()
    most_shown = [
        (
            line.get_attribute("data-key"),
            *map(int, re.findall(r"\d+", line.locator("small").text_content())),
        )
        for line in lines
    ]
    assert most_shown == shown[:8]


def test_the_most_shown_items_keep_their_titles_when_the_screen_is_updated(console):
    titles = console.open("overview?period=week").page.locator(".most-shown .title")
    before = titles.all_text_contents()
    as_of = console.page.locator(".as-of").text_content()
    console.open("overview?period=week&unread=1")
    expect(console.page.locator(".as-of")).not_to_have_text(as_of, timeout=60_000)
    assert titles.all_text_contents() == before
    assert any(title.startswith("Thing") for title in before)


def test_a_chart_is_read_with_the_arrow_keys(console):
    console.open("overview?period=week")
    console.page.locator(".plot").first.press("ArrowLeft")
    row = console.table("Lists over time")[-2]
    expect(console.page.locator(".readout")).to_contain_text(
        f"{row['When']}Known users{row['Known users']}"
    )


def test_what_is_served_under_each_alias(console, shop):
    console.open()
    versions = {row["aliases"]: row for row in shop.sql("SHOW VERSIONS home").rows()}
    prod, old, ranker = console.table("Served now")
    assert (prod["Name"], prod["Version"]) == ("home@prod or home", "2 · ItemKNN")
    assert (old["Name"], old["Version"]) == ("home@old", "1 · Popular")
    assert (prod["Experiment"], old["Experiment"]) == ("spring", "unused")
    assert figure(prod["In validation"].removeprefix("ndcg@10")) == versions["prod"]["ndcg@10"]
    assert (ranker["Name"], ranker["In validation"]) == ("ranker", NOTHING)
    expect(console.page.locator(".rules")).to_contain_text("only items where in_stock")


def test_without_a_live_store_it_shows_the_replies_of_all_workers(browser, shop):
    with (
        serving(shop, "home", "--workers", "2") as server,
        browsing(browser, server.url) as console,
    ):
        console.open()
        expect(console.main).to_contain_text("start it with sqlrec serve --live")
        expect(console.main).to_contain_text("No requests in this period")
        console.assert_accessible()
        for number in range(12):
            with server.client() as http:
                http.post("/v1/models/home:recommend", json={"k": number % 4})
        console.open("explorer?user=7&k=0").open("overview")
        tiles = {
            label: value_of(console.tile(label)) for label in ("Requests", "Refused", "Failed")
        }
        assert tiles == {
            "Requests": server.metric("sqlrec_requests_total"),
            "Refused": 3,
            "Failed": 0,
        }
        (lists,) = console.table("Requests by kind")
        assert (lists["For"], lists["Requests"], lists["Refused"]) == ("Lists", "12", "3")
        assert sum(each.expected for each in console.column("Requests over time", "Answered")) == 9
        console.open("experiments")
        expect(console.main).to_contain_text("To see an experiment's result, start it with")


@pytest.mark.long
def test_an_empty_server_fills_while_the_page_is_open(browser, db):
    live = ("--live", "--live-store", db.settings.live_store, "--poll-seconds", "0.1")
    with serving(db, *live) as server, browsing(browser, server.url) as console:
        texts = {
            "explorer": "There are no models yet",
            "models": "There are no models yet",
            "experiments": "There are no experiments yet",
            "overview": "Nothing has been logged in the last 24 hours",
        }
        for screen, text in texts.items():
            expect(console.open(screen).main).to_contain_text(text)
            console.assert_accessible()
        db.sql("""SELECT n % 9 AS u, n % 14 AS i FROM range(60) t(n)
            TO TRAIN ItemKNN COLUMN u FOR user COLUMN i FOR item INTO fresh""")
        server.ask("fresh:recommend", k=7)
        server.send({"user": 1, "item": 2})
        expect(console.tile("Catalogue shown")).to_contain_text("7 of 14 items")
        expect(console.tile("Events").locator("strong")).to_have_text("1")
        # A share of 0% would say that no list works.
        expect(console.tile("Led to an event")).to_contain_text(
            f"{NOTHING}No event has a request_id"
        )
        expect(console.page.get_by_role("table", name="Served now")).to_contain_text("fresh")
