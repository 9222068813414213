// Whom the list is for: a user with their history, or a guest, and the events that the reader adds.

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

/** Another visitor starts afresh, so that no list mixes two people's events unasked. */
function become(user) {
  setAdded([], { user, alone: null, similar: null });
}

export function visitorColumn(bench) {
  const drawing = new Panel(bench.lifetime);
  const history = new Panel(bench.lifetime);
  const added = new Panel(bench.lifetime);

  function becomeAnyone() {
    drawing.load(performance.now(), {
      ask: (signal) => askModel(bench.model, "random-user", {}, signal),
      draw: ({ key }) => become(key),
    });
  }

  // Whatever the reader does meanwhile goes before the random user.
  onAddressChange(() => drawing.clear(), bench.lifetime);
  const choices = html(
    "div",
    { class: "actions" },
    button([icon("shuffle"), "Random user"], becomeAnyone),
    button("New guest", () => become(null)),
  );
  const items = itemFinder("Find an item", bench, (card, done) =>
    itemActions(card, bench.abilities, done, bench.showLists),
  );
  const about = "They change only what you see here";
  const element = html(
    "div",
    { class: "stack" },
    box("Visitor", {}, userFinder(bench, become), choices, drawing.element, history.element),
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

function addedEvents({ added, isAlone, user }, cards, { kinds }, searchField) {
  function keep(events, others) {
    if (!events.length) searchField.focus({ preventScroll: true });
    setAdded(events, others);
  }

  function line(event, place) {
    const card = cards.find(({ key }) => key === event.key);
    const choose = (kind) => setAdded(added.with(place, { ...event, kind }));
    const kindMenu = select(choose, { class: "small", "aria-label": `Kind of ${card.title}` });
    const goal = kinds.find(([, role]) => role === "goal")?.[0];
    const choices = kinds.map(([name]) => [name, name]);
    if (kinds.length) setChoices(kindMenu, choices, event.kind ?? goal);
    const remove = button(icon("close"), () => keep(added.toSpliced(place, 1)), {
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
    button("Remove all", () => keep([], { alone: null }), { class: "small" }),
  ];
}
