// The console's screen Explorer, on which a person tries a model's lists. This module has the menus
// that choose the model and its versions, and opens the workbench (workbench.js) with all the rest.
//
// The address has `model`, `version` and `other`, a second version to compare with. A tag is what
// follows the @ in a model's name: a version's number, or an alias. main.js says how a screen is
// called.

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
  const workbenchHolder = html("div", {});
  let facts = null;
  let workbench = null;
  let knownVersions = [];

  function update(params, server) {
    const listModels = server.models.filter((model) => model.makes_lists);
    const name = params.get("model") ?? listModels[0]?.name;
    tools.hidden = name === undefined;
    if (name === undefined)
      return showInstead(server.models.length, () => nothingToExplore(server));
    if (workbench !== null && workbench.name !== name) closeWorkbench();

    facts = factsOf(name, params, server);
    const choices = listModels.map((each) => [each.name, each.name]);
    setChoices(menus.model, choices, name);
    fillVersionMenus(menus, facts, knownVersions);
    const { missingVersion, models, served } = facts;
    if (missingVersion !== undefined) {
      const text = `The store has no ${name}@${missingVersion}. Choose another version.`;
      return showInstead(text, () => notice("bad", text));
    }
    status.load([models[0], served?.names, served?.versions], {
      ask: (signal) => fetchAbilitiesAndVersions(name, models[0], signal),
      draw: showWorkbench,
    });
    workbench?.update(facts);
  }

  /**
   * Opens or updates the workbench, once the server has said what the version can do.
   * The workbench stays for as long as the model does, so that a new version disturbs no typing.
   */
  function showWorkbench({ abilities, versions }) {
    knownVersions = versions;
    fillVersionMenus(menus, facts, versions);
    if (workbench === null) {
      workbench = openWorkbench(facts.name, abilities, lifetime);
      workbenchHolder.replaceChildren(workbench.element);
    }
    workbench.update({ ...facts, abilities });
    return [];
  }

  function closeWorkbench() {
    workbench?.close();
    workbench = null;
    knownVersions = [];
    workbenchHolder.replaceChildren();
  }

  /** Closes the workbench, and shows `draw()` in its place. */
  function showInstead(reason, draw) {
    closeWorkbench();
    status.draw(reason, draw);
  }

  const element = html("div", { class: "stack exploring" }, status.element, workbenchHolder);
  return { tools, element, update };
}

/**
 * Works out what the address chooses.
 * `served` is the server's entry for the model, and `usual` is the name that it opens on. `models`
 * are the one or two names to list with. `missingVersion` is a chosen version that is gone.
 */
function factsOf(name, params, server) {
  const served = server.models.find((model) => model.name === name);
  const usual = usualNameOf(served);
  const usualTag = usual === served?.names[0] ? null : usual.alias;
  const tags = [params.get("version") ?? usualTag, ...params.getAll("other").slice(0, 1)];
  const isGone = (tag) => /^\d+$/.test(tag) && served && !served.versions.includes(Number(tag));
  const models = tags.map((tag) => (tag ? `${name}@${tag}` : name));
  return { name, params, server, served, usual, models, missingVersion: tags.find(isGone) };
}

async function fetchAbilitiesAndVersions(name, model, signal) {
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
  const numbers = (served?.versions ?? []).toReversed().map((number) => {
    const version = versions.find((each) => each.number === number);
    return [number, version ? titleOf(version) : String(number)];
  });
  const usualAndAliases = [
    ["", usual ? textOf(usual) : ""],
    ...aliases.filter((name) => name !== usual).map(choiceOf),
  ];
  const chosen = params.get("version") ?? "";
  setChoices(
    menus.version,
    [...usualAndAliases, ...numbers],
    chosen === usual?.alias ? "" : chosen,
  );
  setChoices(
    menus.other,
    [["", "Nothing"], ...aliases.map(choiceOf), ...numbers],
    params.get("other") ?? "",
  );
}
