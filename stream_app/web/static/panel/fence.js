// The fences on the map, and the panel of the chosen one: its properties, and the features inside it.

import { fenceFigureOf } from "../draw/figures.js";
import { get, Poll } from "../requests.js";
import { byId, counted, number, say } from "../text.js";
import { stamped } from "../times.js";
import { notice, noticeErrors } from "./notices.js";
import { showProperties, showRows, showSheet } from "./sheet.js";

const FENCES_EVERY_MS = 5000;
const CHOSEN_EVERY_MS = 2000;
const FENCES_MAX = 2000;

/** Fences are requested by box only once there are too many, since they then need no reload after a pan. */
export function followFences(scene) {
  let areMany = false;
  const poll = new Poll(async (signal) => {
    const bbox = areMany ? scene.bbox : null;
    const { features, links } = await get("collections/fences/items", { bbox, limit: FENCES_MAX }, signal);
    scene.fences.show(features);
    const hasMore = links.some(({ rel }) => rel === "next");
    notice("fences", hasMore && `Only ${number(features.length)} of the fences here are drawn: zoom in for the rest.`);
    areMany ||= hasMore;
    return FENCES_EVERY_MS;
  }, noticeErrors("fences-error"));
  scene.map.on(
    "moveend",
    L.Util.throttle(() => areMany && poll.hurry(), 1000),
  );
  poll.start();
}

export class ChosenFence {
  id = null;
  #goesThere = false;
  #poll = new Poll(
    (signal) => this.#load(signal),
    (error) => say(byId("fence-error"), error?.message),
  );

  constructor(scene, { onChange, open }) {
    Object.assign(this, { scene, onChange, open });
    byId("close-fence").onclick = () => this.choose(null);
  }

  /** Opens the panel for a fence. An id of null closes it. */
  choose(id, { goesThere = false, takesFocus = true } = {}) {
    [this.id, this.#goesThere] = [id, goesThere];
    this.scene.fences.choose(id);
    this.#show(undefined);
    showSheet(byId("fence"), id, takesFocus);
    if (id === null) this.#poll.stop();
    else this.#poll.start();
    this.onChange();
  }

  async #load(signal) {
    const fence = await get("map/fence", { id: this.id }, signal);
    this.#show(fence);
    if (fence) this.scene.goTo(fenceFigureOf(fence.geometry, fence.radius), this.#goesThere);
    this.#goesThere = false;
    return CHOSEN_EVERY_MS;
  }

  /** `fence` is undefined while it is loading, and null if no fence has the id. */
  #show(fence) {
    const { name = this.id, properties = [], inside = [], when = [], valid_from, valid_until } = fence ?? {};
    byId("fence-name").textContent = name;
    byId("fence-state").textContent = fence ? summaryOf(this.id, fence) : fence === null ? "No fence has this id." : "";
    const scope = [
      ...when.map((condition) => ["only when", condition]),
      ...(valid_from ? [["valid from", stamped(Date.parse(valid_from))]] : []),
      ...(valid_until ? [["valid until", stamped(Date.parse(valid_until))]] : []),
    ];
    showProperties(byId("fence-properties"), [...properties, ...scope]);
    showRows(
      byId("inside"),
      inside.map((id) => ({ id, text: id })),
      ({ id }) => this.open({ id }),
    );
  }
}

const summaryOf = (id, { inside, more }) =>
  `The fence ${id} has ${more ? "over " : ""}${counted(inside.length, "feature")} inside it now.`;
