// The console's form "Score a row", which scores one row with one version after each change.
//
// The server describes the `fields`, each with a `name`, a `type`, an `example` and `suggestions`.
// What the reader types is kept in the page's address.

import { change, currentAddress, onAddressChange } from "../core/address.js";
import { askModel, refusal } from "../core/api.js";
import { html } from "../core/dom.js";
import { parseTyped } from "../core/json.js";
import { button, field } from "../parts/controls.js";
import { box } from "../parts/layout.js";
import { empty } from "../parts/messages.js";
import { Panel } from "../parts/panel.js";
import { titleOf } from "../parts/versions.js";

const TYPING_MS = 250; // The wait after a keystroke before the row is scored
const TYPES = {
  integer: { hint: "A whole number", input: { inputmode: "numeric" } },
  number: { hint: "A number", input: { inputmode: "decimal" } },
  boolean: { hint: "True or false" },
  date: { hint: "A date", input: { type: "date" } },
  timestamp: { hint: "A time, in UTC", input: { type: "datetime-local", step: 1 } },
  json: { hint: "JSON", input: {} },
  text: { hint: "Text", input: {} },
};

let listCount = 0; // Gives each list of suggestions its own id

/**
 * Returns the value to send for a field. An empty field is NULL.
 * Text that is no number is sent as it is, and the server names the fault.
 */
function valueOfField({ name, type, control }) {
  // A browser gives an impossible or unfinished date as an empty text.
  if (control.validity.badInput) throw refusal(`${name} is unfinished, or is no real date.`);
  const text = control.value;
  if (text.trim() === "") return null;
  if (type === "boolean") return text === "true";
  if (type === "json") return parseTyped(text, `${name} is not JSON. Write it like ["a", "b"].`);
  const number = Number(text);
  if (type === "integer" && number % 1) throw refusal(`${name} takes a whole number.`);
  const isExact = Number.isFinite(number) && Math.abs(number) <= Number.MAX_SAFE_INTEGER;
  return (type === "integer" || type === "number") && isExact ? number : text;
}

/** Returns a field's `control`, and the `list` of its suggestions if it has any. */
function controlOf({ name, type, suggestions }) {
  if (type === "boolean") {
    const options = ["", "true", "false"].map((value) =>
      html("option", { value }, value || "NULL"),
    );
    return { control: html("select", { name }, options) };
  }
  listCount += 1;
  const list = suggestions.length ? `suggestions-${listCount}` : null;
  const attributes = { name, list, placeholder: "NULL", autocomplete: "off", ...TYPES[type].input };
  const options = suggestions.map((value) => html("option", { value }));
  return {
    control: html("input", attributes),
    list: list && html("datalist", { id: list }, options),
  };
}

/**
 * Returns the field's name in the address. Its text there follows a ":", so an empty one is kept.
 */
function paramOf({ name }) {
  return `row.${name}`;
}

export function scoringBox({ model, version, fields }, lifetime) {
  if (!fields.length) {
    const advice = "It keeps no events of its users, so a user's id tells it nothing.";
    return box("Score a row", { level: 3 }, empty("This version cannot score a row", advice));
  }
  const reference = `${model}@${version.number}`;
  const result = new Panel(lifetime);
  const entries = fields.map((each) => ({ ...each, ...controlOf(each) }));

  function score(delayMs) {
    const row = () => entries.map((entry) => [entry.name, valueOfField(entry)]);
    const texts = entries.map(({ control }) => [control.value, control.validity.badInput]);
    result.load(texts, {
      delayMs,
      ask: async (signal) =>
        askModel(reference, "predict", { instances: [Object.fromEntries(row())] }, signal),
      draw: scoreOf,
    });
  }

  /** Sets each field to its text in the address, or else to its example, and scores the row. */
  function fillIn() {
    const { params } = currentAddress();
    for (const entry of entries) {
      const text = params.get(paramOf(entry))?.slice(1) ?? entry.example;
      if (entry.control.value !== text) entry.control.value = text;
    }
    score(entries.some(({ control }) => control === document.activeElement) ? TYPING_MS : 0);
  }

  function noteChange({ target }) {
    // The version is named too, so that an alias that moves does not take the form away.
    const values = { model, version: version.number, [paramOf(target)]: `:${target.value}` };
    change(values, { replace: true });
  }

  function reset() {
    for (const { control, example } of entries) control.value = example;
    change(Object.fromEntries(entries.map((entry) => [paramOf(entry), null])), { replace: true });
    fillIn();
  }

  fillIn();
  onAddressChange(() => result.element.isConnected && fillIn(), lifetime);
  const labelled = entries.map(({ name, type, control, list }) => [
    field(name, control, TYPES[type].hint),
    list,
  ]);
  const form = html(
    "div",
    { class: "fields scrolls", oninput: noteChange, onkeyup: fillIn },
    labelled,
  );
  const tools = button("Fill in the example", reset, { class: "small" });
  const about = "It starts with typical values from the training";
  const live = html("div", { "aria-live": "polite" }, result.element);
  return box("Score a row", { about, tools, level: 3 }, form, live);
}

/** A replacer for JSON.stringify that keeps seven digits, about all that a 32-bit float has. */
function rounded(_key, value) {
  return typeof value === "number" && !Number.isInteger(value)
    ? Number(value.toPrecision(7))
    : value;
}

function scoreOf(reply) {
  const [prediction] = reply.predictions;
  const isSeveral =
    prediction !== null && typeof prediction === "object" && !Array.isArray(prediction);
  const outputs = isSeveral ? Object.entries(prediction) : [["prediction", prediction]];
  const spelled = (value) => (typeof value === "string" ? value : JSON.stringify(value, rounded));
  const output = ([name, value]) =>
    html("div", {}, html("dt", {}, name), html("dd", {}, spelled(value)));
  return html(
    "div",
    { class: "prediction" },
    html("dl", {}, outputs.map(output)),
    html("small", {}, `By ${titleOf(reply)}`),
  );
}
