// The console's note on the rules that `sqlrec serve` applies to every list.

import { html } from "../core/dom.js";
import { code } from "./messages.js";

/** Shows the server's --where and --score, which no request can lift. Returns null without any. */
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
