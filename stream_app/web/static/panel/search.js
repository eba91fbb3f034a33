// The search box, and its list of matches among the ids and property values of features and fences.

import { get, Poll } from "../requests.js";
import { button, byId, element, number, say, shortened } from "../text.js";

const TYPING_MS = 150;
const LIMITS = [20, 200, 2000]; // Each request for more matches takes the next.

export class Search {
  #input = byId("wanted");
  #list = byId("matches");
  #typing = null;
  #takesOnly = false; // Set by Enter: the exact id, or the only whole match, is then chosen without showing the list.
  #limit = LIMITS[0];
  #poll = new Poll(
    (signal) => this.#find(signal),
    (error) => error && this.#show([], error.message),
  );

  /** `onChoose` receives the `id` of a match, and whether it `isFence`. */
  constructor(onChoose) {
    this.onChoose = onChoose;
    this.#input.oninput = () => this.#ask(false, TYPING_MS);
    byId("search").onsubmit = (event) => {
      event.preventDefault();
      this.#ask(true, 0);
    };
    byId("search").onkeydown = (event) => {
      const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
      if (!step) return;
      event.preventDefault();
      const stops = [this.#input, ...this.#list.querySelectorAll("button")];
      stops.at((stops.indexOf(event.target) + step) % stops.length).focus();
    };
    this.#ask(false, 0); // The user may have typed while the page was connecting.
  }

  get isOpen() {
    return !byId("found").hidden;
  }

  close() {
    clearTimeout(this.#typing);
    this.#poll.stop();
    if (this.#list.contains(document.activeElement)) this.#input.focus();
    byId("found").hidden = true;
  }

  #ask(takesOnly, delayMs, limit = LIMITS[0]) {
    clearTimeout(this.#typing);
    this.#poll.stop();
    [this.#takesOnly, this.#limit] = [takesOnly, limit];
    if (this.#input.value.trim()) this.#typing = setTimeout(() => this.#poll.start(), delayMs);
    else this.close();
  }

  async #find(signal) {
    const text = this.#input.value.trim();
    const { matches, more } = await get("map/search", { text, limit: this.#limit }, signal);
    const [first, second] = matches;
    // A partial match is never taken: `van-70` is not the deleted `van-7`.
    if (this.#takesOnly && (first?.id === text || (first?.is_whole && !second?.is_whole))) {
      this.#choose(first.id, first.is_fence);
      return Infinity;
    }
    const rows = matches.map((match) => this.#rowOf(match, text));
    const larger = more && LIMITS.find((limit) => limit > this.#limit);
    if (larger) rows.push(button(() => this.#ask(false, 0, larger), "Show more"));
    if (first?.id !== text || first.is_fence)
      rows.push(button(() => this.#choose(text, false), `Look in the log for the id ${shortened(text, 80)}`));
    const note = more && `These are the first ${number(matches.length)}.`;
    this.#show(rows, first ? note : "No living feature and no fence has that in its id or its values.");
    return Infinity;
  }

  #rowOf({ id, is_fence, property, value }, text) {
    const name = element("span", "", is_fence ? "Fence " : "", ...marked(id, text));
    const detail =
      property === null ? [] : [element("small", "", `${shortened(property, 40)}: `, ...marked(value, text))];
    return button(() => this.#choose(id, is_fence), name, ...detail);
  }

  #show(rows, note) {
    this.#list.replaceChildren(...rows.map((row) => element("li", "", row)));
    say(byId("found-note"), note);
    byId("found").hidden = false;
  }

  #choose(id, isFence) {
    this.close();
    this.onChoose({ id, isFence });
  }
}

/** The text around the first occurrence of `wanted`, with the occurrence highlighted. */
function marked(text, wanted) {
  const at = text.toLowerCase().indexOf(wanted.toLowerCase());
  if (at < 0) return [shortened(text, 80)];
  const before = at > 30 ? `…${text.slice(at - 30, at)}` : text.slice(0, at);
  return [
    before,
    element("mark", "", text.slice(at, at + wanted.length)),
    shortened(text.slice(at + wanted.length), 50),
  ];
}
