// The console's screen Models: one model's versions, and the details of the chosen version.
//
// The address has the `model`, a `version` (a number or an alias) and a `metric`. main.js says how
// a screen is called. A `Panel` is a region of the screen that is redrawn when its facts change.

import { linkTo } from "../core/address.js";
import { askModel } from "../core/api.js";
import { html, refillIfChanged } from "../core/dom.js";
import { linkRow } from "../parts/controls.js";
import { noModels, notice } from "../parts/messages.js";
import { Panel } from "../parts/panel.js";
import { usualNameOf } from "../parts/versions.js";
import { detailsOf } from "./details.js";
import { versionsOf } from "./versions.js";

export const models = { title: "Models", open };

function open(lifetime) {
  const tools = html("div", { class: "tools" });
  const versions = new Panel(lifetime);
  const details = new Panel(lifetime);

  function update(params, server) {
    const names = server.models.map((model) => model.name);
    const name = params.get("model") ?? names[0];
    refillIfChanged(tools, [names, name], () => names.length > 0 && modelLinks(names, name));
    if (name === undefined) {
      versions.draw(null, noModels);
      details.clear();
      return;
    }
    const served = server.models.find((model) => model.name === name);
    if (served === undefined) {
      versions.draw(name, () => notice("bad", `There is no model ${name} on this server.`));
      return details.clear();
    }
    const tag = params.get("version");
    const named =
      tag === null ? usualNameOf(served) : served.names.find(({ alias }) => alias === tag);
    const chosen = named?.version.number ?? Number(tag);
    const metric = params.get("metric");
    versions.load([name, served.names, served.versions], {
      ask: (signal) => askModel(name, "versions", {}, signal),
      draw: (reply) => versionsOf(reply, chosen, metric),
      view: [chosen, metric],
    });
    if (tag === null && named === undefined) return details.clear();
    if (!served.versions.includes(chosen)) {
      const isHeld = served.names.some(({ version }) => version.number === chosen);
      const absence = `The store has no ${name}@${tag ?? chosen}.`;
      const text = isHeld ? `${absence} This server still answers with it.` : absence;
      return details.draw(text, () => notice("warning", text));
    }
    details.load([name, chosen], {
      ask: (signal) => askModel(`${name}@${chosen}`, "details", {}, signal),
      draw: (reply) => detailsOf(reply, served.makes_lists, lifetime),
    });
  }

  const element = html("div", { class: "stack" }, versions.element, details.element);
  return { tools, element, update };
}

function modelLinks(names, current) {
  const choices = names.map((model) => ({
    text: model,
    href: linkTo("models", { model }),
    isCurrent: model === current,
  }));
  return linkRow("Models", choices);
}
