import { linkTo } from "../core/address.js";
import { askModel } from "../core/api.js";
import { html, refillIfChanged } from "../core/dom.js";
import { linkRow } from "../parts/controls.js";
import { noModels } from "../parts/messages.js";
import { Panel } from "../parts/panel.js";
import { detailsOf } from "./details.js";
import { versionsOf } from "./versions.js";

const PAUSE_MS = 10_000;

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
      details.draw(null, () => []);
      return;
    }
    const served = server.models.find((model) => model.name === name);
    const servedNumber = served?.names[0]?.version.number;
    const chosen = Number(params.get("version") ?? servedNumber);
    const metric = params.get("metric");
    versions.load([name, chosen, metric, served?.names], {
      ask: (signal) => askModel(name, "versions", {}, signal),
      draw: (reply) => versionsOf(reply, { chosen, metric, servedNumber }),
      pause: () => PAUSE_MS,
    });
    if (Number.isNaN(chosen)) return details.draw(null, () => []);
    details.load([name, chosen], {
      ask: (signal) => askModel(`${name}@${chosen}`, "details", {}, signal),
      draw: (reply) => detailsOf(reply, served?.makes_lists, lifetime),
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
