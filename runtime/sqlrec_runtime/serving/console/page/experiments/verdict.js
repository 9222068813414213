// A row of SHOW EXPERIMENT, in plain words.

import { html } from "../core/dom.js";
import { decimal, percent, signed, signedPercent } from "../core/format.js";
import { badge } from "../parts/messages.js";

/** More refunds or dislikes are no gain. */
function isGain({ metric, verdict }, { kinds }) {
  return (verdict === "higher") !== ["undo", "dislike"].includes(kinds[metric]);
}

function toneOf(row, experiment) {
  if (row.verdict === "undecided") return "";
  if (row.verdict === "invalid") return "warning";
  return isGain(row, experiment) ? "good" : "bad";
}

export function verdictBadge(row, experiment) {
  return badge(row.verdict, toneOf(row, experiment));
}

export function subjectOf(metric) {
  const subjects = { value: "value per user", wins: "the share of users won" };
  return Object.hasOwn(subjects, metric) ? subjects[metric] : `${metric} events per user`;
}

function headlineOf(row, experiment) {
  if (row.verdict === "invalid") return "This result cannot be trusted";
  if (row.verdict === "undecided") {
    return experiment.stopped === null ? "No clear winner yet" : "It ended with no clear winner";
  }
  const winner = isGain(row, experiment) ? "treatment" : "control";
  return row.metric === "wins"
    ? `Users prefer the ${winner}`
    : `The ${winner} wins on ${row.metric}`;
}

function explanationOf(row, control) {
  if (row.verdict === "invalid") return "The arms do not have their planned shares of the users.";
  if (row.mean === null || control.mean === null) return "Both arms need users first.";
  if (row.metric === "wins") {
    const ours = `${percent(row.mean)} of users did more with the treatment's items`;
    return `${ours}, and ${percent(control.mean)} with the control's. ${certaintyOf(row, null)}`;
  }
  const ours = `The treatment has ${decimal(row.mean)} ${subjectOf(row.metric)}`;
  return `${ours}, and the control ${decimal(control.mean)}. ${certaintyOf(row, control.mean)}`;
}

/** Relative to `base`, unless that is null or 0. */
function certaintyOf({ low, high, verdict }, base) {
  if (low === null) return "There is too little data to say more.";
  const change = (value) => (base ? signedPercent(value / Math.abs(base)) : signed(value));
  const range = `The true difference lies between ${change(low)} and ${change(high)}`;
  if (verdict !== "undecided") return `${range}, so this is very unlikely to be chance.`;
  return low > 0 || high < 0
    ? `${range}, but on too few users to be sure.`
    : `${range}, so there may be none at all.`;
}

export function verdictOf(experiment, row, control) {
  return html(
    "section",
    { class: `verdict ${toneOf(row, experiment)}`, "aria-label": "Verdict" },
    html("h3", {}, headlineOf(row, experiment)),
    html("p", {}, explanationOf(row, control)),
  );
}
