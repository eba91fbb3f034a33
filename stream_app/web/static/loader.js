// Loads the features that are in view, of the present or of a past time, and brings the first ones into view.

import { get, Poll, SLOW_MS } from "./requests.js";
import { offerProperties, showLegend } from "./panel/legend.js";
import { notice, noticeErrors } from "./panel/notices.js";
import { byId, instant, number } from "./text.js";

const FEATURES_MAX = 12_000;
const EVERY_MS = 700;
const THINNED_EVERY_MS = 3000;
const PAST_EVERY_MS = 15_000; // A late upload changes the past.
const EXTENT_EVERY_MS = 30_000;
const SLOW_AFTER_MS = 1000;
const NOTHING = { fresh: true, changes: [] };

export class Loader {
  hasShownAll = false;
  #count = 0; // Of all the living features, in view or not.
  #time = null;
  #jumped = false; // After a jump in time, points do not glide to their places.
  #cursor = { question: null, value: "" };
  #fittedTo = 0; // The count when the view was last fitted to the features.
  #wantsAll = false;
  #features = new Poll((signal) => this.#loadFeatures(signal), noticeErrors("features-error"));
  #extent = new Poll((signal) => this.#loadExtent(signal), noticeErrors("extent-error"));

  constructor(scene) {
    this.scene = scene;
    scene.map.on("moveend", () => this.#features.hurry());
    byId("show-all").onclick = () => {
      this.#wantsAll = true;
      (this.#time === null ? this.#extent : this.#features).start();
    };
  }

  start() {
    this.#features.start();
    this.#extent.start();
  }

  get property() {
    return this.scene.features.colouring.property;
  }

  colourBy(property) {
    this.scene.features.colouring.by(property);
    offerProperties([], property);
    this.#features.start();
  }

  /** Null is the present. While the slider moves, each answer is shown before the next is asked for. */
  showAt(time, isPlayed) {
    const isSwitch = (time === null) !== (this.#time === null);
    this.#time = time;
    this.#jumped ||= !isPlayed;
    if (isSwitch) {
      this.#cursor.question = null;
      this.#show(NOTHING); // The present must not pass for the past.
      this.#features.start();
      this.#extent.hurry();
    } else {
      this.#features.hurry();
    }
  }

  async #loadFeatures(signal) {
    const query = { bbox: this.scene.bbox, limit: FEATURES_MAX, property: this.property };
    return this.#time === null ? this.#loadPresent(query, signal) : this.#loadPast(query, signal);
  }

  async #loadPresent(query, signal) {
    const question = JSON.stringify(query);
    const cursor = question === this.#cursor.question ? this.#cursor.value : "";
    const answer = await get("map/changes", { ...query, cursor }, signal);
    this.#cursor = { question, value: answer.cursor };
    this.#show(answer, true);
    this.#count = answer.count;
    if (this.#count === 0) this.#fittedTo = 0;
    if (this.#count > this.#fittedTo * 1.1) this.#extent.hurry();
    return answer.thinned ? THINNED_EVERY_MS : EVERY_MS;
  }

  /** The archive knows no extent, so to show all is to ask for the whole world. */
  async #loadPast(query, signal) {
    const [time, glides] = [instant(this.#time), !this.#jumped];
    const showsAll = this.#wantsAll || !(this.scene.isPlaced || this.hasShownAll);
    const slow = setTimeout(() => notice("reading", `Reading the archive for ${time}…`), SLOW_AFTER_MS);
    this.#jumped = this.#wantsAll = false;
    try {
      const bbox = showsAll ? null : query.bbox;
      this.#show(await get("map/past/features", { ...query, bbox, time }, signal, SLOW_MS), glides);
    } catch (error) {
      if (!signal.aborted) this.#show(NOTHING); // Another time's features must not pass for this one's.
      throw error;
    } finally {
      clearTimeout(slow);
      notice("reading", null);
    }
    if (showsAll && this.scene.features.size) {
      this.hasShownAll = true;
      this.scene.showLoaded();
    }
    return PAST_EVERY_MS;
  }

  #show(answer, glides) {
    const { features } = this.scene;
    features.apply(answer, glides);
    showLegend(features.colouring.legend);
    notice("thinned", answer.thinned && `This is a sample of ${number(features.size)}: zoom in to see every feature.`);
  }

  async #loadExtent(signal) {
    const count = this.#count;
    const { bbox, properties } = await get("map/extent", {}, signal);
    offerProperties(properties, this.property);
    if (this.#time !== null) return EXTENT_EVERY_MS;
    const hasGrown = count > this.#fittedTo * 1.1;
    if (bbox && (this.#wantsAll || (!this.scene.isPlaced && (hasGrown || !this.hasShownAll)))) {
      this.hasShownAll = true;
      this.scene.showBbox(bbox);
    }
    if (hasGrown) this.#fittedTo = count;
    this.#wantsAll = false;
    notice(
      "unplaced",
      !bbox && count > 0 && "No feature has a geometry, so there is nothing to draw. Search finds them.",
    );
    return bbox || !count ? EXTENT_EVERY_MS : THINNED_EVERY_MS;
  }
}
