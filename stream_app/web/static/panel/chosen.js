// The panel of the chosen feature: its properties, fences, journey and story, refreshed while the panel is open.

import { figureOf } from "../draw/figures.js";
import { get, Poll, SLOW_MS } from "../requests.js";
import { byId, fill, number, say, span } from "../text.js";
import { instant, stamped } from "../times.js";
import { Journey } from "./journey.js";
import { showProperties, showRows, showSheet } from "./sheet.js";
import { Story } from "./story.js";

const STATE_EVERY_MS = 1000;
const PAST_EVERY_MS = 5000;

export class Chosen {
  id = null;
  #time = null;
  #goesThere = false; // As for `Scene.goTo`. False once the view has been moved to the feature.
  #revision; // The current revision at the last request: null if there was none, and undefined before the first.
  #story = new Story((trail) => this.journey.watch(trail));
  #state = new Poll(
    (signal) => this.#loadState(signal),
    (error) => say(byId("feature-error"), error?.message),
  );

  constructor(scene, { onChange, open, goToMoment }) {
    Object.assign(this, { scene, onChange, open });
    this.journey = new Journey(scene, (time) => {
      this.#goesThere = "if out of view";
      goToMoment(time);
    });
    byId("close").onclick = () => this.choose(null);
    byId("again").onclick = () => this.#story.start(this.id);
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

  /** Opens the panel for a feature. An id of null closes it. */
  choose(id, { goesThere = false, takesFocus = true } = {}) {
    [this.id, this.#goesThere, this.#revision, this.#follows] = [id, goesThere, undefined, false];
    this.#showState(undefined);
    say(byId("feature-error"), null);
    showSheet(byId("feature"), id, takesFocus);
    this.journey.start(id);
    this.#story.start(id);
    if (id === null) this.#state.stop();
    else this.#state.start();
    this.onChange();
  }

  /** Shows the feature as of this time. Null means the present. */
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
    const feature = await (time === null
      ? get("map/feature", { id }, signal)
      : get("map/past/feature", { id, time: instant(time) }, signal, SLOW_MS));
    this.#showState(feature, time);
    if (time === null) this.#noteRevision(feature);
    const figure = figureOf(feature?.geometry);
    if (this.#follows) this.scene.centreOn(figure);
    else this.scene.goTo(figure, this.#goesThere);
    if (time === this.#time) this.#goesThere = false;
    return time === null ? STATE_EVERY_MS : PAST_EVERY_MS;
  }

  #noteRevision(feature) {
    const [before, revision] = [this.#revision, feature?.revision ?? null];
    this.#revision = revision;
    if (revision === before) return;
    if (feature) this.journey.watch([feature]);
    if (before === undefined) return;
    if (feature) return this.#story.expire();
    // A feature that has disappeared may have been erased, so all that was loaded of it is dropped.
    this.journey.start(this.id);
    this.#story.start(this.id);
  }

  /** `feature` is undefined while it is loading, and null if no feature has the id. */
  #showState(feature, time = null) {
    this.scene.features.choose(this.id, feature?.geometry);
    this.scene.track.hasEnded = feature === null;
    let text = feature === undefined ? "" : `No feature ${time === null ? "has this id now" : "had this id then"}.`;
    if (feature) {
      const observed = Date.parse(feature.observed_at);
      const age = (time ?? Date.now()) - observed;
      text = `${time === null ? `Revision ${number(feature.revision)}, observed` : "Observed"} ${stamped(observed)}`;
      if (age >= 60_000) text += `, ${span(age)} ${time === null ? "ago" : "earlier"}`;
    }
    fill(byId("feature-state"), text, (words) => [words]);
    byId("no-geometry").hidden = !feature || figureOf(feature.geometry).length > 0;
    byId("follow").disabled = !feature?.geometry;
    showProperties(byId("properties"), feature?.properties ?? []);
    const fences = (feature?.fences ?? []).map(({ id, name }) => ({ id, text: name }));
    showRows(byId("in-fences"), fences, ({ id }) => this.open({ id, isFence: true }));
  }
}
