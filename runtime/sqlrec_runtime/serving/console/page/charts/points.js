// The places along a chart's horizontal axis.

import { clock, dateOf, day, moment } from "../core/format.js";

const HOUR = 3600e6;
const DAY = 24 * HOUR;
const MOST_TICKS = 6;

/** Evenly spaced, each in the middle of its room. */
export function evenPoints(titles, ticks) {
  const every = Math.ceil(titles.length / MOST_TICKS);
  return titles.map((title, place) => ({
    x: (100 * (place + 0.5)) / titles.length,
    title,
    tick: (titles.length - 1 - place) % every === 0 ? ticks[place] : null,
  }));
}

/** One for each step of a summary's window. Ticks stand at round times. */
export function pointsOfWindow({ since, step, steps }) {
  // A day is named by its middle, which is still in it after the clocks have changed.
  const dayOf = (start) => day(dateOf(start + step / 2));
  const starts = Array.from({ length: steps }, (_, place) => since + place * step);
  const titles = starts.map((start) =>
    step >= DAY ? dayOf(start) : `${moment(dateOf(start))} to ${clock(dateOf(start + step))}`,
  );
  const points = evenPoints(titles, starts.map(dayOf));
  for (const [place, start] of step < DAY ? starts.entries() : []) {
    const date = dateOf(start);
    if (step > HOUR) {
      const opensADay = dayOf(start) !== dayOf(start - step);
      points[place].tick = opensADay ? dayOf(start) : null;
    } else {
      const isRound = step < HOUR ? date.getMinutes() % 10 === 0 : date.getHours() % 4 === 0;
      points[place].tick = isRound ? clock(date) : null;
    }
  }
  const last = points.at(-1);
  Object.assign(last, { isUnfinished: true, title: `${last.title}, so far` });
  return points;
}
