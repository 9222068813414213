// The charts and tables of the console's Overview on a period's lists and events.
//
// The figures are the `Traffic` of summaries/traffic.py, which adds up the live store. Its `steps`
// are the bars of the charts. A list has led to an event if an event names its request_id.

import { barChart, lineChart } from "../charts/charts.js";
import { pointsOfWindow } from "../charts/points.js";
import { linkTo } from "../core/address.js";
import { html } from "../core/dom.js";
import { clockWithSeconds, count, dateOf, percent, ratio, roundPercent } from "../core/format.js";
import { box, columns, table } from "../parts/layout.js";
import { code, empty } from "../parts/messages.js";
import { summaryQuestion } from "../parts/summary.js";
import { titleOf } from "../parts/versions.js";
import { fetchMissingCards, mostShownBox } from "./most-shown.js";
import { trafficTiles } from "./traffic-tiles.js";

/**
 * Returns a question for `Panel.load`. `length` is the period in words, such as "7 days".
 * The Map `cards` collects the items' titles and images. It must outlast the question, because a
 * panel goes on asking with its first question while it draws with its latest.
 */
export function trafficQuestion(body, length, cards) {
  const question = summaryQuestion("traffic", body, (traffic) =>
    draw(traffic, body, length, cards),
  );

  async function askWithCards(signal) {
    const reply = await question.ask(signal);
    await fetchMissingCards(reply.summary?.most_shown ?? [], cards, signal);
    return reply;
  }

  return { ...question, ask: askWithCards };
}

function draw(traffic, { model }, length, cards) {
  const { total, window } = traffic;
  if (!total.lists && !total.events) {
    return empty(
      `Nothing has been logged in the last ${length.replace(/^1 /, "")}`,
      "Lists appear here once your site asks for them at ",
      code(`POST /v1/models/${model ?? "NAME"}:recommend`),
      ", and events once it sends them to ",
      code("POST /v1/events"),
      ".",
    );
  }
  const points = pointsOfWindow(window);
  const compared = traffic.earlier ? ` Changes are against the ${length} before.` : "";
  const asOf = `As of ${clockWithSeconds(dateOf(window.until))}.${compared}`;
  return [
    html("div", {}, trafficTiles(traffic, model), html("p", { class: "as-of" }, asOf)),
    columns(listsBox(traffic, points), eventsBox(traffic, points)),
    total.lists > 0 && [
      columns(ledToEventBox(traffic, points), mostShownBox(traffic.most_shown, cards)),
      versionsBox(traffic),
    ],
  ];
}

function listsBox({ steps }, points) {
  const series = [
    { name: "Known users", values: steps.map((step) => step.for_people - step.for_guests) },
    { name: "Guests", values: steps.map((step) => step.for_guests) },
    { name: "Similar items", values: steps.map((step) => step.lists - step.for_people) },
  ];
  const hasSimilar = series[2].values.some(Boolean);
  const label = "Lists over time";
  const chart = barChart({ label, points, series: hasSimilar ? series : series.slice(0, 2) });
  return box("Lists", { about: "Served, by whom they were for" }, chart);
}

function eventsBox({ kinds }, points) {
  const series = kinds.map(([name, values]) => ({ name, values }));
  const chart = series.length
    ? barChart({ label: "Events over time", points, series })
    : empty("No events in this period", "Send what users do to ", code("POST /v1/events"), ".");
  return box("Events", { about: "What users did, by kind" }, chart);
}

function ledToEventBox({ steps, events_name_lists }, points) {
  const values = steps.map((step) => ratio(step.led_to_event, step.lists));
  const series = [{ name: "Led to an event", values }];
  const label = "Lists that led to an event, over time";
  const chart = events_name_lists
    ? lineChart({ label, points, series, format: percent, axisFormat: roundPercent })
    : empty(
        "No event names its list",
        "Send each list's ",
        code("request_id"),
        " with its events.",
      );
  return box("Lists that led to an event", { about: "Their share of all lists" }, chart);
}

function versionsBox({ versions, total, events_name_lists }) {
  const link = (row) =>
    html("a", { href: linkTo("models", { model: row.model, version: row.version }) }, titleOf(row));
  const ledToEventShare = (row) => percent(events_name_lists ? row.led_to_event / row.lists : null);
  const tableColumns = [
    { title: "Version", cell: link },
    { title: "Lists", isNumber: true, cell: (row) => count(row.lists) },
    { title: "Share", isNumber: true, cell: (row) => percent(row.lists / total.lists) },
    { title: "Led to an event", isNumber: true, cell: ledToEventShare },
  ];
  const about =
    "Versions may serve different users and times, so only an experiment can tell which is better";
  return box("Versions at work", { about }, table("Lists by version", tableColumns, versions));
}
