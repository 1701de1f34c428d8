// @ts-check
// Looks up a request id, an address or a key. The same text narrows the lists of bans and clients.

import { Refused, call, explain } from "./api.js";
import { find, make, onSubmit } from "./dom.js";
import { timeLeft } from "./format.js";

let text = "";

export const searchText = () => text;

/** @typedef {[label: string, fact: string | number | null | undefined][]} Facts */

/** @type {(found: Record<string, string | null>) => Facts} */
const ofRequest = (found) => [
  ["Why", found.why],
  ["Request", found.request],
  ["Client", found.client],
  ["Time", found.time],
  ["Node", found.node],
  ["Route", found.route],
];

/**
 * @param {{client: string, country?: string, tier: string | null, listed: string | null,
 *   bans: import("./api.js").Ban[], quotas: import("./api.js").Quota[]}} found
 * @returns {Facts}
 */
const ofClient = (found) => [
  ["Client", found.client],
  ["Country", found.country],
  ["Tier", found.tier],
  ["Listed", found.listed],
  ["Banned", found.bans.map((ban) => `as ${ban.client} for ${timeLeft(ban.expires_at)}: ${ban.reason}`).join("; ")],
  ["Quota left", found.quotas.map((quota) => `${quota.limit} ${quota.remaining} of ${quota.capacity}`).join(" · ")],
];

/**
 * @param {string} wanted
 * @returns {Promise<Facts>}
 */
async function lookUp(wanted) {
  const [segment, isMissing] = [encodeURIComponent(wanted), (/** @type {unknown} */ it) => it instanceof Refused && it.status === 404];
  try {
    return ofClient(await call(`clients/${segment}`));
  } catch (error) {
    if (!isMissing(error)) throw error;
  }
  try {
    return ofRequest(await call(`requests/${segment}`));
  } catch (error) {
    if (!isMissing(error)) throw error;
    return [
      ["As text", "The top clients and the bans below are those that hold it."],
      ["As a request id", /** @type {Error} */ (error).message],
    ];
  }
}

/** @param {string} wanted */
async function search(wanted) {
  text = wanted;
  dispatchEvent(new Event("refresh"));
  /** @type {Facts} */
  const facts = wanted ? await lookUp(wanted).catch((error) => [["Trouble", explain(error)]]) : [];
  if (text !== wanted) return;
  const rows = facts.filter(([, fact]) => fact).flatMap(([label, fact]) => [make("dt", "", label), make("dd", "", String(fact))]);
  find("#found dl").replaceChildren(...rows);
  find("#found").hidden = !wanted;
}

export function setUpSearch() {
  const input = /** @type {HTMLInputElement} */ (find("#search input"));
  onSubmit("#search", (values) => void search(values.text));
  input.addEventListener("input", () => input.value || search(""));
}
