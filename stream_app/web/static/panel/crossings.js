// The fences, and the list of the latest crossings.

import { get, Poll } from "../requests.js";
import { button, byId, element, number, shortened, shortId } from "../text.js";
import { notice, noticeErrors } from "./notices.js";

const FENCES_EVERY_MS = 5000;
const CROSSINGS_EVERY_MS = 1000;
const HELD_MS = 2000;
const FENCES_MAX = 2000;
const VERBS = { enter: "entered", exit: "left", dwell: "stays in", pass: "passed through" };
const CAUSES = { deleted: "deleted", expired: "expired", fence_changed: "the fence changed" };

/** A box misses a circle whose centre is outside it, so one is given only once the fences have proved too many. */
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

export function followCrossings(onChoose) {
  const list = byId("crossing-list");
  let items = new Map(); // An item stays the same element while it is listed, so it keeps the focus.
  // The list holds still under a pointer that moves, or a click would land on another row.
  let heldUntil = 0;
  list.onpointermove = () => (heldUntil = performance.now() + HELD_MS);
  const work = async (signal) => {
    const { crossings, fault } = await get("map/crossings", {}, signal);
    if (fault) throw new Error(fault);
    if (performance.now() > heldUntil) {
      const before = items;
      items = new Map(crossings.map((one) => [one.key, before.get(one.key) ?? itemOf(one, before.size > 0, onChoose)]));
      for (const [key, item] of before) if (!items.has(key)) item.remove();
      [...items.values()].forEach(
        (item, index) => list.children[index] === item || list.insertBefore(item, list.children[index] ?? null),
      );
      byId("crossings").hidden = !crossings.length;
    }
    return CROSSINGS_EVERY_MS;
  };
  new Poll(work, noticeErrors("crossings-error")).start();
}

function itemOf({ id, fence, crossing, cause, observed_at }, isNew, onChoose) {
  const [day, clock] = observed_at.split("T");
  const when = element("time", "", new Date().toISOString().startsWith(day) ? clock.slice(0, 8) : day);
  when.title = observed_at;
  const why = CAUSES[cause] ? ` (${CAUSES[cause]})` : "";
  const what = element(
    "span",
    "",
    element("b", "", shortId(id, 24)),
    " ",
    element("em", "", VERBS[crossing]),
    ` ${shortened(fence, 40)}${why}`,
  );
  return element(
    "li",
    `${crossing} ${isNew ? "new" : ""}`,
    button(() => onChoose(id), what, when),
  );
}
