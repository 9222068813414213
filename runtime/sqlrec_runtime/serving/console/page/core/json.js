// Parses JSON that a person has typed into the console, without rounding long integer ids.

import { refusal } from "./api.js";

/** A reviver that keeps an integer beyond 2^53 as its text, which the server reads exactly. */
function keepLongIntegers(_key, value, context) {
  const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value);
  return isRounded && /^-?\d+$/.test(context?.source) ? context.source : value;
}

/**
 * Returns the parsed value. If the text is not JSON, throws an error with `advice` as its message.
 */
export function parseTyped(text, advice) {
  try {
    return JSON.parse(text, keepLongIntegers);
  } catch {
    throw refusal(advice);
  }
}
