// Declares each option of a request in the console's Explorer: its control, and how its text in the
// page's address becomes the value that is sent.

import { refusal } from "../core/api.js";
import { parseTyped } from "../core/json.js";

/** Returns a `read` function that converts the option's text. An empty one is not sent. */
function whenGiven(name, convert) {
  return (params) => (params.get(name)?.trim() ? convert(params.get(name).trim()) : undefined);
}

const RANGES = {
  count: { least: 1, most: 2 ** 31 - 1, isWhole: true, text: "a whole number from 1" },
  candidates: { least: 1, most: 10_000, isWhole: true, text: "a whole number from 1 to 10000" },
  seed: { least: 0, most: 2 ** 31 - 1, isWhole: true, text: "a whole number from 0" },
  share: { least: 0, most: 1, isWhole: false, text: "a number from 0 to 1, such as 0.3" },
};

/** Parses and checks a number here, since the server's error would not name it by its label. */
function numberIn(text, label, range) {
  const number = Number(text);
  const isWithin = number >= range.least && number <= range.most;
  if (isWithin && (Number.isInteger(number) || !range.isWhole)) return number;
  throw refusal(`${label} takes ${range.text}.`);
}

function numeric(name, label, range, placeholder = "") {
  const read = whenGiven(name, (text) => numberIn(text, label, range));
  return {
    name,
    label,
    input: { inputmode: range.isWhole ? "numeric" : "decimal", placeholder },
    read,
  };
}

/** The limit of max_per has a control of its own, but is sent as a part of that option. */
const MAX_PER_LIMIT = numeric("most", "Most of one value", RANGES.count, "2");

const asChoices = (values) => values.map((value) => [value, value]);

/**
 * The options, in the form's order. Each has a `name`, a `label` and a `hint`, and:
 * - `read(params, abilities)` returns the value to send, or undefined for none.
 * - `choices({ server, abilities, params })` returns a menu's pairs of a value and its text. An
 *   option without a menu has `input`, the attributes of a text field.
 * - `isField` is set if the value stands beside `options` in the request, and not inside.
 * - `isPersonal` is set if a request for similar items does not take it.
 * - `needs` names another option, without which this one is not sent.
 */
export const OPTIONS = [
  { ...numeric("k", "Length", RANGES.count, "10"), isField: true, hint: "How many items" },
  {
    name: "max_per",
    label: "Limit by column",
    hint: "So that no value fills the list",
    choices: ({ abilities }) => [
      ["", "No limit"],
      ...asChoices(
        abilities.item_columns.filter((name) => !abilities.item_id_columns.includes(name)),
      ),
    ],
    read(params) {
      return params.has("max_per")
        ? [params.get("max_per"), MAX_PER_LIMIT.read(params) ?? 2]
        : undefined;
    },
  },
  {
    ...MAX_PER_LIMIT,
    hint: "For that column",
    needs: "max_per",
    read: () => undefined,
  },
  { ...numeric("diversity", "Diversity", RANGES.share, "0"), hint: "From 0 to 1" },
  {
    name: "repeat",
    isPersonal: true,
    label: "The user's own items",
    hint: "Such as those that they bought",
    choices: () => [
      ["", "As trained"],
      ["true", "May be listed"],
      ["false", "Are left out"],
      ["only", "Are the only ones listed"],
    ],
    read: whenGiven("repeat", (text) => (text === "only" ? text : text === "true")),
  },
  {
    name: "then",
    isField: true,
    isPersonal: true,
    label: "Ranker",
    hint: "It orders the candidates again",
    choices: ({ server }) => [
      ["", "None"],
      ...asChoices(server.models.filter((model) => model.can_rank).flatMap(namesOf)),
    ],
    read: whenGiven("then", String),
  },
  {
    name: "label",
    isPersonal: true,
    label: "Ranker's label",
    hint: "The one to order by",
    needs: "then",
    choices({ server, params }) {
      const ranker = server.models.find(({ name }) => name === params.get("then")?.split("@")[0]);
      return [["", "Its first"], ...asChoices(ranker?.labels ?? [])];
    },
    read: whenGiven("label", String),
  },
  {
    ...numeric("candidates", "Candidates", RANGES.candidates),
    hint: "For a ranker or a rule to order",
  },
  {
    ...numeric("explore", "Explore", RANGES.share, "0"),
    hint: "Each place's chance of a random item",
  },
  {
    ...numeric("seed", "Seed", RANGES.seed),
    hint: "For the same random items each time",
    needs: "explore",
  },
  {
    name: "skip_shown",
    isPersonal: true,
    label: "Skip what was shown",
    hint: "To this user, within this time",
    input: { placeholder: "1 day" },
    read: whenGiven("skip_shown", (text) => (/^\d+$/.test(text) ? Number(text) : text)),
  },
  {
    name: "reasons",
    isPersonal: true,
    label: "Reasons",
    hint: "Why each item is listed",
    choices: ({ abilities }) =>
      abilities.has_reasons
        ? [
            ["", "Given"],
            ["false", "Left out"],
          ]
        : [["", "This version has none"]],
    read: (params, abilities) => (abilities.has_reasons && !params.has("reasons")) || undefined,
  },
  {
    name: "columns",
    isField: true,
    label: "Items' columns",
    hint: "In the reply to your site",
    choices: () => [
      ["", "Left out"],
      ["true", "Given"],
    ],
    read: (params) => params.has("columns") || undefined,
  },
  {
    name: "context",
    isField: true,
    label: "Context",
    hint: "The user's columns, as JSON",
    input: { placeholder: '{"budget": 30}' },
    read: whenGiven("context", (text) =>
      parseTyped(text, 'The context is not JSON. Write it like {"budget": 30}.'),
    ),
  },
];

/** Whether the option counts for the request that the address describes. */
export function appliesTo({ needs, isPersonal }, params) {
  return (!needs || params.has(needs)) && !(isPersonal && params.has("similar"));
}

function namesOf({ name, names }) {
  const aliases = names.filter(({ alias }) => alias).map(({ alias }) => `${name}@${alias}`);
  return [name, ...aliases];
}
