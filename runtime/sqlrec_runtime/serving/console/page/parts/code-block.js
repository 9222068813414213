// A block of code in the console, with a button that copies it, and with simple colours for SQL.

import { html } from "../core/dom.js";
import { button } from "./controls.js";

const KEYWORDS = `SELECT FROM WHERE JOIN LEFT USING ON AS AND OR NOT GROUP ORDER BY LIMIT WITH CASE WHEN
  THEN ELSE END TO TRAIN COLUMN FOR LABEL INTO START STOP SHOW EXPERIMENT ALTER MODEL SET ALIAS`;
const KEYWORD = KEYWORDS.split(/\s+/).join("|");
// Matches a string, a comment or a keyword. A word before a dot starts an option, such as
// model.dim.
const SQL_TOKEN = new RegExp(`('(?:[^']|'')*'|--.*|\\b(?:${KEYWORD})\\b(?!\\.))`, "i");

function highlighted(sql) {
  const classOf = (token) => ({ "'": "string", "-": "muted" })[token[0]] ?? "keyword";
  // Splitting at a pattern with a group puts the tokens at the odd indexes.
  const pieces = sql.split(SQL_TOKEN);
  return pieces.map((piece, index) =>
    index % 2 ? html("span", { class: classOf(piece) }, piece) : piece,
  );
}

export function codeBlock(label, text, { isSql = false } = {}) {
  const code = html("code", {}, isSql ? highlighted(text) : text);
  const status = html("span", { role: "status", class: "muted" });

  async function copy() {
    try {
      await navigator.clipboard.writeText(text);
      status.replaceChildren("Copied");
    } catch {
      // Browsers offer the clipboard only on HTTPS and on this machine.
      getSelection().selectAllChildren(code);
      status.replaceChildren("Selected, for you to copy");
    }
  }

  const copyButton = button("Copy", copy, { class: "small", "aria-label": `Copy ${label}` });
  return html(
    "figure",
    { class: "code", "aria-label": label },
    html("figcaption", {}, html("span", {}, label), status, copyButton),
    html("pre", { class: "scrolls", tabindex: 0 }, code),
  );
}
