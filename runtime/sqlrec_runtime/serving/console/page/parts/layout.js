// The building blocks of the console's screens: boxes, columns, tiles, tables and meters.

import { html } from "../core/dom.js";

/**
 * Returns a titled box. `about` stands under the title, `tools` beside it, and `level` is that
 * of its heading, such as 2 for h2.
 */
export function box(title, { about = null, tools = null, level = 2 }, ...content) {
  const heading = html("div", {}, html(`h${level}`, {}, title), about && html("p", {}, about));
  return html(
    "section",
    { class: "box", "aria-label": title },
    html("div", { class: "box-header" }, heading, tools),
    content,
  );
}

export function columns(...boxes) {
  return html("div", { class: "columns" }, boxes);
}

/**
 * Returns a row of figures. Each has a `label` and a `value`, and may have a `change` and a `note`.
 */
export function tiles(figures) {
  const tile = ({ label, value, change = null, note = null }) =>
    html(
      "div",
      { class: "tile" },
      html("dt", {}, label),
      html("dd", {}, html("strong", {}, value), change),
      note && html("dd", { class: "note" }, note),
    );
  return html("dl", { class: "tiles" }, figures.map(tile));
}

/**
 * Returns a table that can scroll. `isCurrent(row)` marks a row.
 * Each column has a `title` and a `cell(row)`, and may set `isNumber` or `wraps`. A column that is
 * false is left out. The first column names the rows.
 */
export function table(label, tableColumns, rows, isCurrent = () => false) {
  const shown = tableColumns.filter(Boolean);
  const classOf = (column) => (column.isNumber ? "number" : column.wraps && "wraps");
  const heading = (column) => html("th", { scope: "col", class: classOf(column) }, column.title);

  function line(row) {
    const cells = shown.map((column, index) =>
      index === 0
        ? html("th", { scope: "row", class: classOf(column) }, column.cell(row))
        : html("td", { class: classOf(column) }, column.cell(row)),
    );
    return html("tr", { class: isCurrent(row) && "current" }, cells);
  }

  return html(
    "div",
    { class: "scrolls table", role: "group", "aria-label": label, tabindex: 0 },
    html(
      "table",
      { "aria-label": label },
      html("thead", {}, html("tr", {}, shown.map(heading))),
      html("tbody", {}, rows.map(line)),
    ),
  );
}

/** A bar that is filled to this share of its width. */
export function meter(share) {
  const width = `${100 * Math.min(Math.max(share, 0), 1)}%`;
  return html("span", { class: "meter" }, html("span", { style: { width } }));
}
