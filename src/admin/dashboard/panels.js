// @ts-check
// The tiles and the tables of the fleet's traffic.

import { DECISIONS, STATUSES, latest } from "./chart.js";
import { button, countCell, fillTable, find, make, note, propose, textCell } from "./dom.js";
import { amount, counted, duration, percent, refused, size, sum, timeLeft, total } from "./format.js";
import { changeKey, proposeRule, removeRule } from "./orders.js";

/**
 * @typedef {import("./api.js").Overview} Overview
 * @typedef {import("./api.js").Status} Status
 * @typedef {import("./api.js").Upstream} Upstream
 * @typedef {import("./api.js").Client} Client
 * @typedef {import("./api.js").Key} Key
 * @typedef {import("./api.js").Quota} Quota
 * @typedef {import("./api.js").Rule} Rule
 */

const MAX_TOP = 8;
const MAX_QUOTAS = 3;
const RECENT_MS = 30_000;
/** From this share of server errors on, a tile turns red. */
const FAILING = 0.05;

/** @type {{at: number, statuses: Status[]}[]} */
let recent = [];

/** @type {(verb: string, name: string, act: () => unknown) => HTMLElement} */
const action = (verb, name, act) => make("td", "number", "", button(verb, `${verb} ${name}`, act));

/**
 * @param {string} id
 * @param {string} value
 * @param {string} detail
 */
function tile(id, value, detail, tone = "") {
  Object.assign(find(`#${id} b`), { textContent: value, className: tone });
  find(`#${id} small`).textContent = detail;
}

/**
 * How much a count of an upstream's has grown in the last half minute, on all nodes. At first, since their start.
 * @param {string | null} name
 * @param {(upstream: Upstream) => number} count
 */
function lately(name, count) {
  const of = (/** @type {Status | undefined} */ status) =>
    sum(status?.upstreams.filter((upstream) => name === null || upstream.name === name) ?? [], count);
  const [first, last] = [recent.length > 1 ? recent[0].statuses : [], recent[recent.length - 1].statuses];
  return sum(last, (status) => Math.max(0, of(status) - of(first.find((old) => old.name === status.name))));
}

/** @param {string | null} name */
function failingShare(name) {
  const failed = lately(name, (upstream) => upstream.errors + upstream.responses["5xx"]);
  return failed / (lately(name, (upstream) => upstream.errors + total(upstream.responses)) || 1);
}

/** @param {Status[]} statuses */
function serversOf(statuses) {
  const all = statuses.flatMap(({ upstreams }) =>
    upstreams.flatMap((upstream) => upstream.servers.map((server) => ({ ...server, upstream }))),
  );
  const keyOf = (/** @type {(typeof all)[0]} */ server) => `${server.upstream.name} ${server.url}`;
  return [...new Set(all.map(keyOf))].map((key) => ({ key, views: all.filter((server) => keyOf(server) === key) }));
}

/** @param {Overview} overview */
function drawTiles({ statuses, nodes, silent, redis }) {
  const [own, rates, servers] = [statuses[0], latest(), serversOf(statuses)];
  const requests = sum(DECISIONS, (name) => rates[name]);
  // A challenge is a 503, and no failure.
  const failures = Math.max(0, rates["5xx"] - rates.challenged);
  const errors = failures / (sum(STATUSES, (name) => rates[name]) || 1);
  tile("traffic", amount(requests), `${percent(1 - (requests ? rates.allowed / requests : 1))} refused`);
  tile("errors", percent(errors), "challenges aside", errors >= FAILING ? "bad" : "");
  const [up, failing] = [servers.filter(({ views }) => views.every((view) => view.healthy)).length, failingShare(null)];
  const health = up === servers.length && failing < FAILING ? "good" : "bad";
  tile("origin", `${up} of ${servers.length} up`, `${percent(failing)} fail`, health);
  const isRaised = statuses.some(({ shield }) => shield.active);
  const raised = own.shield.mode === "observe" ? "Would rise" : "Raised";
  const modes = [...new Set(nodes.map((node) => node.shield_mode))].join(", ");
  const lowered = own.shield.mode === "disabled" ? "Off" : "Ready";
  tile("shield", isRaised ? raised : lowered, `mode: ${modes}`, isRaised ? "warn" : "");
  tile("banned", amount(own.bans_active), `${amount(sum(statuses, (status) => status.tarpit_held))} in the tarpit`);
  const caches = statuses.map(({ cache }) => cache);
  const [hits, asked] = [sum(caches, ({ results }) => results.hit + results.stale), sum(caches, (it) => total(it.results))];
  const room = `${size(sum(caches, (cache) => cache.bytes))} of ${size(sum(caches, (cache) => cache.memory))}`;
  tile("cache", asked ? percent(hits / asked) : "–", room);
  const differ = new Set(nodes.map((node) => node.config_digest)).size > 1;
  const worry = silent.length ? `${silent.length} silent` : differ && "configurations differ";
  const connections = counted(sum(statuses, (status) => status.connections), "connection");
  tile("fleet", amount(nodes.length), worry || connections, worry ? "bad" : "");
  /** @type {Record<Overview["redis"], [string, string, string]>} */
  const words = {
    up: ["Up", "limits are shared", "good"],
    down: ["Down", "this node counts alone", "bad"],
    none: ["None", "a single node", ""],
  };
  tile("redis", ...words[redis]);
  const facts = [own.name, own.version, `up ${duration(own.uptime_seconds)}`, own.config ?? "built-in policy"];
  find("#node").textContent = facts.join(" · ");
}

/** @param {Status[]} statuses */
function drawRoutes(statuses) {
  const all = statuses.flatMap((status) => status.routes);
  const routes = [...new Set(all.map((route) => route.name))].map((name) => {
    const own = all.filter((route) => route.name === name).map((route) => route.decisions);
    return { name, requests: sum(own, total), refusals: sum(own, refused) };
  });
  const busiest = routes.filter((route) => route.requests).sort((a, b) => b.requests - a.requests);
  fillTable("#routes", busiest.slice(0, MAX_TOP), (route) => route.name, ({ name, requests, refusals }) => [
    make("td", "name", name),
    countCell(requests),
    countCell(refusals, "bad"),
  ]);
}

/** @param {Status[]} statuses */
function drawOrigins(statuses) {
  fillTable("#origins", serversOf(statuses), ({ key }) => key, ({ views }) => {
    const [{ url, upstream: { name } }] = views;
    const down = views.filter((view) => !view.healthy).length;
    const upstreams = views.map((view) => view.upstream);
    const [seconds, timed] = [0, 1].map((at) => lately(name, (upstream) => upstream.latency[at]));
    const load = upstreams.every(({ budget }) => budget === null)
      ? "no cap"
      : `${sum(upstreams, (it) => it.in_flight)} of ${sum(upstreams, (it) => it.budget ?? 0)}, ` +
        `${sum(upstreams, (it) => it.waiting)} waiting`;
    const health = down ? `down${views.length > 1 ? ` for ${counted(down, "node")}` : ""}` : "up";
    const failing = failingShare(name);
    return [
      make("td", "name", url.replace("http://", ""), note(name)),
      make("td", down ? "bad" : "good", health, note(`backlog ${amount(sum(views, (view) => view.backlog))}`)),
      make("td", failing >= FAILING ? "bad" : "", `${percent(failing)} fail`, note(timed ? `${amount((seconds * 1000) / timed)} ms` : "")),
      make("td", "", load),
    ];
  });
}

/** @param {Overview} overview */
function drawNodes({ nodes, silent, missed }) {
  fillTable("#nodes", [...nodes, ...silent], (node) => node.name, (node) => {
    const lost = node.state === "crashed" ? "crashed" : "silent";
    const isHeard = nodes.includes(node) && !missed.includes(node.name);
    return [
      make("td", "name", node.name, note(`${node.version} · ${node.config_digest}`)),
      make("td", isHeard ? "good" : "bad", isHeard ? node.state : `${lost} for ${duration(node.heard_seconds_ago)}`),
      make("td", "", node.shield_mode),
      countCell(isHeard ? sum(DECISIONS, (name) => node.rates[name] ?? 0) : 0),
    ];
  });
}

/** @param {Status[]} statuses */
function drawSignatures(statuses) {
  fillTable("#signatures", statuses[0].shield.signatures, (signature) => signature.description, (signature) => [
    textCell(signature.description),
    make("td", "number", percent(signature.share_of_excess)),
    make("td", "number", percent(signature.share_of_usual)),
    action("Rule", `for ${signature.id}`, () => proposeRule("signature", signature.id)),
  ]);
}

/** @param {Client[]} clients */
function drawClients(clients) {
  const whereabouts = (/** @type {Client} */ { country, asn }) =>
    country || asn ? [note([country, asn && `AS${asn}`].filter(Boolean).join(", "))] : [];
  fillTable("#clients", clients.slice(0, MAX_TOP), (client) => client.client, (client) => [
    make("td", "name", client.client, ...whereabouts(client), ...(client.why ? [note(client.why)] : [])),
    countCell(client.requests),
    countCell(client.refused, "bad"),
    textCell(client.path, client.user_agent),
    action("Ban", client.client, () => propose("#ban", { client: client.client })),
  ]);
}

/** @param {Overview["top"]} top */
function drawRankings(top) {
  fillTable("#reasons", top.reasons.slice(0, MAX_TOP), (row) => row.name, (row) => [
    make("td", "name", row.name),
    countCell(row.refused, "bad"),
  ]);
  for (const kind of ["networks", "countries", "paths", "user_agents"]) {
    fillTable(`#${kind}`, top[kind].slice(0, MAX_TOP), (row) => row.name, ({ name, requests, refused: refusals }) => [
      textCell(name || "(none)"),
      countCell(requests),
      countCell(refusals, "bad"),
      kind === "networks"
        ? action("Ban", name, () => propose("#ban", { client: name }))
        : action("Rule", `for ${name}`, () => proposeRule(kind, name)),
    ]);
  }
}

/** @param {Overview} overview */
export function drawOverview(overview) {
  const [at, { statuses }] = [performance.now(), overview];
  recent = [...recent.filter((old) => old.at > at - RECENT_MS), { at, statuses }];
  drawTiles(overview);
  drawClients(overview.clients);
  drawRankings(overview.top);
  drawRoutes(statuses);
  drawOrigins(statuses);
  drawNodes(overview);
  drawSignatures(statuses);
}

/** @param {Rule[]} rules */
export function drawRules(rules) {
  fillTable("#rules", rules, (rule) => rule.name, (rule) => [
    make("td", "name", rule.name, ...(rule.error ? [make("small", "bad", "this node cannot use it")] : [])),
    textCell(JSON.stringify(rule.rule), rule.signature ?? ""),
    countCell(rule.matches),
    make("td", "number", timeLeft(rule.expires_at)),
    action("Remove", `the rule ${rule.name}`, () => removeRule(rule.name)),
  ]);
}

/** @param {Key[]} keys */
export function drawKeys(keys) {
  const gauge = (/** @type {Quota} */ { limit, rate, capacity, remaining }) => {
    const used = capacity - remaining;
    const bounds = { max: capacity, low: capacity * 0.7, high: capacity * 0.9, optimum: 0, value: used };
    const meter = Object.assign(make("meter", "", ""), bounds, { title: `${limit}: ${rate}` });
    return make("div", "quota", "", make("span", "", limit), meter, note(`${amount(used)} of ${amount(capacity)}`));
  };
  const mostUsed = (/** @type {Quota[]} */ quotas) =>
    quotas.sort((a, b) => a.remaining / a.capacity - b.remaining / b.capacity).slice(0, MAX_QUOTAS);
  fillTable("#keys", keys, (key) => `${key.name} ${key.tier}`, (key) => [
    make("td", "name", key.name, note(key.revoked ? "revoked" : (key.tier ?? "no tier"))),
    countCell(key.allowed),
    countCell(key.refused, "bad"),
    make("td", "", "", ...mostUsed(key.quotas).map(gauge)),
    action(key.revoked ? "Restore" : "Revoke", key.name, () => changeKey(key)),
  ]);
}
