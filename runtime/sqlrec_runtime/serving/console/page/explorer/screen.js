import { change, linkTo } from "../core/address.js";
import { askModel } from "../core/api.js";
import { html, refillIfChanged } from "../core/dom.js";
import { field, select, setChoices } from "../parts/controls.js";
import { empty, noModels } from "../parts/messages.js";
import { Panel } from "../parts/panel.js";
import { rulesInForce } from "../parts/rules.js";
import { listsQuestion } from "./lists.js";
import { optionsForm } from "./options-form.js";
import { visitorColumn } from "./visitor.js";

const TYPING_MS = 250;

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
  const panel = new Panel(lifetime);
  let latest = null;
  let workbench = null;

  function update(params, server) {
    const listers = server.models.filter((model) => model.makes_lists);
    const name = params.get("model") ?? listers[0]?.name;
    tools.hidden = name === undefined;
    if (name === undefined) return panel.draw(server.models.length, () => nothingToExplore(server));

    const served = server.models.find((model) => model.name === name);
    const reference = (tag) => (tag ? `${name}@${tag}` : name);
    const model = reference(params.get("version"));
    const models = params.has("other") ? [model, reference(params.get("other"))] : [model];
    latest = { params, server, served, models };
    const choices = listers.map((each) => [each.name, each.name]);
    setChoices(menus.model, choices, name);
    // When a name moves to another version, all is asked for again.
    const behindNames = served?.names.map((each) => [each.version.number, each.held_version]);
    const isKept = panel.isShowing([model, behindNames]);
    if (!isKept) {
      workbench?.close();
      workbench = null;
      panel.load([model, behindNames], { ask: (signal) => askAbout(name, model, signal), draw });
    }
    refresh();
  }

  function draw({ abilities, versions }) {
    workbench = { ...openWorkbench(latest.models[0], abilities, lifetime), versions };
    refresh();
    return workbench.element;
  }

  function refresh() {
    fillVersionMenus(menus, latest, workbench?.versions ?? []);
    workbench?.update(latest);
  }

  return { tools, element: panel.element, update };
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

function fillVersionMenus(menus, { params, served }, versions) {
  const [asServed, ...others] = served?.names ?? [];
  const titleOf = ({ number, type }) => `${number} · ${type}`;
  const aliasChoice = ({ alias, version }) => [alias, `${alias} (${titleOf(version)})`];
  const numbers = versions.map((version) => [version.number, titleOf(version)]);
  const first = asServed ? `As served (${titleOf(asServed.version)})` : "As served";
  const aliases = (served?.names ?? []).filter(({ alias }) => alias).map(aliasChoice);
  const ownChoices = [["", first], ...others.map(aliasChoice), ...numbers];
  setChoices(menus.version, ownChoices, params.get("version") ?? "");
  setChoices(menus.other, [["", "Nothing"], ...aliases, ...numbers], params.get("other") ?? "");
}

/** All that belongs to one version. */
function openWorkbench(model, abilities, screenLifetime) {
  const closing = new AbortController();
  const lifetime = AbortSignal.any([screenLifetime, closing.signal]);
  const visitor = visitorColumn(model, abilities, lifetime);
  const options = optionsForm(model, lifetime);
  const rules = html("div", { class: "panel" });
  const lists = new Panel(lifetime);
  const results = html(
    "div",
    { tabindex: -1, role: "group", "aria-label": "Lists" },
    lists.element,
  );
  const element = html(
    "div",
    { class: "explorer" },
    visitor.element,
    html("div", { class: "stack" }, options.element, rules, results),
  );

  function keepFocus() {
    results.focus({ preventScroll: true });
    if (results.getBoundingClientRect().top < 0) results.scrollIntoView();
  }

  function update({ params, server, models }) {
    visitor.update({ params });
    options.update({ params, server, abilities });
    refillIfChanged(rules, server.rules, () => rulesInForce(server.rules));
    const isTyping = options.element.querySelector("input[name]:focus") !== null;
    const ranker = server.models.find(({ name }) => name === params.get("then")?.split("@")[0]);
    lists.load([params.toString(), ranker?.names], {
      ...listsQuestion(models, params, abilities, keepFocus),
      delayMs: isTyping ? TYPING_MS : 0,
    });
  }

  return { element, update, close: () => closing.abort() };
}
