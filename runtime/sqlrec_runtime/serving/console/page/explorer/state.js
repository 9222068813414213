// What the explorer's address means, and the request that it stands for.

import { change, currentAddress } from "../core/address.js";
import { parseTyped } from "../core/json.js";
import { appliesTo, OPTIONS } from "./options.js";

const DEFAULT_LENGTH = 10;

/** An item or a user is named by its key: its id as text, or a JSON array for several columns. */
export function stateOf(params) {
  const kinds = params.getAll("kind");
  return {
    user: params.get("user"),
    // The events that the reader has added. The address has `kind` as ":view", since ":" may stand alone.
    added: params
      .getAll("did")
      .map((key, place) => ({ key, kind: kinds[place]?.slice(1) || null })),
    isAlone: params.has("alone"),
    similar: params.get("similar"),
    other: params.get("other"),
  };
}

export function setAdded(added, others = {}) {
  const did = added.map(({ key }) => key);
  change({ did, kind: added.map(({ kind }) => `:${kind ?? ""}`), ...others });
}

export function addEvent(key, kind) {
  const { added } = stateOf(currentAddress().params);
  setAdded([...added, { key, kind }], { similar: null });
}

/** The server takes 7 and "7" for one id, and a request reads better with the number. */
function plainly(part) {
  return /^(0|-?[1-9]\d{0,14})$/.test(part) ? Number(part) : part;
}

export function idOf(key, columns) {
  if (columns.length === 1) return plainly(key);
  const advice = `An id is (${columns.join(", ")}) here. Separate its parts with commas.`;
  const parts = key.startsWith("[") ? parseTyped(key, advice) : key.split(/\s*,\s*/);
  return parts.map(plainly);
}

/** `method` is the route's, and `body` is what a site would send. */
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
