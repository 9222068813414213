// Builds and refills all of the console's elements. A string always becomes a text node, so no name
// or value is ever read as HTML.

const SVG = "http://www.w3.org/2000/svg";
const FOCUSABLE = "a[href], button, input, select, textarea, summary, [tabindex]";

/**
 * Returns a new element.
 * An attribute named like `onclick` adds a listener, and `style` is an object of properties. One
 * that is null, undefined or false is left out.
 */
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

/** Flattens nested arrays of children, and drops empty ones, so `condition && child` works. */
function nodesOf(children) {
  const isShown = (child) => child !== null && child !== undefined && child !== false;
  return children.flat(Number.POSITIVE_INFINITY).filter(isShown);
}

/** Returns the index of the focused element among the parent's controls, or -1. */
export function indexOfFocus(parent) {
  return [...parent.querySelectorAll(FOCUSABLE)].indexOf(document.activeElement);
}

/** Focuses the parent's control at this index, or its last one. For -1 it does nothing. */
export function focusAt(parent, index) {
  const controls = parent.querySelectorAll(FOCUSABLE);
  controls[Math.min(index, controls.length - 1)]?.focus({ preventScroll: true });
}

/** Replaces the children, and keeps the reader's place among them: the focus and any scrolling. */
export function refill(parent, ...children) {
  const scrollers = () => [...parent.querySelectorAll(".scrolls")];
  const focus = indexOfFocus(parent);
  const offsets = scrollers().map((each) => [each.scrollLeft, each.scrollTop]);
  parent.replaceChildren(...nodesOf(children));
  scrollers().forEach((scroller, index) => {
    scroller.scrollTo(...(offsets[index] ?? [0, 0]));
  });
  focusAt(parent, focus);
}

const drawnFrom = new WeakMap();

/**
 * Refills the parent with `draw()`, but only if `facts` differ from those of its last call.
 * `facts` are all that the drawing depends on, as any value that JSON can hold.
 */
export function refillIfChanged(parent, facts, draw) {
  const text = JSON.stringify(facts);
  if (drawnFrom.get(parent) === text) return;
  drawnFrom.set(parent, text);
  refill(parent, draw());
}
