// @ts-check
// Makes elements. Whatever the node says reaches the page as text, never as markup.

import { amount } from "./format.js";

/** @param {string} selector */
export const find = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {string} text
 * @param {Node[]} children
 */
export function make(tag, className, text, ...children) {
  const element = Object.assign(document.createElement(tag), { className, textContent: text });
  element.append(...children);
  return element;
}

/** @param {string} text */
export const note = (text) => make("small", "", text);
/** @param {number} count */
export const countCell = (count, tone = "") => make("td", `number ${count ? tone : ""}`, amount(count));

/**
 * A cell that may be cut short, so its tooltip has all of it.
 * @param {string} text
 */
export function textCell(text, second = "") {
  const cell = make("td", "text", text, ...(second ? [note(second)] : []));
  cell.title = `${text}\n${second}`.trim();
  return cell;
}

/**
 * @param {string} selector
 * @param {string} text
 */
export function notice(selector, text) {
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
export function fillTable(selector, items, keyOf, cellsOf) {
  const body = /** @type {HTMLTableSectionElement} */ (find(selector));
  const focus = body.contains(document.activeElement) ? document.activeElement : null;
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
  // A row that moves loses its focus, and a cell that is replaced too.
  if (focus && document.activeElement !== focus) {
    const same = [...body.querySelectorAll("button")].find((other) => other.ariaLabel === focus.ariaLabel);
    same?.focus({ preventScroll: true });
  }
}

/**
 * The second click of a double click does nothing, whatever has come under the pointer meanwhile.
 * @param {string} text
 * @param {string} label
 * @param {() => unknown} act
 */
export function button(text, label, act) {
  const element = Object.assign(make("button", "", text), { type: "button", ariaLabel: label });
  let isBusy = false;
  element.addEventListener("click", async (event) => {
    if (event.detail > 1 || isBusy) return;
    isBusy = true;
    await act();
    isBusy = false;
  });
  return element;
}

/**
 * Says how an order went, until the next one or until it is closed.
 * @param {string} text
 * @param {string} tone
 * @param {HTMLElement[]} buttons
 */
export function tell(text, tone = "", ...buttons) {
  const close = button("Close", "Close this message", () => (find("#outcome").hidden = true));
  // A form stays, but any other button may go with its row or its message.
  const takesFocus = !document.activeElement?.closest("form");
  Object.assign(find("#outcome"), { hidden: false, className: tone });
  find("#outcome").replaceChildren(make("span", "", text), ...buttons, close);
  if (takesFocus) find("#outcome button").focus({ preventScroll: true });
}

/**
 * Returns the answer that was chosen, or "" for none.
 * @param {string} question
 * @param {string[]} answers
 * @returns {Promise<string>}
 */
export function ask(question, answers) {
  const dialog = /** @type {HTMLDialogElement} */ (find("#question"));
  const cancel = button("Cancel", "Cancel", () => dialog.close(""));
  const others = answers.map((answer) => button(answer, answer, () => dialog.close(answer)));
  dialog.replaceChildren(make("p", "", question), make("div", "choices", "", cancel, ...others));
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue), { once: true }));
}

/**
 * @param {string} selector
 * @param {(values: Record<string, string>) => unknown} act
 */
export function onSubmit(selector, act) {
  const form = /** @type {HTMLFormElement} */ (find(selector));
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    await act(Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value).trim()])));
    form.ariaBusy = null;
  });
}

/**
 * Fills in a form, for the operator to look over and send.
 * @param {string} selector
 * @param {Record<string, string>} values
 */
export function propose(selector, values) {
  for (const [name, value] of Object.entries(values)) {
    /** @type {HTMLInputElement} */ (find(`${selector} [name=${name}]`)).value = value;
  }
  find(`${selector} button`).focus({ preventScroll: true });
  find(selector).scrollIntoView({ block: "center" });
}
