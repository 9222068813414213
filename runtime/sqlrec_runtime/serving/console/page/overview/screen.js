// The console's screen Overview: a period's lists and events, what is served, and the server's
// speed.
//
// The address has the `period`, and perhaps one `model` whose lists are counted. main.js says how a
// screen is called. A `Panel` is a region of the screen that is redrawn when its facts change.

import { change, linkWith } from "../core/address.js";
import { html, refillIfChanged } from "../core/dom.js";
import { linkRow, select, setChoices } from "../parts/controls.js";
import { notLive } from "../parts/messages.js";
import { Panel } from "../parts/panel.js";
import { healthQuestion } from "./health.js";
import { servedBox } from "./served.js";
import { trafficQuestion } from "./traffic.js";

const PERIODS = { hour: "1 hour", day: "24 hours", week: "7 days", month: "30 days" };

export const overview = { title: "Overview", open };

function open(lifetime) {
  const modelMenu = select((model) => change({ model }), { "aria-label": "Model" });
  const periods = html("div", {});
  const traffic = new Panel(lifetime);
  const served = new Panel(lifetime);
  const health = new Panel(lifetime);
  const cards = new Map();

  function update(params, server) {
    const name = Object.hasOwn(PERIODS, params.get("period")) ? params.get("period") : "day";
    const model = params.get("model");
    const period = { name, utc_offset_minutes: -new Date().getTimezoneOffset() };
    refillIfChanged(periods, [name, model], () => periodLinks(name));

    const listModels = server.models.filter((each) => each.makes_lists).map((each) => each.name);
    const choices = [["", "All models"], ...listModels.map((each) => [each, each])];
    setChoices(modelMenu, choices, model ?? "");
    modelMenu.hidden = !server.is_live || (listModels.length < 2 && model === null);

    if (server.is_live) {
      traffic.load([period, model], trafficQuestion({ ...period, model }, PERIODS[name], cards));
    } else {
      traffic.draw(null, () => notLive("lists, events and what they led to"));
    }
    served.draw([server.models, server.experiments, server.rules], () => servedBox(server));
    health.load(period, healthQuestion(period));
  }

  return {
    tools: html("div", { class: "tools" }, modelMenu, periods),
    element: html("div", { class: "stack" }, traffic.element, served.element, health.element),
    update,
  };
}

function periodLinks(current) {
  const choices = Object.entries(PERIODS).map(([period, text]) => ({
    text,
    href: linkWith({ period }),
    isCurrent: period === current,
  }));
  return linkRow("Period", choices);
}
