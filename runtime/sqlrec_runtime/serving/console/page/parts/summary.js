// Polls a summary of the live store, such as a period's traffic or an experiment's result.
//
// Computing one may take long. So the server answers at once with its latest `summary`, or null,
// and makes a newer one meanwhile. `progress` runs from 0 to 1 while it does, and is otherwise
// null.

import { ask } from "../core/api.js";
import { failure, notice, waiting } from "./messages.js";

const USUAL_PAUSE_MS = 4000;
const QUICK_PAUSE_MS = 400; // While a summary is awaited

/** Returns a question for `Panel.load`. `isWhole(summary)` is false while more of it is to come. */
export function summaryQuestion(route, body, draw, isWhole = () => true) {
  let isAwaited = true;
  return {
    async ask(signal) {
      const { summary, progress, error } = (await ask(route, body, signal)).answer;
      const isIncomplete = summary === null || !isWhole(summary);
      // A request after the usual pause sets off a newer summary, which one quick poll fetches.
      const followsUsualPause = !isAwaited;
      isAwaited = progress !== null && (isIncomplete || followsUsualPause);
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
    pause: () => (isAwaited ? QUICK_PAUSE_MS : USUAL_PAUSE_MS),
  };
}
