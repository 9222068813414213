// Shows the request behind the Explorer's list as curl and as Python, for the reader to copy into
// their site. The token is never written out: the code reads it from the environment.

import { hasToken } from "../core/api.js";
import { codeBlock } from "../parts/code-block.js";
import { box, columns } from "../parts/layout.js";

const TOKEN_VARIABLE = "SQLREC_SERVE_TOKEN";

/** Spells a value as JSON or Python, with the usual spaces. `words` spell null, true and false. */
function literal(value, words) {
  if (value === null || typeof value === "boolean") return words[value];
  if (typeof value !== "object") return JSON.stringify(value);
  if (Array.isArray(value)) return `[${value.map((each) => literal(each, words)).join(", ")}]`;
  const pair = ([key, each]) => `${JSON.stringify(key)}: ${literal(each, words)}`;
  return `{${Object.entries(value).map(pair).join(", ")}}`;
}

function asCurl(address, body) {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const json = literal(body, { null: "null", true: "true", false: "false" });
  const lines = [
    `curl ${quoted(address)}`,
    ...(hasToken() ? [`-H "Authorization: Bearer $${TOKEN_VARIABLE}"`] : []),
    `-d ${quoted(json)}`,
  ];
  return lines.join(" \\\n  ");
}

function asPython(address, body) {
  const token = `{"Authorization": "Bearer " + os.environ["${TOKEN_VARIABLE}"]}`;
  const lines = [
    hasToken() ? "import json, os" : "import json",
    "from urllib.request import Request, urlopen",
    "",
    `url = ${JSON.stringify(address)}`,
    `body = ${literal(body, { null: "None", true: "True", false: "False" })}`,
    ...(hasToken() ? [`headers = ${token}`] : []),
    `request = Request(url, json.dumps(body).encode()${hasToken() ? ", headers" : ""})`,
    "print(json.load(urlopen(request)))",
  ];
  return lines.join("\n");
}

export function requestBox(model, { method, body }) {
  const name = encodeURIComponent(model).replace("%40", "@");
  const address = new URL(`v1/models/${name}:${method}`, location.origin + location.pathname).href;
  const blocks = [
    codeBlock("curl", asCurl(address, body)),
    codeBlock("Python", asPython(address, body)),
  ];
  return box("The request", { about: "As your site would send it" }, columns(blocks));
}
