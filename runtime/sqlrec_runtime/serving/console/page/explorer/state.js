// Reads the Explorer's state from the page's address, and builds the request that it stands for.
//
// An item or a user is named by its key: its id as text, or a JSON array for an id of several
// columns.

import { change, currentAddress } from "../core/address.js";
import { parseTyped } from "../core/json.js";
import { appliesTo, OPTIONS } from "./options.js";

const DEFAULT_LENGTH = 10; // The items in a list, unless the option k is set

export function stateOf(params) {
  // The address spells a kind as ":view", so that an event without one still has an entry, ":".
  const kinds = params.getAll("kind").map((text) => text.slice(1));
  return {
    user: params.get("user"), // Null for a guest
    // The pretended events that the reader has added
    added: params.getAll("did").map((key, index) => ({ key, kind: kinds[index] || null })),
    isAlone: params.has("alone"), // Whether the added events replace the user's own
    similar: params.get("similar"), // The item whose similar items are shown instead, or null
    other: params.get("other"), // The version to compare with, or null
  };
}

/** Writes the added events to the address, along with any other changes. */
export function setAdded(added, otherChanges = {}) {
  const did = added.map(({ key }) => key);
  change({ did, kind: added.map(({ kind }) => `:${kind ?? ""}`), ...otherChanges });
}

export function addEvent(key, kind) {
  const { added } = stateOf(currentAddress().params);
  setAdded([...added, { key, kind }], { similar: null });
}

/**
 * Returns an integer of up to 15 digits as a number, and any other text as it is.
 * The server takes 7 and "7" for one id, and a request reads better with the number.
 */
function numberIfInteger(part) {
  return /^(0|-?[1-9]\d{0,14})$/.test(part) ? Number(part) : part;
}

/** Turns a key into the id that a request gives. A person may also type its parts with commas. */
export function idOf(key, columns) {
  if (columns.length === 1) return numberIfInteger(key);
  const advice = `An id is (${columns.join(", ")}) here. Separate its parts with commas.`;
  const parts = key.startsWith("[") ? parseTyped(key, advice) : key.split(/\s*,\s*/);
  return parts.map(numberIfInteger);
}

/**
 * Returns the request that a site would send: `method` is recommend or similar, with its `body`.
 */
export function requestOf(params, abilities) {
  const { user, added, isAlone, similar } = stateOf(params);
  const item = (key) => idOf(key, abilities.item_id_columns);
  const body = {};
  if (similar !== null) {
    body.item = item(similar);
  } else {
    if (user !== null) body.user = idOf(user, abilities.user_columns);
    const events = added.map(({ key, kind }) => (kind ? { item: item(key), kind } : item(key)));
    if (isAlone) body.history = events;
    else if (events.length) body.recent = events;
  }
  body.k = DEFAULT_LENGTH;
  for (const name of ["exclude", "items"]) {
    if (params.has(name)) body[name] = params.getAll(name).map(item);
  }
  for (const option of OPTIONS) {
    if (!appliesTo(option, params)) continue;
    const value = option.read(params, abilities);
    if (value === undefined) continue;
    if (option.isField) body[option.name] = value;
    else body.options = { ...body.options, [option.name]: value };
  }
  return { method: similar === null ? "recommend" : "similar", body };
}
