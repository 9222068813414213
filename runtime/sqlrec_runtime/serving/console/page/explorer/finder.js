// The Explorer's search fields for items and for users, which show their matches while one types.
//
// `bench` is the state that the Explorer's parts share (see workbench.js), with the chosen `model`
// and its `abilities`. A `Panel` is a region of the page that is filled from the server.

import { askModel } from "../core/api.js";
import { html } from "../core/dom.js";
import { countOf } from "../core/format.js";
import { button, field } from "../parts/controls.js";
import { itemLine } from "../parts/item-card.js";
import { Panel } from "../parts/panel.js";

const TYPING_MS = 150; // The wait after a keystroke before the search is sent
const MOST_ITEMS = 20; // The most matches that the server returns

/**
 * Returns a search form that asks the model's `route`.
 * `draw(reply, done)` returns the matches' elements, where `done()` empties the field. Enter calls
 * `onEnter(text, done)` or, without that, moves the focus to the first match once it is there.
 */
function finder(bench, { label, placeholder, route, draw, onEnter = null }) {
  const matches = new Panel(bench.lifetime);
  const attributes = { type: "search", autocomplete: "off", spellcheck: "false" };
  const input = html("input", { ...attributes, oninput: search });
  let drawnFor = null; // The text whose matches are shown
  let enteredFor = null; // The text for which Enter was pressed, until its matches are there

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
        queueMicrotask(focusFirstMatch);
        return draw(reply, done);
      },
    });
  }

  function focusFirstMatch() {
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
    focusFirstMatch();
  }

  bench.finders.push(search);
  return html("form", { class: "finder", onsubmit: submit }, field(label, input), matches.element);
}

/** Returns a search form for items. `actionsOf(card, done)` returns the buttons of a match. */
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

/**
 * Returns a search form for users, which calls `choose(id)`.
 * Enter takes the id as it is typed, since the live store may know a user whom the version does
 * not.
 */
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
