// The kinds of chart. Their arguments are those of `chartFrame`. A missing value is null.

import { svg } from "../core/dom.js";
import { compact, count } from "../core/format.js";
import { chartFrame } from "./frame.js";

const BAR_SHARE = 0.72; // Of the room that each bar has
const MOST_DOTS = 16;

function styled(series) {
  return series.map((each, place) => ({ style: `series-${place}`, ...each }));
}

function rangeOf(series) {
  const values = series.flatMap((each) => each.values).filter(Number.isFinite);
  return [Math.min(0, ...values), Math.max(0, ...values)];
}

/** Counts, stacked. */
export function barChart({ label, points, series: plain }) {
  const series = styled(plain);
  const width = (BAR_SHARE * 100) / points.length;
  const below = (layer, place) =>
    series.slice(0, layer).reduce((sum, { values }) => sum + values[place], 0);
  const totals = points.map((_, place) => below(series.length, place));
  const marks = (y) =>
    series.map(({ style }, layer) =>
      points.map(({ x, isUnfinished }, place) => {
        const top = y(below(layer + 1, place));
        const height = y(below(layer, place)) - top;
        const classes = `bar ${style} ${isUnfinished ? "unfinished" : ""}`;
        return svg("rect", { class: classes, x: x - width / 2, y: top, width, height });
      }),
    );
  const range = [0, Math.max(...totals)];
  const formats = { format: count, axisFormat: compact, leastStep: 1 };
  return chartFrame({ label, points, series, range, marks, ...formats });
}

export function lineChart({ series: plain, ...chart }) {
  const series = styled(plain);
  const marks = (y) => series.map((each) => lineOf(chart.points, each, y)).reverse();
  return chartFrame({ ...chart, series, range: rangeOf(series), marks });
}

/** A line within a band. The first looks of an experiment are so unsure that `range` may cut them off. */
export function bandChart({ middle, low, high, ...chart }) {
  const line = { ...middle, style: "series-0" };
  const series = [line, { ...low, style: null }, { ...high, style: null }];

  function marks(y) {
    const places = chart.points
      .map((_, place) => place)
      .filter((each) => low.values[each] !== null);
    const clipped = (value) => Math.min(Math.max(y(value), 0), 100);
    const corner =
      ({ values }) =>
      (place) =>
        `${chart.points[place].x},${clipped(values[place])}`;
    const corners = [...places.map(corner(high)), ...places.toReversed().map(corner(low))];
    const band = svg("polygon", { class: "band series-0", points: corners.join(" ") });
    return [band, lineOf(chart.points, line, clipped)];
  }

  return chartFrame({ ...chart, series, marks });
}

/** It has a gap for each missing value. A value between two gaps is a dot. */
function lineOf(points, { values, style }, y) {
  const has = (place) => Number.isFinite(values[place]);
  const strokes = [];
  const dots = [];
  points.forEach(({ x }, place) => {
    if (!has(place)) return;
    const position = `${x} ${y(values[place])}`;
    strokes.push(`${has(place - 1) ? "L" : "M"}${position}`);
    const isAlone = !has(place - 1) && !has(place + 1);
    if (isAlone || points.length <= MOST_DOTS) dots.push(`M${position}h0`);
  });
  return [
    svg("path", { class: `line ${style}`, d: strokes.join("") }),
    svg("path", { class: `dots ${style}`, d: dots.join("") }),
  ];
}
