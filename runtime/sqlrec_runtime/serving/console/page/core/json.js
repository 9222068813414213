// JSON that a person has typed.

import { refusal } from "./api.js";

/** A whole number beyond 2^53 stays the text that was typed, which the server reads exactly. */
function exactly(_key, value, context) {
  const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value);
  return isRounded && /^-?\d+$/.test(context?.source) ? context.source : value;
}

export function parseTyped(text, advice) {
  try {
    return JSON.parse(text, exactly);
  } catch {
    throw refusal(advice);
  }
}
