// The workbench is the body of the console's Explorer, for one model: the visitor, the options and
// the lists. This module lays those parts out, and reloads the lists when anything changes.

import { html, refillIfChanged } from "../core/dom.js";
import { Panel } from "../parts/panel.js";
import { rulesInForce } from "../parts/rules.js";
import { listsQuestion } from "./lists.js";
import { optionsForm } from "./options-form.js";
import { visitorColumn } from "./visitor.js";

const TYPING_MS = 250; // The wait after a keystroke before the lists are fetched
const LEAST_VISIBLE_PIXELS = 200; // With less of the lists in view, the page scrolls to them.

/**
 * Returns the workbench's `element`, with `update(facts)` and `close()`.
 * `abilities` say what the chosen version can be asked. `facts` come from `factsOf` in screen.js,
 * with the address's `params`, the `server`'s state, and the one or two `models` to list with.
 */
export function openWorkbench(name, abilities, screenLifetime) {
  const closing = new AbortController();
  // The state that the parts share. `model` and `abilities` are those of the version that is chosen
  // now. `finders` are the search fields' functions that search again.
  const bench = {
    model: name,
    abilities,
    lifetime: AbortSignal.any([screenLifetime, closing.signal]),
    showLists,
    noteNewEvents,
    finders: [],
  };
  const visitor = visitorColumn(bench);
  const options = optionsForm(bench);
  const rules = html("div", { class: "panel" });
  const lists = new Panel(bench.lifetime);
  const attributes = { tabindex: -1, role: "group", "aria-label": "Lists" };
  const results = html("div", attributes, lists.element);
  const element = html(
    "div",
    { class: "explorer" },
    visitor.element,
    html("div", { class: "stack" }, options.element, rules, results),
  );
  let facts = null;
  let changesOfHistory = 0;

  /** Moves the focus to the lists, and scrolls to them if they are out of view. */
  function showLists() {
    results.focus({ preventScroll: true });
    const { top } = results.getBoundingClientRect();
    if (top < 0 || top > innerHeight - LEAST_VISIBLE_PIXELS) results.scrollIntoView();
  }

  function noteNewEvents() {
    changesOfHistory += 1;
    loadLists();
  }

  /** Asks for the lists again if anything has changed that they may depend on. */
  function loadLists() {
    const { params, server, served, models } = facts;
    const isTyping = options.element.querySelector("input[name]:focus") !== null;
    const ranker = server.models.find((each) => each.name === params.get("then")?.split("@")[0]);
    const names = [served?.names, ranker?.names];
    lists.load([params.toString(), models, names, server.rules, server.tables, changesOfHistory], {
      ...listsQuestion(models, params, showLists),
      delayMs: isTyping ? TYPING_MS : 0,
    });
  }

  function update(newFacts) {
    bench.model = newFacts.models[0];
    bench.abilities = newFacts.abilities ?? bench.abilities;
    facts = { ...newFacts, abilities: bench.abilities };
    for (const searchAgain of bench.finders) searchAgain();
    visitor.update(facts);
    options.update(facts);
    refillIfChanged(rules, facts.server.rules, () => rulesInForce(facts.server.rules));
    loadLists();
  }

  return { name, element, update, close: () => closing.abort() };
}
