import { html } from "../core/dom.js";
import { code } from "./messages.js";

/** The server's --where and --score, which no request can lift. */
export function rulesInForce({ where, score }) {
  if (!where && !score) return null;
  return html(
    "p",
    { class: "rules" },
    html("strong", {}, "Rules in force. "),
    where && ["Lists hold only items where ", code(where), ". "],
    score && ["Items are ordered by ", code(score), "."],
  );
}
