// The console's bar, line and band charts, drawn as SVG inside `chartFrame`.
//
// `points` are the positions along the horizontal axis. Each series has a `name` and `values`, with
// one value for each point, where a missing one is null. Coordinates run from 0 to 100, and `y`
// turns a value into its coordinate.

import { svg } from "../core/dom.js";
import { compact, count } from "../core/format.js";
import { chartFrame } from "./frame.js";

const BAR_SHARE = 0.72; // Of the room that each bar has
const MOST_DOTS = 16; // A line with more points than this gets no dot on each.

/** Gives each series the CSS class of its colour, unless it has a `style` of its own. */
function styled(series) {
  return series.map((each, index) => ({ style: `series-${index}`, ...each }));
}

function rangeOf(series) {
  const values = series.flatMap((each) => each.values).filter(Number.isFinite);
  return [Math.min(0, ...values), Math.max(0, ...values)];
}

/** Draws counts as stacked bars, with a layer for each series. */
export function barChart({ label, points, series: unstyled }) {
  const series = styled(unstyled);
  const width = (BAR_SHARE * 100) / points.length;
  const sumBelow = (layer, index) =>
    series.slice(0, layer).reduce((sum, { values }) => sum + values[index], 0);
  const totals = points.map((_, index) => sumBelow(series.length, index));
  const marks = (y) =>
    series.map(({ style }, layer) =>
      points.map(({ x, isUnfinished }, index) => {
        const top = y(sumBelow(layer + 1, index));
        const height = y(sumBelow(layer, index)) - top;
        const classes = `bar ${style} ${isUnfinished ? "unfinished" : ""}`;
        return svg("rect", { class: classes, x: x - width / 2, y: top, width, height });
      }),
    );
  const range = [0, Math.max(...totals)];
  const formats = { format: count, axisFormat: compact, leastStep: 1 };
  return chartFrame({ label, points, series, range, marks, ...formats });
}

export function lineChart({ series: unstyled, ...chart }) {
  const series = styled(unstyled);
  const marks = (y) => series.map((each) => lineOf(chart.points, each, y)).reverse();
  return chartFrame({ ...chart, series, range: rangeOf(series), marks });
}

/**
 * Draws the series `middle` as a line, within a band from `low` to `high`.
 * An experiment's first intervals are so wide that the chart's `range` may cut them off.
 */
export function bandChart({ middle, low, high, ...chart }) {
  const line = { ...middle, style: "series-0" };
  const series = [line, { ...low, style: null }, { ...high, style: null }];

  function marks(y) {
    const banded = [...chart.points.keys()].filter((index) => low.values[index] !== null);
    const clipped = (value) => Math.min(Math.max(y(value), 0), 100);
    const edgeOf = ({ values }) =>
      banded.map((index) => `${chart.points[index].x},${clipped(values[index])}`);
    const corners = [...edgeOf(high), ...edgeOf(low).reverse()];
    const band = svg("polygon", { class: "band series-0", points: corners.join(" ") });
    return [band, lineOf(chart.points, line, clipped)];
  }

  return chartFrame({ ...chart, series, marks });
}

/** Draws one series, with a gap for each missing value. A value between two gaps is a dot. */
function lineOf(points, { values, style }, y) {
  const has = (index) => Number.isFinite(values[index]);
  const strokes = [];
  const dots = [];
  points.forEach(({ x }, index) => {
    if (!has(index)) return;
    const position = `${x} ${y(values[index])}`;
    strokes.push(`${has(index - 1) ? "L" : "M"}${position}`);
    const isAlone = !has(index - 1) && !has(index + 1);
    if (isAlone || points.length <= MOST_DOTS) dots.push(`M${position}h0`);
  });
  return [
    svg("path", { class: `line ${style}`, d: strokes.join("") }),
    svg("path", { class: `dots ${style}`, d: dots.join("") }),
  ];
}
