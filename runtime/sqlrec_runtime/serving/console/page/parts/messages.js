// The console's short messages: badges, notices, and what a region says while it waits, has failed
// or has nothing to show.

import { html } from "../core/dom.js";

const SLOW_MS = 3000; // After this long, a spinner says that it is still waiting.

export function code(text) {
  return html("code", {}, text);
}

/** `tone` is "good", "warning", "bad", "accent" or nothing. */
export function badge(text, tone = "") {
  return html("span", { class: `badge ${tone}` }, text);
}

export function notice(tone, ...content) {
  const role = tone === "bad" ? "alert" : null;
  return html("div", { class: `notice ${tone}`, role }, html("p", {}, content));
}

export function empty(title, ...advice) {
  return html("div", { class: "empty" }, html("strong", {}, title), html("p", {}, advice));
}

/**
 * Returns a spinner, or a bar if `progress` is above 0. With none given, the text changes after a
 * while.
 */
export function waiting(text = "Loading…", progress = null) {
  const label = html("span", {}, text);
  if (progress === null) {
    setTimeout(() => label.replaceChildren("Still waiting for the server…"), SLOW_MS);
  }
  const sign = progress
    ? html("progress", { value: progress, "aria-label": text })
    : html("span", { class: "spinner" });
  return html("div", { class: "waiting", role: "status" }, sign, label);
}

/**
 * Shows an error, with a button that calls `retry`. A refused request gets none: it would fail
 * again.
 */
export function failure(error, retry) {
  const message = notice("bad", error.message);
  if (retry && !error.isRefusal) {
    message.append(html("button", { type: "button", onclick: retry }, "Try again"));
  }
  return message;
}

/** Says that the server must be started with --live to show `what`. */
export function notLive(what) {
  return empty(
    "This server is not live",
    `To see ${what}, start it with `,
    code("sqlrec serve --live"),
    ". It then logs each list, and takes your users' events at ",
    code("POST /v1/events"),
    ".",
  );
}

export function noModels() {
  return empty(
    "There are no models yet",
    "Train one with ",
    code("SELECT … TO TRAIN Recommender … INTO home"),
    ", and it appears here.",
  );
}
