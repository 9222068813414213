// Fetches and shows the Explorer's lists: one version's as cards, or two versions' side by side.
//
// A list is the server's `ExploredList`. Its `entries` name their items by `key`, and its `cards`
// have each key's title and columns. `params` are those of the page's address.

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

/**
 * Fetches one version's list, with a request that is built for that version's abilities.
 * Two versions may differ in whether they give reasons, or in the columns of an id.
 */
async function askForList(model, params, signal) {
  const abilities = await askModel(model, "abilities", {}, signal);
  const request = requestOf(params, abilities);
  const list = await askModel(model, request.method, request.body, signal);
  return { abilities, request, list };
}

/**
 * Returns a question for `Panel.load`. `models` are one or two names, such as home@3.
 * `showLists` moves the focus to the lists, and is called before a click removes its button.
 */
export function listsQuestion(models, params, showLists) {
  const state = stateOf(params);

  async function ask(signal) {
    const failed = ({ message }) => ({ list: { error: `${models[1]}: ${message}` } });
    const [first, other] = await Promise.all([
      askForList(models[0], params, signal),
      models.length > 1 ? askForList(models[1], params, signal).catch(failed) : { list: null },
    ]);
    return { ...first, other: other.list };
  }

  function draw({ abilities, request, list, other }) {
    const actionsOf = (card) => itemActions(card, abilities, showLists);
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
  const shared = list.entries.filter(({ key }) => placeIn(other, key) >= 0);
  const moved = shared.filter((entry) => placeIn(other, entry.key) !== list.entries.indexOf(entry));
  const summary = `${countOf(shared.length, "item")} in both lists, ${moved.length} of them in another place.`;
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

/** Returns the item's index in the list, or -1. */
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

/**
 * Returns one list with its captions. With a `rival` list, each card says how its place differs.
 */
function listOf(state, list, rival, actionsOf) {
  function card(entry, place) {
    const chance = entry.propensity !== null && ` · chance ${decimal(entry.propensity)}`;
    const score = html("span", { title: entry.score }, `score ${decimal(entry.score)}`, chance);
    const otherPlace = rival && placeIn(rival, entry.key);
    const element = itemCard(list.cards[entry.key], {
      corner: html("span", { class: "rank" }, String(place + 1)),
      note: [
        rival && differenceMark(place, otherPlace),
        reasonOf(entry, list.cards),
        html("small", { class: "score" }, score),
      ],
      footer: actionsOf(list.cards[entry.key]),
    });
    element.classList.toggle("only-here", otherPlace === -1);
    return element;
  }

  const isRandom = list.entries.some(({ propensity }) => propensity !== null);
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
      html(
        "p",
        { class: "source" },
        sourceOf(state, list),
        isRandom && " Some items may be random.",
      ),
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
