// The frame around every screen of the console: the links to the screens, the switch of the theme,
// and the server's status.

import { linkTo } from "../core/address.js";
import { html, refillIfChanged } from "../core/dom.js";
import { icon } from "./icons.js";
import { badge, notice } from "./messages.js";

const THEME_KEY = "sqlrec theme";

/**
 * Fills the page's body. Returns `main`, the element for a screen, and methods to update the frame.
 */
export function buildShell(screens) {
  const links = Object.entries(screens).map(([name, { title }]) =>
    html("a", { href: linkTo(name), "data-screen": name }, icon(name), title),
  );
  const status = html("div", { class: "server-status" });
  const banners = html("div", { class: "banners" });
  const main = html("main", { tabindex: -1 });
  const logo = html("img", { src: "console/page/logo.svg", alt: "", width: 26, height: 26 });
  const skip = { type: "button", class: "skip", onclick: () => main.focus() };
  const header = html(
    "header",
    {},
    html("button", skip, "Skip to the content"),
    html("a", { class: "brand", href: linkTo("overview") }, logo, "sqlrec"),
    html("nav", { "aria-label": "Screens" }, links),
    status,
    themeButton(),
  );
  const news = html("aside", { "aria-label": "News of the server" }, banners);
  document.body.replaceChildren(header, news, main);

  return {
    main,
    markCurrent(name) {
      for (const link of links) link.ariaCurrent = link.dataset.screen === name ? "page" : null;
      // The link keeps the whole address, so it leads back to where the reader left the screen.
      links.find((link) => link.ariaCurrent).href = location.hash || linkTo(name);
      document.title = `${screens[name].title} · sqlrec`;
    },
    showServer({ is_live, is_demo, version }) {
      refillIfChanged(status, [is_live, is_demo, version], () => [
        is_demo && badge("Demo: generated data", "warning"),
        is_live ? badge("Live", "good dotted") : badge("Not live"),
        html("span", { class: "muted version" }, `v${version}`),
      ]);
      refillIfChanged(banners, null, () => []);
    },
    showNoServer() {
      for (const part of [status, banners]) refillIfChanged(part, "nothing", () => []);
    },
    showFault({ message }) {
      refillIfChanged(status, null, () => badge("No answer", "bad dotted"));
      refillIfChanged(banners, message, () =>
        notice("bad", `${message} What you see may be out of date. The page keeps trying.`),
      );
    },
  };
}

/** Returns the switch between light and dark. Until it is pressed, the page follows the system. */
function themeButton() {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  root.dataset.theme = localStorage.getItem(THEME_KEY) ?? "";

  function toggle() {
    const ofSystem = system.matches ? "dark" : "light";
    const next = (root.dataset.theme || ofSystem) === "dark" ? "light" : "dark";
    // Switching to the system's own theme makes the page follow the system again.
    root.dataset.theme = next === ofSystem ? "" : next;
    localStorage.setItem(THEME_KEY, root.dataset.theme);
  }

  const label = "Switch between light and dark";
  const attributes = { type: "button", class: "quiet", "aria-label": label, title: label };
  return html("button", { ...attributes, onclick: toggle }, icon("theme"));
}
