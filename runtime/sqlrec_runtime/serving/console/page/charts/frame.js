// What all of the console's charts share: axes, a legend, a readout that follows the pointer and
// the arrow keys, and a hidden table of the figures for screen readers.
//
// Marks are drawn on a square of 100 by 100, which is stretched to fit. Text stays outside that
// square, so that it is not stretched.

import { html, refill, svg } from "../core/dom.js";

const WANTED_GRID_LINES = 4;

/** Returns the ticks of the vertical axis: round values that enclose the range. */
function ticksFor(low, high, leastStep) {
  const roughStep = Math.max((high - low) / WANTED_GRID_LINES, leastStep) || 0.25;
  const power = 10 ** Math.floor(Math.log10(roughStep));
  // A step is 1, 2 or 5 times a power of ten. The 0.999 allows for rounding errors.
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= roughStep * 0.999);
  const first = Math.floor(low / step);
  const last = Math.max(Math.ceil(high / step), first + 1);
  return Array.from({ length: last - first + 1 }, (_, index) => (first + index) * step);
}

/**
 * Returns a whole chart.
 * - `points` are the positions along the horizontal axis, with `x` (0 to 100), a `title` and
 *   perhaps a `tick`.
 * - `series` have a `name`, a CSS class as `style`, and `values` with one for each point.
 * - `range` is the lowest and highest value to show, and `leastStep` the least gap between ticks.
 * - `format` spells a value in the readout and the table, and `axisFormat` on the axis.
 * - `marks(y)` returns the SVG elements, where `y` turns a value into its coordinate.
 */
export function chartFrame({
  label,
  points,
  series,
  range,
  format,
  axisFormat,
  leastStep = 0,
  marks,
}) {
  const ticks = ticksFor(...range, leastStep);
  const y = (value) => 100 - (100 * (value - ticks[0])) / (ticks.at(-1) - ticks[0]);
  const gridLine = (tick) =>
    svg("path", { class: tick === 0 ? "zero" : "grid", d: `M0 ${y(tick)}H100` });
  const square = { viewBox: "0 0 100 100", preserveAspectRatio: "none" };
  const drawing = svg("svg", square, ticks.map(gridLine), marks(y));
  const yLabel = (tick) => html("span", { style: { top: `${y(tick)}%` } }, axisFormat(tick));
  const xLabel = ({ x, tick }) => tick && html("span", { style: { left: `${x}%` } }, tick);
  // The longest label sets the width of the axis.
  const sizers = ticks.map((tick) => html("i", {}, axisFormat(tick)));
  return html(
    "figure",
    { class: "chart" },
    html("div", { class: "y-axis", "aria-hidden": "true" }, sizers, ticks.map(yLabel)),
    plot(label, drawing, points, series, format),
    html("div", { class: "x-axis", "aria-hidden": "true" }, points.map(xLabel)),
    legendOf(series.filter(({ style }) => style)),
    tableOf(label, points, series, format),
  );
}

function swatch(style) {
  return html("span", { class: `swatch ${style ?? "none"}` });
}

function legendOf(series) {
  const entry = ({ name, style }) => html("span", {}, swatch(style), name);
  return html("figcaption", { class: "legend" }, series.map(entry));
}

/** Wraps the drawing with a cursor that shows the values at one point. */
function plot(label, drawing, points, series, format) {
  const cursor = html("div", { class: "cursor", hidden: true });
  let index = points.length - 1;

  function show(wantedIndex) {
    index = Math.min(Math.max(wantedIndex, 0), points.length - 1);
    const { x, title } = points[index];
    const line = ({ name, style, values }) =>
      html("div", {}, swatch(style), html("span", {}, name), html("b", {}, format(values[index])));
    const side = x > 50 ? "readout left" : "readout";
    refill(cursor, html("div", { class: side }, html("strong", {}, title), series.map(line)));
    cursor.style.left = `${x}%`;
    cursor.hidden = false;
  }

  function showNearest(event) {
    const { left, width } = event.currentTarget.getBoundingClientRect();
    const distances = points.map(({ x }) => Math.abs(left + (width * x) / 100 - event.clientX));
    show(distances.indexOf(Math.min(...distances)));
  }

  function step(event) {
    const moves = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: points.length };
    if (!Object.hasOwn(moves, event.key)) return;
    event.preventDefault();
    show(moves[event.key]);
  }

  const hide = () => cursor.toggleAttribute("hidden", true);
  const attributes = {
    class: "plot",
    role: "img",
    "aria-label": `${label}. A table of its figures follows.`,
    tabindex: 0,
    onpointermove: showNearest,
    onpointerleave: hide,
    onfocus: () => show(index),
    onblur: hide,
    onkeydown: step,
  };
  return html("div", attributes, drawing, cursor);
}

function tableOf(label, points, series, format) {
  const heading = ({ name }) => html("th", { scope: "col" }, name);
  const row = ({ title }, index) =>
    html(
      "tr",
      {},
      html("th", { scope: "row" }, title),
      series.map(({ values }) => html("td", {}, format(values[index]))),
    );
  const head = html("thead", {}, html("tr", {}, [{ name: "When" }, ...series].map(heading)));
  const table = html("table", { "aria-label": label }, head, html("tbody", {}, points.map(row)));
  return html("div", { class: "for-screen-readers" }, table);
}
