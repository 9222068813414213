// Asks the server. Whatever goes wrong becomes an Error whose message says what is happening.

const TOKEN_KEY = `sqlrec token ${location.pathname}`;
const LONGEST_WAIT_SECONDS = 90;
// What a chat or a web page may add to a copied token
const INVISIBLE = /[\p{Cf}\p{Cc}]/gu;

let tokenNeeded = () => {};

export function onTokenNeeded(listener) {
  tokenNeeded = listener;
}

/** It lasts as long as the tab does. */
export function setToken(typed) {
  sessionStorage.setItem(TOKEN_KEY, typed.replace(INVISIBLE, "").trim());
}

export function hasToken() {
  return Boolean(sessionStorage.getItem(TOKEN_KEY));
}

/** An error that asking again would not mend. */
export function refusal(message) {
  return Object.assign(new Error(message), { isRefusal: true });
}

export function askModel(model, route, body, signal) {
  return ask(`models/${encodeURIComponent(model)}/${route}`, body, signal);
}

export async function ask(route, body, signal) {
  const { response, text } = await exchange(route, body, signal);
  const reply = parsedOrNull(text);
  if (response.ok && reply !== null) return reply;
  if (typeof reply?.error !== "string") throw new Error(aboutAStranger(response));
  if (response.status === 401) tokenNeeded(hasToken());
  if (response.status === 422) throw refusal(reply.error);
  throw Object.assign(new Error(reply.error), { isFromServer: true });
}

async function exchange(route, body, signal) {
  const timeout = AbortSignal.timeout(LONGEST_WAIT_SECONDS * 1000);
  try {
    const response = await fetch(`console/${route}`, {
      method: "POST",
      headers: { "Content-Type": "application/json", ...authorization() },
      body: JSON.stringify(body),
      signal: AbortSignal.any([signal, timeout]),
    });
    return { response, text: await response.text() };
  } catch {
    if (timeout.aborted) {
      throw new Error(`The server has not answered within ${LONGEST_WAIT_SECONDS} seconds.`);
    }
    throw new Error("The server cannot be reached. It may be restarting, or you may be offline.");
  }
}

function authorization() {
  if (!hasToken()) return {};
  // A header holds bytes, and the server compares them with the token in UTF-8.
  const bytes = new TextEncoder().encode(sessionStorage.getItem(TOKEN_KEY));
  return { Authorization: `Bearer ${String.fromCharCode(...bytes)}` };
}

function parsedOrNull(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}

/** The server itself always answers in JSON. */
function aboutAStranger(response) {
  const status = `${response.status} ${response.statusText}`.trim();
  const advice =
    response.status >= 500
      ? "The server behind it may be down or restarting."
      : "Load the page again, in case it wants you to sign in.";
  return `A proxy answered in the server's place, with ${status}. ${advice}`;
}
