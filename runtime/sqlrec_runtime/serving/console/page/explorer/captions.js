// The texts around a list in the console's Explorer: whose events it was made from, warnings, and
// each item's reason.
//
// `state` is what the reader asked for (see state.js), and `list` is the server's `ExploredList`.
// The texts go by the reply, since a version may not know the user, an item or a kind of event.

import { linkTo } from "../core/address.js";
import { html } from "../core/dom.js";
import { countOf, listing } from "../core/format.js";
import { notice } from "../parts/messages.js";
import { titleOf } from "../parts/versions.js";

/** Returns the events that the reader added and that this version could read. */
function readEvents({ added }, { unknown_items, kinds }) {
  const hasKnownKind = ({ kind }) => kind === null || !kinds.length || kinds.includes(kind);
  return added.filter((event) => !unknown_items.includes(event.key) && hasKnownKind(event));
}

export function headingOf(state, list) {
  if (state.similar !== null) return `Similar to ${list.cards[list.similar_to].title}`;
  if (list.known_user && !state.isAlone) return `For user ${state.user}`;
  return readEvents(state, list).length ? "For the events that you added" : "For a guest";
}

export function sourceOf(state, list) {
  if (state.similar !== null) return "It goes by no user's events.";
  if (!list.is_personal)
    return `${list.type} gives everyone the same order, whatever their events.`;
  const read = readEvents(state, list).length;
  const yours = `${countOf(read, "event")} that you added`;
  if (list.known_user && !state.isAlone) {
    const basis = list.goes_by_the_id
      ? "what it has learned of this user"
      : "this user's own events";
    return read ? `From ${basis}, and ${yours}.` : `From ${basis}.`;
  }
  return read ? `From ${yours}, and no others.` : "From no events, as for any new visitor.";
}

export function warningsOf(state, list) {
  const version = titleOf(list);
  const isPersonal = state.similar === null;
  const known = state.added.filter(({ key }) => !list.unknown_items.includes(key));
  const kinds = [...new Set(known.map(({ kind }) => kind))].filter(Boolean);
  const unknownKinds = isPersonal ? kinds.filter((kind) => !list.kinds.includes(kind)) : [];
  const fate = list.kinds.length ? "ignores those events" : "takes all events alike";
  const texts = [
    isPersonal &&
      state.user !== null &&
      !list.known_user &&
      `${version} knows no events of user ${state.user}, so this list is not their own.`,
    list.unknown_items.length > 0 &&
      `${version} does not know the item ${listing(list.unknown_items)}.`,
    unknownKinds.length > 0 &&
      `${version} was not trained on the kind ${listing(unknownKinds)}, and ${fate}.`,
  ];
  return [...texts.filter(Boolean).map((text) => notice("warning", text)), armNotice(list)];
}

/** Says if, on the real site, an experiment gives this user another list than the one shown. */
function armNotice({ arm }) {
  if (arm === null || arm.arm === "control") return null;
  const link = html("a", { href: linkTo("experiments", { name: arm.experiment }) }, arm.experiment);
  const theirs = arm.arm === "treatment" ? "the treatment's list" : "this list merged with another";
  return notice("", "On your site, this user is in the experiment ", link, ` and gets ${theirs}.`);
}

/** Returns an entry's reason in words, or null. `because` is the key of the item behind it. */
export function reasonOf({ reason, because }, cards) {
  const cause = because === null ? null : html("em", {}, cards[because].title);
  const texts = {
    own: "Has had it before",
    viewed: "Has shown interest in it",
    related: ["Goes with ", cause ?? "their items"],
    similar: ["Is like ", cause ?? "their items"],
    popular: "Is popular",
    explored: "Was drawn by chance",
  };
  return reason && html("p", { class: `reason ${reason}` }, texts[reason] ?? reason);
}
