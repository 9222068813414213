"""The explorer shows what TO RECOMMEND gives, says whose events it used, and writes nothing."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from playwright.sync_api import expect

from console_page import browsing, figure
from console_shop import HOSTILE, PICTURE, flags_of
from http_server import serving
from sqlrec_runtime.serving import schemas

IN_STOCK = "FROM (FROM products) {} WITH recommend.where = 'in_stock'{} USING {}"


def by_sql(shop, user, model="home@2", added=(), options="", k=10):
    rows = ", ".join(f"({user}, {item}, '{kind}')" for item, kind in added)
    given = f"GIVEN (FROM (VALUES {rows}) t(shopper, item, kind))" if added else ""
    options += ", recommend.given = add" if added else ""
    clauses = IN_STOCK.format(given, options, model)
    asking = f"SELECT * FROM (SELECT {user} AS shopper) LEFT JOIN shoppers USING (shopper)"
    return shop.sql(f"{asking} TO RECOMMEND {k} {clauses}").rows()


def items_of(rows):
    return [row["item"] for row in rows]


def live_rows(shop):
    tables = ("sqlrec_live_events", "sqlrec_live_lists")
    with closing(sqlite3.connect(shop.settings.live_store)) as store:
        return [store.execute(f"SELECT count(*) FROM {table}").fetchone() for table in tables]


def heading(console):
    return console.page.locator(".list h2")


def test_a_users_history_stands_beside_their_list_with_reasons(console, shop):
    console.open("explorer?version=3")
    console.field("Find a user").fill("17")
    expect(
        console.page.get_by_role("list", name="Matching users").locator("span").first
    ).to_have_text("17")
    console.page.keyboard.press("Enter")
    expect(heading(console)).to_have_text("For user 17")
    console.settled()
    rows = by_sql(shop, 17, "home@3", options=", recommend.reasons = true")
    assert console.listed() == items_of(rows)
    scores = console.page.locator(".card .score").all_text_contents()
    assert list(map(figure, scores)) == [row["score"] for row in rows]
    titles = {row["item"]: row["title"] for row in shop.sql("FROM products").rows()}
    for row, card in zip(rows, console.page.locator(".card").all(), strict=True):
        expect(card.locator(f".reason.{row['reason']}")).to_be_visible()
        if row["reason"] in ("related", "similar"):
            expect(card.locator(".reason em")).to_have_text(titles[row["because"]])
    events = shop.sql("""SELECT title, kind,
        strftime(happened + INTERVAL 330 MINUTES, '%b %-d, 2026, %H:%M') AS at
        FROM events JOIN products USING (item) WHERE shopper = 17 ORDER BY happened DESC""").rows()
    lines = [f"{row['title']}{row['kind']} · {row['at']}" for row in events]
    expect(console.page.locator(".history .item-text")).to_have_text(lines)
    expect(console.page.locator(".counts")).to_have_text(
        "9 events in home@3, and 0 more in the live store."
    )

    console.press("Random user")
    expect(heading(console)).to_contain_text("For user")


def test_a_history_has_the_live_events_and_marks_those_that_are_ignored(console, shop):
    with closing(sqlite3.connect(shop.settings.live_store)) as store:
        query = """SELECT user_id, count(*), sum(kind IN ('refund', ?)) FROM sqlrec_live_events
            GROUP BY 1 ORDER BY 2 DESC LIMIT 1"""
        user, count, ignored = store.execute(query, [HOSTILE]).fetchone()
    console.open(f"explorer?user={user}")
    history = console.page.locator(".history")
    expect(history.locator("li")).to_have_count(count)
    expect(history.get_by_text("ignored kind")).to_have_count(ignored)
    expect(console.page.locator(".counts")).to_contain_text(
        f"and {count - ignored} more in the live"
    )
    expect(heading(console)).to_have_text(f"For user {user}")


def test_a_guest_views_and_buys_and_nothing_is_written(console, server, shop):
    before = live_rows(shop), server.metric("sqlrec_requests_total")
    console.open("explorer?version=3")
    expect(heading(console)).to_have_text("For a guest")
    lists = [console.listed()]
    assert lists[0] == items_of(by_sql(shop, 9999, "home@3"))
    added = []
    for button, kind in (("View", "view"), ("Buy", "purchase")):
        added.append((lists[-1][2], kind))
        console.page.locator(".card").nth(2).get_by_role("button", name=button).press("Enter")
        expect(console.page.locator(".source")).to_contain_text(f"From {len(added)} event")
        lists.append(console.settled().listed())
        assert lists[-1] == items_of(by_sql(shop, 9999, "home@3", added)) != lists[-2]
        assert console.page.evaluate("() => document.activeElement.ariaLabel") == "Lists"

    console.page.locator(".card").first.get_by_role("button", name="Similar").click()
    expect(heading(console)).to_contain_text("Similar to")
    similar = shop.sql(f"""SELECT {lists[2][0]} AS item TO RECOMMEND 10 SIMILAR FROM (FROM products)
        WITH recommend.where = 'similar_in_stock' USING home@3""")
    assert console.settled().listed() == [row["similar_item"] for row in similar.rows()]
    console.page.go_back()
    console.page.reload()
    assert console.settled().listed() == lists[2]

    console.page.get_by_role("list", name="Added events").get_by_role("button").first.click()
    expect(console.page.locator(".source")).to_contain_text("From 1 event")
    assert console.settled().listed() == lists[1]
    assert (live_rows(shop), server.metric("sqlrec_requests_total")) == before


@pytest.mark.parametrize(
    ("address", "title", "text"),
    [
        ("user=nobody", "For a guest", "home@2 knows no events of user nobody"),
        ("did=777", "For a guest", "home@2 does not know the item 777"),
        ("did=5&kind=:like", "For a guest", "not trained on the kind like, and ignores"),
        ("user=7&did=5", "For user 7", "From this user's own events, and 1 event that you added."),
        ("user=7&did=5&alone=1", "For the events that you added", "and no others"),
        ("user=7&version=1", "For user 7", "Popular gives everyone the same order"),
        ("similar=777", "Similar to 777", "does not know the item 777"),
    ],
)
def test_it_says_whose_events_were_used(console, address, title, text):
    console.open(f"explorer?{address}")
    expect(heading(console)).to_have_text(title)
    expect(console.page.locator(".list-header")).to_contain_text(text)


def test_a_user_who_is_typed_while_picks_remain_gets_their_own_list(console, shop):
    console.open("explorer?did=5&did=9")
    console.field("Find a user").fill("1")
    console.page.keyboard.press("Enter")
    expect(console.page.locator(".source")).to_have_text("From this user's own events.")
    assert console.settled().listed() == items_of(by_sql(shop, 1))


def test_a_user_of_a_treatment_is_pointed_out(console, shop):
    in_treatment = "('0x' || sha256('spring:' || shopper)[:13])::BIGINT / 16 ** 13 < 0.5"
    (row,) = shop.sql(f"SELECT min(shopper) AS user FROM shoppers WHERE {in_treatment}").rows()
    console.open(f"explorer?user={row['user']}")
    expect(console.main).to_contain_text("in the experiment spring and gets the treatment's list")
    assert console.listed() == items_of(by_sql(shop, row["user"]))


def test_cards_have_titles_exact_values_and_only_images_that_are_addresses(console):
    console.open("explorer?items=0&items=1&items=2&items=4")
    cards = {key: console.page.locator(f'.card[data-key="{key}"]') for key in (0, 1, 2, 4)}
    expect(cards[0].locator(".title")).to_have_text("Upgrade (2018)")
    expect(cards[0].locator("dd")).to_have_text(["Brand 0", "g0", "149.95", "true", "0"])
    expect(cards[0].locator("img")).to_have_attribute("src", PICTURE)
    expect(cards[4].locator(".title")).to_have_text(HOSTILE)
    assert [cards[key].locator("img").count() for key in cards] == [1, 0, 0, 1]


def test_the_best_match_comes_first(console):
    console.open("explorer")
    matches = console.page.get_by_role("list", name="Matching items").locator(".title")
    for text, title in (("Up", "Up (2009)"), ("The Matrix", "Matrix, The (1999)")):
        console.field("Find an item").fill(text)
        expect(matches.first).to_have_text(title)
    console.field("Find an item").fill("matrix 1999")
    console.page.keyboard.press("Enter")
    expect(console.page.get_by_role("button", name="View Matrix, The (1999)")).to_be_focused()
    console.page.keyboard.press("Enter")
    expect(console.page.get_by_role("list", name="Added events")).to_contain_text(
        "Matrix, The (1999)"
    )
    console.field("Find an item").fill("no such thing at all")
    expect(console.main).to_contain_text("No item matches.")


def test_two_versions_stand_side_by_side_with_their_differences_marked(console, shop):
    console.open("explorer?user=7")
    console.field("Compare with").select_option("3")
    expect(console.page.locator(".maker")).to_have_text(
        ["home@2 · ItemKNN", "home@3 · Recommender"]
    )
    lists = [items_of(by_sql(shop, 7, model)) for model in ("home@2", "home@3")]
    assert [console.listed(0), console.listed(1)] == lists

    def mark(item, own, other):
        if item not in other:
            return "Only here"
        steps = other.index(item) - own.index(item)
        return f"▲ {steps} higher" if steps > 0 else f"▼ {-steps} lower" if steps else "Same place"

    marks = [mark(item, own, other) for own, other in (lists, lists[::-1]) for item in own]
    expect(console.page.locator(".card .badge")).to_have_text(marks)
    assert figure(console.page.locator(".overlap").text_content()) == len({*lists[0]} & {*lists[1]})
    console.assert_accessible()


def test_every_option_can_be_set(console, shop):
    console.open("explorer?user=7")
    console.page.locator("summary", has_text="Options").click()
    offered = console.page.locator(".options [name]").evaluate_all(
        "all => all.map(each => each.name)"
    )
    elsewhere = {"user", "history", "recent", "exclude", "items", "options"}
    fields = {*schemas.Options.__struct_fields__, *schemas.RecommendRequest.__struct_fields__}
    assert fields - elsewhere <= set(offered)
    expect(console.page.locator(".rules")).to_contain_text("only items where in_stock")

    console.field("Length").fill("5")
    console.field("Limit by column").select_option("brand_name")
    console.field("Diversity").fill("0.5")
    console.field("The user's own items").select_option("true")
    options = (
        ", recommend.max_per = [brand_name, 2], recommend.diversity = 0.5, recommend.repeat = true"
    )
    assert console.settled().listed() == items_of(by_sql(shop, 7, options=options, k=5))
    console.assert_accessible()

    console.press("Reset the options")
    console.field("Ranker").select_option("ranker")
    expect(console.page.locator(".maker")).to_have_text("home@2 · ItemKNN, then ranker@2")
    ranked = items_of(by_sql(shop, 7, "home@2 THEN ranker"))
    assert console.settled().listed() == ranked
    console.field("Leave out items").fill(str(ranked[0]))
    console.page.get_by_role("button", name="Add").first.click()
    assert ranked[0] not in console.settled().listed()


def test_an_error_takes_the_place_of_the_list(console):
    console.open("explorer?user=7&then=ranker")
    console.page.locator("summary", has_text="Options").click()
    for context, message in (
        ('{"budget": "lots"}', "lots"),
        ("{budget", "The context is not JSON"),
    ):
        console.field("Context").fill(context)
        expect(console.page.get_by_role("alert")).to_contain_text(message)
        expect(console.page.locator(".card, .code")).to_have_count(0)
        expect(console.field("Context")).to_be_focused()
    console.field("Diversity").fill("0,3")
    expect(console.page.get_by_role("alert")).to_contain_text(
        "Diversity takes a number from 0 to 1"
    )


def test_the_request_runs_as_curl_and_as_python_and_a_moved_alias_is_followed(browser, own_shop):
    token = "s3cret"
    flags = [*flags_of(own_shop), "--poll-seconds", "0.1"]
    with (
        serving(own_shop, "home@prod", *flags, token=token) as server,
        browsing(browser, server.url) as console,
    ):
        console.open("explorer?did=5&kind=:view&did=it's&kind=:purchase&k=4&repeat=false")
        console.field("Token").fill(token)
        console.press("Sign in")
        expect(console.page.locator(".card")).to_have_count(4)
        environment = {"PATH": os.environ["PATH"], "SQLREC_SERVE_TOKEN": token}
        for language, program in (("curl", "sh"), ("Python", sys.executable)):
            console.press(f"Copy {language}")
            text = console.page.evaluate("() => navigator.clipboard.readText()")
            text = text.replace(
                "print(json.load(urlopen(request)))", "print(urlopen(request).read().decode())"
            )
            done = subprocess.run([program, "-c", text], env=environment, capture_output=True)
            assert items_of(json.loads(done.stdout)["items"]) == console.listed()
            assert token not in text

        console.field("Find an item").fill("half a ti")
        own_shop.sql("ALTER MODEL home@1 SET ALIAS prod")
        expect(console.page.locator(".maker")).to_have_text("home@1 · Popular")
        expect(console.field("Version")).to_contain_text("prod (1 · Popular)")
        expect(console.field("Find an item")).to_be_focused()
        expect(console.field("Find an item")).to_have_value("half a ti")
        body = {"recent": [{"item": 5, "kind": "view"}], "k": 4}
        assert console.settled().listed() == items_of(
            server.ask("home@1:recommend", **body)["items"]
        )
