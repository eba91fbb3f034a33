// The page's address holds what is shown, so that it can be shared and reloaded:
// #view=ZOOM/LATITUDE/LONGITUDE&id=van-7&time=2024-07-13T12:00:00Z&colour=status

import { instant, parseTime } from "./text.js";

let known = null; // The address as it was last read or written.

/** What is absent or unreadable is null. */
export function readAddress() {
  known = location.hash;
  const parts = new URLSearchParams(known.slice(1));
  const view = (parts.get("view") ?? "").split("/").map(parseFloat);
  return {
    view: view.length === 3 && view.every(Number.isFinite) && Math.abs(view[1]) <= 90 ? view : null,
    id: parts.get("id") || null,
    time: parseTime(parts.get("time") ?? ""),
    colour: parts.get("colour") || null,
  };
}

export function writeAddress({ view, id, time, colour }) {
  // The user has gone to another address, and the browser has yet to tell the page.
  if (location.hash !== known) return;
  const parts = [
    view && `view=${view.join("/")}`,
    id !== null && `id=${encodeURIComponent(id)}`,
    time !== null && `time=${instant(time)}`,
    colour !== null && `colour=${encodeURIComponent(colour)}`,
  ];
  history.replaceState(null, "", `#${parts.filter(Boolean).join("&")}`);
  known = location.hash;
}
