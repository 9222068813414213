// Every option of a request: how it is offered, and how the address's text becomes its value.

import { parseTyped } from "../core/json.js";

/** An option that is left empty is not sent. */
function whenGiven(name, convert) {
  return (params) => (params.get(name)?.trim() ? convert(params.get(name).trim()) : undefined);
}

/** Text that is no number is sent as it is, so that the server says what is wrong with it. */
function numberIfOne(text) {
  return Number.isFinite(Number(text)) ? Number(text) : text;
}

function numeric(name, placeholder) {
  return { name, input: { inputmode: "decimal", placeholder }, read: whenGiven(name, numberIfOne) };
}

const same = (values) => values.map((value) => [value, value]);

/**
 * `isField` is for those that stand beside `options` in a request, and `isPersonal` for those that
 * similar items do not take. A menu has `choices({ server, abilities, params })`, and any other `input`.
 */
export const OPTIONS = [
  { ...numeric("k", "10"), isField: true, label: "Length", hint: "How many items" },
  {
    name: "max_per",
    label: "Limit by column",
    hint: "So that no value fills the list",
    choices: ({ abilities }) => [
      ["", "No limit"],
      ...same(abilities.item_columns.filter((name) => !abilities.item_id_columns.includes(name))),
    ],
    read(params) {
      const most = numberIfOne(params.get("most") || "2");
      return params.get("max_per") ? [params.get("max_per"), most] : undefined;
    },
  },
  {
    ...numeric("most", "2"),
    label: "Most of one value",
    hint: "For that column",
    needs: "max_per",
    read: () => undefined,
  },
  { ...numeric("diversity", "0"), label: "Diversity", hint: "From 0 to 1" },
  {
    name: "repeat",
    isPersonal: true,
    label: "The user's own items",
    hint: "Such as those that they bought",
    choices: () => [
      ["", "As trained"],
      ["true", "May be listed"],
      ["false", "Are left out"],
      ["only", "Alone are listed"],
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
      ...same(server.models.filter((model) => model.can_rank).flatMap(namesOf)),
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
      return [["", "Its first"], ...same(ranker?.labels ?? [])];
    },
    read: (params) => (params.has("then") ? (params.get("label") ?? undefined) : undefined),
  },
  { ...numeric("candidates", ""), label: "Candidates", hint: "For a ranker or a rule to order" },
  { ...numeric("explore", "0"), label: "Explore", hint: "Each place's chance of a random item" },
  {
    ...numeric("seed", ""),
    label: "Seed",
    hint: "For the same random items each time",
    needs: "explore",
    read: (params) => (params.has("explore") ? whenGiven("seed", numberIfOne)(params) : undefined),
  },
  {
    name: "skip_shown",
    isPersonal: true,
    label: "Skip what was shown",
    hint: "To this user, within this time",
    input: { placeholder: "1 day" },
    read: whenGiven("skip_shown", numberIfOne),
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

function namesOf({ name, names }) {
  const aliases = names.filter(({ alias }) => alias).map(({ alias }) => `${name}@${alias}`);
  return [name, ...aliases];
}
