// The box "Most shown" of the console's Overview: the items that were in the most lists.
//
// The server's summary has only each item's key and counts. Its card, with a title and an image, is
// fetched from a model that has listed it.

import { askModel } from "../core/api.js";
import { html } from "../core/dom.js";
import { countOf } from "../core/format.js";
import { itemLine } from "../parts/item-card.js";
import { box } from "../parts/layout.js";

/**
 * Fetches the items' cards that the Map `cards` lacks, and adds them to it.
 * An item whose model is not served here gets none, and so is shown by its id.
 */
export async function fetchMissingCards(items, cards, signal) {
  const lacking = items.filter(({ key }) => !cards.has(key));
  for (const [model, modelItems] of Map.groupBy(lacking, (item) => item.model)) {
    const keys = modelItems.map(({ key }) => key);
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
