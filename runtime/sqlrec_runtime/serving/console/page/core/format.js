// Formats numbers and times for the console. The server's times are microseconds since 1970.

export const NOTHING = "–"; // Shown for a missing value
const MINUTE_MS = 60_000;
const HOUR_MS = 60 * MINUTE_MS;
const DAY_MS = 24 * HOUR_MS;
const RECENT_MS = 180 * DAY_MS; // A date this near to today is shown without its year.

/** Returns a function that formats a number with these options, and with a real minus sign. */
function formatter(options) {
  const format = new Intl.NumberFormat("en-US", options);
  return (value) => (Number.isFinite(value) ? format.format(value).replace("-", "−") : NOTHING);
}

export const count = formatter({ maximumFractionDigits: 0 });
export const compact = formatter({ notation: "compact", maximumSignificantDigits: 3 });
export const decimal = formatter({ maximumSignificantDigits: 4 });
export const rough = formatter({ maximumSignificantDigits: 2 });
export const signed = formatter({ maximumSignificantDigits: 3, signDisplay: "exceptZero" });
export const roundPercent = formatter({ style: "percent", maximumSignificantDigits: 3 });

const PERCENT = { style: "percent", minimumFractionDigits: 1, maximumFractionDigits: 1 };
export const percent = formatter(PERCENT);
export const signedPercent = formatter({ ...PERCENT, signDisplay: "exceptZero" });

export function ratio(part, whole) {
  return whole ? part / whole : null;
}

export function milliseconds(value) {
  return value === null ? NOTHING : `${rough(value)} ms`;
}

export function countOf(number, noun) {
  return `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/** Joins words as "a, b and c". */
export function listing(words) {
  return new Intl.ListFormat("en-GB").format(words);
}

export function capitalized(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

export function dateOf(microseconds) {
  return new Date(microseconds / 1000);
}

const DAY = { month: "short", day: "numeric" };
const CLOCK = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };

/** Returns a function that formats a Date. A day gets its year only if that is not obvious. */
function timeFormatter(options) {
  return (date) => {
    const isThisYear = date.getFullYear() === new Date().getFullYear();
    const isRecent = isThisYear || Math.abs(Date.now() - date) < RECENT_MS;
    const year = options.day && !isRecent ? { year: "numeric" } : {};
    return date.toLocaleString("en-US", { ...options, ...year });
  };
}

export const day = timeFormatter(DAY);
export const clock = timeFormatter(CLOCK);
export const clockWithSeconds = timeFormatter({ ...CLOCK, second: "2-digit" });
export const moment = timeFormatter({ ...DAY, ...CLOCK });

export function lengthOfTime(ms) {
  if (ms >= 2 * DAY_MS) return countOf(Math.round(ms / DAY_MS), "day");
  if (ms >= 2 * HOUR_MS) return countOf(Math.round(ms / HOUR_MS), "hour");
  if (ms >= MINUTE_MS) return countOf(Math.round(ms / MINUTE_MS), "minute");
  return "under a minute";
}
