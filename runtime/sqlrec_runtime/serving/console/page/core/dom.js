// Builds elements. A string always becomes a text node, so no name or value is read as HTML.

const SVG = "http://www.w3.org/2000/svg";
const FOCUSABLE = "a[href], button, input, select, textarea, summary, [tabindex]";

export function html(tag, attributes, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes, ...children) {
  return filled(document.createElementNS(SVG, tag), attributes, children);
}

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value === null || value === undefined || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    // The page's policy refuses a style attribute, but not its properties.
    else if (name === "style") Object.assign(element.style, value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...nodesOf(children));
  return element;
}

/** Children may be nested in arrays, and `condition && child` leaves one out. */
function nodesOf(children) {
  const isShown = (child) => child !== null && child !== undefined && child !== false;
  return children.flat(Number.POSITIVE_INFINITY).filter(isShown);
}

/** Among the parent's controls, or -1. */
export function placeOfFocus(parent) {
  return [...parent.querySelectorAll(FOCUSABLE)].indexOf(document.activeElement);
}

export function focusAt(parent, place) {
  const controls = parent.querySelectorAll(FOCUSABLE);
  controls[Math.min(place, controls.length - 1)]?.focus({ preventScroll: true });
}

/** Replaces the children, and keeps the reader's place among them: the focus and any scrolling. */
export function refill(parent, ...children) {
  const scrollers = () => [...parent.querySelectorAll(".scrolls")];
  const focus = placeOfFocus(parent);
  const offsets = scrollers().map((each) => [each.scrollLeft, each.scrollTop]);
  parent.replaceChildren(...nodesOf(children));
  scrollers().forEach((each, place) => {
    each.scrollTo(...(offsets[place] ?? [0, 0]));
  });
  focusAt(parent, focus);
}

const drawnFrom = new WeakMap();

/** As `refill`, but only if the facts differ from those of the last call for this parent. */
export function refillIfChanged(parent, facts, draw) {
  const text = JSON.stringify(facts);
  if (drawnFrom.get(parent) === text) return;
  drawnFrom.set(parent, text);
  refill(parent, draw());
}
