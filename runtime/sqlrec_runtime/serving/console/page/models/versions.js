// Shows all versions of a model as a table and as a chart, with one metric beside its baselines. A
// baseline is a simple model's result on the same held-out rows.

import { lineChart } from "../charts/charts.js";
import { evenPoints } from "../charts/points.js";
import { change, linkWith } from "../core/address.js";
import { html } from "../core/dom.js";
import { capitalized, count, decimal, listing, moment } from "../core/format.js";
import { select, setChoices } from "../parts/controls.js";
import { box, table } from "../parts/layout.js";
import { badge, empty, notice } from "../parts/messages.js";
import { baselineNames, metricNames } from "../parts/versions.js";

/**
 * Returns both boxes. `reply` is the server's, and `chosen` is the number of the marked version.
 */
export function versionsOf(reply, chosen, askedMetric) {
  const { versions, aliases, unreadable } = reply;
  if (!reply.count) return [];
  const metrics = metricNames(versions);
  const metric = metrics.includes(askedMetric) ? askedMetric : metrics[0];
  const menu = select((name) => change({ metric: name }), { "aria-label": "Metric" });
  const choices = metrics.map((name) => [name, name]);
  setChoices(menu, choices, metric ?? "");

  const aliasesOf = ({ number }) =>
    Object.keys(aliases)
      .filter((alias) => aliases[alias] === number)
      .map((alias) => [badge(alias, "accent"), " "]);
  const link = ({ number, type }) =>
    html("a", { href: linkWith({ version: number }) }, `${number} · ${type}`);
  const baselineColumn = (name) => ({
    title: capitalized(name),
    isNumber: true,
    cell: ({ baselines }) => decimal(baselines[name]?.[metric]),
  });
  const tableColumns = [
    { title: "Version", cell: link },
    metric && { title: metric, isNumber: true, cell: (row) => decimal(row.metrics[metric]) },
    ...baselineNames(versions).map(baselineColumn),
    { title: "Aliases", cell: aliasesOf },
    { title: "Trained", cell: ({ created }) => moment(new Date(created)) },
  ];
  const isCut = reply.count > versions.length + unreadable.length;
  const about = isCut
    ? `The newest of ${count(reply.count)}, and all with an alias`
    : "The newest first";
  const damage = `Version ${listing(unreadable.map(String))} cannot be read from the store.`;
  return html(
    "div",
    { class: "columns versions" },
    box(
      "Versions",
      { about, tools: metric && menu },
      unreadable.length > 0 && notice("warning", damage),
      table("Versions", tableColumns, versions, ({ number }) => number === chosen),
    ),
    historyBox(versions.toReversed(), metric),
  );
}

function historyBox(versions, metric) {
  if (!metric) {
    const advice = "A version gets its metrics from the rows that its training holds out.";
    return box("Over time", {}, empty("No version was validated", advice));
  }
  const titles = versions.map(
    ({ number, created }) => `Version ${number}, ${moment(new Date(created))}`,
  );
  const ticks = versions.map(({ number }) => `@${number}`);
  const baseline = (name, index) => ({
    name: capitalized(name),
    values: versions.map(({ baselines }) => baselines[name]?.[metric]),
    style: `series-${index + 1} dashed`,
  });
  const chart = lineChart({
    label: `${metric} of each version`,
    points: evenPoints(titles, ticks),
    series: [
      { name: metric, values: versions.map(({ metrics }) => metrics[metric]) },
      ...baselineNames(versions).map(baseline),
    ],
    format: decimal,
    axisFormat: decimal,
  });
  return box("Over time", { about: "Each version on the rows that its training held out" }, chart);
}
