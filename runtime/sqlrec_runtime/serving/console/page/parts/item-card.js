// Shows an item in the console, as a large card or as a line.
//
// `card` is the `Card` of console/cards.py: the item's `key` (its id as text), `title`, `image`,
// and `values` as pairs of a column's name and its text.

import { html } from "../core/dom.js";

const SHOWN_VALUES = 5; // Any further ones are folded away.
const TINTS = 6; // The colours series-0 to series-5

/** Returns the item's image or, if it has none or that fails to load, its first letter. */
function picture({ image, title, key }) {
  const tint = [...key].reduce((sum, letter) => sum + letter.codePointAt(0), 0) % TINTS;
  const letter = title.match(/[\p{L}\p{N}]/u)?.[0] ?? "";
  const frame = html("div", { class: `picture series-${tint}`, "aria-hidden": "true" }, letter);
  if (image) {
    const onerror = () => frame.replaceChildren(letter);
    const loading = image.startsWith("data:") ? "eager" : "lazy";
    const attributes = { alt: "", loading, referrerpolicy: "no-referrer", onerror };
    frame.replaceChildren(html("img", { ...attributes, src: image }));
  }
  return frame;
}

/** Lets a text wrap after its separators, as in Action|Comedy. */
function breakable(text) {
  return text.split(/(?<=[|,;/])/).map((part) => [part, html("wbr", {})]);
}

function valuesOf(card) {
  const pair = ([name, text]) =>
    html("div", {}, html("dt", {}, name), html("dd", {}, breakable(text)));
  const values = card.title === card.key ? card.values : [...card.values, ["id", card.key]];
  const further = values.slice(SHOWN_VALUES);
  const summary = html("summary", {}, `${further.length} more`);
  return [
    html("dl", { class: "values" }, values.slice(0, SHOWN_VALUES).map(pair)),
    further.length > 0 &&
      html("details", {}, summary, html("dl", { class: "values" }, further.map(pair))),
  ];
}

function titleOf(card) {
  const text = card.title === card.key ? `Item ${card.key}` : card.title;
  return html("strong", { class: "title", dir: "auto" }, text);
}

/** `corner` lies on the picture, `note` stands under the title, and `footer` comes last. */
export function itemCard(card, { corner = null, note = null, footer = null }) {
  return html(
    "li",
    { class: card.image ? "card" : "card no-image", "data-key": card.key },
    card.image && picture(card),
    corner && html("div", { class: "corner" }, corner),
    html("div", { class: "card-body" }, titleOf(card), note, valuesOf(card)),
    footer && html("div", { class: "card-footer" }, footer),
  );
}

export function itemLine(card, note, tools = null) {
  return html(
    "li",
    { class: "item-line", "data-key": card.key },
    picture(card),
    html("div", { class: "item-text" }, titleOf(card), note && html("small", {}, note)),
    tools && html("div", { class: "actions" }, tools),
  );
}
