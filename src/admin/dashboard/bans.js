// @ts-check
// The list of bans, banning, and unbanning with an undo.

import { call, explain, give } from "./api.js";
import { ask, button, fillTable, find, make, note, onSubmit, tell, textCell } from "./dom.js";
import { amount, counted, timeLeft } from "./format.js";

/** @typedef {import("./api.js").Ban} Ban */

const PAGE = 100;
/** Beyond this many rows a browser crawls, and a search finds the rest. */
const MAX_ROWS = 2000;

let shown = PAGE;

/** @param {string} search */
export const fetchBans = (search) => call(`bans?limit=${shown + 1}&search=${encodeURIComponent(search)}`);

/**
 * @param {Ban[]} bans
 * @param {number} inForce
 */
export function drawBans(bans, inForce) {
  fillTable("#bans", bans.slice(0, shown), (ban) => ban.id ?? ban.client, (ban) => [
    make("td", "name", ban.client, ...(ban.scope ? [note(ban.scope)] : [])),
    textCell(ban.reason),
    make("td", "number", ban.step ? String(ban.step) : "–"),
    make("td", "number", timeLeft(ban.expires_at)),
    make("td", "number", "", button("Unban", ["Unban", ban.client, ban.scope].filter(Boolean).join(" "), () => unban(ban))),
  ]);
  const listed = Math.min(bans.length, shown);
  find("#ban-count").textContent = listed < inForce ? `${amount(listed)} of ${amount(inForce)}; search for the others` : "";
  find("#more-bans").hidden = bans.length <= shown || shown >= MAX_ROWS;
}

/** @param {Ban} ban */
async function unban(ban) {
  let only = true;
  try {
    /** @type {Ban[]} */
    const within = ban.id ? [] : await call(`bans?limit=${MAX_ROWS}&within=${encodeURIComponent(ban.client)}`);
    const others = within.filter((other) => other.id ?? other.client !== ban.client);
    if (others.length) {
      const holds = `${ban.client} also holds ${counted(others.length, "other ban")}, such as on ${others[0].client}`;
      const question = `${holds} for ${timeLeft(others[0].expires_at)}. Which should be lifted?`;
      const answer = await ask(question, ["Only this ban", "All of them"]);
      if (!answer) return;
      only = answer === "Only this ban";
    }
  } catch (error) {
    return tell(`${ban.client} was not unbanned. ${explain(error)}`, "bad");
  }
  /** @param {{lifted: number, still_covered_by: string[]}} answer */
  const lifted = ({ lifted: count, still_covered_by: [wider] }) =>
    `Lifted ${counted(count, "ban")} on ${ban.client}.${wider ? ` The ban on ${wider} still covers it.` : ""}`;
  const undo = (/** @type {{undo: number}} */ answer) => [
    button("Undo", "Undo", () => give([`bans/undo/${answer.undo}`, "POST"], (it) => `Put back ${counted(it.restored, "ban")}.`)),
  ];
  await give([`bans/${encodeURIComponent(ban.id ?? ban.client)}?only=${only}&undo=true`, "DELETE"], lifted, undo);
}

export function setUpBans() {
  onSubmit("#ban", ({ client, length, reason }) =>
    give(["bans", "POST", { client, for: length, reason: reason || null }], (ban) => `Banned ${ban.client} for ${length}.`),
  );
  find("#more-bans").addEventListener("click", () => {
    shown = Math.min(shown * 2, MAX_ROWS);
    dispatchEvent(new Event("refresh"));
  });
}
