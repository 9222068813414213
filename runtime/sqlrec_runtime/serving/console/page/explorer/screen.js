import { change, linkTo } from "../core/address.js";
import { askModel } from "../core/api.js";
import { html } from "../core/dom.js";
import { field, select, setChoices } from "../parts/controls.js";
import { empty, noModels, notice } from "../parts/messages.js";
import { Panel } from "../parts/panel.js";
import { usualNameOf } from "../parts/versions.js";
import { openWorkbench } from "./workbench.js";

export const explorer = { title: "Explorer", open };

function open(lifetime) {
  const menus = {
    model: select((model) => location.assign(linkTo("explorer", { model }))),
    version: select((version) => change({ version })),
    other: select((other) => change({ other })),
  };
  const tools = html(
    "div",
    { class: "tools" },
    field("Model", menus.model),
    field("Version", menus.version),
    field("Compare with", menus.other),
  );
  const status = new Panel(lifetime);
  const desk = html("div", {});
  let facts = null;
  let workbench = null;
  let knownVersions = [];

  function update(params, server) {
    const listers = server.models.filter((model) => model.makes_lists);
    const name = params.get("model") ?? listers[0]?.name;
    tools.hidden = name === undefined;
    if (name === undefined) return stop(server.models.length, () => nothingToExplore(server));
    if (workbench !== null && workbench.name !== name) closeWorkbench();

    facts = factsOf(name, params, server);
    const choices = listers.map((each) => [each.name, each.name]);
    setChoices(menus.model, choices, name);
    fillVersionMenus(menus, facts, knownVersions);
    const { lacking, models, served } = facts;
    if (lacking !== undefined) {
      const text = `The store has no ${name}@${lacking}. Choose another version.`;
      return stop(text, () => notice("bad", text));
    }
    status.load([models[0], served?.names, served?.versions], {
      ask: (signal) => askAbout(name, models[0], signal),
      draw: takeUp,
    });
    workbench?.update(facts);
  }

  /** The controls stay for as long as the model does, so that a new version disturbs no typing. */
  function takeUp({ abilities, versions }) {
    knownVersions = versions;
    fillVersionMenus(menus, facts, versions);
    if (workbench === null) {
      workbench = openWorkbench(facts.name, abilities, lifetime);
      desk.replaceChildren(workbench.element);
    }
    workbench.update({ ...facts, abilities });
    return [];
  }

  function closeWorkbench() {
    workbench?.close();
    workbench = null;
    knownVersions = [];
    desk.replaceChildren();
  }

  function stop(reason, draw) {
    closeWorkbench();
    status.draw(reason, draw);
  }

  const element = html("div", { class: "stack exploring" }, status.element, desk);
  return { tools, element, update };
}

/** `models` are the one or two references to list with. `lacking` is a chosen version that is gone. */
function factsOf(name, params, server) {
  const served = server.models.find((model) => model.name === name);
  const usual = usualNameOf(served);
  const usualTag = usual === served?.names[0] ? null : usual.alias;
  const tags = [params.get("version") ?? usualTag, ...params.getAll("other").slice(0, 1)];
  const isGone = (tag) => /^\d+$/.test(tag) && served && !served.versions.includes(Number(tag));
  const models = tags.map((tag) => (tag ? `${name}@${tag}` : name));
  return { name, params, server, served, usual, models, lacking: tags.find(isGone) };
}

async function askAbout(name, model, signal) {
  const [abilities, { versions }] = await Promise.all([
    askModel(model, "abilities", {}, signal),
    askModel(name, "versions", {}, signal),
  ]);
  return { abilities, versions };
}

function nothingToExplore(server) {
  if (!server.models.length) return noModels();
  const link = html("a", { href: linkTo("models") }, "Models");
  return empty(
    "No model here makes lists",
    "These score rows, which you can try under ",
    link,
    ".",
  );
}

function fillVersionMenus(menus, { params, served, usual }, versions) {
  const titleOf = ({ number, type }) => `${number} · ${type}`;
  const textOf = ({ alias, version }) => `${alias ?? "default"} (${titleOf(version)})`;
  const aliases = (served?.names ?? []).filter(({ alias }) => alias);
  const choiceOf = (name) => [name.alias, textOf(name)];
  const numbers = served
    ? served.versions.toReversed().map((number) => {
        const version = versions.find((each) => each.number === number);
        return [number, version ? titleOf(version) : String(number)];
      })
    : [];
  const own = [
    ["", usual ? textOf(usual) : ""],
    ...aliases.filter((name) => name !== usual).map(choiceOf),
  ];
  const chosen = params.get("version") ?? "";
  setChoices(menus.version, [...own, ...numbers], chosen === usual?.alias ? "" : chosen);
  setChoices(
    menus.other,
    [["", "Nothing"], ...aliases.map(choiceOf), ...numbers],
    params.get("other") ?? "",
  );
}
