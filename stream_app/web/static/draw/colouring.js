// Colours by a property's value: a ramp for many numbers, else one for each of the commonest values.
// A colour is the name of one in the style sheet.

import { number } from "../text.js";

const KINDS = ["kind-1", "kind-2", "kind-3", "kind-4", "kind-5", "kind-6", "kind-7"];
const RAMP = ["ramp-1", "ramp-2", "ramp-3", "ramp-4", "ramp-5", "ramp-6"];

export const textOf = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/** NaN unless it is a number, or text that holds one, as a CSV file gives. */
const numberOf = (value) =>
  typeof value === "number" || (typeof value === "string" && value.trim()) ? Number(value) : NaN;

export class Colouring {
  property = null;
  legend = []; // Rows of a colour, its meaning, and how many features have it.
  #kinds = new Map(); // A value keeps its colour until it is out of view and another needs the colour.
  #range = null; // What a ramp spans. It only widens, so that a move of the map seldom changes a colour.
  #steps = null; // With a ramp, the least number of each colour but the first.

  by(property) {
    if (property !== this.property) [this.#kinds, this.#range] = [new Map(), null];
    this.property = property;
  }

  /** Null while no property is chosen. */
  colourOf(value) {
    if (this.property === null) return null;
    if (value === null) return "other";
    if (!this.#steps) return this.#kinds.get(textOf(value)) ?? "other";
    const amount = numberOf(value);
    return Number.isFinite(amount) ? RAMP[this.#steps.findLastIndex((step) => step <= amount) + 1] : "other";
  }

  /** Suits the colours to the loaded features' values. Returns whether any colour has a new meaning. */
  fit(values) {
    const meanings = () => JSON.stringify(this.legend.map(([colour, meaning]) => [colour, meaning]));
    const before = meanings();
    this.legend = this.property === null ? [] : this.#legendFor(values);
    return meanings() !== before;
  }

  #legendFor(values) {
    const known = values.filter((value) => value !== null);
    const numbers = Float64Array.from(known, numberOf).filter(Number.isFinite).sort();
    if (numbers.length > 0.9 * known.length && (this.#range || new Set(numbers).size > KINDS.length)) {
      const ends = [...rangeOf(numbers), ...(this.#range ?? [])];
      this.#range = [Math.min(...ends), Math.max(...ends)];
    } else if (known.length) {
      this.#range = null;
    }
    this.#steps = this.#range && stepsOf(...this.#range);
    const rows = this.#steps ? rangesOf(this.#steps) : this.#fitKinds(known);
    const groups = Map.groupBy(values, (value) => this.colourOf(value));
    if (groups.has("other"))
      rows.push(["other", groups.get("other").some((value) => value !== null) ? "other" : "no value"]);
    return rows.map(([colour, meaning]) => [colour, meaning, groups.get(colour)?.length ?? 0]);
  }

  #fitKinds(values) {
    const groups = Map.groupBy(values, textOf);
    const waiting = [...groups.keys()].filter((text) => !this.#kinds.has(text));
    waiting.sort((one, other) => groups.get(other).length - groups.get(one).length);
    const unused = KINDS.filter((colour) => ![...this.#kinds.values()].includes(colour));
    const absent = [...this.#kinds.keys()].filter((text) => !groups.has(text));
    for (const text of waiting.slice(0, unused.length + absent.length)) {
      const yielding = unused.length ? null : absent.shift();
      this.#kinds.set(text, unused.shift() ?? this.#kinds.get(yielding));
      this.#kinds.delete(yielding);
    }
    return [...this.#kinds]
      .filter(([text]) => groups.has(text))
      .map(([text, colour]) => [colour, text])
      .sort((one, other) => one[1].localeCompare(other[1], "en", { numeric: true }));
  }
}

/** The outermost 2% of the numbers at each end have no say, unless the rest are equal. */
function rangeOf(sorted) {
  const skipped = Math.floor(sorted.length / 50);
  const [low, high] = [sorted[skipped], sorted.at(-1 - skipped)];
  return low < high ? [low, high] : [sorted[0], sorted.at(-1)];
}

/** Equal steps of a round size. */
function stepsOf(low, high) {
  const least = (high - low) / (RAMP.length + 1);
  const decade = 10 ** Math.floor(Math.log10(least));
  const size = [1, 2, 2.5, 5, 10].map((factor) => factor * decade).find((size) => size >= least);
  return RAMP.slice(1).map((_, index) => +((Math.floor(low / size) + index + 1) * size).toPrecision(14));
}

function rangesOf(steps) {
  const texts = steps.map((step) => (Math.abs(step) < 10_000 ? String(step) : number(step)));
  const meanings = [
    `under ${texts[0]}`,
    ...texts.slice(1).map((text, index) => `${texts[index]} to ${text}`),
    `${texts.at(-1)} or more`,
  ];
  return RAMP.map((colour, index) => [colour, meanings[index]]);
}
