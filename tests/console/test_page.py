"""What holds on every screen: its states, the token, a proxy, the keyboard and accessibility."""

import threading
from contextlib import contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from console_page import browsing
from http_server import serving

# For each screen: an address, a route that it waits for, and what it then shows
SCREENS = {
    "overview": ("overview", "traffic", "Catalogue shown"),
    "explorer": ("explorer?user=7&did=4", "models/*/recommend", "For user 7"),
    "models": ("models?version=3", "models/*/details", "Score a row"),
    "experiments": ("experiments", "experiment", "All metrics"),
}


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (340, "dark")])
def test_every_screen_is_accessible_and_fits(browser, server, width, scheme):
    with browsing(browser, server.url, width, color_scheme=scheme) as console:
        for address, _, text in SCREENS.values():
            expect(console.open(address).main).to_contain_text(text)
            console.assert_fits()
            console.assert_accessible()


@pytest.mark.parametrize("screen", SCREENS)
def test_a_slow_reply_and_a_proxys_502_say_what_is_happening(console, screen):
    address, route, text = SCREENS[screen]
    page = console.page
    held = []
    page.clock.install()
    page.route(f"**/console/{route}", lambda request: held.append(request))
    page.goto(f"{console.url}#/{address}")
    while not held:
        page.wait_for_timeout(20)
    expect(console.main).to_contain_text("Loading…")
    page.clock.run_for(3500)
    expect(console.main).to_contain_text("Still waiting for the server…")

    held[0].fulfill(status=502, content_type="text/html", body="<h1>Bad Gateway</h1>")
    expect(page.get_by_role("alert")).to_contain_text(
        "A proxy answered in the server's place, with 502"
    )
    console.assert_accessible()
    page.unroute_all()
    page.get_by_role("button", name="Try again").dispatch_event("click")
    expect(console.main).to_contain_text(text)


def test_figures_that_can_no_longer_be_renewed_say_so(console):
    console.page.clock.install()
    console.open()
    console.page.route("**/console/*", lambda request: request.abort())
    console.page.clock.run_for(6000)
    expect(console.page.get_by_role("alert")).to_contain_text("The server cannot be reached")
    expect(console.main).to_contain_text("This is the last answer")
    expect(console.tile("Lists")).to_be_visible()
    console.page.unroute_all()
    console.page.clock.run_for(6000)
    expect(console.page.locator(".notice")).to_have_count(0)


def test_the_keyboard_alone_leads_to_a_users_list(console):
    def tab_to(name):
        for _ in range(40):
            console.page.keyboard.press("Tab")
            if name == console.page.evaluate(
                "() => (document.activeElement.labels?.[0] ?? document.activeElement).textContent"
            ):
                return
        pytest.fail(f"Tab never reaches {name}")

    console.open()
    tab_to("Explorer")
    console.page.keyboard.press("Enter")
    expect(console.page.get_by_role("heading", name="Explorer")).to_be_focused()
    console.settled()
    tab_to("Find a user")
    console.page.keyboard.type("7\n")
    expect(console.main).to_contain_text("For user 7")
    console.settled()
    tab_to("Similar")
    console.page.keyboard.press("Space")
    expect(console.main).to_contain_text("Similar to")


def test_the_theme_follows_the_system_until_it_is_switched(browser, server):
    def brightness():
        colour = console.page.evaluate("() => getComputedStyle(document.body).backgroundColor")
        return int(colour.removeprefix("rgb(").partition(",")[0])

    with browsing(browser, server.url, color_scheme="dark") as console:
        console.open("models")
        assert brightness() < 50
        console.press("Switch between light and dark").page.reload()
        console.settled()
        assert brightness() > 200


def test_the_policy_refuses_html_and_other_sites(console, server):
    policy = server.http.get("/").headers["content-security-policy"]
    assert "unsafe" not in policy and "default-src 'none'" in policy
    assert "require-trusted-types-for 'script'" in policy
    assert server.http.get("/console/page/..%2Ffiles.py").status_code == 404


@contextmanager
def proxy_to(url, prefix):
    """Like nginx with a trailing slash in proxy_pass, and with the Host kept."""

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith(prefix):
                return self.send_error(404)
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            server = HTTPConnection(urlsplit(url).netloc)
            server.request(self.command, self.path.removeprefix(prefix) or "/", body, self.headers)
            reply = server.getresponse()
            self.send_response_only(reply.status)
            for header in reply.getheaders():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(reply.read())
            return server.close()

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{proxy.server_port}{prefix}"
        proxy.shutdown()


def test_a_token_behind_a_proxys_prefix(browser, shop):
    token = "s3cret-of-the-shop"
    with (
        serving(shop, "home@prod", token=token) as server,
        proxy_to(server.url, "/shop/rec") as url,
    ):
        assert "https:" not in server.http.get("/").headers["content-security-policy"]
        for route in ("server", "models/home/random-user"):
            refused = server.http.post(f"/console/{route}", json={}, headers={"Authorization": ""})
            assert refused.status_code == 401
        with browsing(browser, f"{url}/") as console:
            console.page.goto(f"{url}#/explorer?user=7")
            expect(console.field("Token")).to_be_focused()
            console.page.keyboard.type("wröng\n")
            expect(console.page.get_by_role("alert")).to_have_text(
                "The server has refused that token."
            )
            console.assert_accessible()
            console.field("Token").fill(f" \N{ZERO WIDTH SPACE}{token}\N{ZERO WIDTH SPACE}")
            console.page.keyboard.press("Enter")
            expect(console.main).to_contain_text("For user 7")
            console.page.reload()
            expect(console.main).to_contain_text(f"curl '{url}/v1/models/home:recommend'")
            assert token not in console.page.content() + console.page.url
