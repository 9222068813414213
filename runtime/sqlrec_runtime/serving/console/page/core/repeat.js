// Polling for the console: repeats some work while the page is open and in view.

// Slow work is repeated less often: the pause grows to a multiple of its duration, up to a limit.
const REST_FACTOR = 3;
const MOST_PAUSES = 10; // That limit, as a multiple of the usual pause

/**
 * Calls `work(signal)` again and again, until `signal` is aborted.
 * `work` returns the pause before its next call in milliseconds, or null to stop.
 */
export async function repeat(signal, work) {
  while (!signal.aborted) {
    const started = performance.now();
    const pause = await work(signal);
    if (pause === null) return;
    const rest = Math.min(REST_FACTOR * (performance.now() - started), MOST_PAUSES * pause);
    await sleep(Math.max(pause, rest));
    await untilVisible();
  }
}

export function sleep(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/** Waits until the tab is in view, so that a hidden one costs the server nothing. */
async function untilVisible() {
  while (document.hidden) {
    await new Promise((resolve) => {
      document.addEventListener("visibilitychange", resolve, { once: true });
    });
  }
}
