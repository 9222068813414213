// Work that goes on while the page is left open.

// A slow answer is asked for less often.
const REST_FACTOR = 3;

/** Calls `work(signal)` until it returns null. Otherwise it returns the pause in milliseconds. */
export async function repeat(signal, work) {
  while (!signal.aborted) {
    const started = performance.now();
    const pause = await work(signal);
    if (pause === null) return;
    const rest = Math.min(REST_FACTOR * (performance.now() - started), 10 * pause);
    await sleep(Math.max(pause, rest));
    await untilVisible();
  }
}

export function sleep(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/** A tab that nobody looks at costs the server nothing. */
async function untilVisible() {
  while (document.hidden) {
    await new Promise((resolve) => {
      document.addEventListener("visibilitychange", resolve, { once: true });
    });
  }
}
