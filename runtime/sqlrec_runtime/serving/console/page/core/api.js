// Calls the server's routes under console/, and keeps the token that they may need.
//
// Whatever goes wrong becomes an Error whose message a person can read. It has `isRefusal` if the
// request itself was at fault, and `isFromServer` for any other error that the server reported.

const TOKEN_KEY = `sqlrec token ${location.pathname}`;
const LONGEST_WAIT_SECONDS = 90;
// The invisible characters that a chat or a web page may add to a copied token
const INVISIBLE = /[\p{Cf}\p{Cc}]/gu;

let tokenNeeded = () => {};

/** Sets the listener for a 401. Its argument says whether a token was sent and refused. */
export function onTokenNeeded(listener) {
  tokenNeeded = listener;
}

/** Stores the token for as long as the tab is open. */
export function setToken(typed) {
  sessionStorage.setItem(TOKEN_KEY, typed.replace(INVISIBLE, "").trim());
}

export function hasToken() {
  return Boolean(sessionStorage.getItem(TOKEN_KEY));
}

/** Returns an error that asking again would not mend. */
export function refusal(message) {
  return Object.assign(new Error(message), { isRefusal: true });
}

export function askModel(model, route, body, signal) {
  return ask(`models/${encodeURIComponent(model)}/${route}`, body, signal);
}

/** Posts `body` as JSON to a route, and returns the parsed reply. `signal` aborts it. */
export async function ask(route, body, signal) {
  const { response, text } = await post(route, body, signal);
  const reply = parsedOrNull(text);
  if (response.ok && reply !== null) return reply;
  if (typeof reply?.error !== "string") throw new Error(proxyMessage(response));
  if (response.status === 401) tokenNeeded(hasToken());
  if (response.status === 422) throw refusal(reply.error);
  throw Object.assign(new Error(reply.error), { isFromServer: true });
}

async function post(route, body, signal) {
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

/** Explains a reply that came from a proxy. The server itself always answers in JSON. */
function proxyMessage(response) {
  const status = `${response.status} ${response.statusText}`.trim();
  const advice =
    response.status >= 500
      ? "The server behind it may be down or restarting."
      : "Load the page again, in case it wants you to sign in.";
  return `A proxy answered in the server's place, with ${status}. ${advice}`;
}
