// Text and elements. Everything from the server goes into the page as text, never as markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

export const button = (onclick, ...children) =>
  Object.assign(element("button", "", ...children), { type: "button", onclick });

const shown = new WeakMap();

/** Fills an element only when its data has changed, so a selection or the focus stays, and a screen reader is quiet. */
export function fill(parent, data, childrenOf) {
  const key = JSON.stringify(data);
  if (shown.get(parent) !== key) parent.replaceChildren(...childrenOf(data));
  shown.set(parent, key);
}

/** The parts of a sentence in which backticks mark names and commands. */
export const sentence = (text) => text.split("`").map((part, index) => (index % 2 ? element("code", "", part) : part));

/** Null empties the element. */
export const say = (parent, text) => fill(parent, text || "", (words) => (words ? sentence(words) : []));

export const number = (value) => value?.toLocaleString("en") ?? "–";
export const counted = (count, noun, plural = `${noun}s`) => `${number(count)} ${count === 1 ? noun : plural}`;
export const shortened = (text, most) => (text.length > most ? `${text.slice(0, most)}…` : text);

/** Long ids, such as addresses, differ at their ends. */
export const shortId = (id, most) => (id.length > most ? `…${id.slice(-most)}` : id);

/** ISO 8601 in UTC, as the commands print a time. */
export const instant = (ms) => new Date(ms).toISOString().replace(".000", "");

/** The milliseconds of an ISO 8601 time, which is in UTC unless it says otherwise. Null if it is none. */
export function parseTime(text) {
  const parts = text.trim().match(/^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:[\d:.]+)(Z|[+ -]\d\d:\d\d)?)?$/);
  // An address turns the + of a zone's offset into a space.
  const time = parts ? Date.parse(`${parts[1]}T${parts[2] ?? "00:00"}${parts[3]?.replace(" ", "+") ?? "Z"}`) : NaN;
  return Number.isNaN(time) ? null : time;
}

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
