// @ts-check
// Numbers and times for people.

/** @typedef {Record<string, number>} Counts */

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
/** @param {number} value */
export const amount = (value) =>
  value < 100_000 ? value.toLocaleString("en", { maximumFractionDigits: value < 100 ? 1 : 0 }) : compact.format(value);
/** @param {number} share */
export const percent = (share) => `${amount(share * 100)}%`;
/** @param {number} bytes */
export const size = (bytes) => (bytes < 2 ** 20 ? `${amount(bytes / 2 ** 10)} KiB` : `${amount(bytes / 2 ** 20)} MiB`);
/** @param {Counts} counts */
export const total = (counts) => Object.values(counts).reduce((sum, count) => sum + count, 0);
/** @param {Counts} decisions */
export const refused = (decisions) => total(decisions) - (decisions.allowed ?? 0);

/** @param {number} seconds */
export function duration(seconds) {
  const s = Math.max(0, Math.round(seconds));
  const [m, h, d] = [60, 3600, 86_400].map((unit) => Math.floor(s / unit));
  if (d) return `${d}d ${h % 24}h`;
  if (h) return `${h}h ${m % 60}m`;
  return m ? `${m}m ${s % 60}s` : `${s}s`;
}

/** @param {string} time */
export const timeLeft = (time) => duration((Date.parse(time) - Date.now()) / 1000);
/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${amount(count)} ${noun}${count === 1 ? "" : "s"}`;
/** @type {<Item>(items: Item[], count: (item: Item) => number) => number} */
export const sum = (items, count) => items.reduce((so, item) => so + count(item), 0);
