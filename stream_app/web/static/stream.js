// Reads `/stream`. EventSource cannot send the token, so this uses fetch.

import { respond } from "./requests.js";

const SILENT_MS = 40_000; // The server sends at least a heartbeat in a third of this time.

/**
 * Passes each chunk's records to `onRecords`. Resolves once the stream has ended, was aborted, has fallen silent, or
 * cannot continue the caller's copy. The caller then loads a new copy.
 */
export async function readStream(query, signal, onRecords) {
  const ending = new AbortController();
  let [rest, watchdog] = ["", setTimeout(() => ending.abort(), SILENT_MS)];
  try {
    const response = await respond("stream", query, AbortSignal.any([signal, ending.signal]));
    if (!response.ok) throw new Error((await response.json()).error);
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let chunk; !(chunk = await reader.read().catch(() => ({ done: true }))).done;) {
      clearTimeout(watchdog);
      watchdog = setTimeout(() => ending.abort(), SILENT_MS);
      const blocks = (rest + chunk.value).split("\n\n");
      rest = blocks.pop();
      const events = blocks.map(fieldsOf);
      if (events.some(({ event }) => event === "reset")) return;
      const records = events.filter(({ event, data }) => data && !event).map(({ data }) => JSON.parse(data));
      if (records.length) onRecords(records);
    }
  } finally {
    clearTimeout(watchdog);
    ending.abort();
  }
}

function fieldsOf(block) {
  const pairOf = (line) => [line.slice(0, line.indexOf(":")), line.slice(line.indexOf(":") + 2)];
  return Object.fromEntries(block.split("\n").map(pairOf));
}
