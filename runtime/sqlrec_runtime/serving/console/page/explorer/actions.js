// What the reader can do with an item. None of it reaches the live store.

import { change } from "../core/address.js";
import { capitalized } from "../core/format.js";
import { button } from "../parts/controls.js";
import { addEvent } from "./state.js";

/** The kinds that get a button: one of evidence, and the goal. `kinds` are pairs of a name and a role. */
function offeredKinds(kinds) {
  const withRole = (wanted) => kinds.filter(([, role]) => role === wanted).map(([name]) => name);
  const [goal] = withRole("goal");
  if (goal === undefined) return [{ kind: null, text: "Pick" }];
  const evidence = withRole("evidence");
  const look = evidence.find((name) => /view|click/i.test(name)) ?? evidence[0];
  const isAPurchase = /purchase|buy|bought|order|sale|transaction/i.test(goal);
  return [
    ...(look === undefined ? [] : [{ kind: look, text: capitalized(look) }]),
    { kind: goal, text: isAPurchase ? "Buy" : capitalized(goal) },
  ];
}

/**
 * The button is about to go, so `leave` gives the focus a new place.
 * `showLists` follows it for Similar, whose result is all that the reader then wants to see.
 */
export function itemActions(card, { kinds }, leave, showLists = leave) {
  function action(text, label, ...steps) {
    const onclick = () => {
      for (const step of steps) step();
    };
    return button(text, onclick, { class: "small", "aria-label": `${label} ${card.title}` });
  }

  const adding = ({ kind, text }) => action(text, text, leave, () => addEvent(card.key, kind));
  const showSimilar = () => change({ similar: card.key });
  return [
    offeredKinds(kinds).map(adding),
    action("Similar", "Similar to", leave, showLists, showSimilar),
  ];
}
