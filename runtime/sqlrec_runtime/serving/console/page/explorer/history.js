// Shows a user's history in the console's Explorer: the events that one version was trained on, and
// the live ones that the server has taken in since.

import { askModel } from "../core/api.js";
import { html } from "../core/dom.js";
import { count, countOf, dateOf, moment } from "../core/format.js";
import { itemLine } from "../parts/item-card.js";
import { badge } from "../parts/messages.js";
import { titleOf } from "../parts/versions.js";
import { idOf } from "./state.js";

const PAUSE_MS = 3000; // Between two polls

/**
 * Returns a question for `Panel.load` that polls the user's history.
 * When the events change, it tells `bench`, the Explorer's shared state, which reloads the lists.
 */
export function historyQuestion(bench, user) {
  let lastEvents = null;

  async function ask(signal) {
    const body = { user: idOf(user, bench.abilities.user_columns) };
    const history = await askModel(bench.model, "history", body, signal);
    const events = JSON.stringify(history.events);
    if (lastEvents !== null && events !== lastEvents) bench.noteNewEvents();
    lastEvents = events;
    return history;
  }

  return {
    ask,
    pause: () => PAUSE_MS,
    draw: (history) => [
      html(
        "div",
        {},
        html("h3", {}, `History of user ${user}`),
        html("p", { class: "muted counts" }, countsOf(history)),
      ),
      history.events.length > 0 && eventList(history),
    ],
  };
}

function countsOf(history) {
  const { stored_events, live_events, keeps_events, events } = history;
  const stored = keeps_events
    ? `${countOf(stored_events, "event")} in ${titleOf(history)}`
    : `${titleOf(history)} keeps no events`;
  const live = live_events === null ? "" : `, and ${count(live_events)} more in the live store`;
  const isCut = events.length < stored_events + (live_events ?? 0);
  return `${stored}${live}.${isCut ? ` These are the latest ${events.length}.` : ""}`;
}

function eventList({ events, cards }) {
  function line({ key, kind, time, is_live, is_read }) {
    const note = [kind, time !== null && moment(dateOf(time))].filter(Boolean).join(" · ");
    if (!is_read) return itemLine(cards[key], note, badge("ignored kind", "warning"));
    return itemLine(cards[key], note, is_live && badge("live", "good"));
  }

  const attributes = { class: "item-lines scrolls history", "aria-label": "History", tabindex: 0 };
  return html("ol", attributes, events.map(line));
}
