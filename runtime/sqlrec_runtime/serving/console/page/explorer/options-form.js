// The Explorer's form for a request's options. Each control reads and writes the page's address.
//
// The controls are made once and then updated, so that typing never loses the focus. options.js
// declares the options, and workbench.js has `bench` and the `facts` that `update` gets.

import { change, currentAddress } from "../core/address.js";
import { askModel } from "../core/api.js";
import { html, refillIfChanged } from "../core/dom.js";
import { button, field, select, setChoices } from "../parts/controls.js";
import { icon } from "../parts/icons.js";
import { itemLine } from "../parts/item-card.js";
import { badge } from "../parts/messages.js";
import { Panel } from "../parts/panel.js";
import { itemFinder } from "./finder.js";
import { appliesTo, OPTIONS } from "./options.js";

// The label of each of the request's fields that name items
const ITEM_LISTS = { exclude: "Leave out items", items: "List only these items" };
export const OPTION_NAMES = [...OPTIONS.map(({ name }) => name), ...Object.keys(ITEM_LISTS)];

/** Returns the form's `element`, and `update(facts)`, which brings it in line with the address. */
export function optionsForm(bench) {
  const controls = OPTIONS.map(controlOf);
  const itemLists = Object.keys(ITEM_LISTS).map((name) => itemList(name, bench));
  const chosen = html("span", { class: "chosen-options" });
  const reset = () => change(Object.fromEntries(OPTION_NAMES.map((name) => [name, null])));
  const element = html(
    "details",
    { class: "box options" },
    html("summary", {}, "Options", chosen),
    html(
      "div",
      { class: "fields" },
      controls.map((each) => each.element),
    ),
    html(
      "div",
      { class: "columns" },
      itemLists.map((each) => each.element),
    ),
    button("Reset the options", reset),
  );

  function update(facts) {
    for (const part of [...controls, ...itemLists]) part.update(facts);
    const setNames = OPTION_NAMES.filter((name) => facts.params.has(name));
    refillIfChanged(chosen, setNames, () => setNames.map((name) => badge(name, "accent")));
  }

  return { element, update };
}

/** Returns the menu or the text field of one option. */
function controlOf(option) {
  const { name, label, hint, choices, input } = option;
  const oninput = (event) => change({ [name]: event.target.value }, { replace: true });
  const control = choices
    ? select((value) => change({ [name]: value }), { name })
    : html("input", { name, ...input, autocomplete: "off", spellcheck: "false", oninput });

  function update(facts) {
    const { params } = facts;
    const value = params.get(name) ?? "";
    if (choices) setChoices(control, choices(facts), value);
    else if (control.value !== value) control.value = value;
    control.disabled = !appliesTo(option, params);
  }

  return { element: field(label, control, hint), update };
}

/** Returns the editor of `exclude` or `items`: a search field, and the items chosen so far. */
function itemList(name, bench) {
  const keys = () => currentAddress().params.getAll(name);
  const finder = itemFinder(ITEM_LISTS[name], bench, (card, done) => {
    function add() {
      change({ [name]: [...new Set([...keys(), card.key])] });
      done();
    }
    return button("Add", add, { class: "small", "aria-label": `Add ${card.title}` });
  });
  const panel = new Panel(bench.lifetime);

  function line(card) {
    function remove() {
      change({ [name]: keys().filter((key) => key !== card.key) });
      finder.querySelector("input").focus();
    }
    const attributes = { class: "quiet", "aria-label": `Remove ${card.title}` };
    return itemLine(card, null, button(icon("close"), remove, attributes));
  }

  function update() {
    if (!keys().length) return panel.clear();
    panel.load(keys(), {
      ask: (signal) => askModel(bench.model, "cards", { keys: keys() }, signal),
      draw: ({ cards }) => html("ul", { class: "item-lines" }, cards.map(line)),
    });
  }

  return { element: html("div", { class: "stack tight" }, finder, panel.element), update };
}
