// A search field, with its matches below it as they are typed for.

import { askModel } from "../core/api.js";
import { html } from "../core/dom.js";
import { countOf } from "../core/format.js";
import { button, field } from "../parts/controls.js";
import { itemLine } from "../parts/item-card.js";
import { Panel } from "../parts/panel.js";

const TYPING_MS = 150;
const MOST_ITEMS = 20; // That the server gives

/**
 * `draw(reply, done)` gives the matches, where `done()` empties the field.
 * Enter calls `onEnter(text, done)` or, without that, leads to the first match once it is there.
 */
function finder(bench, { label, placeholder, route, draw, onEnter = null }) {
  const matches = new Panel(bench.lifetime);
  const attributes = { type: "search", autocomplete: "off", spellcheck: "false" };
  const input = html("input", { ...attributes, oninput: search });
  let drawnFor = null;
  let enteredFor = null;

  function search() {
    const text = input.value.trim();
    input.placeholder = placeholder();
    if (!text) {
      drawnFor = null;
      return matches.clear();
    }
    matches.load([text, bench.model, bench.abilities], {
      delayMs: TYPING_MS,
      ask: (signal) => askModel(bench.model, route, { text }, signal),
      draw(reply) {
        drawnFor = text;
        queueMicrotask(followEnter);
        return draw(reply, done);
      },
    });
  }

  function followEnter() {
    if (enteredFor === null || enteredFor !== drawnFor || matches.element.ariaBusy) return;
    enteredFor = null;
    matches.element.querySelector("button")?.focus();
  }

  function done() {
    input.value = "";
    input.focus({ preventScroll: true });
    search();
  }

  function submit(event) {
    event.preventDefault();
    const text = input.value.trim();
    if (!text) return;
    if (onEnter) return onEnter(text, done);
    enteredFor = text;
    followEnter();
  }

  bench.finders.push(search);
  return html("form", { class: "finder", onsubmit: submit }, field(label, input), matches.element);
}

/** `actionsOf(card, done)` gives the buttons of a match. */
export function itemFinder(label, bench, actionsOf) {
  function draw({ cards }, done) {
    if (!cards.length) return html("p", { class: "muted", role: "status" }, "No item matches.");
    const line = (card) => itemLine(card, `id ${card.key}`, actionsOf(card, done));
    const attributes = { class: "item-lines scrolls", "aria-label": "Matching items" };
    const more = `These are the best ${MOST_ITEMS}. Another word narrows them down.`;
    return [
      html("ul", attributes, cards.map(line)),
      cards.length >= MOST_ITEMS && html("small", {}, more),
    ];
  }

  return finder(bench, {
    label,
    placeholder: () => "A title, an id or a value",
    route: "items",
    draw,
  });
}

/** Enter takes the id as it is typed, since the live store may know a user whom the version does not. */
export function userFinder(bench, choose) {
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

  const placeholder = () => bench.abilities.user_columns.join(", ");
  return finder(bench, { label: "Find a user", placeholder, route: "users", draw, onEnter });
}
