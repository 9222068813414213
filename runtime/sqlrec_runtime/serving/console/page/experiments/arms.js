// Shows how an A/B experiment is set up: its header, and a box for each of its two arms.
//
// The control is the usual model, and the treatment is the version, ranker or options on trial.
// Times are microseconds since 1970.

import { html } from "../core/dom.js";
import { countOf, dateOf, lengthOfTime, moment, roundPercent } from "../core/format.js";
import { box, columns } from "../parts/layout.js";
import { code } from "../parts/messages.js";

export function headerOf({ name, method, started, stopped }) {
  const how =
    method === "split" ? "Each user gets one arm's lists" : "Each user gets both lists, merged";
  const since = moment(dateOf(started));
  const when =
    stopped === null
      ? `Running since ${since}`
      : `Ran for ${lengthOfTime((stopped - started) / 1000)}, from ${since}`;
  return html(
    "div",
    {},
    html("h2", { class: "large" }, name),
    html("p", { class: "muted" }, `${when} · ${how}`),
  );
}

/** Returns the two boxes. `rows` are the experiment's result, for the counts of users, or empty. */
export function armsOf(experiment, rows) {
  const { control, first_version, treatment, ranker, options, share } = experiment;

  function arm(name, title, planned, description) {
    const users = rows.find((row) => row.arm === name)?.units;
    const facts = [
      users !== undefined && countOf(users, "user"),
      share !== null && `${roundPercent(planned)} planned`,
    ];
    const about = facts.filter(Boolean).join(" · ");
    return box(title, { about, level: 3 }, html("p", {}, description));
  }

  const option = ([name, value]) => [", with ", code(`${name} = ${JSON.stringify(value)}`)];
  return columns(
    arm("control", "Control", 1 - share, [
      code(control),
      `, which was version ${first_version} at the start`,
    ]),
    arm("treatment", "Treatment", share, [
      code(treatment),
      ranker && [", then ", code(ranker)],
      Object.entries(options).map(option),
    ]),
  );
}
