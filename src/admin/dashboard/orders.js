// @ts-check
// The forms by which an operator acts: the shield, emergency rules, purges, reloads and keys.

import { give } from "./api.js";
import { ask, button, find, onSubmit, propose } from "./dom.js";
import { counted } from "./format.js";

/** @type {(kind: string, value: string) => object} */
function condition(kind, value) {
  // A User-Agent has commas of its own.
  const values = kind === "user_agents" ? [value] : value.split(/[\s,]+/).filter(Boolean);
  if (kind === "signature") return { signature: value };
  if (kind === "other_countries") return { match: { not: { countries: values } } };
  if (kind === "user_agents" && !value) return { match: { user_agent_regex: ["^$"] } };
  return { match: { [kind]: values } };
}

/** @type {(kind: string, value: string) => void} */
export function proposeRule(kind, value) {
  const name = `${kind}_${value}`.toLowerCase().replace(/[^a-z0-9]+/g, "_").slice(0, 40).replace(/_$/, "");
  // As a prefix, the home page would be the whole site.
  propose("#rule", { name, kind: kind === "paths" ? "exact" : kind, value });
}

/** @param {string} name */
export const removeRule = (name) =>
  give([`rules/${encodeURIComponent(name)}`, "DELETE"], () => `The rule ${name} is removed.`);

/** @param {import("./api.js").Key} key */
export async function changeKey({ name, revoked }) {
  if (!revoked && !(await ask(`Revoke the key of ${name}, on every node?`, ["Revoke"]))) return;
  const verb = revoked ? "restore" : "revoke";
  await give([`keys/${encodeURIComponent(name)}/${verb}`, "POST"], () => `The key of ${name} is ${verb}d.`);
}

/** @param {{nodes: {name: string, result: string, error: string | null, needs_restart: string[]}[]}} answer */
function reloaded({ nodes }) {
  const troubled = nodes.filter((node) => node.result !== "applied" || node.needs_restart.length);
  const lines = troubled.map(({ name, result, error, needs_restart: keys }) =>
    keys.length ? `\n${name}: a restart is needed for ${keys.join(", ")}` : `\n${name}: ${error ?? result}`,
  );
  return `${counted(nodes.filter((node) => node.result === "applied").length, "node")} reloaded.${lines.join("")}`;
}

export function setUpOrders() {
  onSubmit("#mode", ({ mode }) => give(["shield", "POST", { mode }], () => `The shield is set to ${mode}.`));
  onSubmit("#purge", ({ url, prefix }) =>
    give(["purge", "POST", { url, prefix: Boolean(prefix) }], ({ purged }) => `Purged ${purged}.`),
  );
  onSubmit("#rule", ({ name, kind, value, action, length }) => {
    const effect = action === "dry_run" ? { action: "deny", dry_run: true } : { action };
    const rule = { name, for: length, ...effect, ...condition(kind, value) };
    return give(["rules", "POST", rule], ({ warnings }) => `The rule ${name} is in force.\n${warnings}`.trim());
  });
  find("#reload").replaceChildren(
    button("Reload all", "Make every node read its file again", () => give(["fleet/reload", "POST"], reloaded)),
  );
}
