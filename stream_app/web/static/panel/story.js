// The story: the outcome of each of the chosen feature's events, as `explain` reports it.

import { get, Poll, SLOW_MS } from "../requests.js";
import { byId, element, fill, number, say, sentence } from "../text.js";
import { stamped } from "../times.js";

// Reading a story is costly. So it is read again soon after a new revision, and otherwise only for stale events.
const CHECK_EVERY_MS = 3000;
const FRESH_MS = 30_000;

export class Story {
  #id = null;
  #freshUntil = 0;
  #poll = new Poll(
    (signal) => this.#load(signal),
    (error) => error && showNote(error.message),
  );

  /** `onTrail` receives the revisions that each story lists. */
  constructor(onTrail) {
    this.onTrail = onTrail;
  }

  /** Shows this feature's story. An id of null shows none. */
  start(id) {
    this.#id = id;
    this.expire();
    showNote("Reading the log…");
    if (id === null) this.#poll.stop();
    else this.#poll.start();
  }

  expire() {
    this.#freshUntil = 0;
  }

  async #load(signal) {
    if (performance.now() < this.#freshUntil) return CHECK_EVERY_MS;
    this.#freshUntil = performance.now() + FRESH_MS;
    try {
      const story = await get("map/story", { id: this.#id }, signal, SLOW_MS);
      showStory(story);
      this.onTrail(story.trail);
      if (story.events.some(({ outcome }) => outcome === "held" || outcome === "unread")) this.expire();
    } catch (error) {
      if (!signal.aborted) this.expire();
      throw error;
    }
    return CHECK_EVERY_MS;
  }
}

function showNote(note) {
  say(byId("story-note"), note);
  fill(byId("story"), [], () => []);
}

function showStory({ events, counts, partial, notes }) {
  const total = Object.values(counts).reduce((sum, count) => sum + count, 0);
  const listed = events.filter(({ outcome }) => outcome !== "expired").length;
  const sentences = [
    total === 0 && (partial ? "No recent event has this id." : "The log has no event with this id."),
    total > listed && `The last ${listed} of ${number(total)} events.`,
    ...notes,
  ];
  say(byId("story-note"), sentences.filter(Boolean).join(" "));
  fill(byId("story"), events, (all) => all.toReversed().map(itemOf));
}

function itemOf({ outcome, op, observed_at, arrived_at, offset, reason }) {
  // A rejected event's time may be any text.
  const shown = (time) => (/^\d{4}-.*Z$/.test(time) && Date.parse(time) ? stamped(Date.parse(time)) : time);
  const parts = [shown(observed_at), offset !== null && `offset ${offset}`];
  const when = element("time", "", parts.filter(Boolean).join(" · "));
  when.title = `Arrived ${shown(arrived_at)}`;
  const isDeleted = op === "delete" && outcome === "applied";
  const title = isDeleted ? "deleted" : op === "delete" || op === "reset" ? `${outcome} ${op}` : outcome;
  return element(
    "li",
    isDeleted ? "deleted" : outcome,
    element("strong", "", title),
    when,
    element("p", "", ...sentence(reason)),
  );
}
