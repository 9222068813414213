"""The page at /, in Chromium."""

import json
import os
import shutil
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

from http_server import serving
from servers import unavailable
from shop import REC, open_shop, table_flags

TOKEN = "s3cret-of-the-shop"


@pytest.fixture(scope="module")
def server(shared_db):
    open_shop(shared_db).sql(
        f"ALTER MODEL rec SET ALIAS prod; {REC.format('WITH model.neighbors = 3')}"
    )
    with serving(shared_db, *table_flags(shared_db), token=TOKEN) as found:
        yield found


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium")):
        unavailable("Chromium is not installed")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser, server):
    """Signed in, at a phone's width. It may ask for nothing from elsewhere, and raise no error."""
    context = browser.new_context(viewport={"width": 360, "height": 700})
    context.set_default_timeout(60_000)
    context.grant_permissions(["clipboard-read", "clipboard-write"])
    page, faults, urls = context.new_page(), [], []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: faults.append(dialog))
    page.on("request", lambda request: urls.append(request.url))
    page.goto(server.url)
    expect(page.get_by_label("Token")).to_be_focused()
    page.keyboard.type(f"{TOKEN}\n")
    expect(page.get_by_role("heading", name="rec · ItemKNN")).to_be_visible()
    yield page
    assert page.evaluate("() => document.documentElement.scrollWidth") <= 360
    assert not faults and all(url.startswith(server.url) for url in urls)
    context.close()


def names(reply):
    return [f"{each['columns']['title']} ({each['item']})" for each in reply["items"]]


def test_versions_aliases_and_metrics(page):
    rows = page.locator("#versions tr")
    expect(rows).to_contain_text(["ndcg@10", "ItemKNN", "prod"])


def test_a_users_list_its_curl_and_similar_items_by_keyboard(page, server):
    for _ in range(20):
        page.keyboard.press("Tab")
        if page.evaluate("() => document.activeElement.id") == "user":
            break
    page.keyboard.type("7\n")
    listed = server.ask("rec:recommend", user=7, columns=True)
    expect(page.locator("#results li")).to_contain_text(names(listed))
    expect(page.locator("#results li").first).to_contain_text("department: d3")

    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    similar = server.ask("rec:similar", item=listed["items"][0]["item"], columns=True)
    expect(page.locator("#question")).to_have_text(f"Similar to {names(listed)[0]}")
    expect(page.locator("#results li")).to_contain_text(names(similar))

    page.get_by_role("button", name="Copy").press("Enter")
    expect(page.get_by_role("status")).to_have_text("Copied.")
    command = page.evaluate("() => navigator.clipboard.readText()")
    environment = {"PATH": os.environ["PATH"], "SQLREC_SERVE_TOKEN": TOKEN}
    assert TOKEN not in command
    done = subprocess.run(["sh", "-c", command], env=environment, capture_output=True)
    assert json.loads(done.stdout)["items"] == similar["items"]


def test_picked_items_stay_text_and_two_versions_stand_side_by_side(page, server):
    page.get_by_role("searchbox").fill("onerror")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Pick <img src=x onerror=alert(1)>").click()
    page.get_by_label("Compare with").select_option("1")
    page.get_by_role("button", name="Recommend").click()
    expect(page.locator("#results h3")).to_have_text(["rec@2", "rec@1"])
    lists = [server.ask(f"rec@{number}:recommend", history=[1], columns=True) for number in (2, 1)]
    expect(page.locator("#results li")).to_contain_text(names(lists[0]) + names(lists[1]))
    assert page.locator("img").count() == 0


def test_a_row_is_scored_and_a_fault_is_shown(page, server):
    page.get_by_role("button", name="ranker").click()
    page.get_by_label("price").fill("dear")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("dear")
    page.get_by_label("price").fill("5.5")
    page.keyboard.press("Enter")
    row = dict.fromkeys(["budget", "retrieval_score", "retrieval_rank"]) | {"price": 5.5}
    (scored,) = server.ask("ranker:predict", instances=[row])["predictions"]
    expect(page.locator("output")).to_contain_text(str(scored["prediction_probability"]))
