// Reads and changes the page's address, which holds all of the console's state as
// #/screen?name=value. So Back, a reload and a shared link all work.

// The browser fires no event for pushState and replaceState, so `change` fires this one.
const CHANGED = "addresschange";

export function currentAddress() {
  const [path, ...query] = location.hash.slice(1).split("?");
  return { screen: path.replace("/", ""), params: new URLSearchParams(query.join("?")) };
}

/**
 * Returns the address of a screen, with `values` laid over the parameters `base`.
 * A value of null or "" removes its name, and an array gives its name several values.
 */
export function linkTo(screen, values = {}, base = new URLSearchParams()) {
  const params = new URLSearchParams(base);
  for (const [name, value] of Object.entries(values)) {
    params.delete(name);
    for (const each of [value ?? ""].flat()) {
      if (each !== "") params.append(name, each);
    }
  }
  return params.size ? `#/${screen}?${params}` : `#/${screen}`;
}

/** Returns the present address with these values changed. */
export function linkWith(values) {
  const { screen, params } = currentAddress();
  return linkTo(screen || "overview", values, params);
}

/**
 * Goes to the present address with these values changed, and tells the listeners.
 * With `replace`, Back skips the change, as it should for each typed letter.
 */
export function change(values, { replace = false } = {}) {
  const link = linkWith(values);
  if (link === location.hash) return;
  if (replace) history.replaceState(null, "", link);
  else history.pushState(null, "", link);
  dispatchEvent(new Event(CHANGED));
}

export function onAddressChange(listener, signal = undefined) {
  for (const type of [CHANGED, "hashchange"]) addEventListener(type, listener, { signal });
}
