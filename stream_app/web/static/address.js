// The URL's fragment holds what the page shows, so that a view can be shared and reloaded, for example
//
// #view=ZOOM/LATITUDE/LONGITUDE&id=van-7&time=2024-07-13T12:00:00Z&colour=status
//
// `fence=ID` takes the place of `id` for a fence.

import { instant, parseTime } from "./times.js";

let known = null; // The fragment as this module last read or wrote it.

/** Parses the fragment. A part that is missing or invalid is null. */
export function readAddress() {
  known = location.hash;
  const parts = new URLSearchParams(known.slice(1));
  const view = (parts.get("view") ?? "").split("/").map(parseFloat);
  return {
    view: view.length === 3 && view.every(Number.isFinite) && Math.abs(view[1]) <= 90 ? view : null,
    id: parts.get("id") || null,
    fence: parts.get("fence") || null,
    time: parseTime(parts.get("time") ?? "", true),
    colour: parts.get("colour") || null,
  };
}

export function writeAddress({ view, id, fence, time, colour }) {
  // The user has changed the URL, and the `hashchange` event has not fired yet.
  if (location.hash !== known) return;
  const parts = [
    view && `view=${view.join("/")}`,
    id !== null && `id=${encodeURIComponent(id)}`,
    fence !== null && `fence=${encodeURIComponent(fence)}`,
    time !== null && `time=${instant(time)}`,
    colour !== null && `colour=${encodeURIComponent(colour)}`,
  ];
  history.replaceState(null, "", `#${parts.filter(Boolean).join("&")}`);
  known = location.hash;
}
