// Shows the screen that the address names, and tells it when the address or the server changes.

import { currentAddress, onAddressChange } from "./core/address.js";
import { ask, onTokenNeeded } from "./core/api.js";
import { html } from "./core/dom.js";
import { repeat } from "./core/repeat.js";
import { experiments } from "./experiments/screen.js";
import { explorer } from "./explorer/screen.js";
import { models } from "./models/screen.js";
import { overview } from "./overview/screen.js";
import { failure, waiting } from "./parts/messages.js";
import { buildShell } from "./parts/shell.js";
import { signInForm } from "./parts/sign-in.js";

const SCREENS = { overview, explorer, models, experiments };
const SERVER_PAUSE_MS = 3000;
const SLOW_MS = 5000;

const shell = buildShell(SCREENS);
let server = null;
let shown = null;
let following = new AbortController();
// For each screen that was left: its address, and how far down the reader was
const leftAt = new Map();

function closeScreen() {
  shown?.lifetime.abort();
  shown = null;
}

function openScreen(name) {
  if (shown !== null) leftAt.set(shown.name, { hash: shown.hash, top: shown.top });
  closeScreen();
  const lifetime = new AbortController();
  const screen = SCREENS[name].open(lifetime.signal);
  const title = html("h1", { tabindex: -1 }, SCREENS[name].title);
  const header = html("div", { class: "screen-header" }, title, screen.tools);
  shell.main.replaceChildren(header, screen.element);
  const top = leftAt.get(name)?.hash === location.hash ? leftAt.get(name).top : 0;
  // The screen is still empty, and would be too short to scroll in.
  shell.main.style.minHeight = `${top && top + innerHeight - shell.main.offsetTop}px`;
  scrollTo(0, top);
  shown = { name, lifetime, title, top, update: screen.update };
}

function showScreen({ movesFocus = false } = {}) {
  const address = currentAddress();
  const name = Object.hasOwn(SCREENS, address.screen) ? address.screen : "overview";
  shell.markCurrent(name);
  if (server === null) return;
  if (shown?.name !== name) {
    openScreen(name);
    if (movesFocus) shown.title.focus({ preventScroll: true });
  }
  shown.hash = location.hash;
  shown.update(address.params, server);
}

function followServer({ movesFocus = false } = {}) {
  following.abort();
  following = new AbortController();
  shell.main.replaceChildren(waiting());
  repeat(following.signal, async (signal) => {
    const slow = { message: "The server is slow to answer." };
    const alarm = setTimeout(() => server && shell.showFault(slow), SLOW_MS);
    try {
      server = await ask("server", {}, signal);
    } catch (error) {
      if (signal.aborted) return null;
      if (server === null) shell.main.replaceChildren(failure(error, followServer));
      else shell.showFault(error);
      return SERVER_PAUSE_MS;
    } finally {
      clearTimeout(alarm);
    }
    shell.showServer(server);
    showScreen({ movesFocus });
    return SERVER_PAUSE_MS;
  });
}

history.scrollRestoration = "manual";
addEventListener("scroll", () => {
  if (shown?.hash === location.hash) shown.top = scrollY;
});
onAddressChange(() => showScreen({ movesFocus: true }));
onTokenNeeded((wasRefused) => {
  following.abort();
  closeScreen();
  server = null;
  shell.showNoServer();
  const form = signInForm(wasRefused, () => followServer({ movesFocus: true }));
  shell.main.replaceChildren(form);
  form.querySelector("input").focus();
});
showScreen();
followServer();
