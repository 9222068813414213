// The buttons on an item in the console's Explorer: add a pretended event on it, such as View or
// Buy, or show its similar items. They change only the page's address, and never reach the live
// store.

import { change } from "../core/address.js";
import { capitalized } from "../core/format.js";
import { button } from "../parts/controls.js";
import { addEvent } from "./state.js";

/**
 * Picks the kinds of event that get a button: the model's goal, and one kind of evidence for it.
 * `kinds` are pairs of a name and a role. A model without a goal gets the one button Pick.
 */
function offeredKinds(kinds) {
  const withRole = (wanted) => kinds.filter(([, role]) => role === wanted).map(([name]) => name);
  const [goal] = withRole("goal");
  if (goal === undefined) return [{ kind: null, text: "Pick" }];
  const evidence = withRole("evidence");
  const view = evidence.find((name) => /view|click/i.test(name)) ?? evidence[0];
  const isAPurchase = /purchase|buy|bought|order|sale|transaction/i.test(goal);
  const goalButton = { kind: goal, text: isAPurchase ? "Buy" : capitalized(goal) };
  if (view === undefined) return [goalButton];
  return [{ kind: view, text: capitalized(view) }, goalButton];
}

/**
 * Returns the buttons for an item's card.
 * A click redraws the page and removes the button, so `moveFocus` is called first. Similar also
 * calls `showLists`, since its result is all that the reader then wants to see.
 */
export function itemActions(card, { kinds }, moveFocus, showLists = moveFocus) {
  function action(text, label, ...steps) {
    const onclick = () => {
      for (const step of steps) step();
    };
    return button(text, onclick, { class: "small", "aria-label": `${label} ${card.title}` });
  }

  const adding = ({ kind, text }) => action(text, text, moveFocus, () => addEvent(card.key, kind));
  const showSimilar = () => change({ similar: card.key });
  return [
    offeredKinds(kinds).map(adding),
    action("Similar", "Similar to", moveFocus, showLists, showSimilar),
  ];
}
