import { askModel } from "../core/api.js";
import { html } from "../core/dom.js";
import { countOf } from "../core/format.js";
import { itemLine } from "../parts/item-card.js";
import { box } from "../parts/layout.js";

/** Adds those that `cards` lacks. An item whose model is not served here keeps its id as its title. */
export async function cardsOfMostShown(items, cards, signal) {
  const lacking = items.filter(({ key }) => !cards.has(key));
  for (const [model, own] of Map.groupBy(lacking, (item) => item.model)) {
    const keys = own.map(({ key }) => key);
    const reply = await askModel(model, "cards", { keys }, signal).catch(() => ({ cards: [] }));
    for (const card of reply.cards) cards.set(card.key, card);
  }
}

export function mostShownBox(items, cards) {
  const line = ({ key, shown, events }) => {
    const note = `In ${countOf(shown, "list")} · ${countOf(events, "event")}`;
    return itemLine(cards.get(key) ?? { key, title: key }, note);
  };
  const about = "The items that were in the most lists, with all their events";
  return box("Most shown", { about }, html("ol", { class: "most-shown" }, items.map(line)));
}
