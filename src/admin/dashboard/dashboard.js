// @ts-check
// Polls the admin API and draws it. Whatever the node says reaches the page as text, never as markup.

/**
 * @typedef {Record<string, number>} Counts
 * @typedef {{id: string, description: string, share_of_excess: number, share_of_usual: number}} Signature
 * @typedef {{name: string, budget: number | null, in_flight: number, waiting: number, errors: number,
 *   servers: {url: string, healthy: boolean}[]}} Upstream
 * @typedef {{version: string, uptime_seconds: number, config: string | null, draining: boolean, connections: number,
 *   decisions: Counts, routes: {name: string, decisions: Counts}[], bans_active: number, tarpit_held: number,
 *   redis: "up" | "down" | "none", shield: {mode: string, active: boolean, signatures: Signature[]},
 *   cache: {bytes: number, memory: number, results: Counts}, upstreams: Upstream[]}} Status
 * @typedef {{client: string, requests: number, refused: number, path: string, user_agent: string,
 *   country?: string, asn?: number}} Client
 * @typedef {{client: string, reason: string, step: number, expires_at: string}} Ban
 * @typedef {{limit: string, rate: string, capacity: number, remaining: number}} Quota
 * @typedef {{name: string, tier: string | null, allowed: number, refused: number, quotas: Quota[]}} Key
 * @typedef {{from: number, to: number, decisions: Counts, routes: Map<string, number>}} Rates
 */

const DECISIONS = ["allowed", "limited", "banned", "denied", "challenged", "shed"];
const POLL_MS = 2000;
const PATIENCE_MS = 10_000;
const CHART_MS = 120_000;
const MAX_BANS = 50;
const MAX_TOP = 8;
const MAX_QUOTAS = 3;
// `fetch` refuses a relative URL on a page that was opened as http://user:token@host/.
const API = new URL("api/v1/", location.origin + location.pathname);

/** @type {Rates[]} */
let history = [];
/** @type {{at: number, status: Status} | undefined} */
let previous;

/** An answer from the node that is not a success. */
class Refused extends Error {}

/**
 * @param {string} path
 * @returns {Promise<any>}
 */
async function call(path, method = "GET") {
  const answer = await fetch(new URL(path, API), { method, signal: AbortSignal.timeout(PATIENCE_MS) });
  const body = await answer.json();
  if (!answer.ok) throw new Refused(body.error);
  return body;
}

/** @param {unknown} error */
const explain = (error) =>
  error instanceof Refused ? `The node refuses: ${error.message}.` : "The node cannot be reached.";

// Numbers

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
/** @param {number} value */
const amount = (value) =>
  value < 100_000 ? value.toLocaleString("en", { maximumFractionDigits: value < 100 ? 1 : 0 }) : compact.format(value);
/** @param {number} share */
const percent = (share) => `${amount(share * 100)}%`;
/** @param {number} bytes */
const size = (bytes) => (bytes < 2 ** 20 ? `${amount(bytes / 2 ** 10)} KiB` : `${amount(bytes / 2 ** 20)} MiB`);
/** @param {Counts} counts */
const total = (counts) => Object.values(counts).reduce((sum, count) => sum + count, 0);
/** @param {Counts} decisions */
const refused = (decisions) => total(decisions) - decisions.allowed;

/** @param {number} seconds */
function duration(seconds) {
  const s = Math.max(0, Math.round(seconds));
  const [m, h, d] = [60, 3600, 86_400].map((unit) => Math.floor(s / unit));
  if (d) return `${d}d ${h % 24}h`;
  if (h) return `${h}h ${m % 60}m`;
  return m ? `${m}m ${s % 60}s` : `${s}s`;
}

// Elements

/** @param {string} selector */
const find = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {string} text
 * @param {Node[]} children
 */
function make(tag, className, text, ...children) {
  const element = Object.assign(document.createElement(tag), { className, textContent: text });
  element.append(...children);
  return element;
}

/** @param {string} text */
const note = (text) => make("small", "", text);
/** @param {number} count */
const countCell = (count, tone = "") => make("td", `number ${count ? tone : ""}`, amount(count));

/**
 * A cell that may be cut short, so its tooltip has all of it.
 * @param {string} text
 */
function textCell(text, second = "") {
  const cell = make("td", "text", text, ...(second ? [note(second)] : []));
  cell.title = `${text}\n${second}`.trim();
  return cell;
}

/**
 * @param {string} selector
 * @param {string} text
 */
function notice(selector, text) {
  const element = find(selector);
  if (element.textContent !== text) element.textContent = text;
  element.hidden = !text;
}

/**
 * Rows are kept by key and only changed cells are replaced, so that a poll loses no click, focus or selection.
 * @template Item
 * @param {string} selector
 * @param {Item[]} items
 * @param {(item: Item) => string} keyOf
 * @param {(item: Item) => HTMLElement[]} cellsOf
 */
function fillTable(selector, items, keyOf, cellsOf) {
  const body = /** @type {HTMLTableSectionElement} */ (find(selector));
  const wanted = new Map(items.map((item) => [keyOf(item), item]));
  const kept = new Map([...body.rows].map((row) => [row.dataset.key ?? "", row]));
  for (const [key, row] of kept) if (!wanted.has(key)) row.remove();
  [...wanted].forEach(([key, item], place) => {
    const row = kept.get(key) ?? document.createElement("tr");
    row.dataset.key = key;
    cellsOf(item).forEach((cell, column) => {
      const old = row.cells.item(column);
      if (!old) row.append(cell);
      else if (!old.isEqualNode(cell)) old.replaceWith(cell);
    });
    if (body.rows.item(place) !== row) body.insertBefore(row, body.rows.item(place));
  });
}

// The chart

/**
 * Turns the node's counts into rates since the last poll. Across a restart there are none.
 * @param {Status} status
 * @param {number} at
 */
function record(status, at) {
  const before = previous;
  previous = { at, status };
  history = history.filter((rates) => rates.to > at - CHART_MS);
  if (!before || status.uptime_seconds < before.status.uptime_seconds) return undefined;
  /** @type {(now: number, then: number) => number} */
  const rate = (now, then) => (Math.max(0, now - then) * 1000) / (at - before.at);
  const earlier = new Map(before.status.routes.map((route) => [route.name, total(route.decisions)]));
  /** @type {Rates} */
  const rates = {
    from: before.at,
    to: at,
    decisions: Object.fromEntries(DECISIONS.map((d) => [d, rate(status.decisions[d], before.status.decisions[d])])),
    routes: new Map(status.routes.map(({ name, decisions }) => [name, rate(total(decisions), earlier.get(name) ?? 0)])),
  };
  history.push(rates);
  return rates;
}

/**
 * @param {number} now
 * @param {Rates | undefined} latest
 */
function drawChart(now, latest) {
  const highest = Math.max(1, ...history.map((rates) => total(rates.decisions)));
  const unit = 10 ** Math.floor(Math.log10(highest));
  const peak = Math.ceil(highest / unit) * unit;
  const x = (/** @type {number} */ time) => Math.max(0, 1000 - ((now - time) * 1000) / CHART_MS);
  const floors = history.map(() => 100);
  const layers = DECISIONS.map((decision) => {
    const bars = history.map(({ from, to, decisions }, index) => {
      const [width, height] = [Math.max(0, x(to) - x(from) - 2), (decisions[decision] * 100) / peak];
      floors[index] -= height;
      return height ? `M${x(from)} ${floors[index]}h${width}v${height}h${-width}z` : "";
    });
    const layer = document.createElementNS("http://www.w3.org/2000/svg", "path");
    layer.classList.add(decision);
    layer.setAttribute("d", bars.join(""));
    return layer;
  });
  find("#chart").replaceChildren(find("#chart .grid"), ...layers);
  find("#peak").textContent = amount(peak);
  find("#half").textContent = amount(peak / 2);
  const entry = (/** @type {string} */ decision) =>
    make("li", decision, `${decision} `, make("b", "", latest ? amount(latest.decisions[decision]) : "–"));
  find("#legend").replaceChildren(...DECISIONS.map(entry));
}

// The panels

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
 * @param {Status} status
 * @param {Rates | undefined} rates
 */
function drawTiles(status, rates) {
  const { shield, cache } = status;
  const servers = status.upstreams.flatMap((upstream) => upstream.servers);
  const up = servers.filter((server) => server.healthy).length;
  const errors = status.upstreams.reduce((sum, upstream) => sum + upstream.errors, 0);
  const asked = total(cache.results);
  const hits = asked ? percent((cache.results.hit + cache.results.stale) / asked) : "–";
  const raised = shield.mode === "observe" ? "Would rise" : "Raised";
  const lowered = shield.mode === "disabled" ? "Off" : "Ready";
  /** @type {Record<Status["redis"], [string, string, string]>} */
  const redis = {
    up: ["Up", "limits are shared", "good"],
    down: ["Down", "this node counts alone", "bad"],
    none: ["None", "a single node", ""],
  };
  tile("traffic", rates ? amount(total(rates.decisions)) : "–", `open connections: ${amount(status.connections)}`);
  tile("banned", amount(status.bans_active), `${amount(status.tarpit_held)} in the tarpit`);
  tile("shield", shield.active ? raised : lowered, `mode: ${shield.mode}`, shield.active ? "warn" : "");
  tile("cache", hits, `${size(cache.bytes)} of ${size(cache.memory)}`);
  const health = up === servers.length ? "good" : "bad";
  tile("origin", `${up} of ${servers.length} up`, `failed attempts: ${amount(errors)}`, health);
  tile("redis", ...redis[status.redis]);
  const facts = [location.host, status.version, `up ${duration(status.uptime_seconds)}`];
  find("#node").textContent = [...facts, status.config ?? "built-in policy"].join(" · ");
}

/**
 * @param {Status} status
 * @param {Rates | undefined} rates
 */
function drawRoutes(status, rates) {
  const used = status.routes.filter((route) => total(route.decisions));
  const busiest = used.sort((a, b) => total(b.decisions) - total(a.decisions)).slice(0, MAX_TOP);
  fillTable("#routes", busiest, (route) => route.name, ({ name, decisions }) => [
    make("td", "name", name),
    make("td", "number", rates ? `${amount(rates.routes.get(name) ?? 0)}/s` : "–"),
    countCell(total(decisions)),
    countCell(refused(decisions), "bad"),
  ]);
}

/** @param {Upstream[]} upstreams */
function drawOrigins(upstreams) {
  const servers = upstreams.flatMap((upstream) => upstream.servers.map((server) => ({ ...server, upstream })));
  fillTable("#origins", servers, ({ upstream, url }) => `${upstream.name} ${url}`, ({ upstream, url, healthy }) => [
    make("td", "name", url.replace("http://", ""), note(upstream.name)),
    make("td", healthy ? "good" : "bad", healthy ? "up" : "down"),
    upstream.budget === null
      ? make("td", "", "no cap")
      : make("td", "", `${upstream.in_flight} of ${upstream.budget}`, note(`${upstream.waiting} waiting`)),
  ]);
}

/** @param {Signature[]} signatures */
function drawSignatures(signatures) {
  fillTable("#signatures", signatures, (signature) => signature.description, (signature) => [
    textCell(signature.description),
    make("td", "number", percent(signature.share_of_excess)),
    make("td", "number", percent(signature.share_of_usual)),
    make("td", "number", signature.id),
  ]);
}

/** @param {Client[]} clients */
function drawClients(clients) {
  const whereabouts = (/** @type {Client} */ { country, asn }) =>
    country || asn ? [note([country, asn && `AS${asn}`].filter(Boolean).join(", "))] : [];
  fillTable("#clients", clients.slice(0, MAX_TOP), (client) => client.client, (client) => [
    make("td", "name", client.client, ...whereabouts(client)),
    countCell(client.requests),
    countCell(client.refused, "bad"),
    textCell(client.path, client.user_agent),
  ]);
}

/** @param {Key[]} keys */
function drawKeys(keys) {
  const gauge = (/** @type {Quota} */ { limit, rate, capacity, remaining }) => {
    const used = capacity - remaining;
    const bounds = { max: capacity, low: capacity * 0.7, high: capacity * 0.9, optimum: 0, value: used };
    const meter = Object.assign(make("meter", "", ""), bounds, { title: `${limit}: ${rate}` });
    return make("div", "quota", "", make("span", "", limit), meter, note(`${amount(used)} of ${amount(capacity)}`));
  };
  const mostUsed = (/** @type {Quota[]} */ quotas) =>
    quotas.sort((a, b) => a.remaining / a.capacity - b.remaining / b.capacity).slice(0, MAX_QUOTAS);
  fillTable("#keys", keys, (key) => `${key.name} ${key.tier}`, (key) => [
    make("td", "name", key.name, note(key.tier ?? "no tier")),
    countCell(key.allowed),
    countCell(key.refused, "bad"),
    make("td", "", "", ...mostUsed(key.quotas).map(gauge)),
  ]);
}

/**
 * @param {Ban[]} bans
 * @param {number} inForce
 */
function drawBans(bans, inForce) {
  fillTable("#bans", bans, (ban) => ban.client, (ban) => {
    const button = Object.assign(make("button", "", "Unban"), { ariaLabel: `Unban ${ban.client}` });
    button.addEventListener("click", () => unban(ban.client, button));
    return [
      make("td", "name", ban.client),
      textCell(ban.reason),
      make("td", "number", ban.step ? String(ban.step) : "–"),
      make("td", "number", duration((Date.parse(ban.expires_at) - Date.now()) / 1000)),
      make("td", "number", "", button),
    ];
  });
  const more = `the longest ${MAX_BANS} of ${amount(inForce)}; tanggul bans list has all`;
  find("#more-bans").textContent = inForce > MAX_BANS ? more : "";
}

/**
 * @param {string} client
 * @param {HTMLButtonElement} button
 */
async function unban(client, button) {
  button.disabled = true;
  try {
    /** @type {{still_covered_by: string[]}} */
    const { still_covered_by: [wider] } = await call(`bans/${encodeURIComponent(client)}`, "DELETE");
    notice("#unban-trouble", wider ? `The ban on ${wider} still covers ${client}.` : "");
    button.closest("tr")?.remove();
  } catch (error) {
    notice("#unban-trouble", `${client} was not unbanned. ${explain(error)}`);
    button.disabled = false;
  }
}

async function refresh() {
  /** @type {Status} */
  const status = await call("status");
  const now = performance.now();
  const rates = record(status, now);
  drawChart(now, rates);
  drawTiles(status, rates);
  drawRoutes(status, rates);
  drawOrigins(status.upstreams);
  drawSignatures(status.shield.signatures);
  // These cost the node more, and the keys cost Redis, so a tab that nobody sees leaves them out.
  if (!document.hidden) {
    const [clients, keys, bans] = await Promise.all([call("clients"), call("keys"), call(`bans?limit=${MAX_BANS}`)]);
    drawClients(clients);
    drawKeys(keys);
    drawBans(bans, status.bans_active);
  }
  return status;
}

/**
 * @param {string} text
 * @param {string} tone
 */
function showLink(text, tone, trouble = "") {
  Object.assign(find("#link"), { textContent: text, className: `pill ${tone}` });
  find("main").classList.toggle("stale", Boolean(trouble));
  notice("#trouble", trouble);
}

async function poll() {
  try {
    const { draining } = await refresh();
    showLink(draining ? "Draining" : "Live", draining ? "warn" : "good");
  } catch (error) {
    previous = undefined;
    const state = error instanceof Refused ? "Refused" : "Unreachable";
    showLink(state, "bad", `${explain(error)} What you see is out of date; this page keeps trying.`);
  }
  setTimeout(poll, POLL_MS);
}

poll();
