// Helpers for text and DOM elements. Data from the server always enters the page as text, never as markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

export const button = (onclick, ...children) =>
  Object.assign(element("button", "", ...children), { type: "button", onclick });

const shown = new WeakMap();

/** Rebuilds an element only if its data changed, which keeps the selection and focus, and spares screen readers. */
export function fill(parent, data, childrenOf) {
  const key = JSON.stringify(data);
  if (shown.get(parent) !== key) parent.replaceChildren(...childrenOf(data));
  shown.set(parent, key);
}

/** Splits a message into text and <code> elements, at its backticks. */
export const sentence = (text) => text.split("`").map((part, index) => (index % 2 ? element("code", "", part) : part));

/** Shows a message in an element. Null empties the element. */
export const say = (parent, text) => fill(parent, text || "", (words) => (words ? sentence(words) : []));

export const number = (value) => value?.toLocaleString("en") ?? "–";
export const counted = (count, noun, plural = `${noun}s`) => `${number(count)} ${count === 1 ? noun : plural}`;
export const shortened = (text, most) => (text.length > most ? `${text.slice(0, most)}…` : text);

/** Keeps the end of a long id, because ids such as URLs differ there. */
export const shortId = (id, most) => (id.length > most ? `…${id.slice(-most)}` : id);

export function span(ms) {
  const units = [
    [31_557_600_000, "years"],
    [86_400_000, "days"],
    [3_600_000, "h"],
    [60_000, "min"],
    [1000, "s"],
  ];
  const [size, unit] = units.find(([size]) => ms >= 2 * size) ?? units.at(-1);
  return `${number(Math.round(ms / size))}\u00a0${unit}`;
}
