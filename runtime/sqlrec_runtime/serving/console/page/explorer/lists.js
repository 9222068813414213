// One version's list as cards, or two versions' side by side.

import { linkTo, linkWith } from "../core/address.js";
import { askModel } from "../core/api.js";
import { html } from "../core/dom.js";
import { countOf, decimal } from "../core/format.js";
import { itemCard } from "../parts/item-card.js";
import { badge, empty, failure } from "../parts/messages.js";
import { titleOf } from "../parts/versions.js";
import { itemActions } from "./actions.js";
import { headingOf, reasonOf, sourceOf, warningsOf } from "./captions.js";
import { requestBox } from "./request.js";
import { requestOf, stateOf } from "./state.js";

/** `models` are one or two references. `keepFocus` is called before a button of the list goes. */
export function listsQuestion(models, params, abilities, keepFocus) {
  const state = stateOf(params);
  const actionsOf = (card) => itemActions(card, abilities, keepFocus);

  async function askOther(signal) {
    // The other version may lack what this one has, such as reasons.
    const theirs = await askModel(models[1], "abilities", {}, signal);
    const { method, body } = requestOf(params, theirs);
    return askModel(models[1], method, body, signal);
  }

  async function ask(signal) {
    const request = requestOf(params, abilities);
    const failed = ({ message }) => ({ error: `${models[1]}: ${message}` });
    const [list, other] = await Promise.all([
      askModel(models[0], request.method, request.body, signal),
      models.length > 1 ? askOther(signal).catch(failed) : null,
    ]);
    return { request, list, other };
  }

  function draw({ request, list, other }) {
    const back = html("a", { href: linkWith({ similar: null }) }, "Back to the visitor's list");
    const isCompared = other !== null && !other.error;
    return [
      state.similar !== null && html("p", {}, back),
      other?.error && failure({ message: other.error }),
      isCompared ? comparison(state, list, other, actionsOf) : listOf(state, list, null, actionsOf),
      requestBox(models[0], request),
    ];
  }

  return { ask, draw };
}

function comparison(state, list, other, actionsOf) {
  const shared = list.entries.filter(({ key }) => placeIn(other, key) >= 0).length;
  const moved = list.entries.filter(({ key }, place) => ![-1, place].includes(placeIn(other, key)));
  const summary = `${countOf(shared, "item")} in both lists, ${moved.length} of them in another place.`;
  return [
    html("p", { class: "overlap" }, summary),
    html(
      "div",
      { class: "compared" },
      listOf(state, list, other, actionsOf),
      listOf(state, other, list, actionsOf),
    ),
  ];
}

function placeIn(list, key) {
  return list.entries.findIndex((entry) => entry.key === key);
}

function differenceMark(place, otherPlace) {
  if (otherPlace < 0) return badge("Only here", "accent");
  if (otherPlace === place) return badge("Same place");
  const steps = Math.abs(otherPlace - place);
  return place < otherPlace
    ? badge(`▲ ${steps} higher`, "good")
    : badge(`▼ ${steps} lower`, "warning");
}

function listOf(state, list, rival, actionsOf) {
  function card(entry, place) {
    const chance = entry.propensity !== null && ` · chance ${decimal(entry.propensity)}`;
    const score = html("span", { title: entry.score }, `score ${decimal(entry.score)}`, chance);
    const otherPlace = rival && placeIn(rival, entry.key);
    const shown = itemCard(list.cards[entry.key], {
      corner: html("span", { class: "rank" }, String(place + 1)),
      note: [
        rival && differenceMark(place, otherPlace),
        reasonOf(entry, list.cards),
        html("small", { class: "score" }, score),
      ],
      footer: actionsOf(list.cards[entry.key]),
    });
    shown.classList.toggle("only-here", otherPlace === -1);
    return shown;
  }

  const href = linkTo("models", { model: list.model, version: list.version });
  const maker = [html("a", { href }, titleOf(list)), ` · ${list.type}`];
  return html(
    "section",
    { class: "list" },
    html(
      "div",
      { class: "list-header" },
      html("h2", {}, headingOf(state, list)),
      html("p", { class: "maker" }, maker, list.ranker && `, then ${list.ranker}`),
      html("p", { class: "source" }, sourceOf(state, list)),
      warningsOf(state, list),
    ),
    list.entries.length
      ? html(
          "ol",
          { class: "cards", "aria-label": `List of ${titleOf(list)}` },
          list.entries.map(card),
        )
      : empty("No item can be listed", "The rules or the options may leave none."),
  );
}
