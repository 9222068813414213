// An experiment's result: the verdict on one metric, its difference over time, and all metrics.

import { bandChart } from "../charts/charts.js";
import { linkWith } from "../core/address.js";
import { html } from "../core/dom.js";
import * as format from "../core/format.js";
import { codeBlock } from "../parts/code-block.js";
import { linkRow } from "../parts/controls.js";
import { box, table } from "../parts/layout.js";
import { empty, notice, waiting } from "../parts/messages.js";
import { armsOf } from "./arms.js";
import { subjectOf, verdictBadge, verdictOf } from "./verdict.js";

const DAY = 86_400e6;
const TICKS = [0, 0.5, 1];
const ABOUT_A_SPLIT =
  "Per user. The difference also allows for what each user did before the experiment, so it may not be just the gap between the arms.";

export function resultsOf(experiment, results, askedMetric) {
  const { rows, notes } = results;
  const treated = rows.filter(({ arm }) => arm === "treatment");
  const controlOf = ({ metric }) =>
    rows.find((row) => row.metric === metric && row.arm === "control");
  const chosen =
    treated.find(({ metric }) => metric === askedMetric) ??
    treated.find(({ metric }) => experiment.kinds[metric] === "goal") ??
    treated[0];
  const end = format.dateOf(results.looks.at(-1).time);
  const asOf = experiment.stopped === null && `As of ${format.clockWithSeconds(end)}.`;
  const notesOf = (isWarning) => notes.filter((note) => note.is_warning === isWarning);
  const name = /^[a-z_]\w*$/.test(experiment.name) ? experiment.name : `"${experiment.name}"`;
  return [
    treated.length > 1 && metricLinks(treated, chosen),
    html(
      "div",
      {},
      verdictOf(experiment, chosen, controlOf(chosen)),
      html("p", { class: "as-of" }, asOf),
    ),
    notesOf(true).map(({ text }) => notice("warning", text)),
    armsOf(experiment, rows),
    overTime(experiment, results, chosen.metric),
    box(
      "All metrics",
      { about: experiment.method === "split" && ABOUT_A_SPLIT, level: 3 },
      metricTable(experiment, treated, controlOf, chosen),
      html(
        "ul",
        { class: "notes" },
        notesOf(false).map(({ text }) => html("li", {}, text)),
      ),
    ),
    codeBlock("The same in SQL", `SHOW EXPERIMENT ${name};`, { isSql: true }),
  ];
}

function metricLinks(treated, chosen) {
  const choices = treated.map(({ metric }) => ({
    text: metric,
    href: linkWith({ metric }),
    isCurrent: metric === chosen.metric,
  }));
  return linkRow("Metric", choices);
}

function metricTable(experiment, treated, controlOf, chosen) {
  const { decimal, signed, signedPercent, NOTHING } = format;
  const interval = ({ low, high }) =>
    low === null ? NOTHING : `${signed(low)} to ${signed(high)}`;
  const shown = [
    { title: "Metric", cell: ({ metric }) => metric },
    { title: "Verdict", cell: (row) => verdictBadge(row, experiment) },
    { title: "Lift", isNumber: true, cell: (row) => signedPercent(row.lift) },
    { title: "Control", isNumber: true, cell: (row) => decimal(controlOf(row).mean) },
    { title: "Treatment", isNumber: true, cell: (row) => decimal(row.mean) },
    { title: "Difference", isNumber: true, cell: (row) => signed(row.difference) },
    { title: "95% interval", isNumber: true, cell: interval },
  ];
  return table("All metrics", shown, treated, (row) => row === chosen);
}

function overTime({ started }, { looks, has_all_looks }, metric) {
  const rows = looks.map((look) => look.rows.find((row) => row.metric === metric));
  const seriesOf = (name, key) => ({ name, values: rows.map((row) => row?.[key] ?? null) });
  const middle = seriesOf("Treatment minus control", "difference");
  const low = seriesOf("At least", "low");
  const high = seriesOf("At most", "high");
  const title = `The difference in ${subjectOf(metric)}`;
  if (middle.values.every((value) => value === null)) {
    return box(title, { level: 3 }, empty("Nothing to draw yet", "Both arms need users first."));
  }
  const later = Math.floor(looks.length / 4);
  const shown = [middle, low, high].flatMap(({ values }) => values.slice(later));
  const chart = bandChart({
    label: "The difference over time",
    points: pointsOf(started, looks),
    range: [Math.min(0, ...shown), Math.max(0, ...shown)],
    format: format.signed,
    axisFormat: format.signed,
    middle,
    low,
    high,
  });
  const about =
    "The band is its 95% interval, which holds however often you look. A verdict needs it clear of zero.";
  return box(
    title,
    { about, level: 3 },
    chart,
    !has_all_looks && waiting("Adding earlier looks…", 0),
  );
}

function pointsOf(started, looks) {
  const length = looks.at(-1).time - started;
  const isShort = length < DAY / 24;
  const titleOf = isShort ? format.clockWithSeconds : format.moment;
  const onTwoLines = (date) => `${format.day(date)}\n${format.clock(date)}`;
  const tickOf = isShort ? titleOf : onTwoLines;
  const first = looks[0].time;
  const span = looks.at(-1).time - first;
  const withTicks = TICKS.map((share) => Math.round(share * (looks.length - 1)));
  return looks.map(({ time }, place) => ({
    x: span ? 4 + (92 * (time - first)) / span : 50,
    title: titleOf(format.dateOf(time)),
    tick: withTicks.includes(place) ? tickOf(format.dateOf(time)) : null,
  }));
}
