// The form that asks for the server's token, which the console shows after a reply with status 401.

import { setToken } from "../core/api.js";
import { html } from "../core/dom.js";
import { field } from "./controls.js";
import { code, notice } from "./messages.js";

/** `wasRefused` says that an earlier token was wrong. `onSignedIn` is called once one is stored. */
export function signInForm(wasRefused, onSignedIn) {
  const token = html("input", { type: "password", required: true, autocomplete: "off" });

  function submit(event) {
    event.preventDefault();
    setToken(token.value);
    onSignedIn();
  }

  return html(
    "form",
    { class: "box sign-in", onsubmit: submit },
    html("h1", {}, "Sign in"),
    html(
      "p",
      { class: "muted" },
      "This server needs the token in its ",
      code("SQLREC_SERVE_TOKEN"),
      ". This tab remembers it until you close it.",
    ),
    wasRefused && notice("bad", "The server has refused that token."),
    field("Token", token),
    html("button", { class: "primary" }, "Sign in"),
  );
}
