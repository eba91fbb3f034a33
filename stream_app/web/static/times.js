// Times as the page shows and reads them: in the server's `timezone`, and always with the name of that zone.

const DAY_MS = 86_400_000;
const WRITTEN = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d?):(\d\d)(?::(\d\d)(\.\d+)?)?\s*?(Z|[+ -]\d\d:\d\d)?)?$/;

let offsets, names;

export function useZone(timeZone) {
  offsets = new Intl.DateTimeFormat("en", { timeZone, timeZoneName: "longOffset" });
  names = new Intl.DateTimeFormat("en", { timeZone, timeZoneName: "short" });
}
useZone("UTC");

const zonePart = (format, ms) => format.formatToParts(ms).find(({ type }) => type === "timeZoneName").value;

/** The milliseconds of an offset such as "GMT+02:00". Text with no number is UTC. */
function offsetOf(text) {
  const [, sign, hours = 0, minutes = 0, seconds = 0] = text.match(/(.)(\d\d):(\d\d)(?::(\d\d))?/) ?? [];
  return (sign === "-" ? -1000 : 1000) * (3600 * hours + 60 * minutes + 1 * seconds);
}

const offsetAt = (ms) => offsetOf(zonePart(offsets, ms));

/** ISO 8601 in UTC, as the server and the URL take a time. */
export const instant = (ms) => new Date(ms).toISOString().replace(".000", "");

/** A time from the server in milliseconds. It is rounded up, so that the map as of that time has its event. */
export const timeOf = (text) => Date.parse(text) + /\.\d{3}\d*[1-9]/.test(text);

/** The date and the time of day, without the zone. */
export const written = (ms) =>
  instant(ms + offsetAt(ms))
    .slice(0, 19)
    .replace("T", " ");
export const zoneAt = (ms) => zonePart(names, ms);
export const stamped = (ms) => `${written(ms)} ${zoneAt(ms)}`;

/**
 * Parses a time into milliseconds. One with no offset is in the zone, or with `inUtc` in UTC. Returns null for a time
 * that does not exist, such as 30 February or the hour that the clocks skip. An hour that they repeat is its first.
 */
export function parseTime(text, inUtc = false) {
  const [, day, hours = "0", minutes = "00", seconds = "00", fraction = "", offset] = text.trim().match(WRITTEN) ?? [];
  const clock = `${day}T${hours.padStart(2, "0")}:${minutes}:${seconds}`;
  const asUtc = Date.parse(`${clock}${fraction}Z`);
  if (Number.isNaN(asUtc) || !instant(asUtc).startsWith(clock)) return null;
  if (offset || inUtc) return asUtc - offsetOf(offset ?? "");
  const candidates = [asUtc - DAY_MS, asUtc + DAY_MS].map((near) => asUtc - offsetAt(near));
  return candidates.find((ms) => ms + offsetAt(ms) === asUtc) ?? null;
}
