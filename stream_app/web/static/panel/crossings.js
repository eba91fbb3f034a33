// The list of the latest crossings.

import { get, Poll } from "../requests.js";
import { button, byId, element, shortened, shortId } from "../text.js";
import { stamped, timeOf, written, zoneAt } from "../times.js";
import { noticeErrors } from "./notices.js";

const CROSSINGS_EVERY_MS = 1000;
const HELD_MS = 2000;
const VERBS = { enter: "entered", exit: "left", dwell: "stays in", pass: "passed through" };
const CAUSES = { deleted: "deleted", expired: "expired", fence_changed: "the fence changed" };

/** `onChoose` receives a crossing's `id`, its `time`, and the `bbox` of its place if it has one. */
export function followCrossings(onChoose) {
  const list = byId("crossing-list");
  let items = new Map(); // By key. An item keeps its element while it is listed, so that it keeps the focus.
  // The list is frozen while the pointer moves over it, or a click could land on another row.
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
      byId("crossings-zone").textContent = zoneAt(Date.now());
    }
    return CROSSINGS_EVERY_MS;
  };
  new Poll(work, noticeErrors("crossings-error")).start();
}

function itemOf({ id, fence, crossing, cause, observed_at, changed_at, bbox }, isNew, onChoose) {
  const time = timeOf(changed_at ?? observed_at);
  const [day, clock] = written(time).split(" ");
  const when = element("time", "", written(Date.now()).startsWith(day) ? clock : `${day}\n${clock}`);
  when.title = stamped(time);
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
    button(() => onChoose({ id, time, bbox }), what, when),
  );
}
