"""The console, as a person in front of Chromium sees it."""

import re
from contextlib import contextmanager
from urllib.parse import urljoin

import pytest
from playwright.sync_api import expect

from servers import unavailable
from support import ROOT

AXE = ROOT / "node_modules/axe-core/axe.min.js"
NOTHING = "\N{EN DASH}"
TIME_ZONE = "Asia/Kolkata"  # Its days begin at half past a UTC hour.


def figure(text):
    """What a number on the screen may stand for, given how it was rounded. A dash is None."""
    if text.strip() == NOTHING:
        return None
    digits = re.search(r"[-+]?[\d,]+(?:\.(\d+))?", text.replace("\N{MINUS SIGN}", "-"))
    scale = 100 if re.search("%|pts", text) else 1
    value = float(digits[0].replace(",", "")) / scale
    rounding = 0.5001 * 10 ** -len(digits[1] or "") / scale
    # Zeros at the end are not written, and no figure has fewer than three digits.
    return pytest.approx(value, abs=rounding if scale > 1 else min(rounding, abs(value) / 190))


class Console:
    def __init__(self, page, url):
        self.page = page
        self.url = url
        self.main = page.locator("main")

    def open(self, address=""):
        self.page.goto(f"{self.url}#/{address}")
        return self.settled()

    def settled(self):
        expect(self.page.locator("h1")).to_be_visible()
        expect(self.page.locator(".waiting, [aria-busy]")).to_have_count(0)
        return self

    def press(self, name, role="button"):
        self.page.get_by_role(role, name=name, exact=True).first.click()
        return self.settled()

    def field(self, label):
        return self.page.get_by_label(label, exact=True)

    def table(self, label):
        """Its rows, each by the columns' titles. A chart has one too."""
        table = self.page.locator(f'table[aria-label="{label}"]')
        cells = "table => [...table.rows].map(row => [...row.cells].map(cell => cell.textContent))"
        titles, *rows = table.evaluate(cells)
        return [dict(zip(titles, row, strict=True)) for row in rows]

    def column(self, label, title):
        return [figure(row[title]) for row in self.table(label)]

    def tile(self, label):
        return self.page.locator(".tile", has=self.page.locator(f'dt:text-is("{label}")'))

    def listed(self, place=0):
        cards = self.page.locator(".cards").nth(place).locator(".card")
        return cards.evaluate_all("cards => cards.map(card => Number(card.dataset.key))")

    def freeze(self, route):
        """From its first summary on, that route's answer stays the same. The list will hold it."""
        frozen = []

        def answer(request):
            reply = frozen[0] if frozen else request.fetch().json()
            if not frozen and reply["answer"]["summary"] is not None:
                frozen.append(reply)
            request.fulfill(json=reply)

        self.page.route(f"**/console/{route}", answer)
        return frozen

    def assert_accessible(self):
        if not AXE.exists():
            unavailable("axe-core is not installed. `make setup` installs it.")
        if not self.page.evaluate("() => 'axe' in window"):
            self.page.evaluate(AXE.read_text())
        run = (
            "async () => (await axe.run({resultTypes: ['violations'], preload: false})).violations"
        )
        faults = [
            (fault["id"], [node["html"][:150] for node in fault["nodes"][:3]])
            for fault in self.page.evaluate(run)
        ]
        assert faults == []

    def assert_fits(self):
        width = self.page.evaluate("() => document.documentElement.scrollWidth")
        assert width <= self.page.viewport_size["width"]


@contextmanager
def browsing(browser, url, width=1280, **settings):
    """The page may ask for nothing from elsewhere, break no rule of its policy, and raise no error."""
    viewport = {"width": width, "height": 800}
    with browser.new_context(viewport=viewport, timezone_id=TIME_ZONE, **settings) as context:
        context.set_default_timeout(60_000)
        context.grant_permissions(["clipboard-read", "clipboard-write"])
        page = context.new_page()
        faults = []
        urls = []
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: urls.append(request.url))
        yield Console(page, url)
        page.unroute_all(behavior="ignoreErrors")
        assert faults == []
        assert [each for each in urls if not each.startswith(urljoin(url, "/"))] == []
