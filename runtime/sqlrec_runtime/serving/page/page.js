"use strict";

const $ = (id) => document.getElementById(id);
const state = { token: "", models: [], model: null, picked: [], again: null, turn: 0 };

// Strings become text nodes, so no name or value is ever read as HTML.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const button = (text, action, label) =>
  element("button", { type: "button", onclick: guarded(action), ariaLabel: label ?? null }, text);
const options = (select, pairs) =>
  select.replaceChildren(...pairs.map(([value, text]) => element("option", { value }, text)));
const short = (value) => (typeof value === "number" && value % 1 ? +value.toPrecision(4) : value);
const shown = (value) => (value !== null && typeof value === "object" ? JSON.stringify(value) : String(value));

function guarded(action) {
  return async (event) => {
    event?.preventDefault();
    $("error").hidden = true;
    try {
      await action();
    } catch (error) {
      $("error").textContent = error.message;
      $("error").hidden = false;
    }
  };
}

// An id beyond 2^53 stays the text that the server sent, which names the same id.
const exactly = (_, value, context) =>
  Number.isInteger(value) && !Number.isSafeInteger(value) && context ? context.source : value;

async function ask(path, body) {
  const headers = { "Content-Type": "application/json" };
  if (state.token) headers.Authorization = `Bearer ${state.token}`;
  const request = body ? { method: "POST", headers, body: JSON.stringify(body) } : { headers };
  const response = await fetch(path, request).catch(() => {
    throw new Error("The server does not answer.");
  });
  const reply = JSON.parse(await response.text(), exactly);
  if (response.status === 401) {
    $("sign-in").hidden = false;
    $("token").focus();
    throw new Error(state.token ? "That token is wrong." : "This server needs its token.");
  }
  if (!response.ok) throw new Error(reply.error);
  return reply;
}

const pathOf = (version) =>
  `v1/models/${encodeURIComponent(state.model.name)}${version ? "@" + encodeURIComponent(version) : ""}`;

async function start() {
  state.models = (await ask("v1/models")).models;
  $("sign-in").hidden = true;
  $("models").replaceChildren(...state.models.map(({ name }) => button(name, () => open(name))));
  if (!state.models.length) throw new Error("There are no models yet. Train one, and load this page again.");
  await open((state.models.find((each) => each.methods.includes("recommend")) ?? state.models[0]).name);
}

async function open(name) {
  const model = await ask(`v1/models/${encodeURIComponent(name)}`);
  Object.assign(state, { model, picked: [], again: null, turn: state.turn + 1 });
  for (const each of $("models").children) each.ariaCurrent = String(each.textContent === name);
  $("title").textContent = `${name} · ${model.type}`;
  showVersions(model);
  const rankers = state.models.filter((each) => !each.methods.includes("recommend"));
  options($("then"), [["", "Nothing"], ...rankers.map((each) => [each.name, each.name])]);
  $("user").placeholder = model.user.length > 1 ? `[${model.user.join(", ")}]` : (model.user[0] ?? "");
  $("fields").replaceChildren(
    ...Object.entries(model.columns).map(([column, kind]) =>
      element("label", { className: "grows" }, column, element("input", { name: `of ${column}`, placeholder: kind })),
    ),
  );
  $("found").replaceChildren();
  showPicked();
  $("lists").hidden = $("scoring").open = !model.methods.includes("recommend");
  $("about").hidden = $("scoring").hidden = false;
  $("answer").hidden = true;
}

function showVersions({ versions, version }) {
  const metrics = [...new Set(versions.flatMap((each) => Object.keys(each.metrics)))];
  const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, String(cell))));
  const cells = (each) => [each.version, each.aliases.join(", "), each.type, new Date(each.created).toLocaleString()];
  $("versions").replaceChildren(
    row("th", ["Version", "Aliases", "Type", "Trained", ...metrics]),
    ...versions.map((each) => row("td", [...cells(each), ...metrics.map((name) => short(each.metrics[name]) ?? "")])),
  );
  const choices = versions.map((each) => [each.version, [each.version, ...each.aliases].join(" · ")]);
  options($("version"), [["", `As served (${version})`], ...choices]);
  options($("other"), [["", "Nothing"], ...choices]);
}

function nameOf({ item, columns }) {
  const name = Object.entries(columns).find(([column]) => /title|name/i.test(column))?.[1];
  return name ? `${shown(name)} (${shown(item)})` : shown(item);
}

function pick(item) {
  state.picked = [...state.picked.filter((each) => shown(each.item) !== shown(item.item)), item];
  showPicked();
}

function showPicked() {
  const remove = (item) => () => {
    state.picked = state.picked.filter((each) => each !== item);
    showPicked();
    $("query").focus();
  };
  $("picked").replaceChildren(
    ...state.picked.map((item) => element("li", {}, button(`${nameOf(item)} ×`, remove(item), `Remove ${nameOf(item)}`))),
  );
}

async function find() {
  const { items } = await ask(`${pathOf($("version").value)}/items?q=${encodeURIComponent($("query").value.trim())}`);
  const chips = items.map((item) => element("li", {}, button(nameOf(item), () => pick(item), `Pick ${nameOf(item)}`)));
  $("found").replaceChildren(...(chips.length ? chips : [element("li", {}, "No item has that text.")]));
}

function parsed(text, what) {
  try {
    return JSON.parse(text, exactly);
  } catch {
    throw new Error(`${what} is not JSON.`);
  }
}

function listRequest() {
  const context = $("context").value.trim();
  return { k: Number($("k").value), columns: true, ...(context && { context: parsed(context, "The context") }) };
}

function recommend() {
  const user = $("user").value.trim();
  const body = listRequest();
  if (user) body.user = state.model.user.length > 1 ? parsed(user, "The user") : user;
  if (state.picked.length) body.history = state.picked.map((each) => each.item);
  if ($("then").value) body.then = $("then").value;
  const whose = body.history ? "the picked items" : user || "a new visitor";
  return answer(`For ${whose}`, "recommend", body);
}

function predict() {
  const cells = [...$("fields").querySelectorAll("input")].map(({ name, value }) => [name.slice(3), value || null]);
  return answer("The row's score", "predict", { instances: [Object.fromEntries(cells)] });
}

async function answer(question, method, body) {
  const turn = ++state.turn;
  const versions = [$("version").value, ...($("other").value ? [$("other").value] : [])];
  const replies = await Promise.all(versions.map((each) => ask(`${pathOf(each)}:${method}`, body)));
  if (turn !== state.turn) return;
  state.again = () => answer(question, method, body);
  $("question").textContent = question;
  $("results").replaceChildren(...replies.map((reply, place) => result(reply, replies[1 - place])));
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const address = new URL(`${pathOf(versions[0])}:${method}`, location.href).href;
  const token = state.token ? ' -H "Authorization: Bearer $SQLREC_SERVE_TOKEN"' : "";
  $("curl").value = `curl ${quoted(address)}${token} -H 'Content-Type: application/json' -d ${quoted(JSON.stringify(body))}`;
  $("copied").textContent = "";
  $("answer").hidden = false;
  if (document.activeElement.tagName !== "SELECT") $("question").focus();
}

function result(reply, rival) {
  const then = reply.then ? `, then ${reply.then.model}@${reply.then.version}` : "";
  const title = element("h3", {}, `${reply.model}@${reply.version}${then}`);
  if (reply.predictions) return element("div", {}, title, element("output", {}, shown(reply.predictions[0])));
  const rivals = new Set(rival?.items.map((each) => shown(each.item)));
  const rows = reply.items.map((item) => listed(item, rival && !rivals.has(shown(item.item))));
  return element("div", {}, title, rows.length ? element("ol", {}, ...rows) : "No item can be listed.");
}

function listed(item, isOnlyHere) {
  const name = nameOf(item);
  const facts = Object.entries({ score: item.score, ...item.columns }).map(([key, value]) => `${key}: ${shown(short(value)).slice(0, 200)}`);
  const about = element("div", { className: isOnlyHere ? "only" : "" }, name, element("small", {}, [...facts, ...(isOnlyHere ? ["only here"] : [])].join(" · ")));
  const similar = () => answer(`Similar to ${name}`, "similar", { ...listRequest(), item: item.item });
  const actions = [button("Similar", similar, `Similar to ${name}`), button("Pick", () => pick(item), `Pick ${name}`)];
  return element("li", {}, element("div", {}, about, ...actions));
}

$("sign-in").onsubmit = guarded(() => {
  state.token = $("token").value.trim();
  return start();
});
$("find").onsubmit = guarded(find);
$("recommend").onsubmit = guarded(recommend);
$("predict").onsubmit = guarded(predict);
$("version").onchange = $("other").onchange = guarded(() => state.again?.());
$("copy").onclick = guarded(async () => {
  $("curl").select();
  // The clipboard is there only on HTTPS and on this machine.
  await (navigator.clipboard ? navigator.clipboard.writeText($("curl").value) : document.execCommand("copy"));
  $("copied").textContent = "Copied.";
});
guarded(start)();
