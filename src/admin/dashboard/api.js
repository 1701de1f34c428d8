// @ts-check
// Calls the admin API.

import { tell } from "./dom.js";

/**
 * @typedef {import("./format.js").Counts} Counts
 * @typedef {{id: string, description: string, share_of_excess: number, share_of_usual: number}} Signature
 * @typedef {{name: string, budget: number | null, in_flight: number, waiting: number, errors: number,
 *   responses: Counts, latency: [number, number], servers: {url: string, healthy: boolean, backlog: number}[]}} Upstream
 * @typedef {{name: string, version: string, uptime_seconds: number, config: string | null, draining: boolean,
 *   connections: number, routes: {name: string, decisions: Counts}[], bans_active: number, tarpit_held: number,
 *   shield: {mode: string, active: boolean, signatures: Signature[]},
 *   cache: {bytes: number, memory: number, results: Counts}, upstreams: Upstream[]}} Status
 * @typedef {{name: string, version: string, config_digest: string, state: string, shield_mode: string, rates: Counts,
 *   heard_seconds_ago: number}} FleetNode
 * @typedef {{client: string, requests: number, refused: number, why: string | null, path: string, user_agent: string,
 *   country?: string, asn?: number}} Client
 * @typedef {{name: string, requests: number, refused: number}} Ranked
 * @typedef {{nodes: FleetNode[], silent: FleetNode[], redis: "up" | "down" | "none", statuses: Status[],
 *   missed: string[], clients: Client[], top: Record<string, Ranked[]>}} Overview
 * @typedef {{client: string, reason: string, step: number, expires_at: string, scope?: string, id?: string}} Ban
 * @typedef {{limit: string, rate: string, capacity: number, remaining: number}} Quota
 * @typedef {{name: string, tier: string | null, allowed: number, refused: number, revoked?: boolean,
 *   quotas: Quota[]}} Key
 * @typedef {{name: string, rule: object, signature: string | null, expires_at: string, matches: number,
 *   error: string | null}} Rule
 */

const PATIENCE_MS = 25_000;
const TOKEN = "tanggul-token";
// `fetch` refuses a relative URL on a page that was opened as http://user:token@host/.
const API = new URL("api/v1/", location.origin + location.pathname);

/** An answer from the node that is not a success. */
export class Refused extends Error {
  /**
   * @param {string} message
   * @param {number} status
   */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** Kept for this tab alone. */
export const token = {
  get: () => sessionStorage.getItem(TOKEN) ?? "",
  /** @param {string} value */
  set: (value) => sessionStorage.setItem(TOKEN, value),
};

/**
 * @param {string} path
 * @param {object} [order]
 * @returns {Promise<any>}
 */
export async function call(path, method = "GET", order = undefined) {
  const headers = new Headers({ "X-Requested-With": "dashboard" });
  // As a password, since a bearer token can hold nothing but ASCII.
  const bytes = new TextEncoder().encode(`:${token.get()}`);
  if (token.get()) headers.set("Authorization", `Basic ${btoa(String.fromCharCode(...bytes))}`);
  const signal = AbortSignal.timeout(method === "GET" ? PATIENCE_MS / 2 : PATIENCE_MS);
  const answer = await fetch(new URL(path, API), { method, headers, signal, body: order && JSON.stringify(order) });
  const body = await answer.json();
  if (!answer.ok) throw new Refused(body.error, answer.status);
  return body;
}

/** @param {unknown} error */
export const explain = (error) =>
  error instanceof Refused ? `The node says: ${error.message}.` : "The node cannot be reached.";

/**
 * Gives an order, and says how it went and whether it reached every node.
 * @param {[path: string, method: string, body?: object]} request
 * @param {(answer: any) => string} success
 * @param {(answer: any) => HTMLElement[]} [buttons]
 */
export async function give(request, success, buttons = () => []) {
  try {
    const answer = await call(...request);
    const shortfall = answer.partial ? ` But it was not everywhere: ${answer.partial}.` : "";
    tell(success(answer) + shortfall, answer.partial ? "bad" : "", ...buttons(answer));
  } catch (error) {
    tell(explain(error), "bad");
  }
  dispatchEvent(new Event("refresh"));
}
