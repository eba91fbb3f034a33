// Loads the features in view, as of a past time or live, and keeps an untouched view around all of them.

import { offerProperties, showLegend } from "./panel/legend.js";
import { notice, noticeErrors } from "./panel/notices.js";
import { get, Poll, SLOW_MS } from "./requests.js";
import { readStream } from "./stream.js";
import { byId, number, span } from "./text.js";
import { instant, stamped } from "./times.js";

const FEATURES_MAX = 12_000;
const DRAW_EVERY_MS = 250;
const RELOAD_AFTER_MS = 700;
const THINNED_EVERY_MS = 3000; // A sample is polled, since the stream would bring the changes of every feature.
const PAST_EVERY_MS = 15_000; // A past time is reloaded too, because a late event changes it.
const RECENT_MS = 60_000; // The archive may still lack events of this age.
const EXTENT_EVERY_MS = 30_000;
const FOLLOWED_EVERY_MS = 1500;
const SLOW_AFTER_MS = 1000;

export class Loader {
  #count = 0; // The number of current features, in view or not.
  #time = null;
  #jumped = false; // After a jump in time, points move without animation.
  #hasFitted = false;
  #question = null; // The query of the current features that are loaded, as JSON.
  #showOutcome = noticeErrors("features-error");
  #features = new Poll((signal) => this.#loadFeatures(signal), this.#showOutcome);
  #extent = new Poll((signal) => this.#loadExtent(signal), noticeErrors("extent-error"));

  /** In the past, a point that had been silent for longer than `silenceMs` is faded. */
  constructor(scene, silenceMs) {
    Object.assign(this, { scene, silenceMs });
    scene.map.on("moveend", () => {
      if (this.#time !== null) this.#features.hurry();
      else if (JSON.stringify(this.#query) !== this.#question) this.#features.start();
    });
    // A browser allows a site only six connections, so a hidden tab gives its stream up.
    document.addEventListener("visibilitychange", () => this.#features[document.hidden ? "stop" : "start"]());
    byId("show-all").onclick = () => {
      scene.isPlaced = this.#hasFitted = false;
      (this.#time === null ? this.#extent : this.#features).start();
    };
    this.#extent.start();
  }

  get property() {
    return this.scene.features.colouring.property;
  }

  set count(count) {
    if (count > this.#count * 1.1) {
      this.#hasFitted &&= this.#time !== null;
      this.#extent.hurry();
    }
    this.#count = count;
  }

  colourBy(property) {
    this.scene.features.colouring.by(property);
    offerProperties([], property);
    this.#features.start();
  }

  /** A time of null means the present. While the slider moves, each response is shown before the next is requested. */
  showAt(time, isPlayed) {
    const isSwitch = (time === null) !== (this.#time === null);
    this.#time = time;
    this.#jumped ||= !isPlayed;
    if (isSwitch) {
      this.#replace([]); // Current features must never be shown as past ones, or the reverse.
      this.#features.start();
      this.#extent.hurry();
    } else {
      this.#features.hurry();
    }
  }

  get #query() {
    return { bbox: this.scene.bbox, limit: FEATURES_MAX, property: this.property };
  }

  #loadFeatures(signal) {
    return this.#time === null ? this.#loadPresent(this.#query, signal) : this.#loadPast(this.#query, signal);
  }

  async #loadPresent(query, signal) {
    this.#question = JSON.stringify(query);
    const { rows, thinned, position } = await get("map/features", query, signal);
    this.#replace(
      rows.map((row) => row.slice(0, 3)),
      { thinned, glides: true },
    );
    if (position === null) return thinned ? THINNED_EVERY_MS : RELOAD_AFTER_MS;
    this.#showOutcome(null);
    await this.#follow({ bbox: query.bbox, last_event_id: position }, signal);
    await new Promise((resolve) => setTimeout(resolve, RELOAD_AFTER_MS));
    return 0;
  }

  /** Applies the pushed revisions a few times a second, until the stream ends or the box is too crowded. */
  #follow(query, signal) {
    const [pending, crowded] = [new Map(), new AbortController()];
    const draw = L.Util.throttle(() => {
      if (!signal.aborted) this.#apply([...pending.values()], true);
      pending.clear();
      if (this.scene.features.size > FEATURES_MAX) crowded.abort();
    }, DRAW_EVERY_MS);
    return readStream(query, AbortSignal.any([signal, crowded.signal]), (revisions) => {
      for (const { id, geometry, properties } of revisions)
        pending.set(id, [
          id,
          geometry,
          properties && Object.hasOwn(properties, this.property) ? properties[this.property] : null,
        ]);
      draw();
    });
  }

  /** The archive has no extent, so showing all requests the whole world and fits the view to the result. */
  async #loadPast(query, signal) {
    const [time, glides, showsAll] = [this.#time, !this.#jumped, !this.scene.isPlaced && !this.#hasFitted];
    const slow = setTimeout(() => notice("reading", `Reading the archive for ${stamped(time)}…`), SLOW_AFTER_MS);
    this.#jumped = false;
    try {
      const asked = { ...query, bbox: showsAll ? null : query.bbox, time: instant(time) };
      const { rows, thinned } = await get("map/past/features", asked, signal, SLOW_MS);
      const withSilence = ([id, geometry, value, observedAt]) => {
        const silentMs = time - Date.parse(observedAt);
        return [id, geometry, value, silentMs > this.silenceMs ? silentMs : 0];
      };
      this.#replace(rows.map(withSilence), { thinned, glides });
    } catch (error) {
      if (!signal.aborted) this.#replace([]); // Do not leave another time's features on the map.
      throw error;
    } finally {
      clearTimeout(slow);
      notice("reading", null);
    }
    if (showsAll && this.scene.features.size) {
      this.#hasFitted = true;
      this.scene.showLoaded();
    }
    return Date.now() - time < RECENT_MS ? THINNED_EVERY_MS : PAST_EVERY_MS;
  }

  #replace(rows, { thinned = false, glides = false } = {}) {
    const { features } = this.scene;
    this.#apply([...features.absentFrom(rows), ...rows], glides);
    notice("thinned", thinned && `This is a sample of ${number(features.size)}: zoom in to see every feature.`);
    const hasSilent = [...features.points.byId.values()].some(({ silentMs }) => silentMs);
    notice("silent", hasSilent && `Faded points had been silent for over ${span(this.silenceMs)}.`);
  }

  #apply(rows, glides) {
    this.scene.apply(rows, glides);
    showLegend(this.scene.features.colouring.legend);
  }

  async #loadExtent(signal) {
    const { bbox, properties } = await get("map/extent", {}, signal);
    offerProperties(properties, this.property);
    if (this.#time !== null) return EXTENT_EVERY_MS;
    const { scene } = this;
    if (bbox && !scene.isPlaced && !(this.#hasFitted && scene.hasInView(bbox))) {
      this.#hasFitted = true;
      scene.showBbox(bbox);
    }
    const isBlank = !bbox && this.#count > 0;
    notice("unplaced", isBlank && "No feature has a geometry, so there is nothing to draw. Search finds them.");
    // Finding the extent reads every feature, so a crowded map follows its data less closely.
    return isBlank || (!scene.isPlaced && this.#count <= FEATURES_MAX) ? FOLLOWED_EVERY_MS : EXTENT_EVERY_MS;
  }
}
