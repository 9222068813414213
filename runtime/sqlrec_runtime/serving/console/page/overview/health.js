// The section "Speed and errors" of the console's Overview: how quickly the server has answered,
// and how often it has failed. The figures are the `Health` of serving/recent_replies.py.

import { barChart, lineChart } from "../charts/charts.js";
import { pointsOfWindow } from "../charts/points.js";
import { ask } from "../core/api.js";
import { html } from "../core/dom.js";
import { count, countOf, dateOf, milliseconds, moment } from "../core/format.js";
import { box, columns, table, tiles } from "../parts/layout.js";
import { empty, notice } from "../parts/messages.js";

const PAUSE_MS = 5000; // Between two polls
// The page's words for each endpoint's name in the server's metrics
const ENDPOINTS = {
  recommend: "Lists",
  similar: "Similar items",
  predict: "Scores",
  events: "Events",
  items: "Item searches",
  model: "A model's facts",
  models: "The models' names",
};

/** Returns a question for `Panel.load`, which polls the period's figures and draws them. */
export function healthQuestion(period) {
  return {
    ask: async (signal) => (await ask("health", period, signal)).answer,
    draw,
    pause: () => PAUSE_MS,
  };
}

function draw(health) {
  const started = moment(dateOf(health.started));
  const about = `Counted by this server, which started on ${started}. The console's own requests are left out.`;
  const dropped = `${countOf(health.lists_dropped, "list")} could not be logged, and are not counted above.`;
  return [
    html(
      "div",
      { class: "section-header" },
      html("h2", {}, "Speed and errors"),
      html("p", {}, about),
    ),
    health.live_faults.map((effect) => notice("bad", `The live store is failing. ${effect}`)),
    health.lists_dropped > 0 && notice("warning", dropped),
    health.total.requests
      ? figuresOf(health)
      : empty(
          "No requests in this period",
          "Reply times appear here once your site calls the server.",
        ),
  ];
}

function figuresOf({ total, steps, window, endpoints }) {
  const points = pointsOfWindow(window);
  const seriesOf = (name, value, style) => ({ name, values: steps.map(value), ...style });
  const times = lineChart({
    label: "Reply times",
    points,
    series: [
      seriesOf("Median", (step) => step.median_ms),
      seriesOf("99th percentile", (step) => step.p99_ms),
    ],
    format: milliseconds,
    axisFormat: milliseconds,
  });
  const requests = barChart({
    label: "Requests over time",
    points,
    series: [
      seriesOf("Answered", (step) => step.requests - step.refused - step.failed),
      seriesOf("Refused", (step) => step.refused, { style: "series-2" }),
      seriesOf("Failed", (step) => step.failed, { style: "series-bad" }),
    ],
  });
  return [
    tiles([
      { label: "Requests", value: count(total.requests), note: "Of every kind" },
      { label: "Median time", value: milliseconds(total.median_ms), note: "Half were quicker" },
      { label: "99th percentile", value: milliseconds(total.p99_ms), note: "1 in 100 was slower" },
      { label: "Refused", value: count(total.refused), note: "The request was at fault" },
      { label: "Failed", value: count(total.failed), note: "The server was at fault" },
    ]),
    columns(box("Reply times", { level: 3 }, times), box("Requests", { level: 3 }, requests)),
    box("By kind of request", { level: 3 }, endpointTable(endpoints)),
  ];
}

function endpointTable(endpoints) {
  const rows = Object.entries(endpoints).map(([name, replies]) => ({ name, ...replies }));
  const tableColumns = [
    { title: "For", cell: (row) => ENDPOINTS[row.name] ?? row.name },
    { title: "Requests", isNumber: true, cell: (row) => count(row.requests) },
    { title: "Median", isNumber: true, cell: (row) => milliseconds(row.median_ms) },
    { title: "99th percentile", isNumber: true, cell: (row) => milliseconds(row.p99_ms) },
    { title: "Refused", isNumber: true, cell: (row) => count(row.refused) },
    { title: "Failed", isNumber: true, cell: (row) => count(row.failed) },
  ];
  rows.sort((a, b) => b.requests - a.requests);
  return table("Requests by kind", tableColumns, rows);
}
