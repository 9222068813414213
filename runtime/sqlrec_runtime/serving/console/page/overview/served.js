// The box "Served now" of the console's Overview: the version behind each model's name and aliases.
//
// A row is a `Name` of console/server.py, together with its `model`.

import { linkTo } from "../core/address.js";
import { html } from "../core/dom.js";
import { decimal, moment, NOTHING } from "../core/format.js";
import { box, table } from "../parts/layout.js";
import { badge, noModels, notice } from "../parts/messages.js";
import { rulesInForce } from "../parts/rules.js";
import { metricNames } from "../parts/versions.js";

export function servedBox({ models, experiments, rules }) {
  if (!models.length) return noModels();
  const rows = models.flatMap((model) => model.names.map((name) => ({ model, ...name })));
  const tableColumns = [
    { title: "Name", cell: nameOf },
    { title: "Version", cell: versionOf },
    { title: "Trained", cell: (row) => moment(new Date(row.version.created)) },
    { title: "In validation", cell: (row) => qualityOf(row.version) },
    { title: "Experiment", cell: (row) => experimentOf(row, experiments) },
  ];
  const unreadable = models.flatMap((model) => model.unreadable);
  return box(
    "Served now",
    { about: "The version behind each name that your site can ask for" },
    unreadable.map((name) => notice("warning", `${name} cannot be read from the store.`)),
    table("Served now", tableColumns, rows),
    rulesInForce(rules),
  );
}

function referenceOf({ model, alias }) {
  return alias ? `${model.name}@${alias}` : model.name;
}

function nameOf(row) {
  const isAlsoBare = row.alias && row.model.default === referenceOf(row);
  const also = html("span", { class: "muted" }, ` or ${row.model.name}`);
  return [referenceOf(row), isAlsoBare && also];
}

function versionOf({ model, version, held_version, is_in_store }) {
  const href = linkTo("models", { model: model.name, version: version.number });
  return [
    html("a", { href }, `${version.number} · ${version.type}`),
    held_version && [" ", badge(`Not loaded: ${held_version} still answers`, "warning")],
    !is_in_store && [" ", badge("Gone or damaged in the store", "warning")],
  ];
}

/** Returns the version's leading validation metric, followed by its baselines' values. */
function qualityOf(version) {
  const [metric] = metricNames([version]);
  if (!metric) return NOTHING;
  const baselines = Object.entries(version.baselines)
    .filter(([, metrics]) => metric in metrics)
    .map(([name, metrics]) => ` · ${name} ${decimal(metrics[metric])}`);
  const value = html("strong", {}, decimal(version.metrics[metric]));
  return [`${metric} `, value, html("span", { class: "muted" }, baselines)];
}

function experimentOf(row, experiments) {
  const running = experiments.find((each) => !each.stopped && each.control === referenceOf(row));
  if (!running) return NOTHING;
  return html("a", { href: linkTo("experiments", { name: running.name }) }, running.name);
}
