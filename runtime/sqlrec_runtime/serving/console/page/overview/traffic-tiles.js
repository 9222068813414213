// The tiles at the top of the console's Overview: a period's totals, each beside its change from
// the period before. The figures are the `Traffic` of summaries/traffic.py.

import { html } from "../core/dom.js";
import { count, countOf, percent, ratio, signedPercent } from "../core/format.js";
import { tiles } from "../parts/layout.js";

/** Returns the text with an arrow, but with none if the change is rounded to zero. */
function changeMark(text, difference) {
  const direction = /[1-9]/.test(text) ? Math.sign(difference) : 0;
  const arrow = html("span", { "aria-hidden": "true" }, ["▼", "", "▲"][direction + 1]);
  return html("span", { class: "change" }, arrow, text);
}

/** Returns the relative change of a count, or null if there is nothing to compare with. */
function growth(now, before) {
  return before ? changeMark(signedPercent(now / before - 1), now - before) : null;
}

/** Returns a share's change in points, since a percentage of a percentage misleads. */
function shift(now, before) {
  if (now === null || before === null) return null;
  return changeMark(signedPercent(now - before).replace("%", " pts"), now - before);
}

export function trafficTiles({ total, earlier, coverage, events_name_lists }, model) {
  const ledToEventShare = (counts) =>
    counts && events_name_lists ? ratio(counts.led_to_event, counts.lists) : null;
  const guestShare = (counts) => counts && ratio(counts.for_guests, counts.for_people);
  return tiles([
    {
      label: "Lists",
      value: count(total.lists),
      change: growth(total.lists, earlier?.lists),
      note: model ? `Served by ${model}` : "Served by all models",
    },
    {
      label: "Events",
      value: count(total.events),
      change: growth(total.events, earlier?.events),
      note: model ? "Of all models' users" : "Of every kind",
    },
    {
      label: "Led to an event",
      value: percent(ledToEventShare(total)),
      change: shift(ledToEventShare(total), ledToEventShare(earlier)),
      note: events_name_lists ? countOf(total.led_to_event, "list") : "No event has a request_id",
    },
    {
      label: "Guests",
      value: percent(guestShare(total)),
      change: shift(guestShare(total), guestShare(earlier)),
      note: `${countOf(total.for_guests, "list")} with no known user`,
    },
    {
      label: "Catalogue shown",
      value: percent(coverage && coverage.shown / coverage.items),
      note: coverage && `${count(coverage.shown)} of ${countOf(coverage.items, "item")}`,
    },
  ]);
}
