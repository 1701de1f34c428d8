// @ts-check
// The fleet's decisions and statuses over time. The node keeps the history, so a reload loses none.

import { call } from "./api.js";
import { find, make } from "./dom.js";
import { amount, sum } from "./format.js";

/** @typedef {import("./format.js").Counts} Counts */

export const DECISIONS = ["allowed", "limited", "banned", "denied", "challenged", "shed"];
export const STATUSES = ["2xx", "3xx", "4xx", "5xx"];
const KEPT_SECONDS = 3600;
const BARS = 60;
/** "Now" is the mean of this many seconds. */
const LATEST = 4;

/** @type {{at: number, rates: Counts}[]} */
let samples = [];
let now = 0;

/** @type {(some: typeof samples) => Counts} */
const mean = (some) => {
  const of = (/** @type {string} */ name) => sum(some, ({ rates }) => rates[name] ?? 0) / (some.length || 1);
  return Object.fromEntries([...DECISIONS, ...STATUSES].map((name) => [name, of(name)]));
};

export const latest = () => mean(samples.slice(-LATEST));

export async function fetchHistory() {
  /** @type {{series: string[], samples: [number, number[]][], now: number}} */
  const history = await call(`history?since=${samples.at(-1)?.at ?? 0}`);
  const named = (/** @type {number[]} */ rates) => Object.fromEntries(history.series.map((name, at) => [name, rates[at]]));
  now = history.now;
  samples = [...samples, ...history.samples.map(([at, rates]) => ({ at, rates: named(rates) }))];
  samples = samples.filter(({ at }) => at > now - KEPT_SECONDS && at <= now);
}

export function drawCharts() {
  const seconds = Number(/** @type {HTMLSelectElement} */ (find("#span")).value);
  const step = seconds / BARS;
  /** @type {(typeof samples)[]} */
  const buckets = Array.from({ length: BARS }, () => []);
  for (const sample of samples) buckets[BARS - 1 - Math.floor(now / step) + Math.floor(sample.at / step)]?.push(sample);
  const bars = buckets.map(mean);
  draw("#decisions", DECISIONS, bars, seconds);
  draw("#statuses", STATUSES, bars, seconds);
}

/**
 * @param {string} selector
 * @param {string[]} series
 * @param {Counts[]} bars
 * @param {number} seconds
 */
function draw(selector, series, bars, seconds) {
  const highest = Math.max(1, ...bars.map((bar) => sum(series, (name) => bar[name])));
  const unit = 10 ** Math.floor(Math.log10(highest));
  const [peak, width] = [Math.ceil(highest / unit) * unit, 1000 / BARS];
  const floors = bars.map(() => 100);
  const layers = series.map((name) => {
    const shapes = bars.map((bar, index) => {
      const height = (bar[name] * 100) / peak;
      floors[index] -= height;
      return height ? `M${index * width} ${floors[index]}h${width - 2}v${height}h${2 - width}z` : "";
    });
    const layer = document.createElementNS("http://www.w3.org/2000/svg", "path");
    layer.dataset.series = name;
    layer.setAttribute("d", shapes.join(""));
    return layer;
  });
  const rates = latest();
  const entry = (/** @type {string} */ name) => {
    const item = make("li", "", `${name} `, make("b", "", amount(rates[name])));
    item.dataset.series = name;
    return item;
  };
  const labels = (/** @type {string[]} */ texts) => texts.map((text) => make("span", "", text));
  find(`${selector} svg`).replaceChildren(find(`${selector} .grid`), ...layers);
  find(`${selector} .scale`).replaceChildren(...labels([peak, peak / 2, 0].map(amount)));
  find(`${selector} .times`).replaceChildren(...labels([`${seconds / 60} min ago`, `${seconds / 120} min ago`, "now"]));
  find(`${selector} .legend`).replaceChildren(...series.map(entry));
}
