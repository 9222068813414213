// A search field, with its matches below it as they are typed for.

import { askModel } from "../core/api.js";
import { html } from "../core/dom.js";
import { countOf } from "../core/format.js";
import { button, field } from "../parts/controls.js";
import { itemLine } from "../parts/item-card.js";
import { Panel } from "../parts/panel.js";

const TYPING_MS = 150;

/** `draw(reply, done)` gives the matches, where `done()` empties the field. */
function finder({ label, placeholder, model, route, lifetime, draw, onEnter }) {
  const matches = new Panel(lifetime);
  const attributes = { type: "search", placeholder, autocomplete: "off", spellcheck: "false" };
  const input = html("input", { ...attributes, oninput: search });

  function search() {
    const text = input.value.trim();
    if (!text) return matches.draw(null, () => []);
    matches.load(text, {
      delayMs: TYPING_MS,
      ask: (signal) => askModel(model, route, { text }, signal),
      draw: (reply) => draw(reply, done),
    });
  }

  function done() {
    input.value = "";
    input.focus({ preventScroll: true });
    search();
  }

  function submit(event) {
    event.preventDefault();
    if (input.value.trim()) onEnter(input.value.trim(), done, matches.element);
  }

  return html("form", { class: "finder", onsubmit: submit }, field(label, input), matches.element);
}

/** `actionsOf(card, done)` gives the buttons of a match. Enter leads to the first one's. */
export function itemFinder(label, model, lifetime, actionsOf) {
  function draw({ cards }, done) {
    if (!cards.length) return html("p", { class: "muted", role: "status" }, "No item matches.");
    const line = (card) => itemLine(card, `id ${card.key}`, actionsOf(card, done));
    return html("ul", { class: "item-lines", "aria-label": "Matching items" }, cards.map(line));
  }

  const onEnter = (_text, _done, matches) => matches.querySelector("button")?.focus();
  const placeholder = "A title, an id or a value";
  return finder({ label, placeholder, model, route: "items", lifetime, draw, onEnter });
}

/** Enter takes the id as it is typed, since the live store may know a user whom the version does not. */
export function userFinder(model, columns, lifetime, choose) {
  function onEnter(key, done) {
    done();
    choose(key);
  }

  function draw({ users }, done) {
    if (!users.length) {
      const text = "The training had no such user. Press Enter to try this id all the same.";
      return html("p", { class: "muted", role: "status" }, text);
    }
    const line = ({ key, events }) => {
      const content = [html("span", {}, key), html("small", {}, countOf(events, "event"))];
      return html(
        "li",
        {},
        button(content, () => onEnter(key, done), { class: "quiet" }),
      );
    };
    return html("ul", { class: "users", "aria-label": "Matching users" }, users.map(line));
  }

  const placeholder = columns.join(", ");
  return finder({
    label: "Find a user",
    placeholder,
    model,
    route: "users",
    lifetime,
    draw,
    onEnter,
  });
}
