// The chosen feature: its properties, its track and its story, kept current while it is open.

import { get, Poll, SLOW_MS } from "../requests.js";
import { figureOf } from "../draw/figures.js";
import { byId, counted, element, fill, instant, number, say, shortened, span } from "../text.js";
import { clearStory, showStory } from "./story.js";

const STATE_EVERY_MS = 1000;
const TRACK_EVERY_MS = 10_000;
const WATCHED_MAX = 5000;
const PROPERTIES_MAX = 500;
const TEXT_MAX = 2000;
const NO_ARCHIVE = "For the whole track, with late uploads, keep an archive: `stream-app serve --archive`.";

export class Chosen {
  id = null;
  #time = null;
  #goesThere = false; // Set until the view has been moved to the feature.
  #lived = false; // Whether the present had it when last asked.
  #opener = null; // What had the focus before.
  #archived = null; // The server's answer on the track.
  #watched = new Map(); // The geometries of the story's revisions and of those seen since, by time.
  #state = new Poll(
    (signal) => this.#loadState(signal),
    (error) => say(byId("feature-error"), error?.message),
  );
  #story = new Poll(
    (signal) => this.#loadStory(signal),
    (error) => error && clearStory(error.message),
  );
  #track = new Poll(
    (signal) => this.#loadTrack(signal),
    (error) => say(byId("track-error"), error?.message),
  );

  constructor(scene, onChange) {
    Object.assign(this, { scene, onChange });
    byId("close").onclick = () => this.choose(null);
    byId("again").onclick = () => this.#readStory();
    byId("whole-track").onclick = () => {
      this.#follows = false;
      scene.showFigure(scene.track.figure);
    };
    byId("follow").onclick = () => {
      this.#follows = !this.#follows;
      this.#state.hurry();
    };
    scene.map.on("dragstart", () => (this.#follows = false));
  }

  /** Null closes it. */
  choose(id, { goesThere = false, takesFocus = true } = {}) {
    const section = byId("feature");
    if (!section.contains(document.activeElement)) this.#opener = document.activeElement;
    [this.id, this.#goesThere, this.#lived, this.#follows] = [id, goesThere, false, false];
    this.#showState(undefined);
    this.#forgetPast();
    for (const part of ["feature-error", "track-error"]) say(byId(part), null);
    section.hidden = id === null;
    byId("feature-id").textContent = id;
    if (id === null) {
      for (const poll of [this.#state, this.#story, this.#track]) poll.stop();
      if (takesFocus)
        (this.#opener?.checkVisibility() && this.#opener !== document.body ? this.#opener : byId("map")).focus();
    } else {
      this.#state.start();
      this.#track.start();
      this.#readStory();
      if (takesFocus) byId("feature-id").focus({ preventScroll: true });
      document.querySelector("aside").scrollTo(0, 0);
    }
    this.onChange();
  }

  /** Null is the present. */
  showAt(time) {
    const isSwitch = (time === null) !== (this.#time === null);
    this.#time = time;
    this.scene.track.showUntil(time);
    if (isSwitch && this.id !== null) this.#state.start();
    else this.#state.hurry();
  }

  get #follows() {
    return byId("follow").ariaPressed === "true";
  }

  set #follows(follows) {
    byId("follow").ariaPressed = follows;
    this.scene.isPlaced ||= follows;
  }

  async #loadState(signal) {
    const [id, time] = [this.id, this.#time];
    const asked =
      time === null
        ? get("map/feature", { id }, signal)
        : get("map/past/feature", { id, time: instant(time) }, signal, SLOW_MS);
    const feature = await asked;
    this.#showState(feature, time);
    if (time === null) this.#noteLife(feature !== null);
    const figure = figureOf(feature?.geometry);
    if (this.#goesThere) this.scene.showFigure(figure);
    else if (this.#follows) this.scene.centreOn(figure);
    this.#goesThere = false;
    if (time === null && feature && !this.#watched.has(Date.parse(feature.observed_at))) this.#watch([feature]);
    return time === null ? STATE_EVERY_MS : TRACK_EVERY_MS;
  }

  /** A feature that has gone may have been erased, so what the page has of its past is dropped and asked for again. */
  #noteLife(lives) {
    if (this.#lived && !lives) {
      this.#forgetPast();
      this.#track.start();
      this.#readStory();
    }
    this.#lived = lives;
  }

  #forgetPast() {
    this.#archived = null;
    this.#watched.clear();
    this.#showTrack();
  }

  /** Undefined is not yet known, and null is no feature. */
  #showState(feature, time = null) {
    this.scene.features.choose(this.id, feature?.geometry);
    let text = feature === undefined ? "" : `No feature ${time === null ? "has this id now" : "had this id then"}.`;
    if (feature) {
      const age = (time ?? Date.now()) - Date.parse(feature.observed_at);
      text = `${time === null ? `Revision ${number(feature.revision)}, observed` : "Observed"} ${feature.observed_at}`;
      if (age >= 60_000) text += `, ${span(age)} ${time === null ? "ago" : "earlier"}`;
    }
    fill(byId("feature-state"), text, (words) => [words]);
    byId("no-geometry").hidden = !feature || figureOf(feature.geometry).length > 0;
    byId("follow").disabled = !feature?.geometry;
    const rowOf = ([name, value]) => {
      return element(
        "div",
        "",
        element("dt", "", shortened(name, TEXT_MAX)),
        element("dd", "", shortened(value, TEXT_MAX)),
      );
    };
    fill(byId("properties"), (feature?.properties ?? []).slice(0, PROPERTIES_MAX), (all) => all.map(rowOf));
  }

  #readStory() {
    clearStory("Reading the log…");
    this.#story.start();
  }

  async #loadStory(signal) {
    const story = await get("map/story", { id: this.id }, signal, SLOW_MS);
    showStory(story);
    this.#watch(story.trail);
    return Infinity;
  }

  /** A late upload gives no revision, so only asking again shows it. */
  async #loadTrack(signal) {
    this.#archived = await get("map/past/track", { id: this.id }, signal, SLOW_MS);
    this.#showTrack();
    return TRACK_EVERY_MS;
  }

  #watch(revisions) {
    // An expiry has the time of the revision before it, and moves nothing.
    for (const { observed_at, geometry, cause } of revisions)
      if (!cause) this.#watched.set(Date.parse(observed_at), geometry);
    for (const time of [...this.#watched.keys()].slice(0, -WATCHED_MAX)) this.#watched.delete(time);
    this.#showTrack();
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
      `${cut ? "The last " : ""}${counted(placed.length, "position")} since ${instant(placed[0].time)}.`;
    say(byId("track-note"), no_archive ? `${since} ${NO_ARCHIVE}` : since);
    say(byId("track-late"), late && `${counted(late, "position")} came late, after newer ones.`);
  }
}
