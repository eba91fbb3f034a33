// Colours features by a property: a ramp for numbers with many values, or else a colour for each common value. Colours
// are names from colours.css.

import { number } from "../text.js";

const KINDS = ["kind-1", "kind-2", "kind-3", "kind-4", "kind-5", "kind-6", "kind-7"];
const RAMP = ["ramp-1", "ramp-2", "ramp-3", "ramp-4", "ramp-5", "ramp-6"];

export const textOf = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/** The value as a number, or NaN. Numeric text counts, because CSV input has only text. */
const numberOf = (value) =>
  typeof value === "number" || (typeof value === "string" && value.trim()) ? Number(value) : NaN;

export class Colouring {
  property = null;
  legend = []; // Each row has a colour, its meaning, and the number of features that have it.
  #kinds = new Map(); // By value. A value keeps its colour until it is not among the commonest, and another needs it.
  #range = null; // The ramp's minimum and maximum. It only widens, so that panning seldom changes a colour.
  #steps = null; // With a ramp: the lower bound of each colour except the first.

  by(property) {
    if (property !== this.property) [this.#kinds, this.#range] = [new Map(), null];
    this.property = property;
  }

  /** The name of a value's colour, or null while no property is chosen. */
  colourOf(value) {
    if (this.property === null) return null;
    if (value === null) return "other";
    if (!this.#steps) return this.#kinds.get(textOf(value)) ?? "other";
    const amount = numberOf(value);
    return Number.isFinite(amount) ? RAMP[this.#steps.findLastIndex((step) => step <= amount) + 1] : "other";
  }

  /** Fits the colours to the loaded features' values. Returns whether the meaning of any colour changed. */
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
    const countOf = (text) => groups.get(text)?.length ?? 0;
    // Among equally common values, those that have a colour come first, so that the legend holds still.
    const rank = (one, other) => countOf(other) - countOf(one) || this.#kinds.has(other) - this.#kinds.has(one);
    const commonest = [...groups.keys()].sort(rank).slice(0, KINDS.length);
    const unused = KINDS.filter((colour) => ![...this.#kinds.values()].includes(colour));
    const rarer = [...this.#kinds.keys()].filter((text) => !commonest.includes(text)).sort(rank);
    for (const text of commonest.filter((text) => !this.#kinds.has(text))) {
      const yielding = unused.length ? null : rarer.pop();
      this.#kinds.set(text, unused.shift() ?? this.#kinds.get(yielding));
      this.#kinds.delete(yielding);
    }
    return [...this.#kinds]
      .filter(([text]) => groups.has(text))
      .map(([text, colour]) => [colour, text])
      .sort((one, other) => one[1].localeCompare(other[1], "en", { numeric: true }));
  }
}

/** The range of the numbers without the lowest and highest 2%, unless that would leave a single value. */
function rangeOf(sorted) {
  const skipped = Math.floor(sorted.length / 50);
  const [low, high] = [sorted[skipped], sorted.at(-1 - skipped)];
  return low < high ? [low, high] : [sorted[0], sorted.at(-1)];
}

/** The boundaries between the ramp's colours, at equal intervals of a round size. */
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
