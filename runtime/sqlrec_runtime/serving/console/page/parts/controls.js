// The console's basic controls: labelled fields, buttons, menus and rows of links.

import { html, refillIfChanged } from "../core/dom.js";

let fieldCount = 0; // Gives each control its own id

/** Wraps a control with its label, and with a hint below it. */
export function field(label, control, hint = null) {
  fieldCount += 1;
  control.id = `field-${fieldCount}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  return html(
    "div",
    { class: "field" },
    html("label", { for: control.id }, label),
    control,
    hint && html("small", { id: `${control.id}-hint` }, hint),
  );
}

export function button(content, onclick, attributes = {}) {
  return html("button", { type: "button", onclick, ...attributes }, content);
}

/** Returns an empty menu, which `setChoices` fills. */
export function select(onChoice, attributes = {}) {
  return html("select", { ...attributes, onchange: (event) => onChoice(event.target.value) });
}

/**
 * Fills a menu with pairs of a value and its text, and selects `value`.
 * `value` must be a string, since it is compared with the choices' values as strings.
 * If it is none of the choices, as a value from the page's URL may be, it is added to them.
 */
export function setChoices(menu, choices, value) {
  const isOffered = choices.some(([each]) => String(each) === value);
  const all = isOffered ? choices : [...choices, [value, value]];
  refillIfChanged(menu, all, () =>
    all.map(([each, text]) => html("option", { value: each }, text)),
  );
  if (menu.value !== value) menu.value = value;
}

/** A row of links, of which one is the current. Each choice has `text`, `href` and `isCurrent`. */
export function linkRow(label, choices) {
  const links = choices.map(({ text, href, isCurrent }) =>
    html("a", { href, "aria-current": isCurrent && "true" }, text),
  );
  return html("nav", { class: "link-row", "aria-label": label }, links);
}
