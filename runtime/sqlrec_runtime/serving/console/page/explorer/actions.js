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

/** `afterwards` gives the focus a new place, since the button is about to go. */
export function itemActions(card, { kinds }, afterwards) {
  function action(text, label, act) {
    const onclick = () => {
      afterwards();
      act();
    };
    return button(text, onclick, { class: "small", "aria-label": `${label} ${card.title}` });
  }

  return [
    offeredKinds(kinds).map(({ kind, text }) => action(text, text, () => addEvent(card.key, kind))),
    action("Similar", "Similar to", () => change({ similar: card.key })),
  ];
}
