// The address holds all state, as #/screen?name=value. So Back, a reload and a shared link all work.

const CHANGED = "addresschange";

export function currentAddress() {
  const [path, ...query] = location.hash.slice(1).split("?");
  return { screen: path.replace("/", ""), params: new URLSearchParams(query.join("?")) };
}

/** A value of null or "" is left out, and an array gives its name several values. */
export function linkTo(screen, values = {}, others = new URLSearchParams()) {
  const params = new URLSearchParams(others);
  for (const [name, value] of Object.entries(values)) {
    params.delete(name);
    for (const each of [value ?? ""].flat()) {
      if (each !== "") params.append(name, each);
    }
  }
  return params.size ? `#/${screen}?${params}` : `#/${screen}`;
}

/** This screen's address, with these values changed. */
export function linkWith(values) {
  const { screen, params } = currentAddress();
  return linkTo(screen || "overview", values, params);
}

/** With `replace`, Back skips the change, as it should for each typed letter. */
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
