// Where the chosen feature has been: its track, its stays and its trips.

import { get, Poll, SLOW_MS } from "../requests.js";
import { byId, counted, number, say, span } from "../text.js";
import { stamped, timeOf } from "../times.js";
import { showRows } from "./sheet.js";

const TRACK_EVERY_MS = 10_000;
const RESULTS_EVERY_MS = 30_000; // Each request reads the feature's whole timeline.
const WATCHED_MAX = 5000;
const NO_ARCHIVE = "For the whole track, with late uploads, keep an archive: `stream-app serve --archive`.";

export class Journey {
  #id = null;
  #archived = null; // The last response of map/past/track.
  #watched = new Map(); // The geometries of the story's revisions and of those seen since, by time.
  #showError = (error) => say(byId("track-error"), error?.message);
  #track = new Poll((signal) => this.#loadTrack(signal), this.#showError);
  #results = new Poll((signal) => this.#loadResults(signal), this.#showError);

  constructor(scene, goToMoment) {
    Object.assign(this, { scene, goToMoment });
  }

  /** Drops all that is known, and loads this feature's journey. An id of null loads none. */
  start(id) {
    [this.#id, this.#archived] = [id, null];
    this.#watched.clear();
    this.#showTrack();
    this.#showResults({});
    this.#showError(null);
    for (const poll of [this.#track, this.#results]) poll[id === null ? "stop" : "start"]();
  }

  /** Adds revisions to the track, which the archive may not have yet. */
  watch(revisions) {
    // An expiry repeats the previous revision's time, and must not replace that position.
    for (const { observed_at, geometry, cause } of revisions)
      if (!cause || cause === "reset") this.#watched.set(timeOf(observed_at), geometry);
    for (const time of [...this.#watched.keys()].slice(0, -WATCHED_MAX)) this.#watched.delete(time);
    this.#showTrack();
  }

  /** The track is polled, because a late event changes it without producing a revision. */
  async #loadTrack(signal) {
    const before = this.#archived?.fixes?.length ?? 0;
    this.#archived = await get("map/past/track", { id: this.#id }, signal, SLOW_MS);
    if (!before && this.#archived.fixes?.length) this.#results.hurry();
    this.#showTrack();
    return TRACK_EVERY_MS;
  }

  async #loadResults(signal) {
    this.#showResults(await get("map/past/results", { id: this.#id }, signal, SLOW_MS));
    return RESULTS_EVERY_MS;
  }

  #showTrack() {
    const byTime = new Map([...this.#watched].map(([time, geometry]) => [time, { time, geometry, late: false }]));
    for (const [time, geometry, late] of this.#archived?.fixes ?? []) byTime.set(time, { time, geometry, late });
    const fixes = [...byTime.values()].sort((one, other) => one.time - other.time);
    this.scene.track.show(fixes);
    const placed = fixes.filter(({ geometry }) => geometry);
    const late = placed.filter(({ late }) => late).length;
    const { cut, no_archive } = this.#archived ?? {};
    byId("track").hidden = !placed.length;
    const since =
      placed.length &&
      `${cut ? "The last " : ""}${counted(placed.length, "position")} since ${stamped(placed[0].time)}.`;
    say(byId("track-note"), no_archive ? `${since} ${NO_ARCHIVE}` : since);
    say(byId("track-late"), late && `${counted(late, "position")} came late, after newer ones.`);
  }

  #showResults({ stays = [], trips = [] }) {
    const onChoose = ({ time }) => this.goToMoment(time);
    showRows(byId("stays"), stays.map(rowOfStay), onChoose);
    showRows(byId("trips"), trips.map(rowOfTrip), onChoose);
  }
}

const rowAt = (start, text) => ({ text, time: timeOf(start), note: stamped(timeOf(start)) });

function rowOfStay({ fence, fence_properties, entered_at, entered_by, exited_at, seconds }) {
  const length = seconds === null ? "" : `, ${span(seconds * 1000)}${exited_at ? "" : " so far"}`;
  return rowAt(entered_at ?? entered_by, `${fence_properties?.name || fence}${length}`);
}

function rowOfTrip({ kind, start, seconds, metres, ongoing }) {
  const what = kind === "stop" ? "Stop" : `Trip of ${number(Math.round(metres / 100) / 10)} km`;
  return rowAt(start, `${what}, ${span(seconds * 1000)}${ongoing ? " so far" : ""}`);
}
