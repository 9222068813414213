// The console's icons, as inline SVG. They are decoration, so screen readers skip them.

import { svg } from "../core/dom.js";

// Strokes on a grid of 20 by 20
const PATHS = {
  overview: "M4 16v-5M10 16V4M16 16V8",
  explorer: "M9 3.5a5.5 5.5 0 1 0 0 11 5.5 5.5 0 0 0 0-11zM13 13l4 4",
  models: "M10 3l7 3.5-7 3.5-7-3.5zM3 10l7 3.5 7-3.5M3 13.5l7 3.5 7-3.5",
  experiments: "M7.5 3h5M8.5 3v5L4 15.5a1 1 0 0 0 1 1.5h10a1 1 0 0 0 1-1.5L11.5 8V3M6 12.5h8",
  theme: "M10 3a7 7 0 1 0 7 7 5 5 0 0 1-7-7z",
  close: "M6 6l8 8M14 6l-8 8",
  shuffle: "M3 6h3l8 8h3M3 14h3l8-8h3M15 4l2 2-2 2M15 12l2 2-2 2",
};

export function icon(name) {
  const attributes = { class: "icon", viewBox: "0 0 20 20", "aria-hidden": "true" };
  return svg("svg", attributes, svg("path", { d: PATHS[name] }));
}
