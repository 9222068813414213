// A summary of the live store. The server answers at once with its latest, and makes a newer one meanwhile.

import { ask } from "../core/api.js";
import { failure, notice, waiting } from "./messages.js";

const FOLLOW_MS = 4000;
const WATCH_MS = 400;

/** A question for `Panel.load`. `isWhole` is false while more of a summary is to come. */
export function summaryQuestion(route, body, draw, isWhole = () => true) {
  let isAwaited = true;
  return {
    async ask(signal) {
      const { summary, progress, error } = (await ask(route, body, signal)).answer;
      // After a long pause, one quick look fetches the summary that this request has set off.
      isAwaited = progress !== null && (summary === null || !isWhole(summary) || !isAwaited);
      return { summary, error, progress: summary === null ? progress : null };
    },
    draw({ summary, error, progress }) {
      if (summary !== null) {
        return [error && notice("warning", `This is the last answer. ${error}`), draw(summary)];
      }
      return error
        ? failure({ message: error })
        : waiting("Reading the live store…", progress ?? 0);
    },
    pause: () => (isAwaited ? WATCH_MS : FOLLOW_MS),
  };
}
