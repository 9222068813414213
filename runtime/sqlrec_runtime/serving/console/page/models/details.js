// Shows one version on the console's screen Models: its metrics, statement, signals, features and
// trials, and the form that scores a row. `details` are the `Details` of console/versions.py.

import { linkTo } from "../core/address.js";
import { html } from "../core/dom.js";
import { capitalized, count, countOf, decimal, moment, percent } from "../core/format.js";
import { codeBlock } from "../parts/code-block.js";
import { box, columns, meter, table } from "../parts/layout.js";
import { badge, code, empty } from "../parts/messages.js";
import { baselineNames, meaningOf, metricNames } from "../parts/versions.js";
import { scoringBox } from "./scoring.js";

export function detailsOf(details, makesLists, lifetime) {
  const { model, version, statement, warm_start } = details;
  const facts = [
    `Trained on ${moment(new Date(version.created))}`,
    countOf(version.rows, "row"),
    `${decimal(version.seconds)} s`,
    warm_start && `from ${warm_start}`,
  ];
  const explore = html(
    "a",
    { href: linkTo("explorer", { model, version: version.number }) },
    "See its lists",
  );
  return [
    html(
      "div",
      { class: "section-header" },
      html("h2", {}, `${model}@${version.number} · ${version.type}`),
      html("p", {}, facts.filter(Boolean).join(" · "), makesLists && [" · ", explore]),
    ),
    columns(
      metricsBox(version),
      box("Statement", { level: 3 }, codeBlock("SQL", statement.trim(), { isSql: true })),
    ),
    details.signals.length > 0 && signalsBox(details.signals),
    columns(featuresBox(details.features), scoringBox(details, lifetime)),
    trialsBox(details.trials),
  ];
}

function metricsBox(version) {
  const names = metricNames([version]);
  if (!names.length) {
    const advice = [
      "Its training held out no rows. ",
      code("TO EVALUATE"),
      " measures it on others.",
    ];
    return box("Metrics", { level: 3 }, empty("This version was not validated", advice));
  }
  const baselines = baselineNames([version]).map((name) => ({
    title: capitalized(name),
    isNumber: true,
    cell: (metric) => decimal(version.baselines[name][metric]),
  }));
  const tableColumns = [
    {
      title: "Metric",
      wraps: true,
      cell: (metric) => [metric, " ", html("small", { class: "meaning" }, meaningOf(metric))],
    },
    { title: "This version", isNumber: true, cell: (metric) => decimal(version.metrics[metric]) },
    ...baselines,
  ];
  const about = baselines.length
    ? "On held-out rows, beside what a simple rule gets on the same rows"
    : "On held-out rows. This version has no baseline.";
  return box("Metrics", { about, level: 3 }, table("Metrics", tableColumns, names));
}

/** Shows the importance of a Recommender's signals, by group and one by one. */
function signalsBox(signals) {
  // The rows are sorted, so the first has the highest importance, which fills its bar.
  const importanceColumn = ([{ importance: highest }]) => ({
    title: "Importance",
    isNumber: true,
    cell: ({ importance }) => [percent(importance), meter(importance / highest)],
  });
  const sumOf = (members) => members.reduce((sum, { importance }) => sum + importance, 0);
  const groups = [...Map.groupBy(signals, ({ about }) => about)]
    .map(([about, members]) => ({ about, importance: sumOf(members) }))
    .sort((a, b) => b.importance - a.importance);
  const groupColumns = [
    { title: "It goes by", wraps: true, cell: ({ about }) => capitalized(about) },
    importanceColumn(groups),
  ];
  const signalColumns = [
    { title: "Signal", cell: ({ name }) => code(name) },
    importanceColumn(signals),
    { title: "Meaning", wraps: true, cell: ({ meaning }) => capitalized(meaning) },
  ];
  const summary = html("summary", {}, `All ${countOf(signals.length, "signal")}`);
  return box(
    "Signals",
    { about: "What decides the order of its lists", level: 3 },
    table("Groups of signals", groupColumns, groups),
    html("details", { class: "more" }, summary, table("Signals", signalColumns, signals)),
  );
}

function featuresBox(features) {
  // A column that is null for all features is left out.
  const countColumn = (title, key) =>
    features.some((row) => row[key] !== null) && {
      title,
      isNumber: true,
      cell: (row) => count(row[key]),
    };
  const hasGroups = features.some(({ group }) => group !== features[0].group);
  const tableColumns = [
    { title: "Column", cell: ({ column }) => column },
    { title: "Kind", cell: ({ kind }) => kind },
    hasGroups && { title: "For", cell: ({ group }) => group },
    countColumn("Size", "dim"),
    countColumn("Ids", "ids"),
    countColumn("NULLs", "nulls"),
  ];
  return box(
    "Features",
    { about: "What became of each column", level: 3 },
    table("Features", tableColumns, features),
  );
}

/** Shows the trials of the version's search for settings. `search` is null if it had none. */
function trialsBox(search) {
  if (search === null) {
    const advice = ["To search for better settings, add ", code("tune.trials = 20"), "."];
    return box("Trials", { level: 3 }, empty("This version was trained with no search", advice));
  }
  const rows = search.trials.map((trial, index) => ({ number: index + 1, ...trial }));
  const spelled = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  const settingsOf = ({ settings }) =>
    Object.entries(settings)
      .filter(([, value]) => value !== null)
      .map(([name, value]) => `${name} = ${spelled(value)}`)
      .join(", ");
  const stateOf = ({ best, state }) => (best ? badge("kept", "good") : state);
  const tableColumns = [
    { title: "Trial", cell: ({ number }) => String(number) },
    { title: "State", cell: stateOf },
    { title: search.metric, isNumber: true, cell: ({ value }) => decimal(value) },
    { title: "Seconds", isNumber: true, cell: ({ seconds }) => decimal(seconds) },
    { title: "Settings", wraps: true, cell: settingsOf },
  ];
  const about = `Its training made ${countOf(rows.length, "trial")}, in this order`;
  return box("Trials", { about, level: 3 }, table("Trials", tableColumns, rows));
}
