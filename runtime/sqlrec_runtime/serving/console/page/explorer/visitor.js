// The Explorer's left column, which says whom the list is for: a user with their history, or a
// guest, and the pretended events that the reader adds.
//
// All choices are kept in the page's address (state.js). `bench` is the state that the Explorer's
// parts share (workbench.js), and a `Panel` is a region of the page that is filled from the server.

import { change, onAddressChange } from "../core/address.js";
import { askModel } from "../core/api.js";
import { html } from "../core/dom.js";
import { button, select, setChoices } from "../parts/controls.js";
import { icon } from "../parts/icons.js";
import { itemLine } from "../parts/item-card.js";
import { box } from "../parts/layout.js";
import { badge } from "../parts/messages.js";
import { Panel } from "../parts/panel.js";
import { itemActions } from "./actions.js";
import { itemFinder, userFinder } from "./finder.js";
import { historyQuestion } from "./history.js";
import { setAdded, stateOf } from "./state.js";

/**
 * Switches to this user, or to a guest for null.
 * The added events are dropped, so that no list mixes two people's events unasked.
 */
function switchVisitor(user) {
  setAdded([], { user, alone: null, similar: null });
}

export function visitorColumn(bench) {
  const randomUser = new Panel(bench.lifetime);
  const history = new Panel(bench.lifetime);
  const added = new Panel(bench.lifetime);

  function switchToRandomUser() {
    // The time makes each click a new question.
    randomUser.load(performance.now(), {
      ask: (signal) => askModel(bench.model, "random-user", {}, signal),
      draw: ({ key }) => switchVisitor(key),
    });
  }

  // Any other choice of the reader's cancels a random user that is still being fetched.
  onAddressChange(() => randomUser.clear(), bench.lifetime);
  const choices = html(
    "div",
    { class: "actions" },
    button([icon("shuffle"), "Random user"], switchToRandomUser),
    button("New guest", () => switchVisitor(null)),
  );
  const items = itemFinder("Find an item", bench, (card, done) =>
    itemActions(card, bench.abilities, done, bench.showLists),
  );
  const about = "They change only what you see here";
  const element = html(
    "div",
    { class: "stack" },
    box(
      "Visitor",
      {},
      userFinder(bench, switchVisitor),
      choices,
      randomUser.element,
      history.element,
    ),
    box("Add events", { about }, items, added.element),
  );

  function update({ params, served }) {
    const { model, abilities } = bench;
    const state = stateOf(params);
    if (state.user === null) {
      const text = "A guest has no history. Add events below or from the list, and see it change.";
      history.draw(null, () => html("p", { class: "muted" }, text));
    } else {
      const facts = [model, served?.names, abilities.user_columns, state.user];
      history.load(facts, historyQuestion(bench, state.user));
    }
    if (!state.added.length && !state.isAlone) return added.clear();
    const keys = state.added.map(({ key }) => key);
    added.load([model, keys], {
      ask: (signal) => askModel(model, "cards", { keys }, signal),
      draw: ({ cards }) => addedEvents(state, cards, abilities, items.querySelector("input")),
      view: [state.added, state.isAlone, state.user, abilities],
    });
  }

  return { element, update };
}

/**
 * Returns the added events, newest first, each with a menu for its kind and a button to remove it.
 */
function addedEvents({ added, isAlone, user }, cards, { kinds }, searchField) {
  function setEvents(events, otherChanges) {
    if (!events.length) searchField.focus({ preventScroll: true });
    setAdded(events, otherChanges);
  }

  function line(event, index) {
    const card = cards.find(({ key }) => key === event.key);
    const choose = (kind) => setAdded(added.with(index, { ...event, kind }));
    const kindMenu = select(choose, { class: "small", "aria-label": `Kind of ${card.title}` });
    const goal = kinds.find(([, role]) => role === "goal")?.[0];
    const choices = kinds.map(([name]) => [name, name]);
    if (kinds.length) setChoices(kindMenu, choices, event.kind ?? goal);
    const remove = button(icon("close"), () => setEvents(added.toSpliced(index, 1)), {
      class: "quiet",
      "aria-label": `Remove ${card.title}`,
    });
    const note = card.is_listable ? null : badge("Not in the catalogue", "warning");
    return itemLine(card, note, [kinds.length > 0 && kindMenu, remove]);
  }

  const onchange = (event) => change({ alone: event.target.checked ? "1" : null });
  const alone = html("input", { type: "checkbox", checked: isAlone, onchange });
  return [
    html("ol", { class: "item-lines", "aria-label": "Added events" }, added.map(line).reverse()),
    (user !== null || isAlone) &&
      html("label", { class: "check" }, alone, "In the place of the user's own events"),
    button("Remove all", () => setEvents([], { alone: null }), { class: "small" }),
  ];
}
