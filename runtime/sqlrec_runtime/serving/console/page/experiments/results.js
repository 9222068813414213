// Shows an experiment's result: the verdict on one metric, its difference over time, and a table of
// all metrics.
//
// `results` come from summaries/looks.py. Its `rows` are those of SHOW EXPERIMENT, with one for
// each metric and arm. A look is the result as it was at some `time`, in microseconds since 1970.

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

const DAY = 86_400e6; // In microseconds
const TICKS = [0, 0.5, 1]; // At the first, the middle and the last look
const MARGIN = 4; // On each side of the chart, of its width of 100
const ABOUT_A_SPLIT =
  "Per user. The difference also allows for what each user did before the experiment, so it may not be just the gap between the arms.";

/** Returns the result's elements, led by `askedMetric`, or else by the model's goal. */
export function resultsOf(experiment, results, askedMetric) {
  const { rows, notes } = results;
  const treatmentRows = rows.filter(({ arm }) => arm === "treatment");
  const controlOf = ({ metric }) =>
    rows.find((row) => row.metric === metric && row.arm === "control");
  const chosen =
    treatmentRows.find(({ metric }) => metric === askedMetric) ??
    treatmentRows.find(({ metric }) => experiment.kinds[metric] === "goal") ??
    treatmentRows[0];
  const end = format.dateOf(results.looks.at(-1).time);
  const asOf = experiment.stopped === null && `As of ${format.clockWithSeconds(end)}.`;
  const notesOf = (isWarning) => notes.filter((note) => note.is_warning === isWarning);
  const name = /^[a-z_]\w*$/.test(experiment.name) ? experiment.name : `"${experiment.name}"`;
  return [
    treatmentRows.length > 1 && metricLinks(treatmentRows, chosen),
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
      metricTable(experiment, treatmentRows, controlOf, chosen),
      html(
        "ul",
        { class: "notes" },
        notesOf(false).map(({ text }) => html("li", {}, text)),
      ),
    ),
    codeBlock("The same in SQL", `SHOW EXPERIMENT ${name};`, { isSql: true }),
  ];
}

function metricLinks(treatmentRows, chosen) {
  const choices = treatmentRows.map(({ metric }) => ({
    text: metric,
    href: linkWith({ metric }),
    isCurrent: metric === chosen.metric,
  }));
  return linkRow("Metric", choices);
}

function metricTable(experiment, treatmentRows, controlOf, chosen) {
  const { decimal, signed, signedPercent, NOTHING } = format;
  const interval = ({ low, high }) =>
    low === null ? NOTHING : `${signed(low)} to ${signed(high)}`;
  const tableColumns = [
    { title: "Metric", cell: ({ metric }) => metric },
    { title: "Verdict", cell: (row) => verdictBadge(row, experiment) },
    { title: "Lift", isNumber: true, cell: (row) => signedPercent(row.lift) },
    { title: "Control", isNumber: true, cell: (row) => decimal(controlOf(row).mean) },
    { title: "Treatment", isNumber: true, cell: (row) => decimal(row.mean) },
    { title: "Difference", isNumber: true, cell: (row) => signed(row.difference) },
    { title: "95% interval", isNumber: true, cell: interval },
  ];
  return table("All metrics", tableColumns, treatmentRows, (row) => row === chosen);
}

/** Returns the chart of one metric's difference and its interval at each look. */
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
  // The first looks have huge intervals, so the axis goes by the later three quarters.
  const firstInRange = Math.floor(looks.length / 4);
  const inRange = [middle, low, high].flatMap(({ values }) => values.slice(firstInRange));
  const chart = bandChart({
    label: "The difference over time",
    points: pointsOf(started, looks),
    range: [Math.min(0, ...inRange), Math.max(0, ...inRange)],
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

/** Returns the chart's points, spaced by the looks' times. */
function pointsOf(started, looks) {
  const length = looks.at(-1).time - started;
  const isShort = length < DAY / 24;
  const titleOf = isShort ? format.clockWithSeconds : format.moment;
  const onTwoLines = (date) => `${format.day(date)}\n${format.clock(date)}`;
  const tickOf = isShort ? titleOf : onTwoLines;
  const first = looks[0].time;
  const span = looks.at(-1).time - first;
  const withTicks = TICKS.map((share) => Math.round(share * (looks.length - 1)));
  return looks.map(({ time }, index) => ({
    x: span ? MARGIN + ((100 - 2 * MARGIN) * (time - first)) / span : 50,
    title: titleOf(format.dateOf(time)),
    tick: withTicks.includes(index) ? tickOf(format.dateOf(time)) : null,
  }));
}
