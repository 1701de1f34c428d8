// @ts-check
// Polls the admin API, and has the page drawn.

import { Refused, call, explain } from "./api.js";
import { drawBans, fetchBans, setUpBans } from "./bans.js";
import { drawCharts, fetchHistory } from "./chart.js";
import { find, notice } from "./dom.js";
import { setUpOrders } from "./orders.js";
import { drawKeys, drawOverview, drawRules } from "./panels.js";
import { searchText, setUpSearch } from "./search.js";
import { setUpSignIn, showSignedIn } from "./signin.js";

const POLL_MS = 2000;

async function refresh() {
  const search = searchText();
  /** @type {[import("./api.js").Overview, ...any]} */
  const [overview, keys, rules, bans] = await Promise.all([
    call(`overview?search=${encodeURIComponent(search)}`),
    call("keys"),
    call("rules"),
    fetchBans(search),
    fetchHistory(),
  ]);
  showSignedIn(true);
  drawCharts();
  drawOverview(overview);
  drawKeys(keys);
  drawRules(rules);
  drawBans(bans, overview.statuses[0].bans_active);
  const [{ draining }, gap] = [overview.statuses[0], overview.missed.join(", ")];
  showLink(draining ? "Draining" : "Live", draining ? "warn" : "good", gap && `No word from ${gap}: the tables leave that out.`);
}

/**
 * @param {string} text
 * @param {string} tone
 */
function showLink(text, tone, trouble = "") {
  Object.assign(find("#link"), { textContent: text, className: `pill ${tone}` });
  find("main").classList.toggle("stale", tone === "bad");
  notice("#trouble", trouble);
}

/** @param {unknown} error */
function showFailure(error) {
  if (error instanceof Refused && error.status === 401) {
    showSignedIn(false);
    return showLink("Signed out", "warn");
  }
  const state = error instanceof Refused ? "Refused" : "Unreachable";
  showLink(state, "bad", `${explain(error)} What you see is out of date; this page keeps trying.`);
}

async function keepPolling() {
  for (;;) {
    const asked = new AbortController();
    const isAsked = new Promise((resolve) => addEventListener("refresh", resolve, { signal: asked.signal }));
    // Each poll asks every node, so a tab that nobody sees makes none.
    if (!document.hidden) await refresh().catch(showFailure);
    await Promise.race([isAsked, new Promise((resolve) => setTimeout(resolve, POLL_MS))]);
    asked.abort();
  }
}

setUpSignIn();
setUpSearch();
setUpBans();
setUpOrders();
find("#span").addEventListener("change", drawCharts);
keepPolling();
