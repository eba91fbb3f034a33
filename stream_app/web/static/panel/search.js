// The search box, and its list of matches among ids and property values.

import { get, Poll } from "../requests.js";
import { button, byId, element, say, shortened } from "../text.js";

const TYPING_MS = 150;

export class Search {
  #input = byId("wanted");
  #list = byId("matches");
  #typing = null;
  #takesOnly = false; // Set by Enter: if one feature is plainly meant, it is chosen with no list.
  #poll = new Poll(
    (signal) => this.#find(signal),
    (error) => error && this.#show([], error.message),
  );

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

  #ask(takesOnly, delayMs) {
    clearTimeout(this.#typing);
    this.#poll.stop();
    this.#takesOnly = takesOnly;
    if (this.#input.value.trim()) this.#typing = setTimeout(() => this.#poll.start(), delayMs);
    else this.close();
  }

  async #find(signal) {
    const text = this.#input.value.trim();
    const { matches, more } = await get("map/search", { text }, signal);
    if (this.#takesOnly && (matches.length === 1 || matches[0]?.id === text)) {
      this.#choose(matches[0].id);
    } else if (matches.length) {
      const rows = matches.map(({ id, property, value }) => {
        const detail =
          property === null ? [] : [element("small", "", `${shortened(property, 40)}: `, ...marked(value, text))];
        return button(() => this.#choose(id), element("span", "", ...marked(id, text)), ...detail);
      });
      this.#show(rows, more && `These are the first ${matches.length}: type more to narrow them.`);
    } else {
      const anyway = button(() => this.#choose(text), `Look in the log for the id ${shortened(text, 80)}`);
      this.#show([anyway], "No living feature has that in its id or its values.");
    }
    return Infinity;
  }

  #show(rows, note) {
    this.#list.replaceChildren(...rows.map((row) => element("li", "", row)));
    say(byId("found-note"), note);
    byId("found").hidden = false;
  }

  #choose(id) {
    this.close();
    this.onChoose(id);
  }
}

/** The text around the first place where `wanted` stands, with that marked. */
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
