// Lays out the points along the horizontal axis of the console's charts.
//
// A point has `x` (0 to 100), a `title` for the readout, and a `tick` label or null. Times are
// microseconds since 1970.

import { clock, dateOf, day, moment } from "../core/format.js";

const HOUR = 3600e6;
const DAY = 24 * HOUR;
const MOST_TICKS = 6; // Labels on an axis of evenly spaced points

/** Returns evenly spaced points. Only a few keep their tick, and the last is among them. */
export function evenPoints(titles, ticks) {
  const every = Math.ceil(titles.length / MOST_TICKS);
  return titles.map((title, index) => ({
    x: (100 * (index + 0.5)) / titles.length,
    title,
    tick: (titles.length - 1 - index) % every === 0 ? ticks[index] : null,
  }));
}

/** Returns a point for each step of a window of time, with ticks at round times. */
export function pointsOfWindow({ since, step, steps }) {
  // A day is named by its middle, which is still in it after the clocks have changed.
  const dayOf = (start) => day(dateOf(start + step / 2));
  const starts = Array.from({ length: steps }, (_, index) => since + index * step);
  const titles = starts.map((start) =>
    step >= DAY ? dayOf(start) : `${moment(dateOf(start))} to ${clock(dateOf(start + step))}`,
  );
  const points = evenPoints(titles, starts.map(dayOf));

  function tickWithinDays(start) {
    if (step > HOUR) {
      const opensADay = dayOf(start) !== dayOf(start - step);
      return opensADay ? dayOf(start) : null;
    }
    const date = dateOf(start);
    const isRound = step < HOUR ? date.getMinutes() % 10 === 0 : date.getHours() % 4 === 0;
    return isRound ? clock(date) : null;
  }

  if (step < DAY) {
    for (const [index, start] of starts.entries()) points[index].tick = tickWithinDays(start);
  }
  const last = points.at(-1);
  Object.assign(last, { isUnfinished: true, title: `${last.title}, so far` });
  return points;
}
