// The entry point of the console, the web page of `sqlrec serve`. It shows the screen that the
// address names, polls the server for what is served, and asks for the token if one is needed.
//
// A screen is `{ title, open(lifetime) }`. `open` returns its `element`, perhaps `tools` for its
// header, and `update(params, server)`, which is called whenever the address changes or the server
// has been polled. `lifetime` is an AbortSignal that ends the screen's requests when it is closed.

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
const SERVER_PAUSE_MS = 3000; // Between two polls of the server
const SLOW_MS = 5000; // A poll that takes longer gets a banner.

const shell = buildShell(SCREENS);
let server = null; // The latest reply of the route "server"
let current = null; // The open screen
let polling = new AbortController();
// For each screen that was left: its address, and how far down the reader was
const leftAt = new Map();

function closeScreen() {
  current?.lifetime.abort();
  current = null;
}

/** Replaces the open screen, and scrolls back to where the reader left this address. */
function openScreen(name) {
  if (current !== null) leftAt.set(current.name, { hash: current.hash, top: current.top });
  closeScreen();
  const lifetime = new AbortController();
  const screen = SCREENS[name].open(lifetime.signal);
  const title = html("h1", { tabindex: -1 }, SCREENS[name].title);
  const header = html("div", { class: "screen-header" }, title, screen.tools);
  shell.main.replaceChildren(header, screen.element);
  const lastVisit = leftAt.get(name);
  const top = lastVisit?.hash === location.hash ? lastVisit.top : 0;
  // The screen is still empty, and would be too short to scroll in.
  const neededHeight = top ? top + innerHeight - shell.main.offsetTop : 0;
  shell.main.style.minHeight = `${neededHeight}px`;
  scrollTo(0, top);
  current = { name, lifetime, title, top, update: screen.update };
}

/** Opens the screen that the address names, if it is not open yet, and updates it. */
function showScreen({ movesFocus = false } = {}) {
  const address = currentAddress();
  const name = Object.hasOwn(SCREENS, address.screen) ? address.screen : "overview";
  shell.markCurrent(name);
  if (server === null) return;
  if (current?.name !== name) {
    openScreen(name);
    if (movesFocus) current.title.focus({ preventScroll: true });
  }
  current.hash = location.hash;
  current.update(address.params, server);
}

/** Starts polling the server. If it fails later on, the screen stays, under a banner. */
function pollServer({ movesFocus = false } = {}) {
  polling.abort();
  polling = new AbortController();
  shell.main.replaceChildren(waiting());
  repeat(polling.signal, async (signal) => {
    const slow = { message: "The server is slow to answer." };
    const alarm = setTimeout(() => server && shell.showFault(slow), SLOW_MS);
    try {
      server = await ask("server", {}, signal);
    } catch (error) {
      if (signal.aborted) return null;
      if (server === null) shell.main.replaceChildren(failure(error, pollServer));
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
  if (current?.hash === location.hash) current.top = scrollY;
});
onAddressChange(() => showScreen({ movesFocus: true }));
onTokenNeeded((wasRefused) => {
  polling.abort();
  closeScreen();
  server = null;
  shell.showNoServer();
  const form = signInForm(wasRefused, () => pollServer({ movesFocus: true }));
  shell.main.replaceChildren(form);
  form.querySelector("input").focus();
});
showScreen();
pollServer();
