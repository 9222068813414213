// Puts the treatment's row of SHOW EXPERIMENT into plain words, for the console.
//
// A row has a `metric`, its `mean`, the ends `low` and `high` of the interval for its difference
// from the control, and a `verdict`: higher, lower, undecided or invalid. The metric "wins" is that
// of interleaving, where each user saw items of both arms.

import { html } from "../core/dom.js";
import { decimal, percent, signed, signedPercent } from "../core/format.js";
import { badge } from "../parts/messages.js";

/** Whether a decided row favours the treatment. For refunds and dislikes, lower is better. */
function isGain({ metric, verdict }, { kinds }) {
  const isUnwelcome = ["undo", "dislike"].includes(kinds[metric]);
  const isHigher = verdict === "higher";
  return isUnwelcome ? !isHigher : isHigher;
}

function toneOf(row, experiment) {
  if (row.verdict === "undecided") return "";
  if (row.verdict === "invalid") return "warning";
  return isGain(row, experiment) ? "good" : "bad";
}

export function verdictBadge(row, experiment) {
  return badge(row.verdict, toneOf(row, experiment));
}

/** Returns what a metric measures, as a phrase. */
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
    const ofTreatment = `${percent(row.mean)} of users did more with the treatment's items`;
    return `${ofTreatment}, and ${percent(control.mean)} with the control's. ${certaintyOf(row, null)}`;
  }
  const ofTreatment = `The treatment has ${decimal(row.mean)} ${subjectOf(row.metric)}`;
  return `${ofTreatment}, and the control ${decimal(control.mean)}. ${certaintyOf(row, control.mean)}`;
}

/** Describes the interval, in percent of `base` unless that is null or 0. */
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
