// The console's screen Experiments: links to all experiments, and the chosen one's result.
//
// The address has the experiment's `name` and a `metric`. main.js says how a screen is called. A
// `Panel` is a part of the screen that is redrawn when the facts that it is given change.

import { linkTo } from "../core/address.js";
import { html } from "../core/dom.js";
import { dateOf, day } from "../core/format.js";
import { codeBlock } from "../parts/code-block.js";
import { badge, empty, notice, notLive } from "../parts/messages.js";
import { Panel } from "../parts/panel.js";
import { summaryQuestion } from "../parts/summary.js";
import { armsOf, headerOf } from "./arms.js";
import { resultsOf } from "./results.js";

export const experiments = { title: "Experiments", open };

function open(lifetime) {
  const choices = new Panel(lifetime);
  const header = new Panel(lifetime);
  const results = new Panel(lifetime);
  const chosenOne = html("div", { class: "stack" }, header.element, results.element);
  const element = html("div", { class: "experiments" }, choices.element, chosenOne);

  function update(params, server) {
    const isStopped = ({ stopped }) => stopped !== null;
    // The running experiments come first, and the newest first within each group.
    const all = server.experiments.toReversed().sort((a, b) => isStopped(a) - isStopped(b));
    const name = params.get("name") ?? all[0]?.name;
    const experiment = all.find((each) => each.name === name);
    const { can_read_experiments, is_live } = server;
    choices.draw([all, name], () => all.length > 0 && experimentLinks(all, name));
    header.draw([experiment, can_read_experiments], () => [
      !can_read_experiments &&
        notice("warning", "The store's experiments cannot be read. The server's log says why."),
      experiment && headerOf(experiment),
    ]);
    if (experiment === undefined) {
      results.draw([name], () => missing(name, server));
    } else if (is_live) {
      const metric = params.get("metric");
      const draw = (summary) => resultsOf(experiment, summary, metric);
      const isWhole = (summary) => summary.has_all_looks;
      results.load(experiment, {
        ...summaryQuestion("experiment", { name }, draw, isWhole),
        view: metric,
      });
    } else {
      results.draw(experiment, () => [armsOf(experiment, []), notLive("an experiment's result")]);
    }
  }

  return { element, update };
}

function experimentLinks(all, current) {
  function link({ name, control, started, stopped }) {
    const since = day(dateOf(started));
    const dates = stopped === null ? `since ${since}` : `${since} to ${day(dateOf(stopped))}`;
    return html(
      "a",
      { href: linkTo("experiments", { name }), "aria-current": name === current && "true" },
      html("strong", {}, name),
      stopped === null ? badge("Running", "good dotted") : badge("Stopped"),
      html("small", {}, `${control} · ${dates}`),
    );
  }

  return html("nav", { class: "experiment-links", "aria-label": "Experiments" }, all.map(link));
}

/** Says that there is no experiment of this name or, without a name, how to start the first. */
function missing(name, { models }) {
  if (name !== undefined) return notice("bad", `There is no experiment ${name} on this server.`);
  const model = models.find((each) => each.makes_lists)?.name ?? "home";
  const statements = [
    `ALTER MODEL ${model}@1 SET ALIAS prod;`,
    `START EXPERIMENT spring ON ${model}@prod USING ${model}@2;`,
  ];
  const advice =
    "An experiment gives some of your users another version, and shows here which does better.";
  return [
    empty("There are no experiments yet", advice),
    codeBlock("For example", statements.join("\n"), { isSql: true }),
  ];
}
